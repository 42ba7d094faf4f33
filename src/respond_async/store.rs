//! Tickets by their ids, and the bytes that their requests and results hold.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};

use super::replies;
use crate::class::{Deadline, Tenant};
use crate::jobs::Ticket;

const MIB: usize = 1 << 20;

/// 128 random bits.
pub(super) type Id = u128;
pub(super) type Reply = Response<Bytes>;

#[derive(Clone, Debug)]
pub(super) struct Limits {
    /// With a slash at its end.
    pub(super) prefix: String,
    pub(super) request_bytes: usize,
    pub(super) response_bytes: usize,
    pub(super) stored_bytes: usize,
    pub(super) tickets: usize,
    pub(super) lifetime: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            prefix: "/_iss/jobs/".into(),
            request_bytes: 2 * MIB,
            response_bytes: 16 * MIB,
            stored_bytes: 256 * MIB,
            tickets: 10_000,
            lifetime: Duration::from_secs(600),
        }
    }
}

#[derive(Default)]
pub(super) struct Store(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    entries: HashMap<Id, Entry>,
    expiries: BTreeSet<(Deadline, Id)>,
    request_bytes: usize,
    result_bytes: usize,
}

struct Entry {
    tenant: Option<Tenant>,
    ticket: Option<Ticket<()>>,
    result: Option<(Deadline, Reply)>,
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
    /// Makes an entry, if there is room.
    pub(super) fn claim(self: &Arc<Self>, limits: &Arc<Limits>, tenant: Option<Tenant>) -> Option<Claim> {
        let mut id = [0; 16];
        getrandom::fill(&mut id).ok()?;
        let (id, mut contents) = (Id::from_be_bytes(id), self.lock());
        (contents.entries.len() < limits.tickets && contents.result_bytes < limits.stored_bytes).then(|| {
            contents.entries.insert(id, Entry { tenant: tenant.clone(), ticket: None, result: None });
            Claim { id, limits: limits.clone(), tenant, accepted: false, store: self.clone(), bytes: 0 }
        })
    }

    pub(super) fn issue(&self, id: Id, ticket: Ticket<()>) {
        self.lock().entries.entry(id).and_modify(|entry| entry.ticket = Some(ticket));
    }

    /// The result, or where the job stands. To another tenant, the ticket does not exist.
    pub(super) fn look_up(&self, id: Id, tenant: Option<&Tenant>, limits: &Limits) -> Option<Reply> {
        Some(match self.lock().owned(id, tenant)? {
            Entry { result: Some((_, reply)), .. } => reply.clone(),
            Entry { ticket, .. } => replies::progress(id, ticket.as_ref().and_then(Ticket::place), limits),
        })
    }

    /// Cancels a job or forgets its result, and tells whether there was one.
    pub(super) fn delete(&self, id: Id, tenant: Option<&Tenant>) -> bool {
        let mut contents = self.lock();
        let entry = contents.owned(id, tenant).is_some().then(|| contents.remove(id)).flatten();
        drop(contents);
        entry.map(|entry| entry.ticket.map(|ticket| ticket.cancel())).is_some()
    }

    /// Results expire whenever the store is used.
    fn lock(&self) -> MutexGuard<'_, Contents> {
        let now = Deadline::after(Duration::ZERO);
        let mut contents = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(&(_, id)) = contents.expiries.first().filter(|(expires, _)| *expires <= now) {
            contents.expiries.pop_first();
            contents.remove(id);
        }
        contents
    }
}

impl Contents {
    fn owned(&self, id: Id, tenant: Option<&Tenant>) -> Option<&Entry> {
        self.entries.get(&id).filter(|entry| entry.tenant.is_none() || entry.tenant.as_ref() == tenant)
    }

    fn remove(&mut self, id: Id) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        if let Some((expires, reply)) = &entry.result {
            self.expiries.remove(&(*expires, id));
            self.result_bytes -= weight(reply);
        }
        Some(entry)
    }

    fn finish(&mut self, id: Id, lifetime: Duration, reply: impl FnOnce() -> Reply) {
        if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.result.is_none()) {
            let (expires, reply) = entry.result.insert((Deadline::after(lifetime), reply()));
            self.result_bytes += weight(reply);
            self.expiries.insert((*expires, id));
        }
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

    /// Stores the result, and tells whether there was room. The last one may pass the bound.
    pub(super) fn store(&self, reply: &Reply) -> bool {
        let mut contents = self.store.lock();
        let fits = contents.result_bytes < self.limits.stored_bytes;
        if fits {
            contents.finish(self.id, self.limits.lifetime, || reply.clone());
        }
        fits
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut contents = self.store.lock();
        contents.request_bytes -= self.bytes;
        if self.accepted {
            let failed =
                || replies::error(StatusCode::INTERNAL_SERVER_ERROR, "the job panicked or was stopped");
            contents.finish(self.id, self.limits.lifetime, failed);
        } else {
            contents.remove(self.id);
        }
    }
}
