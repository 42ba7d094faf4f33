//! One bottleneck: its routes, and the meter, threshold and patience that they share.

use std::collections::BTreeMap;

use super::membership::{Member, shows};
use super::meter::Meter;
use super::reading::{Demand, Reading};
use super::survey::Survey;
use super::threshold::Threshold;
use crate::config::Pool;
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::notice::Cause;
use crate::engine::patience::Patience;
use crate::engine::routes::{Answer, Ended, Latencies, Profile, Route, Routes, SURGE};
use crate::types::{NEVER, Nanos, SECOND};

/// A bottleneck ends when it has held back no call for this long, and for three latencies.
const IDLE: Nanos = 3 * SECOND / 2;
/// Probes fall on this grid of the wall clock, so that replicas make them together.
const PROBE_EVERY: Nanos = 8 * SECOND;
/// A usual latency is revised if calls take this many times as long, and a guess if it is the next too long.
const SLOWED: f64 = 2.0;
const GUESSED: f64 = 1.5;
/// A difference of delays is rough, so no guess falls below the quickest other member's latency over this.
const QUICKEST: f64 = 8.0;
/// A bystander shows a queue with no step, so that takes a surge by this factor.
const PLAIN_SURGE: f64 = 2.0;
/// After a change of threshold, this share of the calls that ran must end before the next reading.
const SETTLING: f64 = 0.75;

#[derive(Debug, Default)]
pub(crate) struct Bottleneck {
    id: BottleneckId,
    /// The pool that the members are in. A pool with a size needs no threshold.
    pool: Option<Pool>,
    members: BTreeMap<RouteId, Member>,
    meter: Meter,
    last_reading: Reading,
    /// The threshold that is being found. `None` while only one route's pressure, pause or cap holds calls back.
    threshold: Option<Threshold>,
    patience: Patience,
    survey: Survey,
    /// As of the last survey: whether demand surges, and whether any caller has given up during this trouble.
    has_surge: bool,
    has_lost_callers: bool,
    /// Whether callers are leaving while a suspected queue holds their calls.
    loses_waiters: bool,
    /// Whether demand surges, and another replica sheds one of the members.
    is_shed_elsewhere: bool,
    began: Nanos,
    last_held: Nanos,
    /// The wall clock at the last answer.
    time_of_day: Nanos,
}

impl Bottleneck {
    pub(super) fn new(now: Nanos, id: BottleneckId) -> Self {
        let mut this =
            Self { id, patience: Patience::new(now), began: now, last_held: now, ..Self::default() };
        this.meter.restart(now, 0.0, now);
        this
    }

    pub(crate) fn routes(&self) -> impl ExactSizeIterator<Item = RouteId> + Clone {
        self.members.keys().copied()
    }

    pub(crate) fn id(&self) -> BottleneckId {
        self.id
    }

    /// The bottleneck's route, if it has only one.
    pub(crate) fn lone_route(&self) -> Option<RouteId> {
        self.routes().next().filter(|_| self.members.len() == 1)
    }

    fn sum(&self, routes: &Routes, of: impl Fn(&Profile) -> f64) -> f64 {
        self.routes().map(|id| of(&routes.get(id).profile)).sum()
    }

    pub(crate) fn began(&self) -> Nanos {
        self.began
    }

    pub(crate) fn in_flight(&self, routes: &Routes) -> usize {
        routes.totals_of(self.id).in_flight
    }

