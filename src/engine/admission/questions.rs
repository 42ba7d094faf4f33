//! The runtime's questions, which change nothing.

use std::sync::Arc;

use super::Engine;
use crate::config::IssConfig;
use crate::engine::call::Slot;
use crate::engine::ids::{GroupId, RouteId};
use crate::engine::party::Party;
use crate::engine::routes::Parameters;
use crate::engine::stated::Load;
use crate::words::{NEVER, Nanos, Priority};

impl Engine {
    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.traffic.now
    }

    #[inline]
    pub(crate) fn config(&self) -> &IssConfig {
        self.traffic.gates().config
    }

    pub(crate) fn parameters(&self) -> &Arc<Parameters> {
        self.traffic.gates().routes.parameters()
    }

    pub(crate) fn group_name(&self, group: GroupId) -> Option<&Arc<str>> {
        self.traffic.ledger.group_name(group)
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.queue.len() > 0
    }

    pub(crate) fn route_name(&self, route: RouteId) -> &Arc<str> {
        self.traffic.gates().routes.name(route)
    }

    /// Until when the layer counts as overloaded, unless something changes.
    pub(crate) fn overloaded_until(&self) -> Nanos {
        let gates = self.traffic.gates();
        let is_shut = |line| {
            let party = Party { route: gates.first_route(line).unwrap_or_default(), ..Party::default() };
            gates.fate(&party, &gates.limit(line)).may_be_refused()
        };
        let mut shared_lines = self.queue.awake().filter(|line| !line.is_cap());
        let lasts = self.is_forced || gates.under_pressure() || shared_lines.any(is_shut);
        if lasts { NEVER } else { self.traffic.shedding_until }
    }

    /// Until when a call may wait for the inner service to be ready.
    pub(crate) fn ready_by(&self, slot: &Slot) -> Nanos {
        let max_wait = self.traffic.gates().max_wait(&slot.party);
        // A call that went in at the end of its wait still needs a moment.
        let from = if slot.started - slot.arrived < max_wait { slot.arrived } else { slot.started };
        if self.config().shadow { NEVER } else { from.saturating_add(max_wait).min(slot.deadline) }
    }

    /// The calls of a free route that may be only counted after each that it learns from.
    pub(crate) fn sample_gap(&self, route: RouteId) -> u32 {
        self.traffic.gates().routes.get(route).sample_gap(self.now())
    }

    /// Whether no call runs or waits, and no job runs.
    pub(crate) fn is_idle(&self) -> bool {
        self.traffic.gates().running() + self.nested + self.queue.len() == 0
    }

    /// Whether this many more calls of free routes could begin with nothing to decide.
    pub(crate) fn has_room_unasked(&self, calls: usize) -> bool {
        let gates = self.traffic.gates();
        !self.is_draining
            && !self.is_forced
            && gates.layer.lets_pass(gates.now, calls)
            && gates
                .signals
                .bar(
                    gates.now,
                    Load { running: gates.running() + calls, begun: gates.begun + calls as u64 },
                    Priority::Low,
                )
                .is_none()
            && gates.running() + calls <= gates.layer.threshold().min(gates.layer.ceiling())
    }

    /// When the engine next needs the time.
    pub(crate) fn next_time(&self) -> Nanos {
        let gates = self.traffic.gates();
        let review = self.queue.first_review().map_or(NEVER, |(at, _)| at);
        let holds = self.queue.awake().map(|line| self.queue.next_change(line)).filter(|at| *at > gates.now);
        let limits = self.queue.awake().map(|line| gates.next_change(line));
        holds.chain(limits).fold(review.min(self.sweep_at), Nanos::min)
    }
}
