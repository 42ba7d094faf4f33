//! What a route and a thread's cell of it tell each other.

use crate::mechanisms::Sums;
use crate::types::{MILLISECOND, Nanos};

/// When the engine decides about a route, other threads' cells of it are at most this far behind.
const FOLD_EVERY: Nanos = 10 * MILLISECOND;

/// The bounds within which a route's calls are only counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CellBudget {
    /// The calls that may run, besides those that the route knows of.
    pub(crate) calls: u32,
    /// The longest that a success may take.
    pub(crate) latency: Nanos,
    /// No call may begin after this time.
    pub(crate) until: Nanos,
}

/// What the engine knows of one route's cells.
#[derive(Debug)]
pub(super) struct CellState {
    is_open: bool,
    /// When all threads' cells were last folded.
    folded: Nanos,
    /// When a call last showed which word had been folded into the route.
    pub(super) sampled: Option<Nanos>,
}

impl CellState {
    pub(super) fn new(now: Nanos) -> Self {
        Self { is_open: false, folded: now, sampled: None }
    }

    /// Says whether the route's calls may be only counted. Returns `true` if its cells must now close.
    #[inline]
    pub(super) fn set_open(&mut self, is_open: bool) -> bool {
        std::mem::replace(&mut self.is_open, is_open) && !is_open
    }

    /// The route's `own` budget, ending when its next sample is due. `rate` is its answers in a nanosecond.
    #[inline]
    pub(super) fn budget(&self, own: impl FnOnce() -> CellBudget, rate: f64) -> Option<CellBudget> {
        // Only calls that ask show which of the words that were folded into the route are busy.
        let gap = if rate * FOLD_EVERY as f64 > 1.0 { FOLD_EVERY } else { 0 };
        let own = self.is_open.then(own)?;
        Some(CellBudget { until: self.sampled.map_or(own.until, |at| at.saturating_add(gap)), ..own })
    }

    /// Tells whether all threads' cells are due to be folded, and notes that they are. `None` if there are none.
    #[inline]
    pub(super) fn take_fold(&mut self, now: Nanos) -> Option<bool> {
        let is_due = self.is_open && now.saturating_sub(self.folded) >= FOLD_EVERY;
        if is_due {
            self.folded = now;
        }
        self.is_open.then_some(is_due)
    }
}

/// The sums of successes that were on time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counted {
    pub(crate) successes: Sums,
    /// The sum of the other calls that ran as each ended.
    pub(crate) concurrency: u64,
    pub(crate) last_end: Nanos,
}

impl Counted {
    #[inline]
    pub(crate) fn add(&mut self, latency: Nanos, others_running: u32) {
        self.successes.add(latency);
        self.concurrency += u64::from(others_running);
    }
}
