//! The rules that keep latency at the target, once a queue has been shown.

use super::findings::{Findings, Proof};
use super::step::{CLEAR, FAR, Moment, NEAR, PLAIN, ROUGH, STEP, Step};
use crate::engine::notice::Cause;
use crate::time::Nanos;

/// The first step up of a threshold that has fitted until now. Each further one is its square.
const FIRST_CLIMB: f64 = 1.3;
/// The relative error of a reading that is enough for trimming.
const PRECISE: f64 = 0.06;
/// The share of the way to the target that one reading moves the threshold, which averages noise.
const TRIM: f64 = 0.4;
/// With this many calls present for each slot, demand is far from met.
const LONG_BACKLOG: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Holding {
    climb: f64,
    /// The highest capacity that experiments have shown lately.
    shown: f64,
    probe_at: Nanos,
    verify_at: Nanos,
    /// Whether the last reading was above the target.
    was_high: bool,
}

impl Holding {
    pub(super) fn new(shown: f64, (verify_at, probe_at): (Nanos, Nanos)) -> Self {
        Self { climb: FIRST_CLIMB, shown, probe_at, verify_at, was_high: false }
    }

    pub(super) fn decide(&mut self, moment: &Moment<'_>, findings: &mut Findings) -> Option<Step> {
        let (Moment { reading, load, limit }, target) = (*moment, findings.target(moment));
        if !reading.is_within(ROUGH) || reading.calls < reading.level {
            return None;
        }
        if !moment.is_at_threshold() {
            // A replica that has come to serve all of its own demand must not leave the queue to the others.
            let is_hogging = reading.level < limit && reading.above(target) > PLAIN / 2.0;
            return is_hogging.then_some(Step::Set(reading.level, Cause::Holding));
        }
        // With no surge a change of the service can mimic a queue. So unless the cut brought back
        // the usual latency, a step back up must show it too.
        let is_unverified = findings.proof() == Proof::Shown
            && findings.baseline() != 1.0
            && findings.calm() > 0.0
            && !findings.is_surge(reading);
        if is_unverified && load.time_of_day >= self.verify_at {
            return Some(Step::Raise);
        }
        let is_high = reading.above(FAR * target) > PLAIN;
        let has_lasted = self.was_high || reading.latency > STEP * target;
        if is_high && has_lasted && (load.is_shedding || load.present as f64 > LONG_BACKLOG * limit) {
            return Some(Step::Cut(Cause::Queueing));
        }
        if load.time_of_day >= self.probe_at && load.is_shedding {
            return Some(Step::Cut(Cause::Probe));
        }
        let is_climbing = self.climb > FIRST_CLIMB;
        if reading.above(CLEAR * findings.baseline()) < if is_climbing { 0.0 } else { -1.0 } {
            return Some(self.climb(moment, findings));
        }
        (reading.is_within(PRECISE) || is_high && reading.latency > FAR * target)
            .then(|| self.trim(moment, findings, is_unverified))
    }

    fn climb(&mut self, moment: &Moment<'_>, findings: &mut Findings) -> Step {
        let climb = self.climb;
        if climb == FIRST_CLIMB {
            findings.lower_baseline(moment.reading);
        }
        findings.settle_doubts();
        self.climb = (climb * climb).min(STEP);
        let has_grown = climb >= STEP && moment.reading.capacity() > NEAR * self.shown;
        // A service that became quick again during the cut mimics a queue, but then outruns its demand.
        let has_recovered = findings.is_calm(moment.reading) && moment.reading.is_clearing();
        if has_grown || (climb > FIRST_CLIMB || has_recovered) && findings.proof() < Proof::Confirmed {
            findings.lapse(moment.load.now);
            return Step::Raise;
        }
        Step::Set(moment.raised(climb), Cause::NoQueue)
    }

    fn trim(&mut self, moment: &Moment<'_>, findings: &mut Findings, is_unverified: bool) -> Step {
        let (Moment { reading, limit, .. }, target) = (*moment, findings.target(moment));
        if reading.above(findings.baseline()) > PLAIN / 2.0 && !is_unverified {
            findings.show(Proof::Confirmed);
        }
        self.climb = FIRST_CLIMB;
        self.was_high = reading.above(target) > 1.0;
        let trimmed = limit * (target / reading.latency).powf(TRIM);
        // While the baseline is in doubt, so is the target.
        Step::Set(if findings.doubts() > 0 { trimmed.max(limit) } else { trimmed }, Cause::Holding)
    }
}
