//! An application as written in TOML, and the calls that it gets from a seed.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::{Distribution, Exp1, LogNormal};
use serde::Deserialize;
use toml::{Table, Value};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct App {
    pub(crate) name: String,
    /// When clients give up.
    pub(crate) timeout_ms: f64,
    /// Independent copies of the application, which share its resources.
    pub(crate) replicas: Option<usize>,
    /// How often a client tries again after a refusal or a timeout, each time after `backoff_ms` or so.
    #[serde(default)]
    pub(crate) retries: u32,
    #[serde(default)]
    pub(crate) backoff_ms: f64,
    /// It copes with no layer, so it is scored against no layer on the same calls.
    #[serde(default)]
    pub(crate) copes: bool,
    pub(crate) phases: Vec<Phase>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Phase {
    pub(crate) secs: f64,
    /// Multiplies the rate of every route.
    pub(crate) surge: Option<f64>,
    /// The process stands still for this long as the phase begins. Its resources go on.
    #[serde(default)]
    pub(crate) pause_ms: f64,
    pub(crate) resources: BTreeMap<String, Resource>,
    pub(crate) routes: BTreeMap<String, Route>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Resource {
    pub(crate) workers: usize,
    /// As in the scenarios. Without it, calls wait in a pool and leave it when cancelled.
    pub(crate) thrash: Option<f64>,
    /// It has no queue, and each call slows down: at `n` times `workers` calls, by `n` to this power.
    /// Below 1, throughput keeps rising with the calls in flight, as in a server that batches.
    pub(crate) crowding: Option<f64>,
    /// It serves up to `workers` calls together, in this time plus the sum of theirs, as a log or a GPU does.
    pub(crate) flush_ms: Option<f64>,
    /// Latency that needs no worker.
    pub(crate) delay_ms: f64,
    /// Multiplies the time on a worker.
    pub(crate) slowdown: Option<f64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Route {
    /// Poisson arrivals a second.
    pub(crate) rate: f64,
    /// They come this many at a time, at the same mean rate.
    pub(crate) clump: Option<usize>,
    /// Callers that each wait for an answer and then call again, as in a load test.
    pub(crate) clients: usize,
    /// Calls that arrive together as this phase begins. The next phase does not inherit them.
    pub(crate) batch: usize,
    /// Mean milliseconds on a worker of each resource, one after the other.
    pub(crate) uses: BTreeMap<String, f64>,
    /// Mean latency that needs no resource.
    pub(crate) delay_ms: f64,
    /// The coefficient of variation of both (log-normal). The default is 0.5.
    pub(crate) cv: Option<f64>,
    /// The share of calls that use no resource, take `odd_ms` and end in `odd_status` (200 unless given):
    /// cache hits, slow uploads, bad requests, one user's rate limit.
    pub(crate) odd: f64,
    pub(crate) odd_ms: f64,
    pub(crate) odd_status: Option<u16>,
    /// The share of calls that do all their work and then end in 401, as a wrong password does.
    pub(crate) denied: f64,
    pub(crate) timeout_ms: Option<f64>,
    /// Sent with a high priority. Scored as calm.
    pub(crate) urgent: bool,
    /// A small, steady route that another one's flood must not cost calls. Scored as calm.
    pub(crate) spared: bool,
}

pub(crate) struct Call {
    pub(crate) at: f64,
    pub(crate) phase: usize,
    pub(crate) route: usize,
    pub(crate) path: String,
    pub(crate) steps: Vec<Step>,
    pub(crate) delay: f64,
    pub(crate) status: u16,
    pub(crate) odd: bool,
    pub(crate) urgent: bool,
    pub(crate) timeout: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) resource: usize,
    pub(crate) work: f64,
    pub(crate) delay: f64,
}

impl Call {
    /// Its latency with no queue.
    pub(crate) fn unqueued(&self) -> f64 {
        self.delay + self.steps.iter().map(|step| step.work + step.delay).sum::<f64>()
    }
}

impl App {
    /// Every call but those of `clients`, whose times depend on the answers.
    pub(crate) fn calls(&self, seed: u64) -> Vec<Arc<Call>> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (mut calls, mut start) = (Vec::new(), 0.0);
        for (phase_index, phase) in self.phases.iter().enumerate() {
            for (route_index, route) in phase.routes.values().enumerate() {
                // A batch takes 20 µs a call to send.
                for index in 0..route.batch {
                    calls.push(self.call(start + 2e-5 * index as f64, phase_index, route_index, &mut rng));
                }
                let (mut at, clump) = (start, route.clump.unwrap_or(1));
                loop {
                    at += rng.sample::<f64, _>(Exp1) * clump as f64 / phase.rate(route);
                    if at >= start + phase.secs {
                        break;
                    }
                    calls.extend((0..clump).map(|_| self.call(at, phase_index, route_index, &mut rng)));
                }
            }
            start += phase.secs;
        }
        calls.sort_by(|a, b| a.at.total_cmp(&b.at));
        calls
    }

    pub(crate) fn call(
        &self,
        at: f64,
        phase_index: usize,
        route_index: usize,
        rng: &mut SmallRng,
    ) -> Arc<Call> {
        let phase = &self.phases[phase_index];
        let (pattern, route) = phase.routes.iter().nth(route_index).unwrap();
        let (steps, delay, odd) = phase.draw(route, rng);
        let status = if route.denied > 0.0 && rng.random_bool(route.denied) { 401 } else { 200 };
        Arc::new(Call {
            at,
            phase: phase_index,
            route: route_index,
            path: fill(pattern, rng),
            steps,
            delay,
            status: route.odd_status.filter(|_| odd).unwrap_or(status),
            odd,
            urgent: route.urgent,
            timeout: route.timeout_ms.unwrap_or(self.timeout_ms) / 1e3,
        })
    }

    /// The phase at a time, and when it ends.
    pub(crate) fn phase_at(&self, at: f64) -> Option<(usize, f64)> {
        let ends = self.phases.iter().scan(0.0, |end, phase| {
            *end += phase.secs;
            Some(*end)
        });
        ends.enumerate().find(|(_, end)| at < *end)
    }
}

impl Phase {
    pub(crate) fn rate(&self, route: &Route) -> f64 {
        route.rate * self.surge.unwrap_or(1.0)
    }

    /// The workers of `resource` that `route` would keep busy.
    pub(crate) fn demand(&self, route: &Route, resource: &str) -> f64 {
        let ms = route.uses.get(resource).unwrap_or(&0.0) * self.resources[resource].slowdown.unwrap_or(1.0);
        self.rate(route) * (1.0 - route.odd) * ms / 1e3
    }

    /// Offered work over capacity.
    pub(crate) fn load(&self, resource: &str) -> f64 {
        let demand: f64 = self.routes.values().map(|route| self.demand(route, resource)).sum();
        if demand == 0.0 { 0.0 } else { demand / self.resources[resource].workers as f64 }
    }

    fn draw(&self, route: &Route, rng: &mut SmallRng) -> (Vec<Step>, f64, bool) {
        let spread = LogNormal::from_mean_cv(1e-3, route.cv.unwrap_or(0.5).max(1e-6)).unwrap();
        if rng.random::<f64>() < route.odd {
            return (Vec::new(), route.odd_ms.max(0.1) * spread.sample(rng), true);
        }
        let steps = self.resources.iter().enumerate().filter_map(|(index, (name, resource))| {
            let work = route.uses.get(name)? * resource.slowdown.unwrap_or(1.0) * spread.sample(rng);
            Some(Step { resource: index, work, delay: resource.delay_ms / 1e3 })
        });
        (steps.collect(), route.delay_ms * spread.sample(rng), false)
    }
}

/// Puts values in place of `{id}`, `{uuid}` and `{name}`.
fn fill(pattern: &str, rng: &mut SmallRng) -> String {
    let value = |segment: &str| match segment {
        "{id}" => rng.random_range(1..1_000_000).to_string(),
        "{uuid}" => {
            let hex = format!("{:032x}", rng.random::<u128>());
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        "{name}" => (0..rng.random_range(4..10)).map(|_| rng.random_range('a'..='z')).collect(),
        _ => segment.to_owned(),
    };
    pattern.split('/').map(value).collect::<Vec<_>>().join("/")
}

/// Reads `[[app]]` tables. Each phase starts from the one before it, and the first from the
/// application's `resources` and `routes`. A phase names a route or a resource to change it.
pub(crate) fn parse(text: &str) -> Result<Vec<App>, toml::de::Error> {
    let mut apps = text.parse::<Table>()?.remove("app").expect("no [[app]] table");
    for app in apps.as_array_mut().into_iter().flatten().filter_map(Value::as_table_mut) {
        let mut carried: Table =
            ["resources", "routes"].into_iter().filter_map(|key| app.remove_entry(key)).collect();
        for phase in app["phases"].as_array_mut().into_iter().flatten() {
            carried.remove("pause_ms");
            for route in carried["routes"].as_table_mut().into_iter().flatten() {
                route.1.as_table_mut().map(|route| route.remove("batch"));
            }
            for (key, value) in phase.as_table().cloned().unwrap_or_default() {
                let Value::Table(changes) = value else {
                    carried.insert(key, value);
                    continue;
                };
                let kind = if key.starts_with('/') { "routes" } else { "resources" };
                let changed = carried[kind].get_mut(&key).and_then(Value::as_table_mut);
                changed.unwrap_or_else(|| panic!("{key} is not among the {kind}")).extend(changes);
            }
            *phase = carried.clone().into();
        }
    }
    apps.try_into()
}
