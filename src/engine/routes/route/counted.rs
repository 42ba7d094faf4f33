//! A healthy route's calls, of which it hears only the sums.

use super::Route;
use crate::engine::routes::streak::Streak;
use crate::mechanisms::Sums;
use crate::types::{NEVER, Nanos};

/// A call this brief shows no trouble. The lock alone would make it late, and so keep it on the locked path.
const BRIEF: Nanos = 20_000;

/// The bounds within which a route's calls are only counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CellBudget {
    /// The calls that may run, besides those that the route knows of.
    pub(crate) calls: u32,
    /// The longest that a success may take.
    pub(crate) latency: Nanos,
    /// No call may begin after this.
    pub(crate) until: Nanos,
}

/// Successes that were on time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counted {
    pub(crate) successes: Sums,
    /// The sum of the other calls that ran as each ended.
    beside: u64,
    pub(crate) last_end: Nanos,
}

impl Counted {
    #[inline]
    pub(crate) fn add(&mut self, now: Nanos, latency: Nanos, beside: u32) {
        self.successes.add(latency);
        self.beside += u64::from(beside);
        self.last_end = now;
    }
}

impl Route {
    /// Whether the route's calls can do without a decision. Trouble is seen call by call.
    #[inline]
    pub(crate) fn is_healthy(&self, now: Nanos) -> bool {
        self.successes > 0
            && self.waiters == 0
            && self.bottleneck.is_none()
            && self.rule.is_none()
            && self.latencies.is_measured()
            && (!self.latencies.is_late() || self.latencies.present() < Some(BRIEF))
            && now >= self.watched_until
            && !self.is_restricted(now)
    }

    pub(crate) fn budget(&self) -> CellBudget {
        let calls = self.allowance().saturating_sub(self.in_flight());
        CellBudget {
            calls: calls.try_into().unwrap_or(u32::MAX),
            latency: self.latencies.overdue_after().max(BRIEF),
            until: NEVER,
        }
    }

    /// Learns from counted successes what it would have from each.
    pub(crate) fn fold(&mut self, now: Nanos, &Counted { successes, beside, last_end }: &Counted) {
        let calls = successes.count();
        let few = u32::try_from(calls).unwrap_or(u32::MAX);
        self.arrived(few);
        self.stats.total.answered += calls;
        self.stats.streak = Streak::default();
        self.rates.answered(calls as f64);
        self.successes += calls;
        self.worked += calls;
        self.is_succeeding = true;
        self.is_deserted = false;
        self.cap.count_successes((self.in_flight() as u64 + beside / calls) as u32, few);
        self.cursors.count_successes(last_end, successes, self.latencies.usual() as Nanos);
        self.latencies.observe_many(successes);
        if !self.latencies.is_late() {
            self.last_on_time = self.last_on_time.max(last_end);
        }
        if self.has_no_queue(now) {
            self.latencies.learn_many(successes);
        }
        self.advance(last_end, false);
        self.sweep(now);
    }
}
