//! What the engine says of itself to operators and balancers.

use super::decisions::Decisions;
use super::incidents::Incidents;
use super::trouble::describe;
use crate::engine::routes::RouteStats;
use crate::engine::traffic::Traffic;
use crate::snapshot::{Levels, LoadReport, RouteSnapshot, Snapshot, Totals};

/// What a server's pause adds to the load of its client.
const PAUSED: f64 = 1_000.0;

/// The ORCA report. `counted` calls run in cells, besides those in the layer's `levels`.
pub(crate) fn load_report(traffic: &Traffic, levels: Levels, counted: usize) -> LoadReport {
    let (limits, ledger) = (traffic.limits(), &traffic.ledger);
    // A flood of quick calls lowers the mean, and must not make the replica look stronger.
    let calm_time = ledger.calm_time().filter(|_| !limits.bottlenecks.is_empty());
    LoadReport {
        levels: limits.fullest(Levels { in_flight: levels.in_flight + counted, ..levels }),
        slots: limits.layer.nominal(),
        service_time: limits.service_time.max(calm_time),
        failing: ledger.failures().share(),
    }
}

/// The load, for a balancer that picks the lower of two. `counted` calls run in cells, besides those in the layer's `levels`.
pub(crate) fn load(traffic: &Traffic, levels: Levels, counted: usize) -> f64 {
    let limits = traffic.limits();
    // The free routes' room grows with their traffic, and says nothing of what they could bear.
    let layer =
        Levels { threshold: limits.layer.threshold(), in_flight: levels.in_flight + counted, ..levels };
    let mut routes = limits.bottlenecks.iter().filter_map(|(_, bottleneck)| bottleneck.lone_route());
    let is_paused = routes.any(|id| limits.routes.get(id).paused_until(limits.now).is_some());
    let fullest = limits.fullest(layer);
    // Calls that fail at once leave nothing in flight, and would draw all the more.
    let failures = traffic.ledger.failures().weight(limits.now) / fullest.threshold.max(1) as f64;
    fullest.utilization() + failures + if is_paused { PAUSED } else { 0.0 }
}

pub(crate) fn snapshot(
    traffic: &Traffic,
    incidents: &Incidents,
    decisions: &Decisions,
    levels: Levels,
) -> Snapshot {
    let (limits, ledger) = (traffic.limits(), &traffic.ledger);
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
            waiting: limits.routes.get(id).waiters,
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
        incidents: incidents.list(&limits),
        levels,
        threshold_reason: decisions.last_cause().as_str(),
        service_time: ledger.service_time().mean_nanos(),
        time_since_arrival: ledger.time_since_arrival().mean_nanos(),
        job_time: None,
        tally: ledger.tally().clone(),
        shadow_rejected: ledger.shadow_rejected(),
        groups: ledger.groups(),
        bottlenecks: limits.holding().map(|bottleneck| describe(&limits, bottleneck)).collect(),
        routes: routes.collect(),
        decisions: decisions.list(),
    }
}
