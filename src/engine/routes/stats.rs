//! What a route's calls have come to, for an operator. No decision depends on it.

use super::latencies::Ended;
use super::streak::Streak;
use crate::engine::call::Ending;
use crate::engine::rate::Rate;
use crate::types::{Nanos, Outcome, Reason, SECOND, seconds};

/// A rate is the mean of about this many calls, within this range of seconds.
const CALLS_IN_A_MEAN: f64 = 300.0;
const MEMORY: (f64, f64) = (3.0, 20.0);
/// A route is failing while this share of its answers are failures, and the last was this recent.
const FAILING: f64 = 0.1;
const FAILED_LATELY: Nanos = 5 * SECOND;
/// Calls that go wrong in a row for less than this are chance.
const SHORTEST_STREAK: Nanos = 2 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) arrived: u64,
    /// The calls that were answered with any status, and those that failed through the service's own fault.
    pub(crate) answered: u64,
    pub(crate) failed: u64,
    pub(crate) delayed: u64,
    pub(crate) refused: u64,
    /// What shadow mode would have refused.
    pub(crate) spared: u64,
}

impl Counts {
    pub(crate) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    pub(crate) fn add(&mut self, more: Self) {
        *self = self.combine(more, u64::saturating_add);
    }

    /// The calls that were refused, or that shadow mode would have refused.
    pub(crate) fn shed(self) -> u64 {
        self.refused + self.spared
    }

    /// The answers that an enforcing layer gets. Unguarded, a flooded service gives fewer.
    pub(crate) fn served(self) -> u64 {
        if self.spared > 0 { self.arrived.saturating_sub(self.spared) } else { self.answered }
    }

    fn combine(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            arrived: join(self.arrived, other.arrived),
            answered: join(self.answered, other.answered),
            failed: join(self.failed, other.failed),
            delayed: join(self.delayed, other.delayed),
            refused: join(self.refused, other.refused),
            spared: join(self.spared, other.spared),
        }
    }
}

/// A rate that holds still while only chance moves it, and follows a real change at once.
#[derive(Clone, Copy, Debug, Default)]
struct Steady {
    rate: Option<Rate>,
    /// The last few seconds' calls, less those that the mean expected.
    surplus: f64,
}

impl Steady {
    fn mean(&self) -> f64 {
        self.rate.map_or(0.0, |rate| rate.mean())
    }

    fn add(&mut self, calls: u64, seconds: f64) {
        let expected = self.mean() * seconds;
        self.surplus = 0.8 * self.surplus + calls as f64 - expected;
        // About four standard errors, and more than a clump.
        if self.surplus.abs() > 7.0 * expected.sqrt() + 16.0 || self.rate.is_none() {
            *self = Self::default();
        }
        let memory = (CALLS_IN_A_MEAN / self.mean()).clamp(MEMORY.0, MEMORY.1) - seconds;
        self.rate.get_or_insert(Rate::UNKNOWN).add(calls as f64, seconds, memory.max(0.0));
    }
}

/// A stated limit that has been lowered, or set where there was none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LimitCut {
    pub(crate) at: Nanos,
    pub(crate) from: Option<usize>,
    pub(crate) to: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RouteStats {
    pub(crate) total: Counts,
    /// The totals as of the last sweep.
    pub(crate) swept: Counts,
    /// The reason for the route's last refusal, real or in shadow, and until when that is a sign of trouble.
    refusal: Option<(Reason, Nanos)>,
    pub(crate) streak: Streak,
    /// The route's tightest stated limit when it was last swept, and the last cut of that.
    limit: Option<Option<usize>>,
    pub(crate) cut: Option<LimitCut>,
    rolled: Counts,
    rolled_at: Nanos,
    arrivals: Steady,
    answers: Steady,
    failures: Steady,
    /// The demand in the last calm second and the one before. Trouble may have begun in the last.
    calm_demand: [Option<f64>; 2],
    last_failure: Nanos,
    failing_since: Option<Nanos>,
}

impl RouteStats {
    pub(super) fn new(now: Nanos) -> Self {
        Self { rolled_at: now, ..Self::default() }
    }

    /// Brings the rates up to date, at most once a second.
    pub(super) fn roll(&mut self, now: Nanos, is_calm: bool) {
        if now.saturating_sub(self.rolled_at) >= SECOND {
            self.close(now);
            if is_calm && self.refused_for(now).is_none() {
                self.calm_demand = [Some(self.arrivals.mean()), self.calm_demand[0]];
            }
        }
    }

