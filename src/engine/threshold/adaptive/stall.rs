//! `Stalled`: so few calls are answered that latency cannot be measured.

use super::{Adaptive, Cause, Decision, Demand, Ended, MAX_CUT, SLACK, State};
use crate::outcome::Outcome;
use crate::time::{Nanos, SECOND};

/// Before any call has been answered, a caller that leaves later than this has timed out.
const LATE_AT_FIRST: f64 = SECOND as f64 / 10.0;
/// Fewer timeouts than this are chance.
const FEWEST: f64 = 4.0;

/// Recent successes and timeouts. Both cover about the last round of calls, and at least eight.
#[derive(Debug, Default)]
pub(super) struct Timeouts {
    answered: f64,
    timed_out: f64,
    /// How long failures take while other calls succeed, and the latest that is not in that yet.
    usual_failure: f64,
    last_failure: Option<f64>,
}

impl Timeouts {
    #[inline]
    pub(super) fn answered(&mut self, running: usize) {
        let fade = 1.0 - 1.0 / (running as f64 + 8.0);
        self.answered = self.answered * fade + 1.0;
        if let Some(latency) = self.last_failure.take() {
            self.usual_failure += (latency - self.usual_failure) / 4.0;
        }
        // Cut off, since arithmetic on subnormal numbers is slow.
        self.timed_out = if self.timed_out > 1e-3 { self.timed_out * fade } else { 0.0 };
    }
}

impl Adaptive {
    pub(super) fn is_prompt(&self, latency: Nanos) -> bool {
        (latency as f64) < 2.0 * self.baseline.latency
    }

    /// A call that ends late without an answer has timed out. An early one says nothing.
    pub(super) fn failed(&mut self, call: &Ended, demand: &Demand) -> Option<Decision> {
        let late =
            demand.mean.map_or(LATE_AT_FIRST, |mean| (2.0 * self.baseline.latency).max(0.8 * mean as f64));
        // Some requests always fail, and may take longer over it than a success does.
        let fails = call.outcome == Outcome::Failure;
        self.timeouts.last_failure = fails.then_some(call.latency as f64).or(self.timeouts.last_failure);
        if call.latency as f64 <= late.max(if fails { 2.0 * self.timeouts.usual_failure } else { 0.0 }) {
            self.window.add_unanswered();
            return None;
        }
        self.timeouts.timed_out += 1.0;
        let Timeouts { answered, timed_out, .. } = self.timeouts;
        let in_use = self.limit.min(demand.running as f64 + timed_out);
        if timed_out < answered.max(in_use / 2.0).max(FEWEST) {
            return None;
        }
        (self.timeouts.answered, self.timeouts.timed_out) = (0.0, 0.0);
        let state = match self.state {
            _ if self.bounds.passive => State::Open,
            State::Stalled { resume } => State::Stalled { resume },
            State::Starting(_) => State::Stalled { resume: SLACK },
            _ => State::Stalled { resume: in_use / 2.0 },
        };
        Some((state, in_use / MAX_CUT, Cause::Timeouts))
    }
}
