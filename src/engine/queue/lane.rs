//! One priority's waiters at one bottleneck. Tenants share by weight, and then routes do, by time used.

use foldhash::HashMap;

use super::tenants::{FairQueue, FloodPart, FlowId, Position};
use crate::engine::call::{Call, Charge};
use crate::engine::ids::{RouteId, TenantId};
use crate::types::Nanos;

/// A route that has been quiet may be this many of its usual latencies behind the others' clocks. A cost adds
/// nothing to that, or a backlog of costly calls would shut the others out.
const SAVED_CALLS: u128 = 4;
/// A victim is sought among this many of a tenant's routes, and the lane's longest.
const COMPARED: usize = 16;

/// How large a share a call's tenant has among the tenants, and its route among that tenant's routes.
#[derive(Clone, Copy)]
pub(crate) struct Weights {
    pub(crate) tenant: f64,
    pub(crate) route: u64,
}

#[derive(Debug, Default)]
struct Share {
    clock: u128,
    is_newcomer: bool,
    waiting: usize,
    last_loss: Option<Nanos>,
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    tenants: FairQueue,
    shares: HashMap<RouteId, Share>,
    /// The clock of the route served last.
    clock: u128,
    /// Routes that have had no success share this one, so that a flood of new paths gets one route's turns.
    newcomers_clock: u128,
    /// The route that had most waiters when one last came.
    longest: RouteId,
}

impl Lane {
    pub(super) fn len(&self) -> usize {
        self.tenants.len()
    }

    /// A call's part in a flood. `usual` is what it costs, if that can be told, and losses fade over the span `lately`.
    pub(super) fn part(&self, now: Nanos, call: &Call, usual: Option<Nanos>, lately: Nanos) -> FloodPart {
        let last_loss = self.shares.get(&call.route).and_then(|share| share.last_loss);
        match self.tenants.part(now, self.tenants.find(call.tenant), usual, lately) {
            FloodPart::Flood if last_loss.is_none_or(|at| now.saturating_sub(at) > lately) => {
                FloodPart::Beside
            }
            part => part,
        }
    }

    /// Notes a call that was refused, or gave up, for want of a slot.
    pub(super) fn lost(&mut self, now: Nanos, call: &Call, usual: Nanos, lately: Nanos) {
        self.shares.entry(call.route).or_default().last_loss = Some(now);
        self.tenants.lost(now, call.tenant, usual, lately);
    }

    /// The waiters of the call's tenant, or of its route if those are fewer.
    pub(super) fn waiting_like(&self, call: &Call) -> usize {
        self.tenants.waiting(self.tenants.find(call.tenant)).min(self.waiting_of(call.route))
    }

    fn waiting_of(&self, route: RouteId) -> usize {
        self.shares.get(&route).map_or(0, |share| share.waiting)
    }

    pub(super) fn push(
        &mut self,
        call: &Call,
        is_regular: bool,
        is_newcomer: bool,
        position: Position,
    ) -> FlowId {
        let share = self.shares.entry(call.route).or_default();
        share.waiting += 1;
        share.is_newcomer = is_newcomer;
        if share.waiting > self.waiting_of(self.longest) {
            self.longest = call.route;
        }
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
        slots: usize,
        weights: Weights,
    ) -> (Nanos, bool) {
        let work = usual.saturating_mul(slots as Nanos);
        let share = self.shares.entry(position.0).or_default();
        let own = if share.is_newcomer { &mut self.newcomers_clock } else { &mut share.clock };
        let began = (*own).max(self.clock.saturating_sub(SAVED_CALLS * u128::from(usual)));
        self.clock = self.clock.max(began);
        *own = began + u128::from(work.div_ceil(weights.route));
        share.waiting -= 1;
        let amount = ((work as f64 * self.tenants.costliness(flow) / weights.tenant) as Nanos).max(1);
        (amount, self.tenants.serve(flow, position, amount))
    }

    pub(super) fn settle(&mut self, charge: &Charge, used: Option<Nanos>) {
        self.tenants.settle(charge, used);
    }

    /// The call that has waited longest among those of a tenant and a route.
    pub(super) fn oldest_of(&self, tenant: Option<TenantId>, route: RouteId) -> Option<usize> {
        self.tenants.end(self.tenants.find(tenant)?, route, false)
    }

    /// The waiter that gets the next slot. While calls are shed it is the newest, whose caller is still there.
    pub(super) fn next(&mut self, sheds: bool) -> Option<usize> {
        let clock = |share: &Share| if share.is_newcomer { self.newcomers_clock } else { share.clock };
        let flow = self.tenants.in_turn(sheds)?;
        let route = self.tenants.route_in_turn(flow, |route| self.shares.get(&route).map_or(0, clock))?;
        self.tenants.end(flow, route, sheds)
    }

    /// The waiter that gives up its place in a full queue, to a `rival` of this lane or to any call.
    pub(super) fn victim(&self, rival: Option<&Call>, sheds: bool) -> Option<usize> {
        let waiting = |route: &RouteId| self.waiting_of(*route);
        let longest = |flow: FlowId| {
            let of_lane = self.tenants.end(flow, self.longest, false).map(|_| self.longest);
            let routes = of_lane.into_iter().chain(self.tenants.routes(flow).take(COMPARED));
            routes.max_by_key(waiting).map(|route| (flow, route))
        };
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
        self.tenants.end(flow, route, !sheds)
    }
}
