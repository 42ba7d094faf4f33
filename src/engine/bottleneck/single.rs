//! One bottleneck: its routes, and the meter, threshold and patience that they share.

use std::collections::BTreeMap;

use super::membership::{Member, shared_delay, shows};
use super::meter::Meter;
use super::reading::{Demand, Reading};
use super::threshold::Threshold;
use crate::config::Pool;
use crate::engine::ids::RouteId;
use crate::engine::notice::Cause;
use crate::engine::patience::Patience;
use crate::engine::routes::{Answer, Ended, Latencies, Route, Routes, SURGE};
use crate::words::{MILLISECOND, NEVER, Nanos, SECOND};

/// A bottleneck ends when it has held back no call for this long, and for three latencies.
const IDLE: Nanos = 3 * SECOND / 2;
/// Probes fall on this grid of the wall clock, so that replicas make them together.
const PROBE_EVERY: Nanos = 8 * SECOND;
/// The smallest routes are light, up to this share of the work between them.
const LIGHT: f64 = 0.3;
/// A usual latency is revised if calls take this many times as long, and a guess if it is the next too long.
const SLOWED: f64 = 2.0;
const GUESSED: f64 = 1.5;
/// A difference of delays is rough, so no guess falls below the quickest other member's latency over this.
const QUICKEST: f64 = 8.0;
/// No member has hung before this long.
const SHORTEST_HANG: Nanos = 300 * MILLISECOND;
/// After a change of threshold, this share of the calls that ran must end before the next reading.
const SETTLING: f64 = 0.75;

#[derive(Debug, Default)]
pub(crate) struct Bottleneck {
    /// What the settings state of it. With a size it needs no threshold.
    pool: Option<Pool>,
    members: BTreeMap<RouteId, Member>,
    meter: Meter,
    last_reading: Reading,
    /// `None` while only its one route's pressure, pause or cap holds calls back.
    threshold: Option<Threshold>,
    patience: Patience,
    /// The usual latency of the calls that hold its slots, in nanoseconds.
    usual: f64,
    began: Nanos,
    last_held: Nanos,
    /// The wall clock at the last answer.
    time_of_day: Nanos,
}

impl Bottleneck {
    pub(super) fn new(now: Nanos) -> Self {
        let mut this = Self { patience: Patience::new(now), began: now, last_held: now, ..Self::default() };
        this.meter.restart(now, 0.0, now);
        this
    }

    pub(crate) fn routes(&self) -> impl ExactSizeIterator<Item = RouteId> + Clone {
        self.members.keys().copied()
    }

    fn sum(&self, routes: &Routes, of: impl Fn(&Route) -> f64) -> f64 {
        self.routes().map(|id| of(routes.get(id))).sum()
    }

    pub(crate) fn began(&self) -> Nanos {
        self.began
    }

    pub(crate) fn in_flight(&self, routes: &Routes) -> usize {
        self.routes().map(|id| routes.get(id).in_flight()).sum()
    }

    pub(crate) fn waiting(&self, routes: &Routes) -> usize {
        self.routes().map(|id| routes.waiters(id)).sum()
    }

    pub(super) fn has_threshold(&self) -> bool {
        self.threshold.is_some()
    }

    pub(crate) fn pool(&self) -> Option<&Pool> {
        self.pool.as_ref()
    }

    pub(crate) fn size(&self) -> Option<usize> {
        self.pool.as_ref()?.size
    }

    pub(super) fn set_pool(&mut self, pool: Option<Pool>) {
        self.pool = pool;
        if self.size().is_some() {
            self.threshold = None;
        }
    }

    /// The slots that its calls take.
    fn slots(&self, routes: &Routes) -> usize {
        let of = if self.size().is_some() { Route::stated_slots } else { Route::slots };
        self.routes().map(|id| of(routes.get(id))).sum()
    }

    /// A call that takes more slots than there are runs alone.
    pub(crate) fn has_room(&self, slots: usize, routes: &Routes) -> bool {
        let limit = self.size().or(self.threshold.as_ref().map(Threshold::calls));
        limit.is_none_or(|limit| self.slots(routes) + slots.min(limit) <= limit)
    }

    /// The calls that may run, by whatever holds them back.
    pub(crate) fn threshold(&self, routes: &Routes) -> usize {
        let cap =
            self.routes().next().filter(|_| self.members.len() == 1).and_then(|id| routes.get(id).cap());
        let limits = self.threshold.iter().map(Threshold::calls).chain(cap).chain(self.size());
        limits.min().unwrap_or_else(|| self.in_flight(routes).max(1))
    }

    /// Whether a queue has been shown.
    pub(crate) fn has_queue(&self) -> bool {
        self.threshold.as_ref().is_some_and(Threshold::is_shown)
    }

    /// Whether that queue is so long that all calls take about the same time, whatever they cost.
    pub(crate) fn has_long_queue(&self) -> bool {
        self.last_reading.taken > 3.0 * self.slower()
    }

    /// Whether a queue has been shown on this route.
    pub(crate) fn delays(&self, id: RouteId) -> bool {
        let is_delayed = |member: &Member| self.members.len() == 1 || member.is_delayed();
        self.has_queue() && self.members.get(&id).is_some_and(is_delayed)
    }

