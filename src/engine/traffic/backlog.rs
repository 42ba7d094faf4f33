//! What the limits hear of the calls that ask, wait and give up.

use super::Traffic;
use crate::engine::ids::{LimitId, RouteId};
use crate::engine::limits::Basis;
use crate::engine::patience::CallEvent;
use crate::engine::spec::{CallSpec, Role};
use crate::types::Nanos;

impl Traffic {
    /// Notes a call that asks to run, and brings what could hold it back up to date.
    pub(crate) fn arrived(&mut self, id: RouteId) {
        self.advance(id);
        self.routes.edit(id, |route| route.arrived(1));
        self.restrict(id);
        self.brake_if_due();
        self.bottlenecks.arrived(self.now, id, &mut self.routes);
    }

    /// Notes a waiter whose caller gave up.
    pub(crate) fn deserted(&mut self, id: RouteId, after: Nanos) {
        self.routes.edit(id, |route| route.deserted(after));
    }

    /// Notes that this limit keeps a call of the route out.
    pub(crate) fn held_back(&mut self, id: RouteId, by: LimitId) {
        let shows_load = self.limits().limit(by).shows_load;
        // A bottleneck keeps its patience itself.
        if !matches!(by, LimitId::Bottleneck(_)) {
            self.patiences.watch(self.now, by, !shows_load);
        }
        if !shows_load {
            return;
        }
        self.routes.edit(id, |route| route.pushback.cap.held_a_call());
        if let Some(bottleneck) = self.bottlenecks.get_mut(self.routes.get(id).bottleneck()) {
            bottleneck.held_a_call(self.now);
        }
    }

    pub(crate) fn count_waiter(&mut self, spec: &CallSpec, change: isize) {
        self.accounts.count_waiter(spec, change);
        self.routes.edit(spec.route, |route| route.waiters = route.waiters.saturating_add_signed(change));
        self.routes.publish(self.now, spec.route);
    }

    /// Tells the patience of each of a call's limits. Jobs and nested calls are never shed, and are no backlog.
    pub(crate) fn tell_patience(&mut self, spec: &CallSpec, event: CallEvent) {
        let bottleneck = self.routes.get(spec.route).bottleneck();
        if spec.role != Role::Direct || bottleneck.is_none() && self.patiences.is_empty() {
            return;
        }
        // A call may spend all of a stated wait, so that only a loss ends such a limit's patience.
        let is_within_wait = matches!(event, CallEvent::Overdue) && self.limits().stated_wait(spec).is_some();
        let mut kept_out_by = None;
        for claim in spec.claims(bottleneck) {
            let limit = self.limits().limit(claim.limit);
            let (basis, is_full) = (limit.basis, !limit.lets_in(claim));
            // Under pressure no answers are expected.
            let may_stall = basis == Basis::Stated && limit.size > 0;
            // The calls that one limit keeps out are no backlog of another, unless both are their route's own.
            let is_behind = kept_out_by.is_some_and(|first| first == Basis::Stated || basis == Basis::Stated);
            let event = if limit.shows_load { event } else { event.as_one_call() };
            if !(is_behind || is_within_wait && limit.grants_stated_wait) {
                self.hear(claim.limit, basis, may_stall, spec.route, event);
            }
            if is_full && !matches!(event, CallEvent::Answered { .. }) {
                kept_out_by = kept_out_by.or(Some(basis));
            }
        }
    }

    fn hear(&mut self, limit: LimitId, basis: Basis, may_stall: bool, route: RouteId, event: CallEvent) {
        let now = self.now;
        let LimitId::Bottleneck(id) = limit else {
            if self.patiences.get(limit).is_some() {
                let latency = self.limits().shared_latency(route);
                self.patiences.hear(now, limit, event, latency, may_stall);
            }
            return;
        };
        let may_shed = self.bottlenecks.get(Some(id)).is_some_and(|own| match basis {
            Basis::Shown => {
                own.patience().sheds(now) || !self.bottlenecks.is_behind_a_hang(now, own, &self.routes)
            }
            basis => basis == Basis::Proven,
        });
        if let Some(own) = self.bottlenecks.get_mut(Some(id)) {
            let latency = own.usual_latency();
            own.patience_mut().hear(now, event, latency, may_shed);
        }
    }
}
