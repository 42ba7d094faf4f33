//! One bottleneck: its routes, their calls in flight, and their threshold.

use std::collections::BTreeMap;

use super::member::{Member, PLAINLY_LATE, is_plainly_late};
use super::membership::{Affinity, Delay};
use super::ramp::Ramp;
use super::replay::Replay;
use super::threshold::{Controller, Load, Proof, SURGE};
use crate::engine::ids::RouteId;
use crate::engine::notice::Cause;
use crate::engine::routes::{Route, Routes, Sample};
use crate::time::{Nanos, SECOND};

/// A bottleneck ends when it has held back no call for this long, and for `IDLE_LATENCIES`.
const IDLE: Nanos = SECOND;
const IDLE_LATENCIES: f64 = 3.0;
/// Routes are braked together if their usual latencies are within this factor.
pub(super) const LIKE_PACE: f64 = 16.0;
/// Evidence is stale after this long with no success.
const STALE: Nanos = 3 * SECOND / 2;
/// Routes that are braked this soon after others are taken to share their cause.
const ONSET: Nanos = 2 * SECOND;
/// A member with this many calls in flight has hung if none ends for this many of their latencies.
const HUNG_CALLS: usize = 4;
const HUNG_LATENCIES: f64 = 4.0;
/// A queue is short while latency is below this multiple of the usual one.
const SHORT_QUEUE: f64 = 3.0;
/// At this multiple, more calls could put the service beyond repair.
const CHOKING: f64 = 5.0;
/// A route that joins a held queue has the full wait for this many calls, and one that returns for more.
const TRIAL_CALLS: u32 = 48;
const TRIAL_CALLS_ON_RETURN: u32 = 144;
/// Calls in flight that have grown by this factor since any was held back have not settled.
const SWELLING: f64 = 1.25;
/// Calls are first refused once the waiters hold this share of a full wait's work.
const BACKLOG: f64 = 0.06;
/// A route that asks for less than this share of what the largest is given is not the flood.
const LIGHT: f64 = 0.4;
/// Below this share it is let past higher priorities too, as a health check has to be.
const NEGLIGIBLE: f64 = 0.02;

#[derive(Debug)]
pub(in crate::engine) struct Bottleneck {
    members: BTreeMap<RouteId, Member>,
    /// Of members and outsiders alike.
    affinities: BTreeMap<RouteId, Affinity>,
    /// `None` while only its one route's pressure, pause or cap holds calls back.
    controller: Option<Controller>,
    delay: Delay,
    began: Nanos,
    last_held: Nanos,
    last_refused: Option<Nanos>,
    last_success: Nanos,
    latency_at_cut: f64,
    /// The calls in flight when one was last held back.
    held_at_level: usize,
    replay: Replay,
    ramp: Ramp,
}

impl Bottleneck {
    pub(super) fn new(now: Nanos) -> Self {
        Self {
            members: BTreeMap::new(),
            affinities: BTreeMap::new(),
            controller: None,
            delay: Delay::default(),
            began: now,
            last_held: now,
            last_refused: None,
            last_success: now,
            latency_at_cut: 0.0,
            held_at_level: 0,
            replay: Replay::default(),
            ramp: Ramp::new(now),
        }
    }

    pub(in crate::engine) fn routes(&self) -> impl ExactSizeIterator<Item = RouteId> {
        self.members.keys().copied()
    }

    pub(in crate::engine) fn began(&self) -> Nanos {
        self.began
    }

    pub(in crate::engine) fn in_flight(&self, routes: &Routes) -> usize {
        self.routes().map(|id| routes.get(id).in_flight()).sum()
    }

    /// The calls in flight of the late members, but for one.
    pub(super) fn held_by_others_late(&self, route: RouteId, routes: &Routes) -> usize {
        let others = self.routes().filter(|id| *id != route).map(|id| routes.get(id));
        others.filter(|route| route.usual().is_late()).map(Route::in_flight).sum()
    }

