//! Where calls are held back or go wrong now, and on what evidence.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::bottleneck::Bottleneck;
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::limits::Limits;
use crate::engine::routes::{Latencies, Route};
use crate::snapshot::{BottleneckSnapshot, Evidence};
use crate::types::{Nanos, Reason, SECOND};

/// Calls that go wrong are an incident after this long, or twice that if their route has never been timed.
const LASTING: Nanos = 5 * SECOND;
/// Fewer calls than this that run on may be long polls.
const MANY_RUNNING: usize = 10;
/// A route that is being refused has stopped answering after this many usual latencies, and a second.
const SILENT_LATENCIES: Nanos = 10;

/// A bottleneck that has been shown, or the other routes that have the same evidence.
pub(super) struct Trouble {
    pub(super) line: Option<BottleneckId>,
    pub(super) pool: Option<Arc<str>>,
    pub(super) evidence: Evidence,
    pub(super) routes: Vec<RouteId>,
}

pub(super) fn all(limits: &Limits<'_>) -> Vec<Trouble> {
    let mut troubles = Vec::new();
    for (line, bottleneck) in limits.bottlenecks.iter() {
        let evidence = evidence(limits, bottleneck);
        let is_affected = |id: &RouteId| {
            evidence != Evidence::Queue || bottleneck.delays(*id) || drowns(limits, limits.routes.get(*id))
        };
        let routes = Vec::from_iter(bottleneck.routes().filter(is_affected));
        if evidence != Evidence::Suspected && !routes.is_empty() {
            let pool = bottleneck.pool().map(|pool| pool.name.clone());
            troubles.push(Trouble { line: Some(line), pool, evidence, routes });
        }
    }
    let mut others = BTreeMap::new();
    for (id, route) in limits.routes.iter() {
        if let Some(own) = own_evidence(limits, route)
            && limits.bottleneck(id).is_none_or(|shared| evidence(limits, shared) == Evidence::Suspected)
        {
            let new = Trouble { line: None, pool: None, evidence: own, routes: Vec::new() };
            others.entry(own as usize).or_insert(new).routes.push(id);
        }
    }
    troubles.extend(others.into_values());
    troubles
}

pub(super) fn describe(limits: &Limits<'_>, bottleneck: &Bottleneck) -> BottleneckSnapshot {
    let members = || bottleneck.routes().map(|id| limits.routes.get(id));
    let busiest =
        members().max_by(|a, b| a.profile.demand().total_cmp(&b.profile.demand())).map(Route::latencies);
    BottleneckSnapshot {
        routes: bottleneck.routes().map(|id| limits.routes.name(id).clone()).collect(),
        pool: bottleneck.pool().map(|pool| pool.name.clone()),
        evidence: evidence(limits, bottleneck),
        threshold: bottleneck.threshold(limits.routes),
        in_flight: bottleneck.in_flight(limits.routes),
        waiting: bottleneck.waiting(limits.routes),
        usual_latency: busiest
            .and_then(Latencies::usual_nanos)
            .map(|usual| (usual as f64 * bottleneck.slower()) as Nanos),
        present_latency: busiest.and_then(Latencies::present),
    }
}

pub(super) fn evidence(limits: &Limits<'_>, bottleneck: &Bottleneck) -> Evidence {
    let members = || bottleneck.routes().map(|id| limits.routes.get(id));
    // Calls wait for a pool by chance, without anything being wrong.
    let is_overrun = |size: usize| {
        limits.limit_of(bottleneck).sheds
            || bottleneck.waiting(limits.routes) > 4 * size
            || members()
                .any(|route| route.stats.refused_for(limits.now).map(of_refusal) == Some(Evidence::Limit))
    };
    let hangs = || {
        let mut running = members().filter(|route| route.all_slots() > 0).peekable();
        running.peek().is_some() && running.all(|route| is_silent(limits, route))
    };
    match members().find(|route| route.is_restricted(limits.now)) {
        Some(route) if route.under_pressure(limits.now) => {
            if drowns(limits, route) {
                Evidence::Queue
            } else {
                Evidence::Unanswered
            }
        }
        Some(route) if route.pushback.pause_ends(limits.now).is_some() => Evidence::Pause,
        Some(route) if route.pushback.cap.is_proven() => Evidence::Refusals,
        _ if bottleneck.has_queue() => Evidence::Queue,
        _ if bottleneck.size().is_some_and(is_overrun) => {
            if hangs() {
                Evidence::Unanswered
            } else {
                Evidence::Limit
            }
        }
        _ => Evidence::Suspected,
    }
}

/// What is wrong with a route, whatever its bottleneck shows.
fn own_evidence(limits: &Limits<'_>, route: &Route) -> Option<Evidence> {
    let (now, stats) = (limits.now, &route.stats);
    if let Some(evidence) = stats.refused_for(now).map(of_refusal) {
        let is_cap = matches!(evidence, Evidence::Limit | Evidence::TenantCap);
        return Some(if is_cap && is_silent(limits, route) { Evidence::Unanswered } else { evidence });
    }
    if let Some(streak) = stats.streak.lasting(now, LASTING).filter(|_| !drowns(limits, route)) {
        return Some(if streak.is_of_failures() { Evidence::Failures } else { Evidence::Unanswered });
    }
    let lasting = if route.latencies().is_measured() { LASTING } else { 2 * LASTING };
    if route.all_slots() >= MANY_RUNNING && route.stuck_for(now) > Some(lasting) {
        return Some(Evidence::Unanswered);
    }
    (stats.failing_for(now) > Some(LASTING) && stats.failure_share() > 0.5).then_some(Evidence::Failures)
}

fn of_refusal(reason: Reason) -> Evidence {
    match reason {
        Reason::TenantCap => Evidence::TenantCap,
        Reason::Memory => Evidence::Memory,
        Reason::Signal => Evidence::Signal,
        _ => Evidence::Limit,
    }
}

/// Whether the calls that fill a limit have stopped ending, so that a larger one would only fill too.
fn is_silent(limits: &Limits<'_>, route: &Route) -> bool {
    let due = route.latencies().usual_nanos().map(|usual| usual.saturating_mul(SILENT_LATENCIES).max(SECOND));
    !drowns(limits, route)
        && (due.is_some_and(|due| route.cursors().silence(limits.now) > due)
            || route.stuck_for(limits.now).is_some())
}

/// Whether a flood has made a route ever later in shadow mode. It may then stop answering, as it would not if guarded.
fn drowns(limits: &Limits<'_>, route: &Route) -> bool {
    limits.config.shadow && route.rates().surges() && route.latencies().is_late()
}
