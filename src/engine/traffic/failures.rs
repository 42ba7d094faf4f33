//! The recent calls that were refused or failed, through no fault of their callers, as balancers are told of them.

use crate::types::{Nanos, seconds};

/// The calls that the share of failures covers.
const LATEST: f64 = 100.0;
/// A failure's weight falls by a factor of e each second, and is forgotten below this.
const LEAST_WEIGHT: f64 = 0.01;

#[derive(Debug, Default)]
pub(crate) struct Failures {
    share: f64,
    weight: f64,
    weighed_at: Nanos,
}

impl Failures {
    /// The failures' share of the latest calls.
    pub(crate) fn share(&self) -> f64 {
        self.share
    }

    /// How many calls would be in flight, had each failure taken a second. It fades with no calls too, so
    /// that a balancer tries the service again.
    pub(crate) fn weight(&self, now: Nanos) -> f64 {
        let weight = self.weight * (-seconds(now.saturating_sub(self.weighed_at))).exp();
        if weight < LEAST_WEIGHT { 0.0 } else { weight }
    }

    pub(super) fn failed(&mut self, now: Nanos) {
        self.share += (1.0 - self.share) / LATEST;
        self.weight = self.weight(now) + 1.0;
        self.weighed_at = now;
    }

    /// Takes in calls that were no such failure.
    #[inline]
    pub(super) fn passed(&mut self, calls: u64) {
        // Cut off, since arithmetic on subnormal numbers is slow.
        self.share =
            if self.share < 1e-6 { 0.0 } else { self.share * (1.0 - 1.0 / LATEST).powf(calls as f64) };
    }
}
