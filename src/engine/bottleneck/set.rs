//! All bottlenecks: how they begin, which routes join and leave them, and when they end.

use std::collections::BTreeMap;

use super::single::{Bottleneck, LIKE_PACE};
use super::threshold::{Load, Proof};
use crate::engine::call::RouteEntry;
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::notice::Cause;
use crate::engine::routes::Routes;
use crate::time::{NEVER, Nanos};

/// The calls that free routes may hold beyond their allowances, between them, before the brake.
pub(in crate::engine) const SLACK: usize = 16;
/// A call that is on time shows room for this share more of its route's calls.
const VOUCHED: f64 = 0.25;
/// A route's calls are weighed against this many bottlenecks, the oldest ones.
const MOST_WEIGHED: usize = 8;

/// A success, and what the controller needs to know of the layer.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Success {
    pub(in crate::engine) now: Nanos,
    pub(in crate::engine) started: Nanos,
    pub(in crate::engine) time_of_day: Nanos,
    pub(in crate::engine) is_passive: bool,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Bottlenecks {
    by_id: BTreeMap<BottleneckId, Bottleneck>,
    last_id: u64,
    /// Each with a route of its bottleneck.
    causes: Vec<(Cause, Option<RouteId>)>,
}

impl Bottlenecks {
    #[inline]
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(in crate::engine) fn iter(&self) -> impl Iterator<Item = (BottleneckId, &Bottleneck)> {
        self.by_id.iter().map(|(id, bottleneck)| (*id, bottleneck))
    }

    #[inline]
    pub(in crate::engine) fn get(&self, id: Option<BottleneckId>) -> Option<&Bottleneck> {
        self.by_id.get(&id?)
    }

    #[inline]
    pub(in crate::engine) fn get_mut(&mut self, id: Option<BottleneckId>) -> Option<&mut Bottleneck> {
        self.by_id.get_mut(&id?)
    }

    /// The causes of the decisions that have yet to be passed on.
    #[inline]
    pub(in crate::engine) fn causes(&mut self) -> &mut Vec<(Cause, Option<RouteId>)> {
        &mut self.causes
    }

    /// Holds the routes that are filling up where they are, to see whether they have a queue.
    pub(in crate::engine) fn brake(&mut self, now: Nanos, routes: &mut Routes) {
        let Some((_, fullest)) = routes.iter().max_by_key(|(_, route)| route.excess()) else { return };
        let pace = fullest.usual().mean();
        let is_like = |other: f64| (other / pace).ln().abs() < LIKE_PACE.ln();
        let filling = Vec::from_iter(
            routes
                .iter()
                .filter(|(_, route)| route.excess() > 0 && is_like(route.usual().mean()))
                .map(|(id, _)| id),
        );
        let are_late = filling.iter().any(|id| routes.get(*id).usual().is_late());
        let takes_them = |bottleneck: &Bottleneck| {
            bottleneck.is_forming(now)
                && bottleneck.routes().all(|id| !routes.get(id).is_restricted(now))
                && (are_late && bottleneck.suits(pace, routes) || is_like(bottleneck.pace(routes)))
                && !filling.iter().any(|id| bottleneck.is_apart_from(*id))
                && (are_late || !bottleneck.has_queue())
        };
        let recent = self.iter().find(|(_, bottleneck)| takes_them(bottleneck)).map(|(id, _)| id);
        let id = recent.unwrap_or_else(|| self.begin(now));
        self.causes.push((Cause::Probe, filling.first().copied()));
        for route in filling {
            self.join(now, route, id, Some(routes.get(route).in_flight()), routes);
        }
    }

    /// Gives a route a bottleneck of its own, since pressure, a pause or a cap applies to it alone.
    pub(in crate::engine) fn isolate(&mut self, now: Nanos, route: RouteId, routes: &mut Routes) {
        match self.get(routes.get(route).bottleneck()) {
            Some(own) if own.routes().len() == 1 => {}
            // It keeps a threshold, since pressure also ends when the callers give up.
            Some(own) if routes.get(route).is_flooded_in_silence(now, own.began()) => {
                self.split(now, &[route], routes)
            }
            _ => {
                let id = self.begin(now);
                self.join(now, route, id, None, routes);
            }
        }
    }