    pub(in crate::engine) fn waiting(&self, routes: &Routes) -> usize {
        self.routes().map(|id| routes.waiters(id)).sum()
    }

    /// Whether the controller's threshold leaves room for another call.
    pub(in crate::engine) fn has_room(&self, routes: &Routes) -> bool {
        self.controller.as_ref().is_none_or(|controller| self.in_flight(routes) < controller.threshold())
    }

    /// The calls that may run, by whatever holds them back.
    pub(in crate::engine) fn threshold(&self, routes: &Routes) -> usize {
        let cap = self.routes().next().and_then(|id| routes.get(id).cap());
        let limits = self.controller.iter().map(Controller::threshold).chain(cap);
        limits.min().unwrap_or_else(|| self.in_flight(routes).max(1))
    }

    pub(in crate::engine) fn proof(&self) -> Proof {
        self.controller.as_ref().map_or(Proof::None, Controller::proof)
    }

    /// What has been shown about one of its routes.
    pub(in crate::engine) fn proof_for(&self, route: RouteId) -> Proof {
        match self.members.get(&route) {
            _ if !self.is_delayed(route) => Proof::None,
            Some(member) if member.is_on_trial() => self.proof().min(Proof::Shown),
            _ => self.proof(),
        }
    }

    /// Whether its backlog is more than chance, and is not clearing by itself.
    pub(in crate::engine) fn is_overloaded(&self, now: Nanos, max_wait: Nanos, routes: &Routes) -> bool {
        let Some(controller) = self.controller.as_ref().filter(|controller| controller.is_overloaded())
        else {
            return false;
        };
        let work =
            || self.routes().map(|id| routes.waiters(id) as f64 * routes.get(id).usual().mean()).sum::<f64>();
        self.is_shedding(now, max_wait)
            || work() * self.slower() >= BACKLOG * max_wait as f64 * controller.threshold() as f64
    }

    pub(in crate::engine) fn is_shedding(&self, now: Nanos, lately: Nanos) -> bool {
        self.last_refused.is_some_and(|at| now.saturating_sub(at) <= lately.max(IDLE))
    }

    pub(in crate::engine) fn refused_a_call(&mut self, now: Nanos) {
        self.last_refused = Some(now);
    }

    pub(in crate::engine) fn is_tentative(&self) -> bool {
        self.controller.as_ref().is_some_and(Controller::is_tentative)
    }

    /// Whether it has a queue though demand has not leapt, so that no route is the flood.
    pub(in crate::engine) fn has_shrunk(&self, routes: &Routes) -> bool {
        // By the routes' own rates, since one short reading can miss a flood.
        let sum = |calls: fn(&Route) -> f64| self.routes().map(|id| calls(routes.get(id))).sum::<f64>();
        self.has_queue() && sum(Route::demand) < SURGE * sum(Route::calm_need)
    }

    pub(in crate::engine) fn is_cutting(&self) -> bool {
        self.controller.as_ref().is_some_and(Controller::is_cutting)
    }

    pub(in crate::engine) fn awaits_cut(&self) -> bool {
        self.controller.as_ref().is_some_and(Controller::awaits_cut)
    }

    /// Whether a route's calls are late under a surge, and a cut is about to show why.
    pub(in crate::engine) fn tests_surge(&self, route: RouteId) -> bool {
        self.is_delayed(route) && self.controller.as_ref().is_some_and(Controller::tests_surge)
    }

    /// Whether a route's calls are far too late, and more of them have brought no more answers.
    pub(in crate::engine) fn is_choking(&self, now: Nanos, route: RouteId) -> bool {
        self.is_delayed(route) && self.delay.factor() > CHOKING && self.ramp.is_futile(now)
    }

    pub(super) fn is_flat(&self, now: Nanos, latency: f64) -> bool {
        self.ramp.is_flat(now, latency)
    }

    fn is_delayed(&self, route: RouteId) -> bool {
        self.members.len() == 1 || self.members.get(&route).is_some_and(Member::is_delayed)
    }

