//! `Checking`: lowering the threshold to see whether latency or throughput falls.

use super::{
    Adaptive, CLEAR, Cause, Climb, Decision, Demand, GAIN, MAX_CUT, PLAIN, QUEUED, Reading, State, VAGUE,
};
use crate::time::Nanos;

/// An experiment has gone below capacity when throughput is down to this share.
pub(super) const THROUGHPUT_LOST: f64 = 0.82;
/// Latency has followed a cut when it is down to this share.
const LATENCY_FELL: f64 = 0.8;
/// A cut does not raise latency. A rise to this multiple means that the reading before it came too soon.
const STILL_RISING: f64 = 1.5;
/// The calls to wait, where load is the likely cause, for other replicas to back off too.
pub(super) const PATIENCE: f64 = 200.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Check {
    /// The best throughput so far, as `Reading::power` gives it.
    power: f64,
    /// The latency before the last cut.
    latency: f64,
    /// Completions per nanosecond, and slots in use, before the last cut.
    rate: f64,
    running: f64,
    cuts: u8,
    /// The lowest latency since the first cut, with its error added. No baseline is higher.
    lowest: f64,
    /// The calls seen since the cuts stopped having an effect.
    waited: f64,
}

/// What the last cut did.
#[derive(Debug)]
struct Effect {
    /// Whether there was a queue to take away: latency fell, or throughput held.
    found_queue: bool,
    /// Whether enough is known. Precision takes long in a service that the cut has starved.
    is_plain: bool,
    starved: bool,
    /// The reference for the next cut.
    next: Check,
    /// The slots that the throughput before the cuts would take at the present latency.
    slots: f64,
}

impl Check {
    fn begin(reading: &Reading, power: f64, cuts: u8) -> Self {
        let Reading { latency, rate, running, .. } = *reading;
        Self { power, latency, rate, running, cuts, lowest: f64::INFINITY, waited: 0.0 }
    }

    /// `settling_rate` is how fast the calls from before the cut ended.
    fn effect(&self, reading: &Reading, settling_rate: f64) -> Effect {
        // The first window of an incident is short, and the calls that it left running tell more.
        let premature = self.cuts == 1 && reading.above(STILL_RISING * self.latency) > 1.0;
        let (reference, rate_before) = match self.cuts {
            _ if premature => (Self::begin(reading, 0.0, 1), settling_rate),
            1 => (*self, self.rate.max(settling_rate)),
            _ => (*self, self.rate),
        };
        let latency_fell = reading.above(LATENCY_FELL * self.latency) < -1.0;
        let turned_over = reading.count >= reading.running && !reading.is_blind();
        // Halfway between keeping the throughput and losing it in step with the slots.
        let halfway = rate_before * (reading.running / self.running).sqrt();
        let lost = reading.error < 2.0 * VAGUE && (halfway / reading.rate).ln() > reading.error;
        let starved = turned_over && lost && !latency_fell;
        let kept = (reading.power() / self.power / THROUGHPUT_LOST).ln();
        let power = if starved { self.power } else { reference.power }.max(reading.power());
        let by_rate = if starved { reading.running * rate_before / reading.rate } else { 0.0 };
        Effect {
            found_queue: latency_fell || (kept > 0.0 || premature) && !starved,
            is_plain: turned_over && reading.error < VAGUE && kept.abs() > PLAIN * reading.error,
            starved,
            next: Self {
                latency: reading.latency.min(reference.latency),
                lowest: self.lowest.min(reading.latency_at_most()),
                waited: self.waited,
                ..Self::begin(reading, power, self.cuts)
            },
            slots: (power * reading.latency).max(by_rate),
        }
    }
}