    pub(in crate::engine) fn stalled(&mut self, now: Nanos, route: RouteId, routes: &mut Routes) {
        self.isolate(now, route, routes);
        let route = routes.get(route);
        self.get_mut(route.bottleneck()).into_iter().for_each(|bottleneck| bottleneck.stalled(now, route));
    }

    /// Lets a route's success teach its bottleneck, and show which one it belongs to.
    pub(in crate::engine) fn succeeded(
        &mut self,
        entry: &RouteEntry,
        success: &Success,
        routes: &mut Routes,
    ) {
        let Success { now, started, time_of_day, is_passive } = *success;
        let (id, route) = (entry.route, routes.get(entry.route));
        let Some(sample) = route.usual().sample(now.saturating_sub(started)) else { return };
        let own = route.bottleneck();
        let (mut is_apart, mut stragglers) = (false, Vec::new());
        if let Some(bottleneck) = self.get_mut(own) {
            is_apart = bottleneck.weigh(id, routes, &sample).is_apart();
            let estimate = bottleneck.estimate_level(id, entry.beside.into());
            let level = if entry.shared > 0 && started >= bottleneck.began() {
                entry.shared.into()
            } else {
                estimate
            };
            let waiting = bottleneck.waiting(routes);
            if waiting > 0 {
                bottleneck.held_a_call(now);
                bottleneck.note_backlog(bottleneck.in_flight(routes) + waiting);
            }
            let in_flight = bottleneck.in_flight(routes) + 1;
            let (pace, latency) = (bottleneck.pace(routes), bottleneck.present_latency().unwrap_or(0.0));
            let (weight, is_shedding) = (sample.usual / pace, bottleneck.is_shedding(now, pace as Nanos));
            // A call speaks for its own route, and not at all beside a crowd of late ones.
            let is_typical = 2 * bottleneck.held_by_others_late(id, routes) < in_flight;
            let vouches_for = if is_typical { VOUCHED * f64::from(entry.beside + 1) } else { 0.0 };
            let cause = bottleneck.succeeded(
                &sample,
                &Load {
                    now,
                    started,
                    vouches_for,
                    level,
                    latency,
                    weight,
                    in_flight,
                    present: in_flight + waiting,
                    is_shedding,
                    is_flat: bottleneck.is_flat(now, latency),
                    time_of_day,
                    is_passive,
                },
            );
            if cause == Some(Cause::NoQueue) {
                stragglers = bottleneck.stragglers(routes);
            }
            self.causes.extend(cause.map(|cause| (cause, Some(id))));
        }
        if !stragglers.is_empty() {
            return self.split(now, &stragglers, routes);
        }
        // A bottleneck that has shown a queue of its own keeps its routes.
        let may_move = self.get(own).is_none_or(|bottleneck| bottleneck.proof() == Proof::None);
        let mut shared = None;
        if may_move && route.usual().is_measured() && !route.is_restricted(now) {
            for (other, bottleneck) in self.by_id.iter_mut().take(MOST_WEIGHED) {
                let takes_members = bottleneck.has_controller()
                    && bottleneck.suits(sample.usual, routes)
                    && bottleneck.routes().next().is_some_and(|first| !routes.get(first).is_restricted(now))
                    && (own.is_none_or(|own| *other < own) || bottleneck.proof() > Proof::None);
                if Some(*other) != own && takes_members && bottleneck.weigh(id, routes, &sample).shares() {
                    shared = shared.or(Some(*other));
                }
            }
        }
        match shared {
            Some(other) => {
                let slots = route.in_flight().min((route.need() * sample.root * sample.root).ceil() as usize);
                self.join(now, id, other, Some(slots), routes);
                self.get_mut(Some(other)).into_iter().for_each(|bottleneck| bottleneck.put_on_trial(id));
            }
            None if is_apart => self.let_go(now, id, routes),
            None => {}
        }
        self.expel_hung(now, own, routes);
    }

    /// Gives a member that has hung a bottleneck of its own.
    pub(in crate::engine) fn expel_hung(
        &mut self,
        now: Nanos,
        own: Option<BottleneckId>,
        routes: &mut Routes,
    ) {
        if let Some(hung) = self.get(own).and_then(|bottleneck| bottleneck.hung_member(now, routes)) {
            self.split(now, &[hung], routes);
        }
    }

    /// Frees a route that does not share the queue. It may have one of its own, so many waiters stay held.
    fn let_go(&mut self, now: Nanos, id: RouteId, routes: &mut Routes) {
        if routes.waiters(id) > SLACK {
            self.split(now, &[id], routes)
        } else {
            self.leave(now, id, true, routes)
        }
    }

