//! What the engine says of itself to operators and balancers.

use super::Engine;
use crate::engine::record::describe;
use crate::engine::routes::RouteStats;
use crate::snapshot::{Levels, LoadReport, RouteSnapshot, Snapshot, Totals};

impl Engine {
    /// The layer's gauges, without the jobs' figures.
    pub(crate) fn levels(&self) -> Levels {
        Levels {
            saturation: self.traffic.record.exporter.saturation(),
            ..self.traffic.limits().levels(self.queue.len())
        }
    }

    fn levels_with(&self, counted: usize) -> Levels {
        let levels = self.levels();
        Levels { in_flight: levels.in_flight + counted, ..levels }
    }

    /// The ORCA report. `counted` calls run in cells, besides those that the engine knows of.
    pub(crate) fn load_report(&self, counted: usize) -> LoadReport {
        let limits = self.traffic.limits();
        let (levels, failing) =
            (limits.fullest(self.levels_with(counted)), self.traffic.ledger.failures().share());
        // A flood of quick calls lowers the mean, and must not make the replica look stronger.
        let calm_time = self.traffic.ledger.calm_time().filter(|_| !limits.bottlenecks.is_empty());
        LoadReport {
            levels,
            slots: limits.layer.nominal(),
            service_time: limits.service_time.max(calm_time),
            failing,
        }
    }

    /// The load, for a balancer that picks the lower of two.
    pub(crate) fn load(&self, counted: usize) -> f64 {
        const PAUSED: f64 = 1_000.0;
        let limits = self.traffic.limits();
        // The free routes' room grows with their traffic, and says nothing of what they could bear.
        let layer = Levels { threshold: limits.layer.threshold(), ..self.levels_with(counted) };
        let mut routes = limits.bottlenecks.iter().filter_map(|(_, bottleneck)| bottleneck.lone_route());
        let is_paused = routes.any(|id| limits.routes.get(id).paused_until(limits.now).is_some());
        let fullest = limits.fullest(layer);
        // Calls that fail at once leave nothing in flight, and would draw all the more.
        let failures = self.traffic.ledger.failures().weight(limits.now) / fullest.threshold.max(1) as f64;
        let load = fullest.utilization() + failures + if is_paused { PAUSED } else { 0.0 };
        if self.intake.is_ready() { load } else { f64::INFINITY }
    }

    /// All that the engine knows, without the jobs' figures.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let (limits, ledger) = (self.traffic.limits(), &self.traffic.ledger);
        let known = limits.routes.iter().filter(|(_, route)| {
            let RouteStats { total, streak, .. } = &route.stats;
            route.successes() + total.shed() + total.failed + streak.calls() + route.calls_inside() as u64 > 0
        });
        let routes = known.map(|(id, route)| {
            let stats = route.stats.at(limits.now);
            RouteSnapshot {
                name: limits.routes.name(id).clone(),
                rate: stats.demand(),
                in_flight: route.in_flight(),
                waiting: limits.routes.waiters(id),
                usual_latency: route.latencies().usual_nanos(),
                present_latency: route.latencies().present(),
                rejected: stats.total.shed(),
                is_overloaded: limits.is_overloaded(id),
                is_refusing: route.is_shedding(limits.now),
                failure_share: stats.failure_share(),
                failing_for: stats.failing_for(limits.now),
                stuck_for: route.stuck_for(limits.now),
                written_off: route.cursors().written_off(),
            }
        });
        Snapshot {
            time: limits.wall_clock(limits.now),
            started: limits.wall_clock(0),
            totals: Totals { running: limits.running() - limits.external.job_slots, ..ledger.totals() },
            signals: limits.signals.levels(limits.now).collect(),
            incidents: self.traffic.record.incidents.list(&limits),
            levels: self.levels(),
            threshold_reason: self.traffic.record.decisions.last_cause().as_str(),
            service_time: ledger.service_time().mean_nanos(),
            time_since_arrival: ledger.time_since_arrival().mean_nanos(),
            job_time: None,
            tally: ledger.tally().clone(),
            shadow_rejected: ledger.shadow_rejected(),
            groups: ledger.groups(),
            bottlenecks: limits.holding().map(|bottleneck| describe(&limits, bottleneck)).collect(),
            routes: routes.collect(),
            decisions: self.traffic.record.decisions.list(),
        }
    }
}
