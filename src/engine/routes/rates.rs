//! How fast a route's calls come and are answered.

use crate::engine::rate::Rate;
use crate::types::{MILLISECOND, Nanos, SECOND};

/// Rates are taken over at least this long, and at least two latencies.
const SHORTEST_SPAN: f64 = 100.0 * MILLISECOND as f64;
/// The spans that the calm rate needs, and covers.
const KNOWN_AFTER: f64 = 4.0;
const CALM_SPANS: f64 = 30.0;
/// On a quiet route the calm rate covers this many calls, if they come within the next time.
const CALM_CALLS: f64 = 200.0;
const LONGEST_MEMORY: f64 = 60.0 * SECOND as f64;
/// A rate that another process has learned counts as this many calls, so that a first silent second does not undo it.
const PRIOR_CALLS: f64 = 16.0;
/// Demand surges at this multiple of what it was before the trouble.
pub(crate) const SURGE: f64 = 1.5;
/// A surge is judged over the time of this many calm calls. Chance is then five standard errors short of one.
const SUSTAINED_CALLS: f64 = 64.0;

/// All rates are for each nanosecond.
#[derive(Debug)]
pub(crate) struct Rates {
    opened: Nanos,
    arrivals: u32,
    answers: f64,
    /// The latest arrivals and answers, and the arrivals over a time in which clumps even out.
    offered: Rate,
    served: Rate,
    sustained: Rate,
    /// The answers over a longer time, and only while the route was calm.
    calm: Rate,
    is_calm_known: bool,
}

impl Rates {
    pub(super) fn new(now: Nanos) -> Self {
        let (offered, served, sustained) = Default::default();
        let calm = Rate::UNKNOWN;
        Self {
            opened: now,
            arrivals: 0,
            answers: 0.0,
            offered,
            served,
            sustained,
            calm,
            is_calm_known: false,
        }
    }

    /// Takes this for the calm rate of calls of this `latency`, unless that is known.
    pub(super) fn start_from(&mut self, calm: f64, latency: f64) {
        if !std::mem::replace(&mut self.is_calm_known, true) {
            self.calm = Rate::over((KNOWN_AFTER * span_for(latency)).max(time_of(PRIOR_CALLS, calm)), calm);
            self.sustained = self.calm;
        }
    }

    #[inline]
    pub(super) fn arrived(&mut self, calls: u32) {
        self.arrivals = self.arrivals.saturating_add(calls);
    }

    /// Counts answers. A call that did not succeed may count as more or less than one.
    #[inline]
    pub(super) fn answered(&mut self, calls: f64) {
        self.answers += calls;
    }

    pub(crate) fn offered(&self) -> f64 {
        self.offered.mean()
    }

    pub(crate) fn served(&self) -> f64 {
        self.served.mean()
    }

    pub(crate) fn sustained(&self) -> f64 {
        self.sustained.mean()
    }

    /// Whether far more calls arrive than before any trouble.
    pub(crate) fn surges(&self) -> bool {
        self.sustained() > SURGE * self.calm()
    }

    /// The rate of answers before any trouble. It is zero until the route has been calm for a few spans.
    pub(crate) fn calm(&self) -> f64 {
        if self.is_calm_known { self.calm.mean() } else { 0.0 }
    }

    /// Closes the open span if it is long enough for calls of this `latency`, and tells whether it was.
    #[inline]
    pub(super) fn roll(&mut self, now: Nanos, latency: f64, is_calm: bool) -> bool {
        let (elapsed, span) = (now.saturating_sub(self.opened) as f64, span_for(latency));
        if elapsed < span {
            return false;
        }
        let (arrivals, answers) =
            (f64::from(std::mem::take(&mut self.arrivals)), std::mem::take(&mut self.answers));
        self.offered.add(arrivals, elapsed, span);
        self.served.add(answers, elapsed, span);
        self.sustained.add(arrivals, elapsed, span.max(time_of(SUSTAINED_CALLS, self.calm())));
        if is_calm {
            self.calm.add(answers, elapsed, (CALM_SPANS * span).max(time_of(CALM_CALLS, self.calm.mean())));
            self.is_calm_known |= self.calm.covered() >= KNOWN_AFTER * span;
        }
        self.opened = now;
        true
    }
}

/// The time in which so many calls come.
fn time_of(calls: f64, rate: f64) -> f64 {
    if rate > 0.0 { (calls / rate).min(LONGEST_MEMORY) } else { 0.0 }
}

#[inline]
fn span_for(latency: f64) -> f64 {
    (2.0 * latency).max(SHORTEST_SPAN)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};
    use rand_distr::Exp1;

    use super::*;

    #[test]
    fn chance_is_no_surge_at_any_rate_and_a_threefold_one_shows_within_a_hundred_calls() {
        for each_second in [1.0, 5.0, 30.0, 150.0] {
            let (mut rates, mut rng, mut now) = (Rates::new(0), SmallRng::seed_from_u64(1), 0);
            let mut surges_after_a_call = |factor: f64, is_calm: bool| {
                now += (rng.sample::<f64, _>(Exp1) * SECOND as f64 / (factor * each_second)) as Nanos;
                rates.arrived(1);
                rates.answered(1.0);
                rates.roll(now, 0.0, is_calm);
                rates.surges()
            };
            let by_chance = (0..10_000).filter(|call| surges_after_a_call(1.0, true) && *call > 200).count();
            assert!(by_chance < 3, "{by_chance} at {each_second} a second");
            assert!((0..100).any(|_| surges_after_a_call(3.0, false)), "{each_second} a second");
        }
    }
}
