//! `Open`: staying out of the way of a healthy service.

use super::{
    Adaptive, CLEAR, Cause, Decision, Demand, GAIN, IDLE, MAX_RAISE, PLAIN, QUEUED, Reading, SLACK, State,
    VAGUE,
};

/// While nothing is held back, the threshold stands at this multiple of demand, plus `SLACK`.
const HEADROOM: f64 = 3.0;

impl Adaptive {
    pub(super) fn stay_open(&mut self, reading: &Reading, demand: &Demand) -> Option<Decision> {
        if reading.crowded {
            return self.meet_demand(reading, demand);
        }
        if !reading.is_precise() {
            return None;
        }
        if reading.occupancy < IDLE && reading.running < 2.0 {
            return Some((self.start_afresh(), self.bounds.start.max(self.limit), Cause::Starting));
        }
        self.baseline.follow(reading, self.window.is_new_mix(reading));
        Some((State::Open, self.roomy(reading).clamp(0.9 * self.limit, 1.5 * self.limit), Cause::Headroom))
    }

    /// A threshold that the load in `reading` would not come near, unless it formed a queue.
    pub(super) fn roomy(&self, reading: &Reading) -> f64 {
        let unqueued = reading.occupancy * (self.baseline.latency / reading.latency).min(1.0);
        let unsampled = reading.running - reading.occupancy;
        HEADROOM * unqueued + unsampled + SLACK
    }

    /// Demand has reached the threshold: because it grew, or because a queue did.
    fn meet_demand(&mut self, reading: &Reading, demand: &Demand) -> Option<Decision> {
        let excess = reading.above(QUEUED * self.baseline.latency);
        if excess > PLAIN && reading.error < VAGUE || reading.is_precise() && excess > 0.0 {
            return Some(self.back_off(reading));
        }
        let step = if reading.latency < CLEAR * self.baseline.latency { MAX_RAISE } else { GAIN };
        // A queue shows only in the calls that were admitted last, so a whole round has to end.
        let plain = excess < -PLAIN && reading.count >= reading.running;
        (plain || reading.is_precise()).then(|| (State::Open, self.raised(step, demand), Cause::NoQueue))
    }
}
