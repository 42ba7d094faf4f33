//! What is kept to explain the engine: its last decisions, and the bottlenecks that it has announced.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use super::bottleneck::Bottleneck;
use super::gates::Gates;
use super::ids::{BottleneckId, RouteId};
use super::notice::{Cause, Notice};
use super::routes::{Latencies, Route};
use crate::snapshot::{BottleneckSnapshot, Decision, Evidence};
use crate::time::Nanos;

const DECISIONS: usize = 64;

#[derive(Debug)]
pub(super) struct History {
    decisions: VecDeque<Decision>,
    /// With when each was announced, and how it stood then.
    announced: BTreeMap<BottleneckId, (Nanos, BottleneckSnapshot)>,
}

impl Default for History {
    fn default() -> Self {
        Self { decisions: VecDeque::with_capacity(DECISIONS), announced: BTreeMap::new() }
    }
}

impl History {
    pub(super) fn decisions(&self) -> Vec<Decision> {
        self.decisions.iter().cloned().collect()
    }

    /// `epoch` is the wall clock at time zero.
    pub(super) fn decided(&mut self, gates: &Gates<'_>, epoch: Nanos, cause: Cause, route: Option<RouteId>) {
        let bottleneck = route.and_then(|route| gates.bottleneck(route));
        let route = bottleneck.and_then(|bottleneck| bottleneck.routes().next()).or(route);
        let decision = Decision {
            time: SystemTime::UNIX_EPOCH + Duration::from_nanos(epoch.saturating_add(gates.now)),
            reason: cause.as_str(),
            route: route.map(|route| gates.routes.name(route).clone()),
            threshold: bottleneck
                .map_or_else(|| gates.threshold(), |bottleneck| bottleneck.threshold(gates.routes)),
        };
        let last = self.decisions.iter().rposition(|earlier| earlier.route == decision.route);
        let repeated =
            last.filter(|last| self.decisions.get(*last).is_some_and(|last| last.reason == decision.reason));
        repeated
            .or((self.decisions.len() >= DECISIONS).then_some(0))
            .map(|place| self.decisions.remove(place));
        self.decisions.push_back(decision);
    }

    /// The bottlenecks that have been shown to be real since the last time, and those that have ended.
    pub(super) fn news(&mut self, gates: &Gates<'_>) -> Vec<Notice> {
        let mut news = Vec::new();
        self.announced.retain(|id, (since, bottleneck)| {
            let goes_on = gates.bottlenecks.get(Some(*id)).is_some();
            news.extend((!goes_on).then(|| Notice::Ended(Box::new(bottleneck.clone()), gates.now - *since)));
            goes_on
        });
        for (id, bottleneck) in gates.bottlenecks.iter() {
            if !self.announced.contains_key(&id) && evidence(gates, bottleneck) != Evidence::Suspected {
                let bottleneck = describe(gates, bottleneck);
                news.push(Notice::Began(Box::new(bottleneck.clone())));
                self.announced.insert(id, (gates.now, bottleneck));
            }
        }
        news
    }
}

pub(super) fn describe(gates: &Gates<'_>, bottleneck: &Bottleneck) -> BottleneckSnapshot {
    let members = || bottleneck.routes().map(|id| gates.routes.get(id));
    let busiest = members().max_by(|a, b| a.demand().total_cmp(&b.demand())).map(Route::latencies);
    BottleneckSnapshot {
        routes: bottleneck.routes().map(|id| gates.routes.name(id).clone()).collect(),
        evidence: evidence(gates, bottleneck),
        threshold: bottleneck.threshold(gates.routes),
        in_flight: bottleneck.in_flight(gates.routes),
        waiting: bottleneck.waiting(gates.routes),
        usual_latency: busiest
            .and_then(Latencies::usual_nanos)
            .map(|usual| (usual as f64 * bottleneck.slower()) as Nanos),
        present_latency: busiest.and_then(Latencies::present),
    }
}

fn evidence(gates: &Gates<'_>, bottleneck: &Bottleneck) -> Evidence {
    // A route that is restricted by itself has a bottleneck to itself.
    match bottleneck.routes().next().map(|id| gates.routes.get(id)) {
        Some(route) if route.under_pressure(gates.now) => Evidence::Unanswered,
        Some(route) if route.pause_ends(gates.now).is_some() => Evidence::Pause,
        Some(route) if route.cap_is_proven() => Evidence::Refusals,
        _ if bottleneck.has_queue() => Evidence::Queue,
        _ => Evidence::Suspected,
    }
}
