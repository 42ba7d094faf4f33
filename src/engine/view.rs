//! Questions that change nothing.

use std::sync::Arc;

use super::call::{Call, Party, Slot};
use super::gates::Fate;
use super::ids::{GroupId, RouteId};
use super::queue::Queue;
use super::record::describe;
use super::routes::Parameters;
use super::shadow::Shadow;
use super::traffic::Traffic;
use crate::config::IssConfig;
use crate::snapshot::{Levels, LoadReport, RouteSnapshot, Snapshot, Totals};
use crate::words::{NEVER, Nanos, Priority};

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(super) traffic: &'a Traffic,
    pub(super) queue: &'a Queue,
    pub(super) shadow: &'a Shadow,
    pub(super) is_draining: bool,
    pub(super) is_forced: bool,
    pub(super) sweep_at: Nanos,
}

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

impl<'a> View<'a> {
    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.traffic.now()
    }

    #[inline]
    pub(crate) fn config(&self) -> &'a IssConfig {
        self.traffic.gates().config
    }

    pub(crate) fn parameters(&self) -> &'a Arc<Parameters> {
        self.traffic.gates().routes.parameters()
    }

    pub(crate) fn group_name(&self, group: GroupId) -> Option<&'a Arc<str>> {
        self.traffic.ledger().group_name(group)
    }

    /// Without the jobs' figures.
    pub(crate) fn levels(&self) -> Levels {
        Levels {
            saturation: self.traffic.record().exporter.saturation(),
            ..self.traffic.gates().levels(self.queue.len())
        }
    }

    pub(crate) fn load_report(&self) -> LoadReport {
        let gates = self.traffic.gates();
        let (levels, failing) = (gates.fullest(self.levels()), self.traffic.ledger().failing());
        // A flood of quick calls lowers the mean, and must not make the replica look stronger.
        let calm_time = self.traffic.ledger().calm_time().filter(|_| !gates.bottlenecks.is_empty());
        LoadReport {
            levels,
            slots: gates.limits.nominal(),
            service_time: gates.service_time.max(calm_time),
            failing,
        }
    }

    /// For a balancer that picks the lower of two.
    pub(crate) fn load(&self) -> f64 {
        const PAUSED: f64 = 1_000.0;
        let gates = self.traffic.gates();
        // The free routes' room grows with their traffic, and says nothing of what they could bear.
        let layer = Levels { threshold: gates.limits.threshold(), ..self.levels() };
        let mut routes = gates.bottlenecks.iter().flat_map(|(_, bottleneck)| bottleneck.routes());
        let is_paused = routes.any(|id| gates.routes.get(id).paused_until(gates.now).is_some());
        let load = gates.fullest(layer).utilization() + if is_paused { PAUSED } else { 0.0 };
        if self.is_draining { f64::INFINITY } else { load }
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.queue.len() > 0
    }

    pub(crate) fn route_name(&self, route: RouteId) -> &'a Arc<str> {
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
        if lasts { NEVER } else { self.traffic.shedding_until() }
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
            && !gates.limits.is_literal()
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

    /// Without the jobs' figures.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let (gates, ledger) = (self.traffic.gates(), self.traffic.ledger());
        let known = gates.routes.iter().filter(|(id, route)| {
            let calls = route.in_flight() + route.written_off() + gates.routes.waiters(*id);
            route.successes() + route.books.total.refused + route.books.total.failed + calls as u64 > 0
        });
        let routes = known.map(|(id, route)| {
            let books = route.books.at(gates.now);
            RouteSnapshot {
                name: gates.routes.name(id).clone(),
                rate: books.demand(),
                in_flight: route.in_flight(),
                waiting: gates.routes.waiters(id),
                usual_latency: route.latencies().usual_nanos(),
                present_latency: route.latencies().present(),
                rejected: books.total.refused,
                is_overloaded: gates.is_overloaded(id),
                is_refusing: route.is_shedding(gates.now),
                failure_share: books.failure_share(),
                failing_for: books.failing_for(gates.now),
                stuck_for: route.stuck_for(gates.now),
                written_off: route.written_off(),
            }
        });
        Snapshot {
            time: gates.wall_clock(gates.now),
            totals: Totals { running: gates.running() - gates.beside.job_slots, ..ledger.totals() },
            signals: gates.signals.levels(gates.now).collect(),
            incidents: self.traffic.record().incidents.list(&gates),
            levels: self.levels(),
            threshold_reason: self.traffic.cause().as_str(),
            service_time: ledger.service_time().mean_nanos(),
            time_since_arrival: ledger.time_since_arrival().mean_nanos(),
            job_time: None,
            tally: ledger.tally().clone(),
            shadow_rejected: self.shadow.refused(),
            groups: ledger.groups(),
            bottlenecks: gates.holding().map(|bottleneck| describe(&gates, bottleneck)).collect(),
            routes: routes.collect(),
            decisions: self.traffic.record().decisions.list(),
        }
    }
}
