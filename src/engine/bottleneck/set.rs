//! All bottlenecks: how they begin, which routes join and leave them, and when they end.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::membership::shows;
use super::single::Bottleneck;
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::notice::Cause;
use crate::engine::routes::{Answer, Ended, Route, Routes};
use crate::types::{MILLISECOND, NEVER, Nanos, SECOND};

/// The calls that free routes may hold beyond their allowances, between them, before the brake.
pub(crate) const SLACK: usize = 16;
/// Routes that are braked this soon after each other are held together, if their latencies are within this factor.
const ONSET: Nanos = 200 * MILLISECOND;
const LIKE_PACE: f64 = 4.0;
/// A late route is compared with this many bottlenecks, the oldest ones.
const MOST_COMPARED: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Bottlenecks {
    by_id: BTreeMap<BottleneckId, Bottleneck>,
    /// Each pool's bottleneck, by the pool's key.
    of_pools: HashMap<u64, BottleneckId>,
    last_id: u64,
}

impl Bottlenecks {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (BottleneckId, &Bottleneck)> {
        self.by_id.iter().map(|(id, bottleneck)| (*id, bottleneck))
    }

    #[inline]
    pub(crate) fn get(&self, id: Option<BottleneckId>) -> Option<&Bottleneck> {
        self.by_id.get(&id?)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: Option<BottleneckId>) -> Option<&mut Bottleneck> {
        self.by_id.get_mut(&id?)
    }

    pub(crate) fn of_pool(&self, key: u64) -> Option<&Bottleneck> {
        self.get(self.of_pools.get(&key).copied())
    }

    /// Holds the routes that are filling up where they are, to see whether they have a queue. Gives the first of them.
    pub(crate) fn brake(&mut self, now: Nanos, routes: &mut Routes) -> Option<RouteId> {
        let filling = Vec::from_iter(routes.iter().filter(|(_, route)| route.excess() > 0).map(|(id, _)| id));
        for &route in &filling {
            let pace = |id| routes.get(id).latencies().usual().max(5.0 * MILLISECOND as f64);
            let is_alike = |other| {
                (pace(other) / pace(route)).ln().abs() < LIKE_PACE.ln()
                    && !routes.get(other).is_restricted(now)
            };
            let recent = self.iter().find(|(_, bottleneck)| {
                now - bottleneck.began() < ONSET
                    && bottleneck.pool().is_none()
                    && bottleneck.routes().next().is_some_and(is_alike)
            });
            let id = self.home(route, routes).or(recent.map(|(id, _)| id)).unwrap_or_else(|| self.begin(now));
            self.join(now, route, id, true, routes);
        }
        filling.first().copied()
    }

    /// Keeps the routes of a pool in one bottleneck: always if it has a size, and else once any is in one.
    /// A route that is restricted or hung stays out, since its calls would spoil the others' threshold.
    fn gather(&mut self, now: Nanos, route: RouteId, routes: &mut Routes) {
        let (Some(pool), own) = (routes.get(route).pool().cloned(), routes.get(route).bottleneck()) else {
            return;
        };
        let home = self.home(route, routes);
        if home.is_none() && own.is_none() && pool.size.is_none() || routes.get(route).stands_apart(now) {
            return;
        }
        // What has been found of it before it was stated is kept.
        let found = own.filter(|own| {
            pool.size.is_none() && self.get(Some(*own)).is_some_and(|own| own.pool().is_none())
        });
        let id = home.or(found).unwrap_or_else(|| self.begin(now));
        if let Some(bottleneck) = self.by_id.get_mut(&id).filter(|_| home.is_none() || pool.size.is_some()) {
            bottleneck.set_pool(Some(pool.clone()));
            bottleneck.held_a_call(now);
            self.of_pools.insert(pool.key, id);
        }
        if home.is_none() || own != home {
            let is_apart = |other: &Route| {
                other.pool() == Some(&pool) && other.bottleneck() != Some(id) && !other.stands_apart(now)
            };
            let apart = routes
                .iter()
                .filter(|(id, other)| is_apart(other) && (*id == route || is_in_use(*id, routes)));
            for other in Vec::from_iter(apart.map(|(id, _)| id)) {
                self.join(now, other, id, true, routes);
            }
        }
    }

    /// Brings every pool in line with new settings.
    pub(crate) fn regather(&mut self, now: Nanos, routes: &mut Routes) {
        for id in routes.ids() {
            self.place(now, id, routes);
        }
    }

    /// Puts a route into its pool's bottleneck, or out of one that its entry no longer names.
    fn place(&mut self, now: Nanos, id: RouteId, routes: &mut Routes) {
        let (stated, own) =
            (routes.get(id).pool(), self.get(routes.get(id).bottleneck()).and_then(Bottleneck::pool));
        if own.is_some_and(|own| {
            own.size.is_some() && stated.is_none_or(|stated| stated.name != own.name || stated.size.is_none())
        }) {
            self.free(now, id, routes);
        }
        self.gather(now, id, routes);
    }