    /// Whether a route and all smaller ones together ask for a small part of what is done.
    pub(crate) fn is_light(&self, id: RouteId, routes: &Routes) -> bool {
        let own = routes.get(id).demand();
        let smaller = self.sum(routes, |route| if route.demand() <= own { route.demand() } else { 0.0 });
        smaller < LIGHT * self.sum(routes, |route| route.need().min(route.demand()))
    }

    /// How many times slower than usual the service has been shown to be.
    pub(crate) fn slower(&self) -> f64 {
        self.threshold.as_ref().map_or(1.0, Threshold::baseline)
    }

    /// Its calls' latency with no queue.
    pub(crate) fn usual_latency(&self) -> Nanos {
        (self.usual * self.slower()) as Nanos
    }

    /// The delay of its late members, but for one. A guess of a usual latency counts only for want of better.
    pub(super) fn delay_beside(&self, route: RouteId, routes: &Routes) -> f64 {
        let others = self.routes().filter(|id| *id != route).map(|id| routes.get(id));
        let has_sure = others.clone().any(|route| !route.latencies().is_guess());
        let others = others.filter(|route| !has_sure || !route.latencies().is_guess());
        shared_delay(others.map(|route| (route.latencies(), route.rates().served())))
    }

    /// A member that holds slots and answers nothing, and would come to hold them all.
    pub(super) fn hung_member(&self, now: Nanos, routes: &Routes) -> Option<RouteId> {
        let longest_delay = self.routes().map(|id| routes.get(id).latencies().delay()).fold(0.0, f64::max);
        let is_hung = |route: &Route| {
            let due = 6.0 * route.latencies().usual() + 3.0 * longest_delay;
            route.silence(now).saturating_sub(SHORTEST_HANG) as f64 > due
        };
        self.routes().find(|id| self.members.len() > 1 && is_hung(routes.get(*id)))
    }

    pub(crate) fn patience(&self) -> &Patience {
        &self.patience
    }

    pub(crate) fn patience_mut(&mut self) -> &mut Patience {
        &mut self.patience
    }

    pub(crate) fn held_a_call(&mut self, now: Nanos) {
        self.last_held = now;
    }

    fn is_slow(&self) -> bool {
        self.last_reading.latency() > 2.0
    }

    /// Whether a queue is likely on a route, and its calls still wait for the search to show it.
    pub(crate) fn suspects_queue(&self, route: &Route) -> bool {
        let is_under_test = |own: &Threshold| own.is_undecided() && route.in_flight() <= 2 * own.calls();
        let piles_up = route.latencies().is_late() && (route.piles_up() || self.is_slow());
        route.surges() && piles_up && self.threshold.as_ref().is_some_and(is_under_test)
    }

    /// Whether calls pile up that it must not hold back. A new bottleneck would not know that.
    pub(super) fn stands_aside(&self, routes: &Routes) -> bool {
        let running = self.sum(routes, |route| route.stated_slots() as f64);
        self.threshold.as_ref().is_some_and(Threshold::forbids_a_cut)
            && running > 8.0 * self.sum(routes, Route::need)
    }

    /// When it ends, if no further call is held back.
    pub(super) fn idle_at(&self) -> Nanos {
        // While calls are slow and no queue has been shown, a backlog may still be on its way to the threshold.
        let is_pending = !self.has_queue() && self.is_slow();
        let idle = IDLE.max(self.usual_latency().saturating_mul(3));
        self.last_held.saturating_add(idle.saturating_mul(if is_pending { 8 } else { 1 }))
    }

    /// With `is_held`, the route's calls come under the threshold, and bring their room with them.
    pub(super) fn add(&mut self, now: Nanos, id: RouteId, routes: &Routes, is_held: bool) {
        let route = routes.get(id);
        self.members.insert(id, Member::new(now, route.latencies()));
        self.weigh_members(routes);
        match &mut self.threshold {
            Some(threshold) => threshold.widen(route.slots().max(1)),
            None if is_held => self.start_at(now, self.slots(routes) as f64),
            None => {}
        }
        self.count_calls(now, routes);
    }

    pub(super) fn remove(&mut self, now: Nanos, id: RouteId, routes: &Routes) {
        self.members.remove(&id);
        let (own, others) = (routes.get(id).slots(), self.slots(routes));
        if self.threshold.as_mut().is_some_and(|threshold| threshold.narrow(own, others)) {
            self.meter.restart(now, 0.0, now);
        }
        self.count_calls(now, routes);
    }

    /// Begins the search for a queue.
    pub(super) fn start_at(&mut self, now: Nanos, calls: f64) {
        self.threshold = self.size().is_none().then(|| Threshold::new(calls.max(1.0)));
        self.meter.restart(now, SETTLING * calls, NEVER);
    }

    /// Follows a change in its calls in flight.
    pub(crate) fn count_calls(&mut self, now: Nanos, routes: &Routes) {
        let calls = self.slots(routes);
        self.meter.set_level(
            now,
            calls,
            self.threshold.as_ref().is_some_and(|threshold| calls >= threshold.calls()),
        );
    }

