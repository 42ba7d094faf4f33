//! `Checking` and `Probing`: lowering the threshold to see whether latency or throughput falls.

use super::{
    Adaptive, CLEAR, Cause, Decision, Demand, GAIN, Hold, MAX_CUT, PLAIN, QUEUED, Reading, State, VAGUE,
};
use crate::time::Nanos;

/// An experiment has gone below capacity when throughput is down to this share.
const THROUGHPUT_LOST: f64 = 0.82;
/// Latency has followed a cut when it is down to this share.
const LATENCY_FELL: f64 = 0.8;
/// The calls to wait, where load is the likely cause, for other replicas to back off too.
const PATIENCE: f64 = 200.0;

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
    /// The calls seen since the cuts stopped having an effect.
    waited: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    power: f64,
    /// The lowest latency so far. Replicas that finish sooner raise it again.
    lowest: f64,
    /// The threshold and the hold that the probe interrupts.
    limit: f64,
    hold: Hold,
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
        // While a first queue grows, the calls that end are far quicker than those that begin.
        let latency = if self.is_starting() { f64::INFINITY } else { reading.latency };
        let check =
            Check { power, latency, rate: reading.rate, running: reading.running, cuts: 1, waited: 0.0 };
        (State::Checking(check), fitting.clamp(in_use / MAX_CUT, 0.7 * in_use), Cause::Queueing)
    }

    pub(super) fn begin_check_from_steady(&self, reading: &Reading) -> Decision {
        self.halve(State::Checking(Check {
            power: reading.power(),
            latency: reading.latency,
            rate: reading.rate,
            running: reading.running,
            cuts: 2,
            waited: 0.0,
        }))
    }

    pub(super) fn check(
        &mut self,
        now: Nanos,
        reading: &Reading,
        check: Check,
        demand: &Demand,
    ) -> Option<Decision> {
        let (excess, kept) = (reading.above(QUEUED * self.baseline.latency), reading.power() / check.power);
        if excess < -PLAIN || reading.is_precise() && excess < 0.0 {
            return Some(self.resume(now, reading, check, demand));
        }
        let plain = excess > PLAIN && (kept / THROUGHPUT_LOST).ln().abs() > PLAIN * reading.error;
        let latency_fell = reading.above(LATENCY_FELL * check.latency) < -1.0;
        // The first window of an incident is short, and the calls that it left running tell more.
        let rate_before =
            if check.cuts == 1 { check.rate.max(self.window.settling_rate()) } else { check.rate };
        let halfway = rate_before * (reading.running / check.running).sqrt();
        let starved = !latency_fell && excess > 0.0 && (halfway / reading.rate).ln() > reading.error;
        if !(reading.is_precise()
            || (plain && reading.error < VAGUE || starved && reading.error < 2.0 * VAGUE)
                && reading.count >= reading.running)
        {
            return None;
        }
        if !reading.crowded {
            return Some((State::Open, 2.0 * self.limit, Cause::Headroom));
        }
        let next = Check {
            power: check.power.max(reading.power()),
            latency: reading.latency.min(check.latency),
            rate: reading.rate,
            running: reading.running,
            ..check
        };
        let had_effect = kept > THROUGHPUT_LOST && !starved || latency_fell;
        if had_effect && self.limit > self.bounds.min {
            return Some(self.halve(State::Checking(Check { cuts: check.cuts.saturating_add(1), ..next })));
        }
        if check.waited < PATIENCE && (self.incident || self.baseline.is_surge(reading)) {
            let waiting = State::Checking(Check { waited: check.waited + reading.count, cuts: 2, ..next });
            return Some(if check.cuts == 1 && self.limit > self.baseline.calm_demand() {
                self.halve(waiting)
            } else {
                (waiting, self.limit, Cause::Probe)
            });
        }
        // The service is slower, not fuller. If no cut had any effect, it needs more than it had.
        self.baseline.measure(reading.latency * (1.0 + reading.error / 2.0));
        let gain = if check.cuts == 1 { GAIN * GAIN } else { GAIN };
        let slots = (next.power * reading.latency).max(if starved {
            reading.running * rate_before / reading.rate
        } else {
            0.0
        });
        let limit = (gain * slots).min(2.0 * MAX_CUT * self.limit);
        Some((State::Climbing { step: GAIN * GAIN }, limit, Cause::Baseline))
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

    pub(super) fn begin_probe(&self, hold: &Hold) -> Decision {
        self.halve(State::Probing(Probe {
            power: hold.power,
            lowest: f64::INFINITY,
            limit: self.limit,
            hold: *hold,
        }))
    }

    pub(super) fn probe(&mut self, now: Nanos, reading: &Reading, probe: Probe) -> Option<Decision> {
        let excess = reading.above(self.baseline.latency);
        let as_expected = reading.is_rough() && excess.abs() < 1.5;
        let plainly_lower = reading.is_rough() && excess < -PLAIN;
        if !as_expected && !plainly_lower && !reading.is_precise() {
            if reading.is_rough() {
                self.state = State::Probing(Probe {
                    lowest: probe.lowest.min(reading.latency * (1.0 + reading.error)),
                    ..probe
                });
            }
            return None;
        }
        if !reading.crowded {
            return Some((State::Open, 2.0 * self.limit, Cause::Headroom));
        }
        let power = probe.power.max(reading.power());
        let lowest = reading.latency.min(probe.lowest * (1.0 + reading.error));
        if !as_expected && reading.power() > THROUGHPUT_LOST * probe.power && self.limit > self.bounds.min {
            return Some(self.halve(State::Probing(Probe { power, lowest, ..probe })));
        }
        let before = self.baseline.latency;
        // The lowest of many readings is too low by chance, so it may only refute a rise.
        self.baseline.probed(lowest.max(reading.latency.min(before)), reading.error);
        // A higher baseline may have to wait for more probes, but throughput does not.
        let limit = (probe.limit * self.baseline.latency / before).max(probe.hold.best * lowest);
        Some((State::Holding(self.resume_hold(now, reading, &probe.hold)), limit, Cause::Baseline))
    }

    fn halve(&self, state: State) -> Decision {
        (state, (self.limit.ceil() / 2.0).ceil(), Cause::Probe)
    }
}
