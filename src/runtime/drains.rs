//! Who waits for the end of a drain, and the results that keep it from ending.

use std::task::Waker;

use slab::Slab;

use crate::types::{NEVER, Nanos, SECOND};

/// Once all work has ended, a drain waits this long for results to be fetched. Their clients poll more often.
const FETCH_TIME: Nanos = 15 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Drains {
    pub(super) wakers: Slab<Option<Waker>>,
    /// The tickets whose results no client has fetched.
    pub(super) unfetched: usize,
    work_ended: Option<Nanos>,
}

impl Drains {
    /// Tells whether the drain is over, given whether all accepted work has ended.
    pub(super) fn is_over(&mut self, now: Nanos, is_idle: bool) -> bool {
        self.work_ended = is_idle.then(|| self.work_ended.unwrap_or(now));
        is_idle && (self.unfetched == 0 || self.next_time(now) == NEVER)
    }

    pub(super) fn next_time(&self, now: Nanos) -> Nanos {
        let until = self.work_ended.map(|ended| ended.saturating_add(FETCH_TIME));
        until.filter(|until| self.unfetched > 0 && *until > now).unwrap_or(NEVER)
    }
}
