//! The figures of each bottleneck and route for the metrics, under labels that are bounded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::trouble::Trouble;
use crate::engine::bottleneck::Bottleneck;
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::limits::Limits;
use crate::snapshot::{BottleneckFigures, Evidence, Figures};
use crate::types::seconds;

const OTHER: &str = "other";
/// Bottlenecks whose routes have no label are numbered up to this. Any more have no series.
const UNNAMED: usize = 16;
/// Where hardly anything is answered, the ratio says no more than this.
const MOST_SATURATION: f64 = 100.0;
/// Demand beyond this multiple of capacity is a surplus. Below it, callers may be waiting for their answers.
const SURPLUS: f64 = 1.2;

/// What tells a trouble from the others: its bottleneck, or else its evidence.
type Key = Result<BottleneckId, usize>;

#[derive(Debug, Default)]
pub(crate) struct Exporter {
    /// The routes' names that have been given out as labels.
    names: BTreeSet<Arc<str>>,
    labels: BTreeMap<Key, Arc<str>>,
    refused: u64,
    saturation: f64,
}

impl Exporter {
    pub(crate) fn saturation(&self) -> f64 {
        self.saturation
    }

    /// The figures to export, if there are any. `refused` is the count of all refusals so far.
    pub(super) fn figures(
        &mut self,
        limits: &Limits<'_>,
        troubles: &[Trouble],
        refused: u64,
    ) -> Option<Box<Figures>> {
        self.saturation = troubles.iter().map(|trouble| saturation(limits, trouble)).fold(0.0, f64::max);
        let mut figures = Figures::default();
        self.labels.retain(|line, label| {
            figures.bottlenecks.insert(label.clone(), BottleneckFigures::default());
            troubles.iter().any(|trouble| key(trouble) == *line)
        });
        for trouble in troubles.iter().filter(|trouble| trouble.evidence != Evidence::Failures) {
            if let Some(label) = self.label_of(limits, trouble) {
                figures.bottlenecks.insert(label, measure(limits, trouble));
            }
        }
        let mut unlabelled = refused - std::mem::replace(&mut self.refused, refused);
        for (id, route) in limits.routes.iter() {
            // A series begins at zero while calls only wait, so that `rate` sees its first step.
            let new = route.stats.total.since(route.stats.swept).shed();
            if new > 0 || route.bottleneck().is_some() {
                let label = self.route_label(limits, id);
                unlabelled = unlabelled.saturating_sub(new);
                *figures.refusals.entry(label.unwrap_or_else(|| OTHER.into())).or_default() += new;
            }
        }
        // Those of routes that have been forgotten since.
        if unlabelled > 0 {
            *figures.refusals.entry(OTHER.into()).or_default() += unlabelled;
        }
        (figures.bottlenecks.len() + figures.refusals.len() > 0).then(|| Box::new(figures))
    }

    fn route_label(&mut self, limits: &Limits<'_>, id: RouteId) -> Option<Arc<str>> {
        let name = limits.routes.label(id)?;
        if self.names.len() < limits.config.max_groups {
            self.names.insert(name.clone());
        }
        self.names.get(name).cloned()
    }

    /// A bottleneck's label for as long as it lasts: its pool's name, or that of its busiest route when it was first seen.
    fn label_of(&mut self, limits: &Limits<'_>, trouble: &Trouble) -> Option<Arc<str>> {
        if let Some(label) = self.labels.get(&key(trouble)) {
            return Some(label.clone());
        }
        let demand = |id: &RouteId| limits.routes.get(*id).profile.demand();
        let busiest = trouble.routes.iter().copied().max_by(|a, b| demand(a).total_cmp(&demand(b)))?;
        let numbered = (1..=UNNAMED).map(|number| format!("unnamed-{number}").into());
        let mut labels =
            trouble.pool.clone().or_else(|| self.route_label(limits, busiest)).into_iter().chain(numbered);
        let label = labels.find(|label| self.labels.values().all(|taken| taken != label))?;
        Some(self.labels.entry(key(trouble)).or_insert(label).clone())
    }
}

fn key(trouble: &Trouble) -> Key {
    trouble.line.ok_or(trouble.evidence as usize)
}

fn measure(limits: &Limits<'_>, trouble: &Trouble) -> BottleneckFigures {
    let threshold = trouble.routes.first().map_or(0, |id| limits.threshold_of(*id));
    trouble.routes.iter().fold(BottleneckFigures { threshold, ..Default::default() }, |sums, id| {
        let route = limits.routes.get(*id);
        let stats = route.stats.at(limits.now);
        BottleneckFigures {
            threshold,
            in_flight: sums.in_flight + route.in_flight(),
            waiting: sums.waiting + limits.routes.get(*id).waiters,
            capacity: sums.capacity + stats.answer_rate(),
            demand: sums.demand + stats.demand(),
        }
    })
}

/// Demand over capacity, with each call counted by its route's usual latency. More replicas are no cure for what hangs or refuses.
fn saturation(limits: &Limits<'_>, trouble: &Trouble) -> f64 {
    let (mut demand, mut capacity, mut inside, mut is_shed) = (0.0, 0.0, 0, false);
    for id in &trouble.routes {
        let route = limits.routes.get(*id);
        let (stats, cost) = (route.stats.at(limits.now), seconds(limits.cost_of(*id)));
        demand += cost * stats.demand();
        capacity += cost * stats.answer_rate();
        inside += route.in_flight() + route.waiters;
        is_shed |= stats.refused_for(limits.now).is_some();
    }
    if !matches!(trouble.evidence, Evidence::Queue | Evidence::Limit | Evidence::Memory) || capacity <= 0.0 {
        return 0.0;
    }
    // Callers in a loop send only as fast as they are answered, so their number is their demand.
    if !is_shed && demand < SURPLUS * capacity {
        let slower =
            trouble.line.and_then(|line| limits.bottlenecks.get(Some(line))).map_or(1.0, Bottleneck::slower);
        demand = demand.max(inside as f64 / slower);
    }
    (demand / capacity).min(MOST_SATURATION)
}
