//! `Open`: staying out of the way of a healthy service.

use super::{
    Adaptive, CLEAR, Cause, Decision, Demand, GAIN, IDLE, MAX_RAISE, PLAIN, QUEUED, Reading, SLACK, State,
};
use crate::time::Nanos;

/// While nothing is held back, the threshold stands at this multiple of demand, plus `SLACK`.
const HEADROOM: f64 = 3.0;
/// An overload is over when arrivals have fallen to this share.
const RELIEF: f64 = 0.6;

/// Slow calls that were written off as long polls come to count once the horizon has seen them end.
/// They are no new load, so they get slots of their own, and half as many again for chance.
pub(super) fn room_for_returning(demand: &Demand) -> f64 {
    1.5 * demand.returning as f64
}

impl Adaptive {
    /// Never true at the maximum, where each vain raise would restart the window.
    #[inline]
    pub(super) fn lacks_room_for_returning(&self, demand: &Demand) -> bool {
        self.limit < 1.25 * demand.returning as f64 && self.limit < self.bounds.max
    }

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
        self.baseline.follow(reading, self.window.is_new_mix(reading) || self.has_new_slow_calls(reading));
        let limit = self.roomy(reading) + room_for_returning(demand);
        Some((State::Open, limit.clamp(0.9 * self.limit, 1.5 * self.limit), Cause::Headroom))
    }

    /// Whether latency rose because slow calls joined the mix. A queue would delay the usual calls
    /// too, and would not make calls more uneven.
    fn has_new_slow_calls(&self, reading: &Reading) -> bool {
        reading.stays_on_time
            && reading.latency > GAIN * self.baseline.latency
            && self.window.is_more_uneven_than_calm(reading)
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
        // Where long calls hold most of the slots, their number swings by more than `SLACK`.
        let swing = (unsampled - reading.occupancy - SLACK / 4.0).max(0.0) / 2.0;
        HEADROOM * unqueued + unsampled + swing + SLACK
    }

    /// Demand has reached the threshold: because it grew, or because a queue did.
    fn meet_demand(&mut self, reading: &Reading, demand: &Demand) -> Option<Decision> {
        if self.has_new_slow_calls(reading) {
            return Some((State::Open, self.raised(2.0, demand), Cause::NoQueue));
        }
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
