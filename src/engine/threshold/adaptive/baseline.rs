//! The latency with no queue, and how far it can be trusted.
//!
//! It falls easily and rises reluctantly. Too high a baseline lets a queue pass for the norm, and
//! where replicas share a backend, one that accepts a queue forces the others to accept it too.

use super::Reading;

/// Arrivals this far above the calm rate make load the likely cause of any rise in latency.
const SURGE: f64 = 1.5;
/// How far the baseline may drift up with no experiment, so that a creeping queue is noticed.
const MAX_DRIFT: f64 = 1.3;
/// Probes in a row that must find a confirmed baseline too low. A replica that probes alone, or
/// for longer than the others, sees their queue.
const DOUBTS: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Trust {
    /// From the first calls to finish, which are the quick ones. The next window replaces it.
    #[default]
    Provisional,
    /// From one experiment. A probe follows soon.
    Measured,
    /// Two measurements agree.
    Confirmed,
}

#[derive(Debug, Default)]
pub(super) struct Baseline {
    pub(super) latency: f64,
    lowest: f64,
    trust: Trust,
    /// Probes in a row that found a higher baseline.
    doubts: u8,
    /// Arrivals per nanosecond while latency was at the baseline.
    calm_rate: f64,
}

impl Baseline {
    pub(super) fn is_confirmed(&self) -> bool {
        self.trust == Trust::Confirmed
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubts > 0
    }

    pub(super) fn is_surge(&self, reading: &Reading) -> bool {
        self.calm_rate > 0.0 && reading.offered > SURGE * self.calm_rate
    }

    pub(super) fn guess(&mut self, latency: f64, calm_rate: f64) {
        self.calm_rate = calm_rate;
        self.set(latency, Trust::Provisional);
    }

    pub(super) fn measure(&mut self, latency: f64) {
        self.set(latency, Trust::Measured);
    }

    /// Learns from a precise window in which no call was held back.
    pub(super) fn follow(&mut self, reading: &Reading, new_mix: bool) {
        let ratio = reading.latency / self.latency;
        let agrees = reading.agrees_with(self.latency) && !new_mix;
        if ratio < 1.0 {
            self.calm_rate += 0.1 * (reading.offered - self.calm_rate);
        }
        if self.trust == Trust::Provisional || new_mix && !self.is_surge(reading) {
            self.set(reading.latency, if agrees { Trust::Confirmed } else { Trust::Provisional });
        } else if ratio < 1.0 || !self.is_surge(reading) {
            self.latency *= ratio.min(1.1).powf(0.2);
            self.lowest = self.lowest.min(self.latency);
            self.latency = self.latency.min(MAX_DRIFT * self.lowest);
        }
    }

    /// Learns from a probe.
    pub(super) fn probed(&mut self, found: f64, error: f64) {
        let ratio = found / self.latency;
        if ratio > 1.0 - 1.5 * error.max(0.06) && ratio < 1.2 {
            self.set(self.latency * ratio.powf(if ratio < 1.0 { 0.4 } else { 0.25 }), Trust::Confirmed);
        } else if ratio < 1.0 {
            self.lower(found * (1.0 + error));
        } else if !self.is_confirmed() {
            self.measure(found);
        } else if self.doubts + 1 >= DOUBTS {
            self.set(found, Trust::Confirmed);
        } else {
            self.doubts += 1;
        }
    }

    /// Notes that the service has changed, so that the next probe comes soon, and is believed.
    pub(super) fn distrust(&mut self) {
        if self.is_confirmed() {
            (self.trust, self.doubts) = (Trust::Measured, 0);
        }
    }

    /// Notes that latency has been at the baseline, which therefore is not too low.
    pub(super) fn seen_again(&mut self) {
        self.doubts = 0;
    }

    pub(super) fn lower(&mut self, latency: f64) {
        self.set(latency, self.trust);
    }

    /// The slots that the calm load needs.
    pub(super) fn calm_demand(&self) -> f64 {
        self.calm_rate * self.latency
    }

    fn set(&mut self, latency: f64, trust: Trust) {
        (self.latency, self.lowest, self.trust, self.doubts) = (latency, latency, trust, 0);
    }
}
