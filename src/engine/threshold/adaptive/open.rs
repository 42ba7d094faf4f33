//! `Open`: staying out of the way of a healthy service.

use super::{
    Adaptive, CLEAR, Cause, Decision, Demand, GAIN, IDLE, MAX_RAISE, PLAIN, QUEUED, Reading, SLACK, State,
};
use crate::time::Nanos;

/// While nothing is held back, the threshold stands at this multiple of demand, plus `SLACK`.
const HEADROOM: f64 = 3.0;
/// An overload is over when arrivals have fallen to this share.
const RELIEF: f64 = 0.6;

impl Adaptive {
    pub(super) fn stay_open(&mut self, now: Nanos, reading: &Reading, demand: &Demand) -> Option<Decision> {
        if reading.crowded {
            return self.meet_demand(reading, demand);
        }
        if !reading.is_precise() {
            return None;
        }
        if reading.occupancy < IDLE && reading.running < 2.0 {
            return Some((self.start_afresh(), self.bounds.start.max(self.limit), Cause::Starting));
        }
        if self.still_overloaded(reading) {
            let limit = reading.running;
            return Some((State::Holding(self.begin_hold(now, reading, limit)), limit, Cause::Holding));
        }
        self.baseline.follow(reading, self.window.is_new_mix(reading));
        Some((State::Open, self.roomy(reading).clamp(0.9 * self.limit, 1.5 * self.limit), Cause::Headroom))
    }

    /// A replica that climbs while the others probe can come to serve all of its own demand, at
    /// their cost. It can tell, since demand is as it was when it shed, and there is still a queue.
    fn still_overloaded(&mut self, reading: &Reading) -> bool {
        if reading.offered < RELIEF * self.shed_rate || self.bounds.passive {
            self.shed_rate = 0.0;
        }
        // So that it is forgotten after about ten windows.
        self.shed_rate *= 1.05;
        self.shed_rate > 0.0 && reading.above(self.target()) > 1.0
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
        if reading.is_plainly_above(QUEUED * self.baseline.latency) || reading.is_precise() && excess > 0.0 {
            return Some(self.back_off(reading));
        }
        let step = match reading.latency < CLEAR * self.baseline.latency {
            true if reading.is_settled() => MAX_RAISE,
            true => 2.0,
            false => GAIN,
        };
        // A queue shows only in the calls that were admitted last, so a whole round has to end.
        let plain = excess < -PLAIN && reading.count >= reading.running && !reading.is_blind();
        (plain || reading.is_precise()).then(|| (State::Open, self.raised(step, demand), Cause::NoQueue))
    }
}
