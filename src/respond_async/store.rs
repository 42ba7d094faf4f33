//! Tickets by their ids, and the bytes that their requests and results hold.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::limits::Limits;
use super::replies::{self, Id, Reply};
use crate::handle::Ticket;
use crate::runtime::{Shared, Unfetched};
use crate::types::Tenant;

pub(super) struct Store {
    contents: Mutex<Contents>,
    /// While results fill it, the layer starts none of its jobs.
    is_full: Arc<AtomicBool>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Contents {
    entries: HashMap<Id, StoredJob>,
    /// The bound on the results, as of the last one.
    most_bytes: usize,
    request_bytes: usize,
    result_bytes: usize,
}

struct StoredJob {
    tenant: Option<Tenant>,
    ticket: Option<Ticket<()>>,
    /// Wakes the request that made the job, while that waits for the result.
    waker: Option<Waker>,
    /// With the task that removes it at the end of its lifetime.
    result: Option<(Reply, Option<AbortHandle>)>,
    /// Keeps a drain waiting. Dropping it takes the layer's lock and wakes tasks, so the store is unlocked first.
    unfetched: Option<Unfetched>,
}

/// A job's entry and its request's bytes. If it is dropped with no result, the result says so.
pub(super) struct Claim {
    pub(super) id: Id,
    pub(super) limits: Arc<Limits>,
    pub(super) tenant: Option<Tenant>,
    pub(super) accepted: bool,
    store: Arc<Store>,
    bytes: usize,
}

pub(super) fn header_bytes(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
}

fn weight(reply: &Reply) -> usize {
    header_bytes(reply.headers()) + reply.body().len()
}

impl Store {
    pub(super) fn new(shared: Arc<Shared>) -> Arc<Self> {
        Arc::new(Self { contents: Mutex::default(), is_full: Arc::default(), shared })
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub(super) fn full_flag(&self) -> Arc<AtomicBool> {
        self.is_full.clone()
    }

    /// Makes an entry, if there is room.
    pub(super) fn claim(self: &Arc<Self>, limits: &Arc<Limits>, tenant: Option<Tenant>) -> Option<Claim> {
        let mut id = [0; 16];
        getrandom::fill(&mut id).ok()?;
        let (id, unfetched) = (Id::from_be_bytes(id), Some(Unfetched::new(self.shared.clone())));
        let job = StoredJob { tenant: tenant.clone(), ticket: None, waker: None, result: None, unfetched };
        let mut contents = self.lock();
        if contents.entries.len() >= limits.tickets || contents.result_bytes >= limits.stored_bytes {
            return None;
        }
        contents.entries.insert(id, job);
        Some(Claim { id, limits: limits.clone(), tenant, accepted: false, store: self.clone(), bytes: 0 })
    }

    pub(super) fn issue(&self, id: Id, ticket: Ticket<()>) {
        self.lock().entries.entry(id).and_modify(|entry| entry.ticket = Some(ticket));
    }

    pub(super) fn place(&self, id: Id) -> Option<(usize, Option<Duration>)> {
        self.lock().entries.get(&id)?.ticket.as_ref()?.place()
    }

    pub(super) fn poll_result(&self, id: Id, cx: &mut Context<'_>) -> Poll<Reply> {
        match self.lock().entries.get_mut(&id) {
            None => Poll::Ready(replies::not_found()),
            Some(StoredJob { result: Some((reply, _)), .. }) => Poll::Ready(reply.clone()),
            Some(StoredJob { waker, .. }) => {
                *waker = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    /// The result, or where the job stands. To another tenant, the ticket does not exist.
    pub(super) fn look_up(&self, id: Id, tenant: Option<&Tenant>, limits: &Limits) -> Option<Reply> {
        Some(match self.lock().owned(id, tenant)? {
            StoredJob { result: Some((reply, _)), .. } => reply.clone(),
            StoredJob { ticket, .. } => {
                replies::progress(id, ticket.as_ref().and_then(Ticket::place), limits)
            }
        })
    }

    /// Notes that a client is being sent a job's result, if it has one, so that no drain waits for that.
    pub(super) fn note_fetch(&self, id: Id, tenant: Option<&Tenant>) {
        let mut contents = self.lock();
        let has_result = contents.owned(id, tenant).is_some_and(|entry| entry.result.is_some());
        let fetched = contents.entries.get_mut(&id).and_then(|entry| entry.unfetched.take_if(|_| has_result));
        drop(contents);
        drop(fetched);
    }

    /// Cancels a job or forgets its result, and tells whether there was one.
    pub(super) fn delete(&self, id: Id, tenant: Option<&Tenant>) -> bool {
        let is_owner = self.lock().owned(id, tenant).is_some();
        is_owner && self.remove(id).map(|entry| entry.ticket.map(|ticket| ticket.cancel())).is_some()
    }

    fn remove(&self, id: Id) -> Option<StoredJob> {
        let mut contents = self.lock();
        let entry = contents.entries.remove(&id)?;
        let Some((reply, expiry)) = &entry.result else { return Some(entry) };
        contents.result_bytes -= weight(reply);
        self.is_full.store(contents.result_bytes >= contents.most_bytes, Relaxed);
        drop(contents);
        if let Some(expiry) = &expiry {
            expiry.abort();
        }
        // A job may have been waiting for the room.
        self.shared.update_jobs(|_, _| ());
        Some(entry)
    }

    /// Stores a job's result, unless it has one. Jobs that were running when the store filled, and
    /// those that a drain starts, may fill it once more.
    fn finish(self: &Arc<Self>, id: Id, limits: &Limits, reply: Reply) {
        let (store, lifetime) = (Arc::downgrade(self), limits.lifetime);
        let contents = &mut *self.lock();
        let Some(entry) = contents.entries.get_mut(&id).filter(|entry| entry.result.is_none()) else {
            return;
        };
        let reply = match contents.result_bytes / 2 < limits.stored_bytes {
            true => reply,
            false => replies::error(
                StatusCode::INSUFFICIENT_STORAGE,
                "the job ran, but the store of results is full",
            ),
        };
        let expire = async move {
            tokio::time::sleep(lifetime).await;
            if let Some(store) = store.upgrade() {
                store.remove(id);
            }
        };
        contents.result_bytes += weight(&reply);
        contents.most_bytes = limits.stored_bytes;
        entry.result =
            Some((reply, Handle::try_current().ok().map(|runtime| runtime.spawn(expire).abort_handle())));
        if let Some(waker) = entry.waker.take() {
            waker.wake();
        }
        self.is_full.store(contents.result_bytes >= contents.most_bytes, Relaxed);
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    fn owned(&self, id: Id, tenant: Option<&Tenant>) -> Option<&StoredJob> {
        self.entries.get(&id).filter(|entry| entry.tenant.is_none() || entry.tenant.as_ref() == tenant)
    }
}

impl Claim {
    /// Counts more of the request, and tells whether there is room for it.
    pub(super) fn grow(&mut self, bytes: usize) -> bool {
        let mut contents = self.store.lock();
        let fits = contents.request_bytes.saturating_add(bytes) <= self.limits.stored_bytes;
        if fits {
            contents.request_bytes += bytes;
            self.bytes += bytes;
        }
        fits
    }

    pub(super) fn finish(self, reply: Reply) {
        self.store.finish(self.id, &self.limits, reply);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.store.lock().request_bytes -= self.bytes;
        if self.accepted {
            let failed = replies::error(StatusCode::INTERNAL_SERVER_ERROR, "the job panicked or was stopped");
            self.store.finish(self.id, &self.limits, failed);
        } else {
            self.store.remove(self.id);
        }
    }
}