    pub(crate) fn waiting(&self, routes: &Routes) -> usize {
        routes.totals_of(self.id).waiters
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

    /// The slots that the members' calls take.
    pub(crate) fn slots(&self, routes: &Routes) -> usize {
        let totals = routes.totals_of(self.id);
        totals.in_flight + totals.extra_slots
    }

    /// The slots that one running call takes, on average.
    fn mean_cost(&self, routes: &Routes) -> usize {
        (self.slots(routes) / self.in_flight(routes).max(1)).max(1)
    }

    pub(crate) fn found_threshold(&self) -> Option<usize> {
        self.threshold.as_ref().map(Threshold::calls)
    }

    /// The calls that may run, by whatever holds them back.
    pub(crate) fn threshold(&self, routes: &Routes) -> usize {
        let cap = self.lone_route().and_then(|id| routes.get(id).pushback.cap.calls());
        let limits = self.found_threshold().into_iter().chain(cap).chain(self.size());
        limits.min().unwrap_or_else(|| self.in_flight(routes).max(1))
    }

    /// Whether a queue has been shown.
    pub(crate) fn has_queue(&self) -> bool {
        self.threshold.as_ref().is_some_and(Threshold::is_shown)
    }

    /// Whether a queue that has been shown is sure enough to shed for. The backlog of a needless cut would pass for a flood.
    pub(crate) fn may_shed(&self) -> bool {
        self.is_confirmed() || self.has_surge || self.has_lost_callers
    }

    fn is_confirmed(&self) -> bool {
        self.threshold.as_ref().is_some_and(Threshold::is_confirmed)
    }

    /// Whether the queue is so long that all calls take about the same time, whatever they cost.
    pub(crate) fn has_long_queue(&self) -> bool {
        self.last_reading.taken > 3.0 * self.slower()
    }

    /// Whether a queue has been shown on this route.
    pub(crate) fn delays(&self, id: RouteId) -> bool {
        let is_delayed = |member: &Member| self.members.len() == 1 || member.is_delayed();
        self.has_queue() && self.members.get(&id).is_some_and(is_delayed)
    }

    /// Whether a route and all smaller ones together ask for a small part of what is done.
    pub(crate) fn is_light(&self, id: RouteId) -> bool {
        self.survey.is_light(id)
    }

    /// Whether the oldest waiters are likely to be served in vain: their callers are leaving while no queue has
    /// been shown, or one has and other replicas already shed.
    pub(crate) fn is_stale(&self) -> bool {
        if self.has_queue() { self.is_shed_elsewhere } else { self.loses_waiters }
    }

    /// How many times slower than usual the service has been shown to be.
    pub(crate) fn slower(&self) -> f64 {
        self.threshold.as_ref().map_or(1.0, Threshold::baseline)
    }

    /// The latency of the bottleneck's calls with no queue.
    pub(crate) fn usual_latency(&self) -> Nanos {
        (self.survey.usual * self.slower()) as Nanos
    }

    /// The delay of the late members, but for one.
    pub(super) fn delay_beside(&self, route: RouteId) -> f64 {
        self.survey.delay_beside(route)
    }

    /// A member that answers nothing, and would come to hold all the slots of its threshold.
    pub(super) fn hung_member(&self) -> Option<RouteId> {
        self.survey.hung.filter(|_| self.has_threshold())
    }

    /// Follows the arrival or the end of a call.
    pub(super) fn keep_current(&mut self, now: Nanos, routes: &Routes) {
        if self.survey.is_due(now) {
            self.take_survey(now, routes);
        }
    }

    fn take_survey(&mut self, now: Nanos, routes: &Routes) {
        self.has_surge = self.surges(routes);
        // A surge takes no capacity away. Where less is done than before it, other replicas have crowded this one out.
        let least_work = if self.has_surge { self.sum(routes, Profile::calm_need) } else { 0.0 };
        self.survey.take(now, self.members.keys().copied(), least_work, routes);
        let mut deserted = self
            .members
            .keys()
            .map(|id| routes.get(*id))
            .filter(|route| route.placement.longest_stay().is_some());
        self.has_lost_callers = deserted.clone().next().is_some();
        self.loses_waiters = deserted.any(|route| self.suspects_queue(route));
        self.is_shed_elsewhere =
            self.has_surge && self.routes().any(|id| routes.get(id).profile.is_shed_elsewhere(now));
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
        // Cache hits can keep a route from counting as late. A reading leaves them out.
        let is_read_late = self.members.len() == 1 && self.is_slow() && self.last_reading.is_all_late();
        let piles_up = (route.latencies().is_late() || is_read_late) && (route.piles_up() || self.is_slow());
        route.rates().surges() && piles_up && self.threshold.as_ref().is_some_and(is_under_test)
    }

    /// Whether calls pile up that the bottleneck must not hold back. A new bottleneck would not know that.
    pub(super) fn stands_aside(&self, routes: &Routes) -> bool {
        let running: usize = self.routes().map(|id| routes.get(id).all_slots()).sum();
        self.threshold.as_ref().is_some_and(Threshold::forbids_a_cut)
            && running as f64 > 8.0 * self.sum(routes, Profile::need)
    }

    /// When the bottleneck ends, if no further call is held back.
    pub(super) fn idle_at(&self) -> Nanos {
        // While calls are slow and no queue has been shown, a backlog may still be on its way to the threshold.
        let is_pending = !self.has_queue() && self.is_slow();
        let idle = IDLE.max(self.usual_latency().saturating_mul(3));
        self.last_held.saturating_add(idle.saturating_mul(if is_pending { 8 } else { 1 }))
    }

    /// Adds a member. With `is_held`, the route's calls come under the threshold, and bring their room with them.
    pub(super) fn add(&mut self, now: Nanos, id: RouteId, routes: &Routes, is_held: bool) {
        let route = routes.get(id);
        self.members.insert(id, Member::new(now, route.latencies()));
        self.take_survey(now, routes);
        match &mut self.threshold {
            Some(threshold) => threshold.widen(route.slots().max(1)),
            None if is_held => self.start_at(now, self.slots(routes) as f64),
            None => {}
        }
        self.count_calls(now, routes);
    }

    pub(super) fn remove(&mut self, now: Nanos, id: RouteId, routes: &Routes) {
        self.members.remove(&id);
        self.take_survey(now, routes);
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

    /// Follows a change in the members' calls in flight.
    pub(crate) fn count_calls(&mut self, now: Nanos, routes: &Routes) {
        let (slots, next) = (self.slots(routes), self.mean_cost(routes));
        self.meter.set_level(
            now,
            slots,
            self.found_threshold().is_some_and(|threshold| slots + next > threshold),
        );
    }

    pub(super) fn member_mut(&mut self, id: RouteId) -> Option<&mut Member> {
        self.members.get_mut(&id)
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
        let others = self.delay_beside(id);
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
        let (before, is_shed, pace) =
            (self.threshold.as_ref()?.calls(), self.patience.sheds(now), self.usual_latency());
        let passes_grid =
            std::mem::replace(&mut self.time_of_day, time_of_day) / PROBE_EVERY != time_of_day / PROBE_EVERY;
        let cause = if passes_grid && is_shed && self.threshold.as_mut()?.probe(self.is_shed_elsewhere) {
            Cause::Probe
        } else {
            // A caller whose time went on waiting here must not help to show a queue, or to confirm it.
            let is_sure = self.is_confirmed() || self.has_queue() && self.has_surge;
            let is_own_doing = answer.ended == Ended::GaveUp && answer.waited > answer.latency && !is_sure;
            let answer = Answer { ended: if is_own_doing { Ended::Early } else { answer.ended }, ..*answer };
            self.last_reading = self.meter.answer(&answer, pace as f64, self.threshold.as_ref()?.target())?;
            let demand = Demand {
                waiting: self.waiting(routes) * self.mean_cost(routes),
                rate: self.routes().map(|id| routes.get(id).rates().offered()).sum(),
                surges: self.surges(routes),
                delays_a_bystander: self.delays_a_bystander(routes),
                has_slowed_route: self.has_slowed_member(routes),
                is_shed,
                is_shed_elsewhere: self.is_shed_elsewhere,
            };
            self.threshold.as_mut()?.read(self.last_reading, &demand)
        };
        self.settle(now, before as f64, routes);
        Some(cause)
    }

    pub(crate) fn surges(&self, routes: &Routes) -> bool {
        self.surges_by(SURGE, routes)
    }

    fn surges_by(&self, factor: f64, routes: &Routes) -> bool {
        self.sum(routes, Profile::sustained_demand) > factor * self.sum(routes, Profile::calm_need)
    }

    /// Whether a route that is no part of a surge has its delay. With no surge, a slower dependency would explain that.
    fn delays_a_bystander(&self, routes: &Routes) -> bool {
        let is_delayed = |id| shows(routes.get(id).latencies(), self.delay_beside(id));
        self.surges_by(PLAIN_SURGE, routes)
            && self.routes().any(|id| !routes.get(id).rates().surges() && is_delayed(id))
    }

    /// What a member's calls take apart from the queue that the others show.
    fn own_latency(&self, id: RouteId) -> Option<f64> {
        let has_joined =
            |member: &&Member| member.witness.is_none_or(|other| self.members.contains_key(&other));
        self.members.get(&id).filter(has_joined)?.own_latency()
    }

    /// Whether a member's calls take far longer than the others' delay explains.
    fn has_slowed_member(&self, routes: &Routes) -> bool {
        self.routes().any(|id| self.own_latency(id) > Some(2.0 * SLOWED * routes.get(id).latencies().usual()))
    }

    /// Corrects a member's usual latency to what its calls take beyond the others' delay, where that is
    /// far more, or far less than a guess. Otherwise a quick route would be taken for the flood.
    pub(super) fn revise(&mut self, now: Nanos, id: RouteId, routes: &mut Routes) {
        let route = routes.get(id).latencies();
        let own = match self.size() {
            Some(_) => route.is_late().then(|| route.usual() + route.delay() - self.delay_beside(id)),
            None => self.own_latency(id),
        };
        let usual = match (own, routes.get(id).placement.was_usual()) {
            // On a shared processor a slow route's delay is the longer too, and a surge explains that.
            // Slower routes show a new delay only later, which must not pass for this one's own.
            (Some(own), _) if own > SLOWED * route.usual() => {
                let is_plain = self.has_queue() && !self.surges(routes) && own > SLOWED * self.survey.usual;
                (self.size().is_some() || is_plain).then_some(own)
            }
            // It may only have shown the queue sooner than the route that made it.
            (Some(own), Some(before)) if self.size().is_none() => {
                Some(own.max(before)).filter(|own| SLOWED * own < route.usual())
            }
            (Some(own), _) if route.is_guess() => {
                let sure =
                    self.routes().map(|id| routes.get(id).latencies()).filter(|route| !route.is_guess());
                let least = sure.map(Latencies::usual).fold(f64::INFINITY, f64::min) / QUICKEST;
                Some(own.max(least)).filter(|own| GUESSED * own < route.usual())
            }
            _ => None,
        };
        let Some(usual) = usual else { return };
        let before = self.sum(routes, Profile::need);
        routes.edit(id, |route| route.revise(usual));
        self.take_survey(now, routes);
        let factor = self.sum(routes, Profile::need) / before;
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
            self.meter.restart(
                now,
                SETTLING * running,
                now.saturating_add(SECOND / 2 + self.survey.usual as Nanos),
            );
        } else {
            self.meter.restart(now, running - after, NEVER);
        }
        self.count_calls(now, routes);
    }
}