    /// The bottleneck of the route's pool, if there is one now.
    fn home(&self, route: RouteId, routes: &Routes) -> Option<BottleneckId> {
        let stated = routes.get(route).pool()?;
        let home = self.of_pool(stated.key).filter(|home| stated.size.is_some() || home.size().is_none());
        home.map(Bottleneck::id)
    }

    /// Gives a route a bottleneck of its own. One that was under a threshold stays under one.
    pub(crate) fn isolate(&mut self, now: Nanos, route: RouteId, routes: &mut Routes) {
        match self.get_mut(routes.get(route).bottleneck()) {
            Some(own) if own.routes().len() == 1 => {
                let id = own.id();
                if own.pool().is_some() {
                    own.set_pool(None);
                    self.of_pools.retain(|_, home| *home != id);
                }
            }
            own => {
                let is_held = own.is_some_and(|own| own.size().is_none());
                let id = self.begin(now);
                self.join(now, route, id, is_held, routes);
            }
        }
    }

    /// Starts a route that answers again at twice the calls that it needed before, unless it is being shed.
    pub(crate) fn recovered(&mut self, now: Nanos, id: RouteId, routes: &Routes) {
        let own = self.get_mut(routes.get(id).bottleneck()).filter(|own| own.routes().len() == 1);
        if let Some(own) = own.filter(|own| !own.has_queue() || !own.patience().sheds(now)) {
            own.start_at(now, 2.0 * routes.get(id).profile.calm_need() + 1.0);
        }
    }

    /// Whether a bottleneck's queue may be made by a flood that answers nothing, and so shows no delay
    /// by which to join it. Its own calls must not pay for that.
    pub(crate) fn is_behind_a_hang(&self, now: Nanos, own: &Bottleneck, routes: &Routes) -> bool {
        let hung = self.by_id.values().filter_map(|other| other.routes().next()).map(|id| routes.get(id));
        let mut floods =
            hung.filter(|route| route.rates().surges() && route.cursors().silence(now) > 2 * SECOND);
        floods.any(|route| route.in_flight() > own.in_flight(routes)) && !own.surges(routes)
    }

    /// Follows a call's arrival at a route, which may belong in its pool's bottleneck, or share one with a hang.
    pub(crate) fn arrived(&mut self, now: Nanos, id: RouteId, routes: &mut Routes) {
        self.place(now, id, routes);
        let Some(own) = self.get_mut(routes.get(id).bottleneck()) else { return };
        own.keep_current(now, routes);
        if let Some(hung) = own.hung_member() {
            routes.edit(hung, |route| route.placement.set_expelled(true));
            self.isolate(now, hung, routes);
        }
    }

    /// Lets the end of a call show which bottleneck its route belongs to, and teach that one. Gives the cause of any decision.
    pub(crate) fn answered(
        &mut self,
        now: Nanos,
        time_of_day: Nanos,
        id: RouteId,
        answer: &Answer,
        routes: &mut Routes,
    ) -> Option<Cause> {
        if let Some(own) = self.get_mut(routes.get(id).bottleneck()) {
            own.keep_current(now, routes);
        }
        if answer.ended == Ended::Worked {
            self.sort(now, id, answer, routes);
        }
        self.get_mut(routes.get(id).bottleneck())?.answered(now, time_of_day, answer, routes)
    }

    /// A route joins another bottleneck whose delay it shows, and leaves one whose delay it lacks.
    fn sort(&mut self, now: Nanos, id: RouteId, answer: &Answer, routes: &mut Routes) {
        let (route, own) = (routes.get(id), routes.get(id).bottleneck());
        // A queue that is being shed is so short that a healthy route's own can look like it.
        let takes_it = |&(other_id, other): &(BottleneckId, &Bottleneck)| {
            (own.is_some() || !other.patience().sheds(now) && !route.placement.has_left(other_id))
                && other.has_threshold()
                && (other.pool().is_none() || route.pool().is_none())
                && other.routes().next().is_some_and(|first| !routes.get(first).is_restricted(now))
                && shows(route.latencies(), other.delay_beside(id))
        };
        let is_in_pool = route.pool().is_some() && self.get(own).is_some_and(|own| own.pool().is_some());
        let may_move = route.latencies().is_late() && !is_in_pool && !route.is_restricted(now);
        // A flood moves to the routes that it delays, since their cut may leave them too few answers to move.
        let rank = |id| self.get(id).map(|own| (!own.has_queue() || own.surges(routes), id));
        let comes_first =
            |(other, _): &_| own.is_none() || own != Some(*other) && rank(Some(*other)) < rank(own);
        let others = self.iter().take(if may_move { MOST_COMPARED } else { 0 });
        let alike = others.filter(comes_first).find(takes_it).map(|(other, _)| other);
        if may_move {
            self.compare_with_others(id, answer, routes);
        }
        let pace = self.get(own).map_or(0, Bottleneck::usual_latency);
        let record = self.get_mut(own).and_then(|own| own.record(now, id, answer, routes, alike.is_some()));
        if let Some(other) = alike.filter(|_| record.is_none_or(|record| record.belongs_elsewhere())) {
            self.join(now, id, other, true, routes);
            let is_there = |witness| routes.get(witness).bottleneck() == Some(other);
            if let Some(record) = record.filter(|record| record.witness.is_some_and(is_there))
                && let Some(member) = self.get_mut(Some(other)).and_then(|other| other.member_mut(id))
            {
                member.inherit(&record);
            }
        } else if record.is_some_and(|record| record.is_apart(route.latencies(), pace as f64))
            && !route.piles_up()
            && !is_in_pool
        {
            self.free(now, id, routes);
        } else if let Some(own) = self.get_mut(own) {
            own.revise(now, id, routes);
        }
    }

