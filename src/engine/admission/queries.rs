//! The runtime's questions, which change nothing.

use std::sync::Arc;

use super::Engine;
use crate::config::IssConfig;
use crate::engine::call::Slot;
use crate::engine::ids::{GroupId, RouteId};
use crate::engine::spec::CallSpec;
use crate::types::{NEVER, Nanos};

impl Engine {
    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.traffic.now
    }

    #[inline]
    pub(crate) fn config(&self) -> &IssConfig {
        self.traffic.limits().config
    }

    pub(crate) fn group_name(&self, group: GroupId) -> Option<&Arc<str>> {
        self.traffic.ledger.group_name(group)
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.now() >= self.drains_at
    }

    /// Whether no shutdown has begun.
    pub(crate) fn is_ready(&self) -> bool {
        self.drains_at == NEVER
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.queue.len() > 0
    }

    pub(crate) fn route_name(&self, route: RouteId) -> &Arc<str> {
        self.traffic.limits().routes.name(route)
    }

    /// Until when the layer counts as overloaded, unless something changes.
    pub(crate) fn overloaded_until(&self) -> Nanos {
        let limits = self.traffic.limits();
        let is_shut = |line| {
            let spec =
                CallSpec { route: limits.first_route(line).unwrap_or_default(), ..CallSpec::default() };
            let limit = limits.limit(line);
            limit.shows_load && limits.wait_policy(&spec, &limit).may_be_refused()
        };
        let lasts = self.is_forced || limits.under_pressure() || self.queue.awake().any(is_shut);
        if lasts { NEVER } else { self.traffic.shedding_until }
    }

    /// Until when a call may wait for the inner service to be ready. One that began in a cell has no slot.
    pub(crate) fn ready_by(&self, slot: Option<&Slot>, started: Nanos) -> Nanos {
        let (spec, arrived, deadline) = slot
            .map_or((CallSpec::default(), started, NEVER), |slot| (slot.spec, slot.arrived, slot.deadline));
        let max_wait = self.traffic.limits().max_wait(&spec);
        // A call that went in at the end of its wait still needs a moment.
        let from = if started - arrived < max_wait { arrived } else { started };
        if self.config().shadow { NEVER } else { from.saturating_add(max_wait).min(deadline) }
    }

    /// Whether no call runs or waits, and no job runs.
    pub(crate) fn is_idle(&self) -> bool {
        self.traffic.limits().running() + self.nested + self.queue.len() == 0
    }

    /// When the engine next needs the time.
    pub(crate) fn next_time(&self) -> Nanos {
        let limits = self.traffic.limits();
        let review = self.queue.first_review().map_or(NEVER, |(at, _)| at);
        let holds = self.queue.awake().map(|line| self.queue.next_change(line)).filter(|at| *at > limits.now);
        let changes = self.queue.awake().map(|line| limits.next_change(line));
        let drain = Some(self.drains_at).filter(|at| *at > limits.now);
        holds.chain(changes).chain(drain).fold(review.min(self.sweep_at), Nanos::min)
    }
}
