//! Whether the calls that go in for want of proof bring more answers.
//!
//! A service that thrashes answers too few calls for any reading, and each further call makes that
//! worse. One that has only become slower answers its quick calls first, which biases readings.
//! So this counts answers by the clock, before and after each doubling of the calls in flight.

use super::scatter::Scatter;
use crate::engine::routes::Sample;
use crate::time::Nanos;

/// A call is far too late at this multiple of its usual latency, and this many such calls say something.
const FAR_LATE: f64 = 4.0;
const FEWEST: f64 = 6.0;
/// An added delay is the same for every call, within this share. Its answers do come, but all late.
const EVEN: f64 = 0.3;
/// A little under two, so that a doubled threshold counts though a slot is free.
const DOUBLED: f64 = 1.9;
/// Answers have grown if their rate has by the first factor. After a whole latency it takes the second.
const GROWN: f64 = 1.15;
const PLAINLY_GROWN: f64 = 1.3;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ramp {
    /// The calls in flight at the first answer or the last doubling.
    level: Option<usize>,
    since: Nanos,
    answers: f64,
    /// The answers in each nanosecond before that doubling.
    rate_before: f64,
    /// Of the calls that were far too late.
    delays: Scatter,
}

impl Ramp {
    pub(super) fn new(now: Nanos) -> Self {
        Self { since: now, ..Self::default() }
    }

    pub(super) fn answered(&mut self, now: Nanos, sample: &Sample, in_flight: usize) {
        let factor = sample.root * sample.root;
        if factor > FAR_LATE {
            self.delays.add((factor - 1.0) * sample.usual);
        }
        self.answers += 1.0;
        self.level.get_or_insert(in_flight);
        self.grown_to(now, in_flight);
    }

    pub(super) fn grown_to(&mut self, now: Nanos, in_flight: usize) {
        if self.level.is_some_and(|level| in_flight as f64 >= DOUBLED * level as f64) {
            (self.rate_before, self.level) = (self.rate(now), Some(in_flight));
            (self.since, self.answers) = (now, 0.0);
        }
    }

    /// Whether calls are far too late, unevenly, and twice as many have brought no more answers.
    pub(super) fn is_futile(&self, now: Nanos) -> bool {
        let is_uneven = self.delays.deviation() > EVEN * self.delays.mean();
        self.delays.count() >= FEWEST && is_uneven && self.rate(now) < GROWN * self.rate_before
    }

    /// Whether the last doubling has had a `latency` to bring more answers, and has not.
    pub(super) fn is_flat(&self, now: Nanos, latency: f64) -> bool {
        now.saturating_sub(self.since) as f64 > latency && self.rate(now) < PLAINLY_GROWN * self.rate_before
    }

    fn rate(&self, now: Nanos) -> f64 {
        self.answers / now.saturating_sub(self.since).max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{MILLISECOND, SECOND};

    /// After a second with 20 calls in flight and 20 answers, and one with 40 in flight and `answers`.
    fn is_futile(factors: [f64; 2], answers: u64) -> bool {
        let mut ramp = Ramp::new(0);
        let mut answer = |index: u64, now, in_flight| {
            let root = factors[index as usize % 2].sqrt();
            let sample = Sample { root, variance: 0.1, usual: 1e6, lateness: None, is_prompt: false };
            ramp.answered(now, &sample, in_flight);
        };
        (0..20).for_each(|index| answer(index, index * 50 * MILLISECOND, 20));
        (0..=answers).for_each(|index| answer(index, SECOND + index * SECOND / answers, 40));
        ramp.is_futile(2 * SECOND)
    }

    #[test]
    fn a_doubling_is_futile_only_if_uneven_and_far_too_late_answers_did_not_grow() {
        assert!(is_futile([20.0, 60.0], 12));
        assert!(!is_futile([20.0, 60.0], 40));
        assert!(!is_futile([38.0, 42.0], 12));
        assert!(!is_futile([1.0, 3.0], 12));
    }
}
