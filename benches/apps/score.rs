//! The figures of a trial, and the bars that they are held against.

use std::collections::BTreeMap;

use crate::app::{App, Call, Phase, Route};
use crate::trial::Outcome;

pub(crate) const HARM_BAR: f64 = 0.01;
const GOODPUT_BAR: f64 = 0.9;
/// Below this goodput, or above the next harm, an operator would say that the layer has failed.
const COLLAPSED_GOODPUT: f64 = 0.7;
const COLLAPSED_HARM: f64 = 0.3;
const P99_BAR: f64 = 3.0;
const SHARE_BAR: f64 = 0.5;

/// At or below this load a resource copes by itself.
const CALM_LOAD: f64 = 0.8;
/// Calls this soon after their route's trouble are not counted as calm.
const RECOVERY_SECS: f64 = 2.0;
/// Until no layer would have a queue this long, an overload may be a burst that clears by itself.
const BURST_SECS: f64 = 3.0;
/// The p99 leaves out that time, and this much more to clear the queue.
const SETTLE_SECS: f64 = 4.0;
/// It also leaves out this much of a phase's end. Calls that wait as a flood stops are better late than refused.
const LAST_SECS: f64 = 1.0;
/// Routes with fewer calls in a phase are scored together.
const FEWEST: usize = 200;

#[derive(Clone, Copy, Default)]
pub(crate) struct Score {
    /// In the worst route and phase, the share of calm calls that were lost.
    pub(crate) harm: f64,
    /// For the worst overloaded resource: work answered in time, over the most that it could have done.
    pub(crate) goodput: f64,
    /// In the worst route and phase: p99 over what it would be with no queue but one call ahead.
    pub(crate) p99: f64,
    /// For the worst overloaded route: work answered, over its fair share.
    pub(crate) share: f64,
}

/// How a route stands in a phase.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Calm,
    /// The index and load of its tightest resource, and the share of its calls that is its due.
    Overloaded {
        resource: usize,
        load: f64,
        due: f64,
    },
    /// It would fail whatever a limiter did.
    Down,
}

fn standing(app: &App, phase: &Phase, route: &Route) -> Standing {
    let used = phase.resources.iter().enumerate().filter(|(_, (name, _))| route.uses.contains_key(*name));
    let ms = |(_, (name, resource)): (_, (&String, &crate::app::Resource))| {
        route.uses[name] * resource.slowdown.unwrap_or(1.0) + resource.delay_ms
    };
    let latency = route.delay_ms + used.clone().map(ms).sum::<f64>();
    let tightest =
        used.map(|(index, (name, _))| (index, name, phase.load(name))).max_by(|a, b| a.2.total_cmp(&b.2));
    match tightest {
        _ if latency > route.timeout_ms.unwrap_or(app.timeout_ms) / 2.0 => Standing::Down,
        _ if route.odd > 0.5 && route.odd_status.is_some_and(|status| status >= 500) => Standing::Down,
        Some((_, _, load)) if load.is_infinite() => Standing::Down,
        Some((resource, name, load)) if load > CALM_LOAD => {
            let due = (equal_share(phase, name) / phase.demand(route, name)).min(1.0 / load).min(1.0);
            Standing::Overloaded { resource, load, due }
        }
        _ => Standing::Calm,
    }
}

/// The most workers that any route gets if all get the same, or what they ask for.
fn equal_share(phase: &Phase, resource: &str) -> f64 {
    let mut demands: Vec<f64> = phase.routes.values().map(|route| phase.demand(route, resource)).collect();
    demands.sort_by(f64::total_cmp);
    let mut left = phase.resources[resource].workers as f64;
    for (index, demand) in demands.iter().enumerate() {
        let level = left / (demands.len() - index) as f64;
        if *demand > level {
            return level;
        }
        left -= demand;
    }
    f64::INFINITY
}

/// A millisecond, and for each resource the mean length of the call that a busy worker has.
fn one_call_ahead(phase: &Phase, route: &Route) -> f64 {
    let ahead = |name: &String| {
        let (demand, weighted) = phase.routes.values().fold((0.0, 0.0), |(demand, weighted), other| {
            let its = phase.demand(other, name);
            (demand + its, weighted + its * other.uses.get(name).unwrap_or(&0.0))
        });
        weighted / f64::max(demand, 1e-9) * phase.resources[name].slowdown.unwrap_or(1.0)
    };
    (1.0 + route.uses.keys().map(ahead).sum::<f64>()) / 1e3
}