    /// Compares the answer of a route that is alone with another bottleneck's delay. If they turn out to share
    /// a queue, this is when it was short enough to show what the route takes by itself.
    fn compare_with_others(&mut self, id: RouteId, answer: &Answer, routes: &Routes) {
        let Some(own) = self.get(routes.get(id).bottleneck()).filter(|own| own.lone_route().is_some()) else {
            return;
        };
        let others = self.by_id.values().take(MOST_COMPARED).filter(|other| other.id() != own.id());
        let delayed = others
            .filter_map(|other| Some((other.routes().next()?, other.delay_beside(id))))
            .find(|(_, delay)| *delay > 0.0);
        if let Some((witness, delay)) = delayed
            && let Some(member) = self.get_mut(routes.get(id).bottleneck()).and_then(|own| own.member_mut(id))
            && *member.witness.get_or_insert(witness) == witness
        {
            member.compare(answer, delay);
        }
    }

    /// Ends the bottlenecks that have held nothing back for a while, and gives a route that this has freed.
    pub(crate) fn end_idle(&mut self, now: Nanos, routes: &mut Routes) -> Option<RouteId> {
        let is_needed = |bottleneck: &Bottleneck| {
            bottleneck.routes().any(|id| routes.get(id).waiters > 0 || routes.get(id).is_restricted(now))
                || bottleneck.stands_aside(routes)
        };
        let idle =
            self.by_id.values().filter(|bottleneck| bottleneck.idle_at() <= now && !is_needed(bottleneck));
        let freed = Vec::from_iter(idle.flat_map(Bottleneck::routes));
        // A pool that is never idle must not keep every path that it has seen. Each joins again with its next call.
        let pools = self.by_id.values().filter(|bottleneck| bottleneck.size().is_some());
        let unused = Vec::from_iter(pools.flat_map(Bottleneck::routes).filter(|id| !is_in_use(*id, routes)));
        for &route in freed.iter().chain(&unused) {
            self.free(now, route, routes);
        }
        freed.first().copied()
    }

    /// When the next bottleneck may end.
    pub(crate) fn next_idle(&self, now: Nanos) -> Nanos {
        self.by_id.values().map(Bottleneck::idle_at).filter(|at| *at > now).min().unwrap_or(NEVER)
    }

    pub(crate) fn end_all(&mut self, now: Nanos, routes: &mut Routes) {
        let freed = Vec::from_iter(self.by_id.values().flat_map(Bottleneck::routes));
        for route in freed {
            self.free(now, route, routes);
        }
    }

    fn begin(&mut self, now: Nanos) -> BottleneckId {
        self.last_id += 1;
        self.by_id.insert(BottleneckId(self.last_id), Bottleneck::new(now, BottleneckId(self.last_id)));
        BottleneckId(self.last_id)
    }

    fn join(&mut self, now: Nanos, route: RouteId, id: BottleneckId, is_held: bool, routes: &mut Routes) {
        let before = routes.get(route).bottleneck();
        routes.edit(route, |route| route.placement.join(id));
        self.take_out(now, route, before, routes);
        if let Some(bottleneck) = self.by_id.get_mut(&id) {
            bottleneck.add(now, route, routes, is_held);
        }
        routes.publish(now, route);
    }

    fn free(&mut self, now: Nanos, route: RouteId, routes: &mut Routes) {
        let before = routes.get(route).bottleneck();
        routes.edit(route, Route::leave);
        self.take_out(now, route, before, routes);
        routes.publish(now, route);
    }

    /// Takes a route out of the bottleneck that it has just left, which ends with its last route.
    fn take_out(&mut self, now: Nanos, route: RouteId, from: Option<BottleneckId>, routes: &mut Routes) {
        let Some(bottleneck) = self.get_mut(from) else { return };
        bottleneck.remove(now, route, routes);
        if bottleneck.routes().len() == 0 {
            let id = bottleneck.id();
            self.by_id.remove(&id);
            self.of_pools.retain(|_, home| *home != id);
            routes.forget_totals(id);
        }
    }
}

fn is_in_use(id: RouteId, routes: &Routes) -> bool {
    let route = routes.get(id);
    route.all_slots() + routes.get(id).waiters > 0 || route.successes() > 0 && route.stats.demand() > 0.01
}
