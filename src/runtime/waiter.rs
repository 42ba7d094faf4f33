//! A call's arrival, and its wait for a slot.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::state::Mailbox;
use super::{Alarm, Grouping, Labels, Permit, Shared};
use crate::class::Deadline;
use crate::engine::{Arrival, Call, Slot};
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::time::NEVER;

/// The answer to a new call.
#[derive(Debug)]
pub(crate) enum Admission {
    Admitted(Permit),
    Queued(Waiter),
    Refused(Rejection),
}

impl Shared {
    #[inline(always)]
    pub(crate) fn arrive(self: &Arc<Self>, labels: Labels, deadline: Option<Deadline>) -> Admission {
        self.start_exporting();
        let deadline = deadline.map(|deadline| self.time_of(deadline.0));
        let expected = match &labels.group {
            Grouping::Known(group) if deadline.is_some() => group.mean(),
            _ => None,
        };
        let (now, computes_for) = (self.now(), self.cpu.computes_for());
        let mut state = self.lock_beside_lanes();
        self.express.keep_spare(&mut state, 1);
        state.engine.set_time(now);
        let (key, priority, tenant) = (state.mailboxes.vacant_key(), labels.priority, labels.tenant.as_ref());
        let arrival = state.engine.arrive(&Call { key, priority, tenant, deadline, expected, computes_for });
        if let Arrival::Queued(place) = arrival {
            state.mailboxes.insert(Mailbox::Waiting(place, None));
        }
        self.follow_up(state);
        match arrival {
            Arrival::Admitted(slot) => Admission::Admitted(Permit::new(self.clone(), slot, labels)),
            Arrival::Queued(_) => Admission::Queued(Waiter {
                shared: self.clone(),
                key: Some(key),
                labels,
                alarm: Alarm::default(),
            }),
            Arrival::Refused(rejection) => {
                self.telemetry.rejected(rejection.reason);
                self.resolve(labels.group, false).inspect(|group| group.rejected(rejection.reason));
                Admission::Refused(rejection)
            }
        }
    }

    /// Registers the metrics at the first request, by when the recorder has been installed.
    #[inline]
    pub(crate) fn start_exporting(&self) {
        if self.telemetry.register() {
            self.update(|_| ());
        }
    }
}

/// A place in the queue. Dropping it gives up the place, or passes on a slot that came too late.
#[derive(Debug)]
pub(crate) struct Waiter {
    shared: Arc<Shared>,
    /// `None` once the answer has been taken.
    key: Option<usize>,
    labels: Labels,
    alarm: Alarm,
}

impl Waiter {
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Rejection>> {
        let Some(key) = self.key else { return Poll::Pending };
        // Wakers are foreign code, so they are cloned before locking and dropped after unlocking.
        let (mut current, mut _stale) = (Some(cx.waker().clone()), None);
        let mut look_again = NEVER;
        let answer = self.shared.update(|state| {
            if let Some(Mailbox::Waiting(place, registered)) = state.mailboxes.get_mut(key) {
                let place = *place;
                _stale = registered.take();
                // A trial or a write-off can have come due, and a slot is better than a refusal.
                state.dispatch();
                look_again = state.engine.review(place);
                state.deliver_notices();
            }
            if let Some(Mailbox::Waiting(_, registered)) = state.mailboxes.get_mut(key) {
                *registered = current.take();
                return None;
            }
            state.mailboxes.try_remove(key)
        });
        if let Some(Mailbox::Decided(answer)) = answer {
            self.key = None;
            return Poll::Ready(self.accept(answer));
        }
        self.alarm.set(&self.shared, look_again, cx);
        Poll::Pending
    }

    fn accept(&mut self, answer: Result<Slot, Rejection>) -> Result<Permit, Rejection> {
        let labels = std::mem::take(&mut self.labels);
        match answer {
            Ok(slot) => Ok(Permit::new(self.shared.clone(), slot, labels)),
            Err(rejection) => {
                self.shared.resolve(labels.group, false).inspect(|group| group.rejected(rejection.reason));
                Err(rejection)
            }
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let mailbox = self.shared.update(|state| {
            let mailbox = state.mailboxes.try_remove(key);
            if let Some(Mailbox::Waiting(place, _)) = mailbox {
                state.engine.abandon(place);
            }
            mailbox
        });
        if let Some(Mailbox::Decided(answer)) = mailbox {
            drop(self.accept(answer));
        } else {
            self.shared.telemetry.ended(Outcome::Cancelled, None, None);
            let group = self.shared.resolve(std::mem::take(&mut self.labels.group), false);
            group.inspect(|group| group.ended(Outcome::Cancelled, None, false));
        }
    }
}