    /// Adds a success to its route's record. `is_alike` says that it shows another bottleneck's delay.
    pub(super) fn record(
        &mut self,
        now: Nanos,
        id: RouteId,
        answer: &Answer,
        routes: &Routes,
        is_alike: bool,
    ) -> Option<Member> {
        let others = self.delay_beside(id, routes);
        let member = self.members.get_mut(&id)?;
        member.answered(now, answer, routes.get(id).latencies(), others, is_alike);
        Some(*member)
    }

    /// Takes in the end of a call, and gives the cause of any decision that it leads to.
    pub(super) fn answered(
        &mut self,
        now: Nanos,
        time_of_day: Nanos,
        answer: &Answer,
        routes: &Routes,
    ) -> Option<Cause> {
        self.count_calls(now, routes);
        self.weigh_members(routes);
        let (before, is_shed, pace) =
            (self.threshold.as_ref()?.calls(), self.patience.sheds(now), self.usual_latency());
        let passes_grid =
            std::mem::replace(&mut self.time_of_day, time_of_day) / PROBE_EVERY != time_of_day / PROBE_EVERY;
        let cause = if passes_grid && is_shed && self.threshold.as_mut()?.probe() {
            Cause::Probe
        } else {
            // A caller whose time went on waiting here must not help to show a queue.
            let is_own_doing =
                answer.ended == Ended::GaveUp && answer.waited > answer.latency && !self.has_queue();
            let answer = Answer { ended: if is_own_doing { Ended::Early } else { answer.ended }, ..*answer };
            self.last_reading = self.meter.answer(&answer, pace as f64, self.threshold.as_ref()?.target())?;
            let demand = Demand {
                waiting: self.waiting(routes),
                rate: self.sum(routes, |route| route.rates().offered()),
                surges: self.surges(routes),
                delays_a_bystander: self.delays_a_bystander(routes),
                is_shed,
            };
            self.threshold.as_mut()?.read(self.last_reading, &demand)
        };
        self.settle(now, before as f64, routes);
        Some(cause)
    }

    pub(crate) fn surges(&self, routes: &Routes) -> bool {
        self.sum(routes, Route::demand) > SURGE * self.sum(routes, Route::calm_need)
    }

    /// A slower dependency delays all routes alike too, so the surge must be far beyond chance.
    fn delays_a_bystander(&self, routes: &Routes) -> bool {
        let is_delayed = |id| shows(routes.get(id).latencies(), self.delay_beside(id, routes));
        self.sum(routes, Route::demand) > 2.0 * SURGE * self.sum(routes, Route::calm_need)
            && self.routes().any(|id| !routes.get(id).surges() && is_delayed(id))
    }

    /// Corrects a member's usual latency to what its calls take beyond the others' delay, where that is
    /// far more, or far less than a guess. Otherwise a quick route would be taken for the flood.
    pub(super) fn revise(&mut self, now: Nanos, id: RouteId, routes: &mut Routes) {
        let route = routes.get(id).latencies();
        let own = match self.size() {
            Some(_) => route.is_late().then(|| route.usual() + route.delay() - self.delay_beside(id, routes)),
            None => self.members.get(&id).and_then(Member::own_latency),
        };
        let usual = match own {
            // On a shared processor a slow route's delay is the longer too, and a surge explains that.
            Some(own) if own > SLOWED * route.usual() => {
                (self.size().is_some() || self.has_queue() && !self.surges(routes)).then_some(own)
            }
            Some(own) if route.is_guess() => {
                let sure =
                    self.routes().map(|id| routes.get(id).latencies()).filter(|route| !route.is_guess());
                let least = sure.map(Latencies::usual).fold(f64::INFINITY, f64::min) / QUICKEST;
                Some(own.max(least)).filter(|own| GUESSED * own < route.usual())
            }
            _ => None,
        };
        let Some(usual) = usual else { return };
        let before = self.sum(routes, Route::need);
        routes.edit(id, |route| route.revise(usual));
        let factor = self.sum(routes, Route::need) / before;
        if let Some(threshold) = self.threshold.as_mut().filter(|_| factor.ln().abs() > 0.1) {
            threshold.forget(factor);
            self.meter.restart(now, 0.0, now);
        }
    }

    /// Has the meter wait until the calls in flight belong to the new threshold.
    fn settle(&mut self, now: Nanos, before: f64, routes: &Routes) {
        let (running, after) = (self.slots(routes) as f64, self.threshold(routes) as f64);
        if after > 1.2 * before {
            // Behind a long queue that would take longer than waiters can be held.
            self.meter.restart(now, SETTLING * running, now.saturating_add(SECOND / 2 + self.usual as Nanos));
        } else {
            self.meter.restart(now, running - after, NEVER);
        }
        self.count_calls(now, routes);
    }

    fn weigh_members(&mut self, routes: &Routes) {
        let slots = |route: &Route| route.need() + f64::EPSILON;
        self.usual =
            self.sum(routes, |route| slots(route) * route.latencies().usual()) / self.sum(routes, slots);
    }
}
