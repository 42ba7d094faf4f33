//! The runtime's questions, which change nothing.

use std::sync::Arc;

use super::Engine;
use crate::config::IssConfig;
use crate::engine::call::{Call, Party, Slot};
use crate::engine::gates::Fate;
use crate::engine::ids::{GroupId, RouteId};
use crate::engine::routes::Parameters;
use crate::words::{NEVER, Nanos, Priority};

/// What jobs may take of the threshold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JobRoom {
    /// The whole layer's threshold.
    pub(crate) threshold: usize,
    /// The highest priority among waiting calls.
    pub(crate) waiting: Option<Priority>,
    /// Whether the whole layer's threshold and its ceiling leave room for one more.
    pub(crate) has_slot: bool,
    pub(crate) is_below_ceiling: bool,
}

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
        let may_refuse = |id| matches!(gates.fate(Party::of(id)), Fate::Barred(_) | Fate::Shed(_));
        let is_shut = |line| match gates.bottlenecks.get(line) {
            Some(bottleneck) => bottleneck.routes().next().is_some_and(may_refuse),
            None => gates.layer_entry().is_err(),
        };
        let lasts =
            self.is_forced || gates.under_pressure() || self.queue.heads().any(|(line, ..)| is_shut(line));
        if lasts { NEVER } else { self.traffic.shedding_until }
    }

    /// Until when a call may wait for the inner service to be ready.
    pub(crate) fn ready_by(&self, slot: &Slot) -> Nanos {
        let max_wait = self.traffic.gates().max_wait(slot.party());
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
        self.traffic.gates().running() + self.queue.len() == 0
    }

    /// Whether this many more calls of free routes could begin with nothing to decide.
    pub(crate) fn has_room_unasked(&self, calls: usize) -> bool {
        let gates = self.traffic.gates();
        !self.is_draining
            && !self.is_forced
            && gates.limits.lets_pass(gates.now, calls)
            && gates.signals.bar(gates.now, gates.running() + calls, Priority::Low).is_none()
            && gates.running() + calls <= gates.limits.threshold().min(gates.limits.ceiling())
    }

    /// Whether a new call of this route would have to wait.
    #[cfg(feature = "respond-async")]
    pub(crate) fn would_defer(&self, route: RouteId) -> bool {
        let gates = self.traffic.gates();
        let is_held =
            self.queue.len_of(gates.routes.get(route).bottleneck()) > 0 || gates.entry(route).is_err();
        is_held && !gates.config.shadow && !self.is_draining && !self.is_forced
    }

    pub(crate) fn job_room(&self) -> JobRoom {
        let gates = self.traffic.gates();
        // Nothing says that a job shares a bottleneck's resource, so only stated limits apply.
        let top_rank = self.queue.heads().find(|(line, ..)| line.is_none()).map(|(_, rank, _)| rank);
        JobRoom {
            threshold: gates.limits.threshold(),
            waiting: top_rank.and_then(Call::priority_of),
            has_slot: gates.slots_taken() < gates.limits.threshold(),
            is_below_ceiling: gates.running() < gates.limits.ceiling(),
        }
    }

    /// When the engine next needs the time.
    pub(crate) fn next_time(&self) -> Nanos {
        let gates = self.traffic.gates();
        let review = self.queue.first_review().map_or(NEVER, |(at, _)| at);
        self.queue
            .heads()
            .map(|(line, ..)| gates.next_change(line))
            .fold(review.min(self.sweep_at), Nanos::min)
    }
}
