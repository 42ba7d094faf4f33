//! `Probing`: measuring the baseline again, by halving the threshold until throughput falls.

use super::check::{PATIENCE, THROUGHPUT_LOST};
use super::{Adaptive, Cause, Decision, Hold, PLAIN, Reading, State, VAGUE};
use crate::time::Nanos;

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    power: f64,
    /// The lowest latency so far. Replicas that finish sooner raise it again.
    lowest: f64,
    /// The threshold and the hold that the probe interrupts.
    limit: f64,
    hold: Hold,
}

impl Probe {
    /// Whether a further cut has plainly gone below capacity. A rough reading would then be dear.
    fn starves(&self, reading: &Reading) -> bool {
        let turned_over = reading.count >= 2.0 * reading.running && !reading.is_blind();
        let lost = (THROUGHPUT_LOST * self.power / reading.power()).ln() > 1.5 * reading.error;
        self.lowest.is_finite() && turned_over && lost && reading.error < VAGUE && !reading.is_rough()
    }
}

impl Adaptive {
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
        let long_enough = reading.is_precise() || reading.is_rough() && reading.count >= PATIENCE;
        if !as_expected && !plainly_lower && !long_enough && !probe.starves(reading) {
            if reading.is_rough() {
                self.state =
                    State::Probing(Probe { lowest: probe.lowest.min(reading.latency_at_most()), ..probe });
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
}
