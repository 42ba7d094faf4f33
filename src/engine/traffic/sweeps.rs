//! When every route is next brought up to date. An idle layer needs no timer for it.

use crate::types::{MILLISECOND, NEVER, Nanos};

/// While calls come, a sweep follows this often, and never more often than the second.
const EVERY: Nanos = 500 * MILLISECOND;
const AT_MOST_EVERY: Nanos = 50 * MILLISECOND;

#[derive(Debug)]
pub(crate) struct Sweeps {
    next: Nanos,
}

impl Default for Sweeps {
    fn default() -> Self {
        Self { next: NEVER }
    }
}

impl Sweeps {
    #[inline]
    pub(crate) fn next(&self) -> Nanos {
        self.next
    }

    /// Sees to it that a sweep follows.
    #[inline]
    pub(crate) fn note_activity(&mut self, now: Nanos) {
        self.next = self.next.min(now.saturating_add(EVERY));
    }

    /// Notes a sweep, after which time may next change something at `next_change`.
    pub(crate) fn done(&mut self, now: Nanos, next_change: Nanos) {
        self.next = next_change.max(now.saturating_add(AT_MOST_EVERY));
    }

    /// Until when calls may be only counted. A later one has to ask, so that a sweep follows even with no timer.
    pub(crate) fn cover_until(&self, now: Nanos) -> Nanos {
        if self.next <= now.saturating_add(EVERY) { self.next.saturating_add(EVERY) } else { 0 }
    }
}
