//! One thread's borrowed slot, and the timings that it has yet to hand in.

use std::sync::PoisonError;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
#[cfg(not(test))]
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

#[cfg(test)]
use loom::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::QUICK;
use crate::engine::{Engine, Slot};
use crate::time::{Nanos, nanos};

/// One for each bit of a `u64`. Further threads share lanes, and take the lock when they meet.
pub(super) const LANES: usize = 64;
/// A batch is handed in when it has this many calls, or when one ends this long after the last batch.
const BATCH: usize = 256;
const BATCH_SPAN: Duration = Duration::from_millis(1);

/// The lane of the current thread.
#[inline]
pub(super) fn own_index() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed) % LANES);
    INDEX.try_with(|index| *index).unwrap_or(0)
}

#[derive(Debug)]
#[repr(align(128))] // No two threads write to one pair of cache lines.
pub(super) struct Lane(Mutex<Contents>);

#[derive(Debug)]
struct Contents {
    occupant: Occupant,
    /// When the latest call began, and when the latest in the batch ended.
    began: Instant,
    ended: Instant,
    due: Instant,
    /// The engine's time zero.
    origin: Instant,
    len: usize,
    latencies: [u16; BATCH],
}

#[derive(Clone, Copy, Debug)]
enum Occupant {
    /// The lane has no slot.
    Closed,
    Free,
    Running,
    /// The lane was recalled under a call, which has yet to pick up this ordinary slot.
    Adopted(Slot),
}

impl Lane {
    pub(super) fn new(origin: Instant) -> Self {
        let (began, ended, due) = (origin, origin, origin);
        Self(Mutex::new(Contents {
            occupant: Occupant::Closed,
            began,
            ended,
            due,
            origin,
            len: 0,
            latencies: [0; BATCH],
        }))
    }

    pub(super) fn lend(&self, now: Instant) {
        let mut contents = self.lock();
        if let Occupant::Closed = contents.occupant {
            contents.occupant = Occupant::Free;
            contents.begin_batch(now);
        }
    }

    /// Tells whether the call got the lane's slot.
    #[inline]
    pub(super) fn enter(&self, now: Instant) -> bool {
        let mut contents = self.lock();
        let free = matches!(contents.occupant, Occupant::Free) && contents.len < BATCH;
        if free {
            (contents.occupant, contents.began) = (Occupant::Running, now);
        }
        free
    }

    /// Ends a success. Gives its latency and whether the batch is due, or `None` for a call that
    /// was slow or has been adopted, and so must end as an ordinary one.
    #[inline(always)]
    pub(super) fn leave(&self, now: Instant) -> Option<(Nanos, bool)> {
        let contents = &mut *self.lock();
        let latency = nanos(now.into_std().saturating_duration_since(contents.began.into_std()));
        let belongs = matches!(contents.occupant, Occupant::Running) && latency < QUICK;
        *contents.latencies.get_mut(contents.len).filter(|_| belongs)? = latency as u16;
        (contents.occupant, contents.ended, contents.len) = (Occupant::Free, now, contents.len + 1);
        Some((latency, contents.len == BATCH || now >= contents.due))
    }

    pub(super) fn hand_in(&self, engine: &mut Engine) {
        self.lock().hand_in(engine);
    }

    pub(super) fn recall(&self, engine: &mut Engine) {
        let mut contents = self.lock();
        contents.hand_in(engine);
        contents.occupant = match contents.occupant {
            Occupant::Running => Occupant::Adopted(engine.adopt(contents.time_of(contents.began))),
            Occupant::Free => Occupant::Closed,
            settled => settled,
        };
    }

    /// The slot that a recall has left for the lane's call.
    pub(super) fn take_slot(&self) -> Option<Slot> {
        let mut contents = self.lock();
        let Occupant::Adopted(slot) = contents.occupant else { return None };
        contents.occupant = Occupant::Closed;
        Some(slot)
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    fn hand_in(&mut self, engine: &mut Engine) {
        engine.served_express(self.latencies.get(..self.len).unwrap_or_default(), self.time_of(self.ended));
        self.begin_batch(self.ended);
    }

    fn begin_batch(&mut self, now: Instant) {
        (self.len, self.due) = (0, now.checked_add(BATCH_SPAN).unwrap_or(now));
    }

    fn time_of(&self, instant: Instant) -> Nanos {
        nanos(instant.saturating_duration_since(self.origin))
    }
}
