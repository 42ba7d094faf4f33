//! A route's usual and present latencies, and whether its calls have become late.

use crate::engine::call::Ending;
use crate::mechanisms::{ServiceStatistics, Sums};
use crate::types::{MILLISECOND, Nanos, Outcome};

/// The calls that make a route measured, and those after which its usual latency is well known.
pub(super) const FIRST_CALLS: u32 = 8;
const WELL_KNOWN: f64 = 100.0;
/// What another process has learned counts as this many calls at first, and as none once the route is well known.
const PRIOR_CALLS: f64 = 32.0;
/// Even calls are still taken to vary by this share.
const LEAST_DEVIATION: f64 = 0.2;
/// Deviations above the usual, added up, that make a route late (a CUSUM).
const LATE: f64 = 12.0;
/// Each call counts `TOLERANCE` deviations less, so that chance adds up to nothing, and none for more than `OUTLIER`.
const TOLERANCE: f64 = 0.5;
const OUTLIER: f64 = 5.0;
/// An error is work if it took one part in `WORK_SHARE` of the usual latency, or `SHORTEST_WORK` with none known.
const WORK_SHARE: Nanos = 3;
const SHORTEST_WORK: Nanos = MILLISECOND;
/// With no usual latency, a caller has given up only after this long.
const SHORTEST_STAY: Nanos = 250 * MILLISECOND;
/// Calls are at the brink while they take this share of the time after which many of the latest callers leave.
const BRINK: f64 = 0.85;
const MANY_LEAVE: f64 = 0.3;
const LATEST_CALLERS: f64 = 16.0;

/// The end of a call, beside what is usual for its route. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub(crate) ended: Ended,
    pub(crate) waited: f64,
    pub(crate) latency: f64,
    pub(crate) usual: f64,
    /// The standard deviation of the usual latencies, as a share of their mean.
    pub(crate) deviation: f64,
    pub(crate) slots: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ended {
    /// The call succeeded, or failed after as long as real work takes, as a wrong password does.
    Worked,
    /// The call failed quickly, or was dropped within the usual time. That is no evidence.
    Early,
    /// The caller left, or the call timed out, after longer than the usual time.
    GaveUp,
}

#[derive(Debug)]
pub(crate) struct Latencies {
    /// The latencies of calls that met no queue, and of the last few calls.
    unqueued: ServiceStatistics,
    latest: ServiceStatistics,
    /// The mean of `unqueued`, its relative deviation, and the number of calls that they rest on.
    usual: f64,
    deviation: f64,
    known: f64,
    /// The usual latency that another process has learned.
    prior: Option<f64>,
    lateness: f64,
    /// The share of the latest callers who left after longer than usual.
    leaving: f64,
    is_disowned: bool,
    pub(super) began_in_trouble: bool,
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            unqueued: ServiceStatistics::new(8, 32),
            latest: ServiceStatistics::new(4, 2),
            usual: 0.0,
            deviation: 0.0,
            known: 0.0,
            prior: None,
            lateness: 0.0,
            leaving: 0.0,
            is_disowned: false,
            began_in_trouble: false,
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

    /// The mean latency with no queue, in nanoseconds. Zero until a call has done its work.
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