impl Adaptive {
    /// Cuts to what the service could do at the baseline's latency, by Little's law.
    pub(super) fn back_off(&self, reading: &Reading) -> Decision {
        let power = reading.occupancy / reading.latency;
        let fitting = GAIN * power * self.baseline.latency;
        if self.bounds.passive {
            return (State::Open, fitting, Cause::Queueing);
        }
        let in_use = self.limit.min(reading.running);
        // A threshold that has fitted until now is not far too high, and may be too low.
        let deepest = if matches!(self.state, State::Holding(_)) { 2.0 } else { MAX_CUT };
        // While a first queue grows, the calls that end are far quicker than those that begin.
        let latency = if self.is_starting() { f64::INFINITY } else { reading.latency };
        let check = Check { latency, ..Check::begin(reading, power, 1) };
        (State::Checking(check), fitting.clamp(in_use / deepest, 0.7 * in_use), Cause::Queueing)
    }

    pub(super) fn begin_check_from_steady(&self, reading: &Reading) -> Decision {
        self.halve(State::Checking(Check::begin(reading, reading.power(), 2)))
    }

    pub(super) fn check(
        &mut self,
        now: Nanos,
        reading: &Reading,
        check: Check,
        demand: &Demand,
    ) -> Option<Decision> {
        let excess = reading.above(QUEUED * self.baseline.latency);
        let Effect { found_queue, is_plain, starved, next, slots } =
            check.effect(reading, self.window.settling_rate());
        let settled = reading.is_precise() || starved;
        if excess < -PLAIN && !reading.is_blind() || settled && excess < 0.0 {
            return Some(self.resume(now, reading, check, demand));
        }
        let waited_out = check.waited > 0.0 && reading.count >= reading.running.max(PATIENCE / 2.0);
        if !(settled || is_plain && excess > PLAIN || waited_out && !reading.is_blind()) {
            return None;
        }
        if !reading.crowded {
            return Some((State::Open, 2.0 * self.limit, Cause::Headroom));
        }
        if found_queue && self.limit > self.bounds.min {
            return Some(self.halve(State::Checking(Check { cuts: check.cuts.saturating_add(1), ..next })));
        }
        let patience = match check.cuts {
            // A window this long has given them their time, and another would starve the service.
            2.. if reading.count > 4.0 * PATIENCE => 0.0,
            _ if self.incident || self.baseline.is_surge(reading) => PATIENCE,
            1 => 0.0,
            // There was a queue, so other replicas may still be cutting.
            _ => PATIENCE / 5.0,
        };
        if check.waited < patience {
            let waiting = State::Checking(Check { waited: check.waited + reading.count, cuts: 2, ..next });
            return Some(if check.cuts == 1 && self.limit > self.baseline.calm_demand() {
                self.halve(waiting)
            } else {
                (waiting, self.limit, Cause::Probe)
            });
        }
        Some(self.accept_slower(reading, check, slots))
    }

    /// Ends a check that has shown the service to be slower, not fuller.
    fn accept_slower(&mut self, reading: &Reading, check: Check, slots: f64) -> Decision {
        self.window.forget_noise(reading);
        self.baseline.measure((reading.latency * (1.0 + reading.error / 2.0)).min(check.lowest));
        let slots = slots * (self.baseline.latency / reading.latency).min(1.0);
        // If no cut had any effect, the service needs more than it had.
        let gain = if check.cuts == 1 { GAIN * GAIN } else { GAIN };
        let limit = (gain * slots).min(2.0 * MAX_CUT * self.limit);
        (State::Climbing(Climb { step: GAIN * GAIN, clear: self.limit }), limit, Cause::Baseline)
    }

    /// Ends a check that has brought latency back to where the baseline can explain it.
    fn resume(&mut self, now: Nanos, reading: &Reading, check: Check, demand: &Demand) -> Decision {
        let cut_too_deep = reading.power() < 0.6 * check.power && reading.latency < self.target();
        if cut_too_deep || reading.latency < CLEAR * self.baseline.latency {
            return self.step_up(reading, GAIN, demand);
        }
        // Throughput that a second cut took is given back: the baseline may be a little low.
        let limit = if check.cuts > 1 {
            (check.power * reading.latency).clamp(self.limit, 2.0 * self.limit)
        } else {
            self.limit
        };
        (State::Holding(self.begin_hold(now, reading, limit)), limit, Cause::Holding)
    }

    pub(super) fn halve(&self, state: State) -> Decision {
        (state, (self.limit.ceil() / 2.0).ceil(), Cause::Probe)
    }
}