    /// Whether its cause may still be spreading to further routes.
    pub(in crate::engine) fn is_forming(&self, now: Nanos) -> bool {
        self.controller
            .as_ref()
            .is_some_and(|controller| now - self.began < ONSET && !controller.is_holding())
    }

    /// A member that holds slots and answers nothing, while the others do answer.
    pub(super) fn hung_member(&self, now: Nanos, routes: &Routes) -> Option<RouteId> {
        let present = self.delay.present().filter(|_| self.members.len() > 1)?;
        // After a cut, a few hung calls can hold every slot, while members whose calls were answered wait.
        let is_stuck = !self.controller.as_ref().is_some_and(Controller::is_holding)
            && now.saturating_sub(self.last_success) as f64 > present
            && self.routes().any(|id| routes.get(id).in_flight() == 0 && routes.waiters(id) > 0);
        let is_hung = |route: &Route| {
            let silence = route.silence(now).min(now - self.began) as f64;
            route.in_flight() >= if is_stuck { 1 } else { HUNG_CALLS }
                && silence > HUNG_LATENCIES * self.delay.longest(route.usual().mean())
        };
        // Behind a long queue any member can fall silent.
        let is_queue_short = self.delay.factor() < SHORT_QUEUE * self.slower();
        (is_queue_short || is_stuck).then(|| self.routes().find(|id| is_hung(routes.get(*id))))?
    }

    /// The members that are late and piling up, while most of its work is on time.
    pub(super) fn stragglers(&self, routes: &Routes) -> Vec<RouteId> {
        let is_late =
            |route: &Route| is_plainly_late(route) && route.in_flight() as f64 > SHORT_QUEUE * route.need();
        let late = Vec::from_iter(self.routes().filter(|id| is_late(routes.get(*id))));
        let calls: usize = late.iter().map(|id| routes.get(*id).in_flight()).sum();
        let applies = !self.has_queue() && self.delay.factor() < PLAINLY_LATE * PLAINLY_LATE;
        if applies && calls >= 4 * HUNG_CALLS && late.len() < self.members.len() { late } else { Vec::new() }
    }

    /// Whether its delay is steady enough to show that a route lacks it.
    pub(super) fn may_leave(&self, route: RouteId, routes: &Routes) -> bool {
        // The delay is mostly the largest member's own, so that one cannot lack it.
        let is_minor =
            || 2.0 * routes.get(route).need() < self.routes().map(|id| routes.get(id).need()).sum();
        !self.is_delayed(route) || self.controller.as_ref().is_some_and(Controller::is_holding) && is_minor()
    }

    /// Whether a route asks for far less than the flood gets.
    pub(in crate::engine) fn is_light(&self, route: RouteId, routes: &Routes, outranked: bool) -> bool {
        let largest =
            self.routes().filter(|id| *id != route).map(|id| routes.get(id).need()).fold(0.0, f64::max);
        let is_below = |id: RouteId, share: f64| routes.get(id).demand() < share * largest;
        let held_by_light: usize =
            self.routes().filter(|id| is_below(*id, LIGHT)).map(|id| routes.get(id).in_flight()).sum();
        let (own, room) = (routes.get(route).in_flight(), LIGHT * self.threshold(routes) as f64);
        let is_negligible = is_below(route, NEGLIGIBLE);
        is_negligible && own == 0
            || (is_negligible || !outranked && is_below(route, LIGHT)) && held_by_light as f64 <= room
    }

    /// Its calls' latency with no queue, in nanoseconds.
    pub(in crate::engine) fn usual_latency(&self) -> Option<f64> {
        self.delay.usual().map(|usual| usual * self.slower())
    }

    /// Its calls' latency lately, in nanoseconds. During a cut it is the longest since before it.
    pub(in crate::engine) fn present_latency(&self) -> Option<f64> {
        self.delay.present().map(|present| present.max(self.latency_at_cut))
    }

