//! One priority's waiters at one bottleneck. Tenants share equally, and then routes do, by time used.

use super::backlog::{Backlog, Pace};
use super::tenants::{FlowId, Position, Tenants};
use crate::engine::call::{Call, Charge};
use crate::engine::ids::{RouteId, TenantId};
use crate::hash::HashMap;
use crate::time::Nanos;

/// Handlers count as computing if that takes over one part in this many of a usual service time.
const COMPUTING_SHARE: Nanos = 4;
/// Enough waiters to fill every slot this many times keep such handlers busy.
const SPARE_ROUNDS: usize = 2;
/// A route that has been quiet may be this many calls behind the others' clocks.
const SAVED_CALLS: u128 = 4;

/// How far waits have been shortened for a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum Shedding {
    No,
    /// Its tenant is losing calls of other routes.
    Beside,
    /// Its tenant is losing calls, and so is its route.
    Yes,
}

/// Which of a line's waiters goes next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum Order {
    /// The newest of a route whose queue stands, and otherwise the oldest.
    ByBacklog,
    /// The newest, and last a route whose newest has waited this long. Such calls are only kept in
    /// case the queue is refuted.
    FreshFirst(Nanos),
}

#[derive(Debug, Default)]
struct Share {
    clock: u128,
    waiting: usize,
    backlog: Backlog,
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    tenants: Tenants,
    shares: HashMap<RouteId, Share>,
    /// The clock of the route served last.
    clock: u128,
    /// Whether the latest call found a standing queue.
    is_standing: bool,
}

impl Lane {
    pub(super) fn len(&self) -> usize {
        self.tenants.len()
    }

    pub(super) fn shedding(&self, now: Nanos, call: &Call, pace: &Pace) -> Shedding {
        if !self.tenants.is_flooding(now, call.tenant, pace.max_wait) {
            return Shedding::No;
        }
        let sheds = |share: &Share| share.backlog.is_shedding(now, pace);
        match self.shares.get(&call.route) {
            Some(share) if sheds(share) => Shedding::Yes,
            _ if self.shares.values().any(sheds) => Shedding::Beside,
            _ => Shedding::No,
        }
    }

    pub(super) fn is_light(&self, tenant: Option<TenantId>) -> bool {
        self.tenants.is_light(self.tenants.find(tenant))
    }

    /// Notes a call that found no slot, whether or not it then gets a place.
    pub(super) fn arrived(&mut self, now: Nanos, route: RouteId, pace: &Pace) {
        let share = self.shares.entry(route).or_default();
        share.backlog.arrived(now, share.waiting);
        self.is_standing = share.backlog.is_standing(pace) || share.backlog.is_shedding(now, pace);
    }

    pub(super) fn relieved(&mut self, route: RouteId) {
        self.shares.get_mut(&route).into_iter().for_each(|share| share.backlog.relieved());
    }

    /// Notes a call that was refused, or gave up, for want of a slot.
    pub(super) fn lost(&mut self, now: Nanos, call: &Call, pace: &Pace) {
        self.shares.entry(call.route).or_default().backlog.lost(now, pace);
        self.tenants.lost(now, call.tenant, pace.latency.unwrap_or(0), pace.max_wait);
    }

    /// Whether a call that has just arrived should not wait at all. Where handlers compute, waiters
    /// that will be refused anyway take the processor from those that are served.
    pub(super) fn is_wasteful(&self, now: Nanos, call: &Call, pace: &Pace) -> bool {
        let Some(Share { waiting, backlog, .. }) = self.shares.get(&call.route) else { return false };
        pace.latency.is_some_and(|latency| call.computes_for > latency / COMPUTING_SHARE)
            && self.tenants.waiting(self.tenants.find(call.tenant)).min(*waiting) / SPARE_ROUNDS
                >= pace.threshold
            && (backlog.is_shedding(now, pace) || backlog.is_runaway(*waiting, pace))
    }

