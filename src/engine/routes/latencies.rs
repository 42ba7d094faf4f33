//! A route's usual and present latencies, and whether its calls have become late.

use crate::mechanisms::{ServiceStatistics, Sums};
use crate::words::Nanos;

/// The calls that make a route measured, and those after which its usual latency is well known.
pub(super) const FIRST_CALLS: u32 = 8;
const WELL_KNOWN: f64 = 100.0;
/// Even calls are still taken to vary by this share.
const LEAST_DEVIATION: f64 = 0.2;
/// Deviations above the usual, added up, that make a route late (a CUSUM).
const LATE: f64 = 12.0;
/// Each call counts this many deviations less, so that chance adds up to nothing, and none for more than the next.
const TOLERANCE: f64 = 0.5;
const OUTLIER: f64 = 5.0;

/// The end of a call, beside what is usual for its route. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub(crate) ended: Ended,
    pub(crate) latency: f64,
    pub(crate) usual: f64,
    /// Of the usual latencies, as a share of their mean.
    pub(crate) deviation: f64,
    pub(crate) slots: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ended {
    Succeeded,
    /// It failed, or was dropped within the usual time. That is no evidence.
    Early,
    /// Its caller left, or it timed out, after longer than that.
    GaveUp,
}

#[derive(Debug)]
pub(crate) struct Latencies {
    /// Of calls that met no queue, and of the last few.
    unqueued: ServiceStatistics,
    latest: ServiceStatistics,
    /// From `unqueued`.
    usual: f64,
    deviation: f64,
    known: f64,
    lateness: f64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            unqueued: ServiceStatistics::new(8, 32),
            latest: ServiceStatistics::new(4, 2),
            usual: 0.0,
            deviation: 0.0,
            known: 0.0,
            lateness: 0.0,
        }
    }
}

impl Latencies {
    #[inline]
    pub(crate) fn is_measured(&self) -> bool {
        self.known >= f64::from(FIRST_CALLS)
    }

    #[inline]
    pub(super) fn is_well_known(&self) -> bool {
        self.known >= WELL_KNOWN
    }

    /// The mean latency with no queue, in nanoseconds. Zero until a call has succeeded.
    #[inline]
    pub(crate) fn usual(&self) -> f64 {
        self.usual
    }

    pub(crate) fn usual_nanos(&self) -> Option<Nanos> {
        (self.known > 0.0).then_some(self.usual as Nanos)
    }

    pub(crate) fn present(&self) -> Option<Nanos> {
        self.latest.recent().mean()
    }

    /// How much longer than usual its latest calls took.
    pub(crate) fn delay(&self) -> f64 {
        self.present().map_or(0.0, |present| (present as f64 - self.usual).max(0.0))
    }

    #[inline]
    pub(crate) fn is_late(&self) -> bool {
        self.lateness > LATE
    }

    /// The standard error of a delay that is the mean of this many calls.
    pub(crate) fn error_of(&self, calls: f64) -> f64 {
        self.usual * self.deviation * (1.0 / calls + 1.0 / self.known).sqrt()
    }

    pub(crate) fn error_of_delay(&self) -> f64 {
        self.error_of(self.latest.recent().count() as f64)
    }

    /// Whether a caller that leaves after this long has given up, and is not merely impatient.
    pub(crate) fn is_overdue(&self, after: Nanos) -> bool {
        self.known > 0.0 && after as f64 > self.usual * (1.0 + 2.0 * self.deviation)
    }

    #[inline]
    pub(crate) fn answer(&self, ended: Ended, latency: Nanos) -> Option<Answer> {
        self.is_measured().then_some(Answer {
            ended,
            latency: latency as f64,
            usual: self.usual,
            deviation: self.deviation,
            slots: 1.0,
        })
    }

    /// Takes in any success.
    #[inline]
    pub(crate) fn observe(&mut self, latency: Nanos) {
        self.latest.record(latency);
        if self.is_measured() {
            let deviations = (latency as f64 / self.usual - 1.0) / self.deviation;
            self.lateness = (self.lateness + deviations.min(OUTLIER) - TOLERANCE).clamp(0.0, 2.0 * LATE);
        }
    }

    /// Takes in successes that were only added up.
    pub(super) fn observe_many(&mut self, successes: Sums) {
        self.latest.record_many(successes);
    }

    /// Takes in a success that met no queue.
    #[inline]
    pub(super) fn learn(&mut self, latency: Nanos) {
        // A paused clock gives calls of no length, which no ratio can be taken of.
        self.unqueued.record(latency.max(1));
        let recent = self.unqueued.recent();
        (self.usual, self.known) = (recent.mean().unwrap_or(1) as f64, recent.count() as f64);
        // With a margin for what few calls cannot show.
        self.deviation = (recent.relative_variance() + 2.0 / self.known).sqrt().max(LEAST_DEVIATION);
    }
}

#[cfg(test)]
impl Latencies {
    /// A well-known route whose calls all take the same time.
    pub(crate) fn steady(latency: Nanos) -> Self {
        let mut this = Self::default();
        (0..200).for_each(|_| this.learn(latency));
        this
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_is_late_after_a_run_of_slow_calls_and_not_after_one() {
        let mut route = Latencies::steady(100);
        let late = [10_000, 100, 300, 300].map(|latency| (route.observe(latency), route.is_late()).1);
        assert_eq!((late, route.usual()), ([false, false, false, true], 100.0));
    }

    #[test]
    fn a_caller_gives_up_only_after_longer_than_calls_usually_take() {
        let route = Latencies::steady(100);
        assert!(
            !route.is_overdue(100) && route.is_overdue(150) && !Latencies::default().is_overdue(Nanos::MAX)
        );
    }
}
