//! What a route and a thread's cell of it tell each other.

use crate::mechanisms::Sums;
use crate::types::Nanos;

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
