//! Where calls are held back now, and on what evidence.

use std::sync::Arc;

use crate::engine::bottleneck::Bottleneck;
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::limits::Limits;
use crate::engine::routes::{Latencies, Route};
use crate::snapshot::{BottleneckSnapshot, Evidence};
use crate::types::Nanos;

/// A bottleneck that has been shown, or the routes that the whole layer's limits refuse.
pub(super) struct Trouble {
    pub(super) line: Option<BottleneckId>,
    pub(super) pool: Option<Arc<str>>,
    pub(super) evidence: Evidence,
    pub(super) routes: Vec<RouteId>,
}

pub(super) fn all(limits: &Limits<'_>) -> Vec<Trouble> {
    let shown = limits.bottlenecks.iter().filter_map(|(line, bottleneck)| {
        let evidence =
            Some(evidence(limits, bottleneck)).filter(|evidence| *evidence != Evidence::Suspected)?;
        let routes = bottleneck.routes().filter(|id| evidence != Evidence::Queue || bottleneck.delays(*id));
        Some(Trouble {
            line: Some(line),
            pool: bottleneck.pool().map(|pool| pool.name.clone()),
            evidence,
            routes: routes.collect(),
        })
    });
    let is_limited = |id: RouteId, route: &Route| {
        limits.now < route.stats.troubled_until
            && limits.bottleneck(id).is_none_or(|own| evidence(limits, own) == Evidence::Suspected)
    };
    let routes =
        limits.routes.iter().filter(|(id, route)| is_limited(*id, route)).map(|(id, _)| id).collect();
    shown
        .chain([Trouble { line: None, pool: None, evidence: Evidence::Limit, routes }])
        .filter(|trouble| !trouble.routes.is_empty())
        .collect()
}

pub(crate) fn describe(limits: &Limits<'_>, bottleneck: &Bottleneck) -> BottleneckSnapshot {
    let members = || bottleneck.routes().map(|id| limits.routes.get(id));
    let busiest = members().max_by(|a, b| a.demand().total_cmp(&b.demand())).map(Route::latencies);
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
            || members().any(|route| limits.now < route.stats.troubled_until)
    };
    match members().find(|route| route.is_restricted(limits.now)) {
        Some(route) if route.under_pressure(limits.now) => Evidence::Unanswered,
        Some(route) if route.pause_ends(limits.now).is_some() => Evidence::Pause,
        Some(route) if route.cap_is_proven() => Evidence::Refusals,
        _ if bottleneck.has_queue() => Evidence::Queue,
        _ if bottleneck.size().is_some_and(is_overrun) => Evidence::Limit,
        _ => Evidence::Suspected,
    }
}