    /// When the evidence for its queue last lapsed.
    pub(in crate::engine) fn lapsed_at(&self) -> Nanos {
        self.controller.as_ref().map_or(0, Controller::lapsed_at)
    }

    /// How many times slower than usual the service has been shown to be.
    pub(in crate::engine) fn slower(&self) -> f64 {
        self.controller.as_ref().map_or(1.0, Controller::baseline)
    }

    /// Whether a queue has been shown.
    pub(in crate::engine) fn has_queue(&self) -> bool {
        self.proof() > Proof::None
    }

    pub(in crate::engine) fn has_controller(&self) -> bool {
        self.controller.is_some()
    }

    pub(super) fn is_apart_from(&self, route: RouteId) -> bool {
        self.affinities.get(&route).is_some_and(Affinity::is_apart)
    }

    /// When it ends, if no further call is held back.
    pub(super) fn idle_at(&self) -> Nanos {
        let latencies = IDLE_LATENCIES * self.usual_latency().unwrap_or(0.0);
        self.last_held.saturating_add(IDLE.max(latencies as Nanos))
    }

    pub(in crate::engine) fn held_a_call(&mut self, now: Nanos) {
        self.last_held = now;
    }

    /// Notes the calls in flight that serve every waiter.
    pub(super) fn note_backlog(&mut self, present: usize) {
        self.held_at_level = present;
    }

    /// Whether calls in flight have gone on growing since it stopped holding them back.
    pub(super) fn is_swelling(&self, routes: &Routes) -> bool {
        self.in_flight(routes) as f64 > SWELLING * self.held_at_level as f64
            && self.last_success > self.last_held
    }

    pub(in crate::engine) fn arrived(&mut self, route: &Route) {
        if let (Some(controller), Some(usual)) = (&mut self.controller, route.usual().latency()) {
            controller.arrived(usual as f64);
        }
    }

    pub(super) fn add(&mut self, id: RouteId, route: &Route) {
        self.members.insert(id, Member::new(route, self.affinities.get(&id).is_some_and(Affinity::shares)));
    }

    pub(super) fn put_on_trial(&mut self, id: RouteId) {
        let returns = self.affinities.get_mut(&id).is_some_and(Affinity::joined);
        let is_holding = self.controller.as_ref().is_some_and(Controller::is_holding);
        let calls = if returns {
            TRIAL_CALLS_ON_RETURN
        } else if is_holding {
            TRIAL_CALLS
        } else {
            0
        };
        self.members.entry(id).and_modify(|member| member.put_on_trial(calls));
    }

    /// Gives a route's calls room under the threshold, which begins with the first route to get any.
    pub(super) fn make_room(&mut self, now: Nanos, slots: usize, route: &Route) {
        match &mut self.controller {
            Some(controller) => controller.resize(slots as f64, route.calm_need()),
            None => self.controller = Some(Controller::new(now, slots, route.calm_need())),
        }
    }

    /// Takes a route out, and returns the calls of it that were seen to meet no queue.
    pub(super) fn remove(&mut self, id: RouteId, routes: &Routes) -> usize {
        let (route, crowd) = (routes.get(id), self.in_flight(routes).max(self.threshold(routes)));
        let slots = (route.in_flight() * self.threshold(routes)) as f64 / crowd as f64;
        let is_harmless = self.proof_for(id) == Proof::None && self.controller.is_some();
        let member = self.members.remove(&id).unwrap_or_default();
        self.affinities.entry(id).and_modify(Affinity::left);
        self.controller.iter_mut().for_each(|controller| controller.resize(-slots, -route.calm_need()));
        if is_harmless { member.most_in_flight() } else { 0 }
    }

    /// The soonest that a waiter may go in for want of proof.
    pub(in crate::engine) fn turn(&self, arrived: Nanos) -> Nanos {
        self.replay.turn(arrived)
    }

