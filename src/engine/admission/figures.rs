//! What the engine says of itself to operators and balancers.

use super::Engine;
use crate::engine::record::describe;
use crate::snapshot::{Levels, LoadReport, RouteSnapshot, Snapshot, Totals};

impl Engine {
    /// Without the jobs' figures.
    pub(crate) fn levels(&self) -> Levels {
        Levels {
            saturation: self.traffic.record.exporter.saturation(),
            ..self.traffic.gates().levels(self.queue.len())
        }
    }

    fn levels_with(&self, counted: usize) -> Levels {
        let levels = self.levels();
        Levels { in_flight: levels.in_flight + counted, ..levels }
    }

    /// `counted` calls run besides those that it knows of.
    pub(crate) fn load_report(&self, counted: usize) -> LoadReport {
        let gates = self.traffic.gates();
        let (levels, failing) = (gates.fullest(self.levels_with(counted)), self.traffic.ledger.failing());
        // A flood of quick calls lowers the mean, and must not make the replica look stronger.
        let calm_time = self.traffic.ledger.calm_time().filter(|_| !gates.bottlenecks.is_empty());
        LoadReport {
            levels,
            slots: gates.layer.nominal(),
            service_time: gates.service_time.max(calm_time),
            failing,
        }
    }

    /// For a balancer that picks the lower of two.
    pub(crate) fn load(&self, counted: usize) -> f64 {
        const PAUSED: f64 = 1_000.0;
        let gates = self.traffic.gates();
        // The free routes' room grows with their traffic, and says nothing of what they could bear.
        let layer = Levels { threshold: gates.layer.threshold(), ..self.levels_with(counted) };
        let mut routes = gates.bottlenecks.iter().filter_map(|(_, bottleneck)| bottleneck.lone_route());
        let is_paused = routes.any(|id| gates.routes.get(id).paused_until(gates.now).is_some());
        let load = gates.fullest(layer).utilization() + if is_paused { PAUSED } else { 0.0 };
        if self.is_draining { f64::INFINITY } else { load }
    }

    /// Without the jobs' figures.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let (gates, ledger) = (self.traffic.gates(), &self.traffic.ledger);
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
            incidents: self.traffic.record.incidents.list(&gates),
            levels: self.levels(),
            threshold_reason: self.traffic.cause.as_str(),
            service_time: ledger.service_time().mean_nanos(),
            time_since_arrival: ledger.time_since_arrival().mean_nanos(),
            job_time: None,
            tally: ledger.tally().clone(),
            shadow_rejected: self.shadow.refused(),
            groups: ledger.groups(),
            bottlenecks: gates.holding().map(|bottleneck| describe(&gates, bottleneck)).collect(),
            routes: routes.collect(),
            decisions: self.traffic.record.decisions.list(),
        }
    }
}