    pub(super) fn push(&mut self, call: &Call, is_regular: bool, position: Position) -> FlowId {
        self.shares.entry(call.route).or_default().waiting += 1;
        self.tenants.push(call.tenant, is_regular, position, call.key)
    }

    pub(super) fn remove(&mut self, flow: FlowId, position: Position) {
        self.shares.entry(position.0).and_modify(|share| share.waiting -= 1);
        self.tenants.remove(flow, position);
    }

    /// Takes a waiter out to run, and gives what its tenant was charged, and whether as a stranger.
    pub(super) fn serve(
        &mut self,
        flow: FlowId,
        position: Position,
        usual: Nanos,
        others_wait: bool,
    ) -> (Nanos, bool) {
        let share = self.shares.entry(position.0).or_default();
        let began = share.clock.max(self.clock.saturating_sub(SAVED_CALLS * u128::from(usual)));
        (self.clock, share.clock) = (self.clock.max(began), began + u128::from(usual));
        share.waiting -= 1;
        // While only others are left waiting, this route has all the room that it needs.
        if share.waiting == 0 && others_wait {
            share.backlog.relieved();
        }
        let amount = ((usual as f64 * self.tenants.costliness(flow)) as Nanos).max(1);
        (amount, self.tenants.serve(flow, position, amount))
    }

    pub(super) fn settle(&mut self, charge: &Charge, used: Option<Nanos>) {
        self.tenants.settle(charge, used);
    }

    /// The call that has waited longest among those of a tenant and a route.
    pub(super) fn oldest_of(&self, tenant: Option<TenantId>, route: RouteId) -> Option<usize> {
        self.tenants.end(self.tenants.find(tenant)?, route, false)
    }

    /// The waiter that gets the next slot. `arrived` says when each one came.
    pub(super) fn next(
        &self,
        now: Nanos,
        order: Order,
        pace: impl Fn(RouteId) -> Pace,
        arrived: impl Fn(usize) -> Nanos,
    ) -> Option<usize> {
        let flow = self.tenants.next(self.is_standing)?;
        let shares = self.tenants.routes(flow).filter_map(|route| Some((route, self.shares.get(&route)?)));
        let age = |key| now.saturating_sub(arrived(key));
        let is_stale = |route| match order {
            Order::FreshFirst(long) => self.tenants.end(flow, route, true).is_none_or(|key| age(key) > long),
            Order::ByBacklog => false,
        };
        let (route, Share { backlog, .. }) =
            shares.min_by_key(|(route, share)| (is_stale(*route), share.clock))?;
        let (newest, oldest) = (self.tenants.end(flow, route, true)?, self.tenants.end(flow, route, false)?);
        let pace = pace(route);
        // Once even the newest has waited long, the order no longer helps anyone.
        let is_fresh =
            pace.latency.is_some_and(|latency| age(newest) < latency.saturating_mul(2).max(age(oldest) / 4));
        let takes_newest = order != Order::ByBacklog
            || backlog.is_shedding(now, &pace)
            || backlog.is_standing(&pace) && is_fresh;
        Some(if takes_newest { newest } else { oldest })
    }

    /// The waiter that gives up its place in a full queue, to a `rival` of this lane or to any call.
    pub(super) fn victim(&self, rival: Option<&Call>, pace: impl Fn(RouteId) -> Pace) -> Option<usize> {
        let waiting = |route: &RouteId| self.shares.get(route).map_or(0, |share| share.waiting);
        let longest = |flow: FlowId| self.tenants.routes(flow).max_by_key(waiting).map(|route| (flow, route));
        let (flow, route) = match rival {
            None => longest(self.tenants.heaviest()?)?,
            Some(call) => {
                let own = self.tenants.find(call.tenant);
                let other_route =
                    || longest(own?).filter(|(_, route)| waiting(route) > waiting(&call.route) + 1);
                self.tenants.heavier_than(own).and_then(longest).or_else(other_route)?
            }
        };
        // The call that would have been served last.
        self.tenants.end(flow, route, !self.shares.get(&route)?.backlog.is_standing(&pace(route)))
    }
}