    /// Moves routes to a bottleneck of their own, where nothing has been shown.
    fn split(&mut self, now: Nanos, ids: &[RouteId], routes: &mut Routes) {
        let apart = self.begin(now);
        ids.iter().for_each(|id| self.join(now, *id, apart, Some(routes.get(*id).in_flight() + 1), routes));
        self.get_mut(Some(apart)).into_iter().for_each(|bottleneck| bottleneck.restart_doubt(now));
    }

    /// Notes that a call went in past the threshold. A route that the shown queue does not delay leaves.
    pub(in crate::engine) fn forced(
        &mut self,
        now: Nanos,
        waited_since: Option<Nanos>,
        id: RouteId,
        routes: &mut Routes,
    ) {
        let Some(bottleneck) = self.get_mut(routes.get(id).bottleneck()) else { return };
        bottleneck.forced(now, waited_since, routes);
        if bottleneck.has_queue() && bottleneck.proof_for(id) == Proof::None {
            self.let_go(now, id, routes);
        }
    }

    /// `has_settled` says that what its calls have shown can be taken as usual.
    fn leave(&mut self, now: Nanos, id: RouteId, has_settled: bool, routes: &mut Routes) {
        let Some(own) = routes.get(id).bottleneck() else { return };
        let Some(bottleneck) = self.by_id.get_mut(&own) else { return };
        // With no queue shown, whatever made its calls late is the service's own.
        let slower = if bottleneck.has_queue() || !has_settled { bottleneck.slower() } else { f64::INFINITY };
        let harmless = bottleneck.remove(id, routes);
        routes.edit(id, |route| route.leave(now, slower, if has_settled { harmless } else { 0 }));
        routes.publish(now, id);
        if bottleneck.routes().len() == 0 {
            self.by_id.remove(&own);
        }
    }

    /// Ends the bottlenecks that have held nothing back for a while, and says when the next may end.
    pub(in crate::engine) fn end_idle(&mut self, now: Nanos, routes: &mut Routes) -> Nanos {
        let is_needed = |bottleneck: &Bottleneck| {
            bottleneck.routes().any(|id| routes.waiters(id) > 0 || routes.get(id).is_restricted(now))
        };
        let idle =
            self.by_id.values().filter(|bottleneck| bottleneck.idle_at() <= now && !is_needed(bottleneck));
        let freed = Vec::from_iter(idle.flat_map(|bottleneck| {
            let has_settled = !bottleneck.is_swelling(routes);
            bottleneck.routes().map(move |route| (route, has_settled))
        }));
        self.causes.extend(freed.first().map(|(route, _)| (Cause::Headroom, Some(*route))));
        freed.into_iter().for_each(|(route, has_settled)| self.leave(now, route, has_settled, routes));
        self.by_id.values().map(Bottleneck::idle_at).filter(|at| *at > now).min().unwrap_or(NEVER)
    }

    pub(in crate::engine) fn end_all(&mut self, now: Nanos, routes: &mut Routes) {
        let freed = Vec::from_iter(self.by_id.values().flat_map(Bottleneck::routes));
        freed.into_iter().for_each(|route| self.leave(now, route, false, routes));
    }

    fn begin(&mut self, now: Nanos) -> BottleneckId {
        self.last_id += 1;
        self.by_id.insert(BottleneckId(self.last_id), Bottleneck::new(now));
        BottleneckId(self.last_id)
    }

    /// With `slots`, the route's calls come under the threshold, and bring that much room with them.
    fn join(
        &mut self,
        now: Nanos,
        route: RouteId,
        id: BottleneckId,
        slots: Option<usize>,
        routes: &mut Routes,
    ) {
        if let Some(own) = routes.get(route).bottleneck()
            && let Some(bottleneck) = self.by_id.get_mut(&own)
        {
            bottleneck.remove(route, routes);
            if bottleneck.routes().len() == 0 {
                self.by_id.remove(&own);
            }
        }
        let Some(bottleneck) = self.by_id.get_mut(&id) else { return };
        bottleneck.add(route, routes.get(route));
        slots.inspect(|slots| bottleneck.make_room(now, *slots, routes.get(route)));
        routes.edit(route, |route| route.join(id));
        routes.publish(now, route);
    }
}