    pub(super) fn note_limit(&mut self, now: Nanos, limit: Option<usize>) {
        let Some(from) = self.limit.replace(limit).filter(|from| *from != limit) else { return };
        let lower = limit.filter(|to| from.is_none_or(|from| *to < from));
        self.cut = lower.map(|to| LimitCut { at: now, from, to });
    }

    pub(crate) fn note_refusal(&mut self, now: Nanos, reason: Reason) {
        self.refusal = Some((reason, now.saturating_add(SECOND)));
    }

    /// Why the route's calls are being refused, if one has been within the last second.
    pub(crate) fn refused_for(&self, now: Nanos) -> Option<Reason> {
        self.refusal.filter(|(_, until)| now < *until).map(|(reason, _)| reason)
    }

    /// A copy with the rates up to date, for a reader who wants a new route's first second too.
    pub(crate) fn at(&self, now: Nanos) -> Self {
        let mut stats = self.clone();
        if self.arrivals.rate.is_none() || now.saturating_sub(self.rolled_at) >= SECOND {
            stats.close(now);
        }
        stats
    }

    /// The arrivals in a second.
    pub(crate) fn demand(&self) -> f64 {
        self.arrivals.mean()
    }

    pub(crate) fn calm_demand(&self) -> Option<f64> {
        self.calm_demand[1]
    }

    pub(crate) fn answer_rate(&self) -> f64 {
        self.answers.mean()
    }

    pub(crate) fn failure_share(&self) -> f64 {
        if self.streak.lasting(self.rolled_at, SHORTEST_STREAK).is_some_and(|streak| streak.is_of_failures())
        {
            return 1.0;
        }
        if self.answers.mean() > 0.0 { (self.failures.mean() / self.answers.mean()).min(1.0) } else { 0.0 }
    }

    pub(crate) fn failing_for(&self, now: Nanos) -> Option<Nanos> {
        let streak = self.streak.lasting(now, SHORTEST_STREAK).filter(Streak::is_of_failures);
        let since = streak.map(|streak| streak.since).into_iter().chain(self.failing_since).min();
        since.map(|since| now.saturating_sub(since))
    }

    /// For how long all the route's callers have given up.
    pub(super) fn timing_out_for(&self, now: Nanos) -> Option<Nanos> {
        let streak = self.streak.lasting(now, SHORTEST_STREAK).filter(|streak| !streak.is_of_failures());
        streak.map(|streak| now.saturating_sub(streak.since))
    }

    /// Counts a call that ran.
    #[inline]
    pub(super) fn ended(&mut self, started: Nanos, now: Nanos, ending: &Ending, ended: Ended) {
        let is_answered = ending.outcome != Outcome::Cancelled;
        self.total.answered += u64::from(is_answered);
        if ending.is_fault() {
            self.total.failed += 1;
            self.last_failure = now;
        }
        if ending.is_fault() || ended == Ended::GaveUp {
            self.streak.add(started, now, ending.is_fault());
        } else if is_answered {
            self.streak = Streak::default();
        }
    }

    pub(super) fn succeeded_many(&mut self, calls: u64) {
        self.total.answered += calls;
        self.streak = Streak::default();
    }

    fn close(&mut self, now: Nanos) {
        let (new, span) =
            (self.total.since(self.rolled), seconds(now.saturating_sub(self.rolled_at)).max(1.0));
        self.arrivals.add(new.arrived, span);
        self.answers.add(new.served(), span);
        self.failures.add(new.failed, span);
        let is_failing =
            self.failure_share() >= FAILING && now.saturating_sub(self.last_failure) < FAILED_LATELY;
        self.failing_since =
            is_failing.then(|| self.failing_since.unwrap_or(self.rolled_at.max(now.saturating_sub(SECOND))));
        self.rolled = self.total;
        self.rolled_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_ignores_clumps_and_follows_a_step() {
        let mut rate = Steady::default();
        let mut means =
            |calls: &[u64]| Vec::from_iter(calls.iter().map(|calls| (rate.add(*calls, 1.0), rate.mean()).1));
        assert!(means(&[10, 0, 0, 0, 0].repeat(12))[15..].iter().all(|mean| (1.6..2.6).contains(mean)));
        assert_eq!(means(&[800, 0]), [800.0, 0.0]);
    }
}
