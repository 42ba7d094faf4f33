//! What the rules are given, what they can ask for, and the scales that they share.

use super::window::Reading;
use crate::engine::notice::Cause;
use crate::time::Nanos;

/// The factor of an experiment's step.
pub(super) const STEP: f64 = 2.0;
/// Two numbers of calls in flight, or two latencies, count as alike within this factor.
pub(super) const NEAR: f64 = 1.25;
/// Below this multiple of the baseline there is no queue to speak of.
pub(super) const CLEAR: f64 = 1.1;
/// Above this multiple of the target, trimming is too slow, or the baseline is wrong.
pub(super) const FAR: f64 = 1.4;
/// A difference of this many standard errors is not chance.
pub(super) const PLAIN: f64 = 2.5;
/// The relative error of a reading that is enough for a step.
pub(super) const ROUGH: f64 = 0.12;
/// With this share of its capacity left, a service has lost none to a lower threshold.
pub(super) const UNSTARVED: f64 = 0.85;

/// The bottleneck's load as a call succeeds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub(crate) now: Nanos,
    pub(crate) started: Nanos,
    /// The calls in flight when that call began, itself included.
    pub(crate) level: f64,
    /// The members' latency lately, in nanoseconds.
    pub(crate) latency: f64,
    /// What it counts for, beside the calls that hold most slots.
    pub(crate) weight: f64,
    /// The further calls that it speaks for, if it and most like it were on time.
    pub(crate) vouches_for: f64,
    /// The calls that run now, and those that run or wait.
    pub(crate) in_flight: usize,
    pub(crate) present: usize,
    pub(crate) is_shedding: bool,
    /// Whether twice the calls in flight have had time to bring more answers, and have not.
    pub(crate) is_flat: bool,
    pub(crate) time_of_day: Nanos,
    /// In shadow mode the threshold has no effect, so only the traffic's own changes show anything.
    pub(crate) is_passive: bool,
}

/// A reading, and where things stand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment<'a> {
    pub(super) reading: &'a Reading,
    pub(super) load: &'a Load,
    /// The threshold before it is rounded.
    pub(super) limit: f64,
}

impl Moment<'_> {
    /// Whether the threshold set the reading's calls in flight.
    pub(super) fn is_at_threshold(&self) -> bool {
        const NEARLY_ALL: f64 = 0.9;
        let Reading { level, level_at_end, fresh_share, .. } = *self.reading;
        // Calls that are spared go in past it, and may keep the level above it for good.
        is_near(level, self.limit.round())
            || level > self.limit && fresh_share > NEARLY_ALL && is_near(level, level_at_end)
    }

    pub(super) fn holds_calls_back(&self) -> bool {
        self.load.present as f64 > self.limit
    }

    pub(super) fn can_cut(&self) -> bool {
        self.limit.round() > 1.0
    }

    /// The threshold after a step up, which need not go far beyond the calls that are here.
    pub(super) fn raised(&self, factor: f64) -> f64 {
        (self.limit * factor).max(self.limit + 1.0).min(STEP * self.load.present as f64).max(self.limit)
    }
}

/// What a rule asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// The steps of an experiment.
    Cut(Cause),
    Raise,
    /// Ends an experiment. `is_unsure` brings the next probe forward.
    Hold {
        limit: f64,
        is_unsure: bool,
        cause: Cause,
    },
    /// Changes the threshold and nothing else.
    Set(f64, Cause),
}

pub(super) fn is_near(one: f64, other: f64) -> bool {
    one < NEAR * other && other < NEAR * one
}
