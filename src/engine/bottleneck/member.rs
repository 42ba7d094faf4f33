//! What a bottleneck has seen of one of its routes.

use super::membership::Delay;
use crate::engine::routes::{Route, Sample};

/// Among a member's first calls, a single very late one shows that it is delayed. Later that is chance.
const FIRST_CALLS: u32 = 4;
/// The root of a latency, over the usual one, that no error in the usual one explains.
pub(super) const PLAINLY_LATE: f64 = 1.3;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Member {
    /// Whether its own latency has risen with the others'. If not, it is never refused.
    is_delayed: bool,
    /// Its successes to come before it can be refused promptly. A queue of its own would be gone by then.
    trial_calls: u32,
    /// Its successes as a member.
    calls: u32,
    most_in_flight: usize,
    /// The mean root of their latencies over the usual one, over as many as it has had in flight.
    root: f64,
    /// Its calls in flight when the last one to succeed began.
    level: f64,
}

impl Member {
    /// `shares` says that its calls have already shown the bottleneck's delay.
    pub(super) fn new(route: &Route, shares: bool) -> Self {
        let is_delayed = shares || is_plainly_late(route);
        Self { is_delayed, most_in_flight: route.in_flight(), level: route.need(), ..Self::default() }
    }

    pub(super) fn is_delayed(&self) -> bool {
        self.is_delayed
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.trial_calls > 0
    }

    pub(super) fn most_in_flight(&self) -> usize {
        self.most_in_flight
    }

    pub(super) fn level(&self) -> f64 {
        self.level
    }

    pub(super) fn set_level(&mut self, level: f64) {
        self.level = level;
    }

    pub(super) fn put_on_trial(&mut self, calls: u32) {
        self.trial_calls = calls;
    }

    pub(super) fn lacks_delay(&mut self) {
        self.is_delayed = false;
    }

    /// `has_company` says that `delay` is not this route's alone.
    pub(super) fn succeeded(&mut self, route: &Route, sample: &Sample, delay: &Delay, has_company: bool) {
        // Once a route is held back, its last calls to end are the slowest of those that ran together.
        let together = (self.calls as usize).min(self.most_in_flight) + 1;
        self.root += (sample.root - self.root) / together as f64;
        self.is_delayed |= is_plainly_late(route) && (self.root > PLAINLY_LATE || !has_company)
            || self.calls < FIRST_CALLS && delay.explains(sample);
        self.calls = self.calls.saturating_add(1);
        self.trial_calls = self.trial_calls.saturating_sub(1);
        self.most_in_flight = self.most_in_flight.max(route.in_flight());
    }
}

pub(super) fn is_plainly_late(route: &Route) -> bool {
    route.usual().is_late() && route.usual().present_root() > PLAINLY_LATE
}