impl Score {
    pub(crate) fn of(app: &App, outcomes: &[Outcome]) -> Self {
        let mut cells: BTreeMap<(usize, usize), Vec<&Outcome>> = BTreeMap::new();
        outcomes.iter().for_each(|o| cells.entry((o.call.phase, o.call.route)).or_default().push(o));
        // Each is a sum of what was got and of what was due.
        let (mut calm, mut goodput, mut share) = (Sums::default(), Sums::default(), Sums::default());
        let mut p99: f64 = 1.0;
        for (&(index, route_index), cell) in &cells {
            let route_in = |phase: &'_ Phase| phase.routes.values().nth(route_index).unwrap().clone();
            let (phase, route) = (&app.phases[index], route_in(&app.phases[index]));
            let stands = standing(app, phase, &route);
            let before = index.checked_sub(1).map(|index| &app.phases[index]);
            let recovers =
                before.is_some_and(|phase| standing(app, phase, &route_in(phase)) != Standing::Calm);
            let start: f64 = app.phases[..index].iter().map(|phase| phase.secs).sum();
            let from = start + if recovers && stands == Standing::Calm { RECOVERY_SECS } else { 0.0 };
            // Nothing is lost by refusing a call that would time out, or be turned down anyway.
            let possible = |call: &Call| {
                call.at >= from && call.unqueued() < call.timeout / 2.0 && !matches!(call.status, 429 | 500..)
            };
            let cell: Vec<_> = cell.iter().filter(|o| possible(&o.call)).collect();
            let key = (index, if cell.len() < FEWEST { usize::MAX } else { route_index });
            for outcome in &cell {
                let got = f64::from(u8::from(outcome.latency.is_some()));
                if stands == Standing::Calm || stands != Standing::Down && (route.urgent || route.spared) {
                    calm.add(key, got, 1.0);
                }
                if let Standing::Overloaded { resource, load, due } = stands {
                    let steps = outcome.call.steps.iter().filter(|step| step.resource == resource);
                    let work: f64 = steps.map(|step| step.work).sum();
                    goodput.add((resource, 0), got * work, work / load.max(1.0));
                    if cell.len() as f64 * due >= FEWEST as f64 / 4.0 {
                        share.add((index, route_index), got * work, due * work);
                    }
                }
            }
            let onset = match stands {
                Standing::Overloaded { load, .. } if load > 1.0 => BURST_SECS / (load - 1.0) + SETTLE_SECS,
                _ => SETTLE_SECS,
            };
            let steady = start + onset..start + phase.secs - LAST_SECS;
            let settled = || cell.iter().filter(|o| !o.call.odd && steady.contains(&o.call.at));
            let usual = || settled().filter_map(|o| Some((o.latency?, o.call.unqueued())));
            if stands != Standing::Down && phase.pause_ms == 0.0 && usual().count() >= FEWEST {
                let unqueued = percentile_99(usual().map(|pair| pair.1)) + one_call_ahead(phase, &route);
                p99 = p99.max(percentile_99(usual().map(|pair| pair.0)) / unqueued);
                explain("late", settled().filter(|o| o.latency > Some(P99_BAR * unqueued)).map(|o| **o));
            }
            if stands == Standing::Calm || route.urgent || route.spared {
                explain("lost", cell.iter().filter(|o| o.latency.is_none()).map(|o| **o));
            }
        }
        Self {
            harm: 1.0 - calm.worst(FEWEST as f64 / 2.0),
            goodput: goodput.worst(0.0),
            p99,
            share: share.worst(0.0),
        }
    }

    pub(crate) fn mean(scores: &[Self]) -> Self {
        let mean = |figure: fn(&Self) -> f64| scores.iter().map(figure).sum::<f64>() / scores.len() as f64;
        Self {
            harm: mean(|s| s.harm),
            goodput: mean(|s| s.goodput),
            p99: mean(|s| s.p99),
            share: mean(|s| s.share),
        }
    }

    pub(crate) fn collapses(&self) -> bool {
        self.goodput < COLLAPSED_GOODPUT || self.harm > COLLAPSED_HARM
    }

    pub(crate) fn passes(&self) -> bool {
        self.harm <= HARM_BAR && self.goodput >= GOODPUT_BAR && self.p99 <= P99_BAR && self.share >= SHARE_BAR
    }
}

/// With `WHY` set, prints how many of one route's calls went wrong in each second.
pub(crate) fn explain<'a>(what: &str, outcomes: impl Iterator<Item = &'a Outcome>) {
    if std::env::var_os("WHY").is_some() {
        let (mut seconds, mut path) = (BTreeMap::new(), None);
        for Outcome { call, .. } in outcomes {
            *seconds.entry(call.at as u32).or_insert(0) += 1;
            path = Some(&call.path);
        }
        path.inspect(|path| eprintln!("  {what} on {path}: {seconds:?}"));
    }
}

#[derive(Default)]
struct Sums(BTreeMap<(usize, usize), (f64, f64)>);

impl Sums {
    fn add(&mut self, key: (usize, usize), got: f64, due: f64) {
        let sums = self.0.entry(key).or_default();
        *sums = (sums.0 + got, sums.1 + due);
    }

    /// The lowest ratio among those with more than `least` due, and at most 1.
    fn worst(&self, least: f64) -> f64 {
        self.0.values().filter(|sums| sums.1 > least).map(|(got, due)| got / due).fold(1.0, f64::min)
    }
}

fn percentile_99(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() * 99 / 100]
}