    pub(super) fn forced(&mut self, now: Nanos, waited_since: Option<Nanos>, routes: &Routes) {
        waited_since.inspect(|arrived| self.replay.admitted(now, *arrived));
        let is_flooded = || self.routes().any(|id| routes.get(id).is_flooded_in_silence(now, self.began));
        let is_silent = waited_since.is_some_and(|arrived| self.last_success <= arrived) && !is_flooded();
        let in_flight = self.in_flight(routes);
        self.ramp.grown_to(now, in_flight);
        self.controller.iter_mut().for_each(|controller| controller.forced(in_flight, is_silent));
    }

    /// Drops the evidence. The time that its waiters have waited so far does not count as doubt.
    pub(super) fn restart_doubt(&mut self, now: Nanos) {
        self.controller.iter_mut().for_each(|controller| controller.start_over(now));
    }

    pub(super) fn stalled(&mut self, now: Nanos, route: &Route) {
        self.controller
            .get_or_insert_with(|| {
                Controller::new(now, route.in_flight().max(route.allowance_if_free()), route.calm_need())
            })
            .stalled(now);
        self.last_held = now;
    }

    /// Weighs a route's call as evidence that it shares the queue, and returns what is known of that.
    pub(super) fn weigh(&mut self, id: RouteId, routes: &Routes, sample: &Sample) -> Affinity {
        let is_several = self.members.len() > 1;
        let (route, is_kept) =
            (routes.get(id), self.members.contains_key(&id) && !self.may_leave(id, routes));
        let affinity = self.affinities.entry(id).or_default();
        affinity.observe(&self.delay, sample, route.usual().present_root());
        if let Some(member) = self.members.get_mut(&id) {
            if is_kept && member.is_delayed() && !(is_several && self.delay.spares(sample)) {
                affinity.keep();
            }
            // A few prompt calls would let it go, and its record would at once bring it back on trial.
            if is_several && !affinity.shares() && self.delay.misses(sample, route.usual().present_root()) {
                member.lacks_delay();
            }
            member.succeeded(route, sample, &self.delay, is_several);
        }
        *affinity
    }

    /// Whether it can take a route of this usual latency. Far slower calls would hide that route's
    /// own queue, or be blamed for it, unless their own has been shown or is being tested.
    pub(super) fn suits(&self, usual: f64, routes: &Routes) -> bool {
        self.has_queue() || self.is_cutting() || self.pace(routes) < LIKE_PACE * usual
    }

    /// The usual latency of the calls that hold its slots, in nanoseconds.
    pub(super) fn pace(&self, routes: &Routes) -> f64 {
        let (slots, weighted) =
            self.routes().map(|id| routes.get(id)).fold((0.0, 0.0), |(slots, weighted), route| {
                let own = route.need().max(route.in_flight() as f64 / 4.0).max(1e-9);
                (slots + own, weighted + own * route.usual().latency().unwrap_or(1) as f64)
            });
        weighted / slots
    }

    /// The calls in flight when one began that is older than the bottleneck, from its route's own then.
    pub(super) fn estimate_level(&mut self, id: RouteId, own: f64) -> f64 {
        self.members.entry(id).and_modify(|member| member.set_level(own));
        self.members.values().map(Member::level).sum::<f64>() + 1.0
    }

    pub(super) fn succeeded(&mut self, sample: &Sample, load: &Load) -> Option<Cause> {
        self.delay.add(sample);
        self.ramp.answered(load.now, sample, load.in_flight);
        // A prompt answer after a long silence: whatever was shown is about a service that has gone.
        let silence = load.now.saturating_sub(std::mem::replace(&mut self.last_success, load.now));
        let is_back = silence > STALE.max((IDLE_LATENCIES * sample.usual * self.slower()) as Nanos);
        if is_back && sample.lateness.is_some_and(|lateness| lateness <= 1.0) {
            self.restart_doubt(load.now);
        }
        self.latency_at_cut = if self.is_cutting() { self.present_latency().unwrap_or(0.0) } else { 0.0 };
        self.controller.as_mut()?.succeeded(sample, load)
    }
}