    /// How much longer than usual the latest calls took.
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
        after > self.overdue_after()
    }

    /// Two deviations more than the usual latency.
    #[inline]
    pub(super) fn overdue_after(&self) -> Nanos {
        if self.known > 0.0 { (self.usual * (1.0 + 2.0 * self.deviation)) as Nanos } else { SHORTEST_STAY }
    }

    /// What the end of a call that waited and ran for this long says of the route.
    #[inline]
    pub(super) fn judge(&self, ending: &Ending, waited: Nanos, latency: Nanos) -> Ended {
        let is_work = || latency > self.usual_nanos().map_or(SHORTEST_WORK, |usual| usual / WORK_SHARE);
        match ending.outcome {
            Outcome::Success => Ended::Worked,
            Outcome::Failure if !ending.is_refused && is_work() => Ended::Worked,
            Outcome::Cancelled if self.is_overdue(waited + latency) => Ended::GaveUp,
            Outcome::Overload if self.is_overdue(latency) => Ended::GaveUp,
            _ => Ended::Early,
        }
    }

    #[inline]
    pub(crate) fn answer(&self, ended: Ended, waited: Nanos, latency: Nanos) -> Option<Answer> {
        self.is_measured().then_some(Answer {
            ended,
            waited: waited as f64,
            latency: latency as f64,
            usual: self.usual,
            deviation: self.deviation,
            slots: 1.0,
        })
    }

    /// What a call counts for in the route's throughput. One that ended early counts by its time.
    #[inline]
    pub(super) fn share_of_a_call(&self, ended: Ended, latency: Nanos) -> f64 {
        if ended == Ended::Early && self.is_measured() { latency as f64 / self.usual } else { 1.0 }
    }

    /// Takes in any call that did its work.
    #[inline]
    pub(crate) fn observe(&mut self, latency: Nanos) {
        self.latest.record(latency);
        self.judge_lateness(latency, 1.0);
    }

    /// Takes in successes that were only added up.
    pub(super) fn observe_many(&mut self, successes: Sums) {
        self.latest.record_many(successes);
        self.judge_lateness(successes.mean().unwrap_or(0), successes.count() as f64);
    }

    #[inline]
    fn judge_lateness(&mut self, mean: Nanos, calls: f64) {
        // Cut off, since arithmetic on subnormal numbers is slow.
        self.leaving = (self.leaving / (1.0 + calls / (LATEST_CALLERS - 1.0))).max(1e-6);
        if self.is_measured() {
            let deviations = (mean as f64 / self.usual - 1.0) / self.deviation;
            self.lateness =
                (self.lateness + calls * (deviations.min(OUTLIER) - TOLERANCE)).clamp(0.0, 2.0 * LATE);
        }
    }

    /// Takes in a caller who left. If many do, just after the others are answered, a queue has grown
    /// to their timeout and been learned as usual. The usual latency is then disowned, once each time.
    pub(super) fn left_after(&mut self, after: Nanos) {
        let after = after as f64;
        self.is_disowned &= self.leaving > MANY_LEAVE / 30.0;
        self.leaving += (f64::from(u8::from(after > self.usual)) - self.leaving) / LATEST_CALLERS;
        let is_at_brink = self.usual > after / 2.0 && self.usual + self.delay() > BRINK * after;
        if is_at_brink && self.leaving > MANY_LEAVE && !std::mem::replace(&mut self.is_disowned, true) {
            self.revise(after / 8.0);
        }
    }

    /// Whether the usual latency rests on calls that began amid trouble, and may have met a queue.
    pub(crate) fn is_guess(&self) -> bool {
        self.began_in_trouble && !self.is_well_known() && self.prior.is_none()
    }

    pub(super) fn has_prior(&self) -> bool {
        self.prior.is_some()
    }

    /// Starts from a usual latency that another process has learned. The first few calls may have met a queue.
    pub(super) fn start_from(&mut self, usual: f64) {
        if self.prior.replace(usual).is_none() {
            self.unqueued = Self::default().unqueued;
        }
        self.refit();
    }

    /// Starts again from this usual latency, as if the first calls had taken it.
    pub(super) fn revise(&mut self, usual: f64) {
        self.unqueued = Self::default().unqueued;
        self.prior = None;
        for _ in 0..FIRST_CALLS {
            self.learn(usual as Nanos);
        }
    }

    /// Takes in a call that did its work and met no queue.
    #[inline]
    pub(super) fn learn(&mut self, latency: Nanos) {
        self.unqueued.record(latency.max(1));
        self.refit();
    }

    /// Takes in successes that met no queue, and were only added up.
    pub(super) fn learn_many(&mut self, successes: Sums) {
        self.unqueued.record_many(successes);
        self.refit();
    }

    #[inline]
    fn refit(&mut self) {
        let recent = self.unqueued.recent();
        // A paused clock gives calls of no length, which no ratio can be taken of.
        self.usual = recent.mean().unwrap_or(1).max(1) as f64;
        self.known = recent.count() as f64;
        self.prior = self.prior.filter(|_| !self.is_well_known());
        if let Some(prior) = self.prior {
            let weight = PRIOR_CALLS * (1.0 - self.known / WELL_KNOWN);
            self.usual = ((weight * prior + self.known * self.usual) / (weight + self.known)).max(1.0);
            self.known = self.known.max(FIRST_CALLS.into());
        }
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
        assert!(!route.is_overdue(100) && route.is_overdue(150) && !Latencies::default().is_overdue(150));
    }
}
