//! What a bottleneck's routes add up to. The more routes it has, the more calls pass between two
//! surveys, so that a call costs the same with any number.

use super::membership::Delays;
use crate::engine::ids::RouteId;
use crate::engine::routes::{Route, Routes};
use crate::types::{MILLISECOND, Nanos};

/// Each call pays for a look at this many routes.
const ROUTES_PER_CALL: usize = 8;
/// However few calls come, a survey is no older than this.
const OLDEST: Nanos = 500 * MILLISECOND;
/// The smallest routes are light, up to this share of the work between them.
const LIGHT: f64 = 0.3;
/// No member has hung before this long.
const SHORTEST_HANG: Nanos = 300 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
struct Surveyed {
    id: RouteId,
    demand: f64,
    delay: Delays,
    is_guess: bool,
}

#[derive(Debug, Default)]
pub(super) struct Survey {
    taken: Nanos,
    calls_since: usize,
    /// The members, in the order of their ids.
    routes: Vec<Surveyed>,
    /// The routes' demands, the smallest first. The list is kept so that a survey allocates nothing.
    demands: Vec<f64>,
    /// A route is light if its demand is below this.
    least_heavy: f64,
    /// The delays of the routes whose usual latency is a guess, and of the others, whose number follows.
    guessed: Delays,
    sure: Delays,
    sure_routes: usize,
    /// The usual latency of the calls that hold the slots, in nanoseconds.
    pub(super) usual: f64,
    /// A member that holds slots and answers nothing, and would come to hold them all.
    pub(super) hung: Option<RouteId>,
}

impl Survey {
    /// Counts a call's arrival or end, and tells whether the next survey is due.
    pub(super) fn is_due(&mut self, now: Nanos) -> bool {
        self.calls_since += 1;
        self.calls_since >= self.routes.len() / ROUTES_PER_CALL || now.saturating_sub(self.taken) > OLDEST
    }

    /// Surveys the members. `least_work` is what they are known to be able to do between them.
    pub(super) fn take(
        &mut self,
        now: Nanos,
        members: impl Iterator<Item = RouteId>,
        least_work: f64,
        routes: &Routes,
    ) {
        self.taken = now;
        self.calls_since = 0;
        self.routes.clear();
        self.guessed = Delays::default();
        self.sure = Delays::default();
        self.sure_routes = 0;
        let (mut slots, mut usual, mut done, mut longest_delay) = (0.0, 0.0, 0.0, 0.0_f64);
        for id in members {
            let (route, latencies) = (routes.get(id), routes.get(id).latencies());
            let delay = Delays::of(latencies, route.rates().served());
            self.routes.push(Surveyed {
                id,
                demand: route.profile.demand(),
                delay,
                is_guess: latencies.is_guess(),
            });
            if latencies.is_guess() {
                self.guessed = self.guessed.with(delay);
            } else {
                self.sure = self.sure.with(delay);
                self.sure_routes += 1;
            }
            slots += route.profile.need() + f64::EPSILON;
            usual += (route.profile.need() + f64::EPSILON) * latencies.usual();
            done += route.profile.need().min(route.profile.demand());
            longest_delay = longest_delay.max(latencies.delay());
        }
        self.usual = usual / slots;
        self.find_least_heavy(LIGHT * least_work.max(done));
        let is_hung = |route: &Route| {
            let due = 6.0 * route.latencies().usual() + 3.0 * longest_delay;
            route.cursors().silence(now).saturating_sub(SHORTEST_HANG) as f64 > due
        };
        let mut ids = self.routes.iter().map(|route| route.id);
        self.hung = ids.find(|id| self.routes.len() > 1 && is_hung(routes.get(*id)));
    }

    fn find_least_heavy(&mut self, mut room: f64) {
        self.demands.clear();
        self.demands.extend(self.routes.iter().map(|route| route.demand));
        self.demands.sort_unstable_by(f64::total_cmp);
        let least_heavy = self.demands.iter().find(|demand| {
            room -= **demand;
            room <= 0.0
        });
        self.least_heavy = least_heavy.copied().unwrap_or(f64::INFINITY);
    }

    fn get(&self, id: RouteId) -> Option<&Surveyed> {
        self.routes.get(self.routes.binary_search_by_key(&id, |route| route.id).ok()?)
    }

    /// Whether a route and all smaller ones together ask for a small part of what is done.
    pub(super) fn is_light(&self, id: RouteId) -> bool {
        self.get(id).is_some_and(|route| route.demand < self.least_heavy)
    }

    /// The delay of the late routes, but for one. A guess of a usual latency counts only for want of better.
    pub(super) fn delay_beside(&self, id: RouteId) -> f64 {
        let own = self.get(id);
        let uses_guesses = self.sure_routes == usize::from(own.is_some_and(|own| !own.is_guess));
        let own = own.filter(|own| own.is_guess == uses_guesses).map(|own| own.delay);
        if uses_guesses { self.guessed } else { self.sure }.without(own.unwrap_or_default()).mean()
    }
}
