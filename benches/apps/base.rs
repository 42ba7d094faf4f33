//! A calm application drawn at random, for `random.rs` to put an incident in.

use std::collections::BTreeMap;
use std::fmt::Write;

use rand::{Rng, rngs::SmallRng, seq::IndexedRandom};

const NOUNS: [&str; 12] = [
    "users", "orders", "items", "carts", "posts", "files", "teams", "tags", "notes", "bills", "feeds",
    "rooms",
];
const TAILS: [&str; 6] = ["", "/{id}", "/{uuid}", "/{name}", "/{id}/history", "/{name}/export"];

pub(crate) struct Route {
    pub(crate) path: String,
    pub(crate) rate: f64,
    /// Milliseconds on each resource.
    pub(crate) uses: BTreeMap<usize, f64>,
    rest: String,
}

/// Its first resource is the tight one, at 30 to 60% of capacity.
pub(crate) struct Base {
    pub(crate) routes: Vec<Route>,
    pub(crate) workers: Vec<f64>,
    demands: Vec<f64>,
    /// How far an incident overloads a resource.
    pub(crate) overload: f64,
    /// A resource other than the first.
    pub(crate) other: usize,
    chosen: usize,
}

impl Base {
    pub(crate) fn draw(rng: &mut SmallRng) -> Self {
        let typical_ms: Vec<f64> = (0..rng.random_range(2..=4)).map(|_| between(rng, 2.0, 80.0)).collect();
        let routes = routes(rng, &typical_ms);
        let demand =
            |resource: usize, route: &Route| route.rate * route.uses.get(&resource).unwrap_or(&0.0) / 1e3;
        let demands: Vec<f64> = (0..typical_ms.len())
            .map(|index| routes.iter().map(|route| demand(index, route)).sum())
            .collect();
        let mut size = |(index, demand): (usize, &f64)| {
            let load = if index == 0 { rng.random_range(0.3..0.6) } else { between(rng, 0.02, 0.3) };
            (demand / load).ceil().max(4.0)
        };
        let workers = demands.iter().enumerate().map(&mut size).collect();
        let (overload, other) = (rng.random_range(1.5..4.0), rng.random_range(1..typical_ms.len()));
        let on_first: Vec<usize> = (0..routes.len()).filter(|&at| routes[at].uses.contains_key(&0)).collect();
        let chosen = *on_first.choose(rng).unwrap();
        Self { routes, workers, demands, overload, other, chosen }
    }

    /// A route that uses the first resource.
    pub(crate) fn chosen(&self) -> &Route {
        &self.routes[self.chosen]
    }

    pub(crate) fn load(&self, resource: usize) -> f64 {
        self.demands[resource] / self.workers[resource]
    }

    pub(crate) fn highest_load(&self) -> f64 {
        (0..self.workers.len()).map(|index| self.load(index)).fold(0.0, f64::max)
    }

    /// The calls a second of the chosen route that the first resource could serve by themselves.
    pub(crate) fn capacity(&self) -> f64 {
        self.workers[0] * 1e3 / self.chosen().uses[&0]
    }

    /// Sets the chosen route's rate, so that the first resource has this load.
    pub(crate) fn flood(&self, load: f64) -> String {
        let rate = self.chosen().rate + (load - self.load(0)).max(0.0) * self.capacity();
        format!("{:?}.rate = {:.2}", self.chosen().path, rate.min(8_000.0))
    }

    pub(crate) fn resources_and_routes(&self, thrashes: bool) -> String {
        let mut text = String::new();
        for (index, workers) in self.workers.iter().enumerate() {
            let thrash = if index == 0 && thrashes { ", thrash = 0.05" } else { "" };
            let _ = writeln!(text, "resources.r{index} = {{ workers = {workers}{thrash} }}");
        }
        for Route { path, rate, uses, rest } in &self.routes {
            let uses: String = uses.iter().map(|(index, ms)| format!(", uses.r{index} = {ms:.2}")).collect();
            let _ = writeln!(text, "routes.{path:?} = {{ rate = {rate:.2}{uses}{rest} }}");
        }
        text
    }
}

/// Routes whose popularity follows Zipf's law. One of the first three uses the first resource.
fn routes(rng: &mut SmallRng, typical_ms: &[f64]) -> Vec<Route> {
    let (count, total) = (between(rng, 3.0, 40.0) as usize, between(rng, 150.0, 1500.0));
    let harmonic: f64 = (1..=count).map(|rank| 1.0 / rank as f64).sum();
    let (prefix, anchor) = (*["", "/api", "/api/v2"].choose(rng).unwrap(), rng.random_range(0..3));
    let route = |rank: usize| {
        let noun =
            format!("{}{}", ["", "old-", "my-", "team-"][rank / NOUNS.len()], NOUNS[rank % NOUNS.len()]);
        let path = format!("{prefix}/{noun}{}", TAILS.choose(rng).unwrap());
        let mut rest = format!(", cv = {:.2}", between(rng, 0.2, 1.2));
        let other = rng.random_range(1..typical_ms.len());
        let resources = match if rank == anchor { 0.0 } else { rng.random::<f64>() } {
            ..0.4 => vec![0],
            ..0.5 => vec![0, other],
            ..0.75 => vec![other],
            ..0.95 => {
                rest += &format!(", delay_ms = {:.2}", between(rng, 0.1, 3.0));
                vec![]
            }
            _ => {
                rest += &format!(", delay_ms = {:.0}, timeout_ms = 600000", between(rng, 1000.0, 10_000.0));
                vec![]
            }
        };
        let uses =
            resources.into_iter().map(|index| (index, typical_ms[index] * between(rng, 0.25, 4.0))).collect();
        Route { path, rate: total / harmonic / (rank + 1) as f64, uses, rest }
    };
    (0..count).map(route).collect()
}

/// Log-uniform.
pub(crate) fn between(rng: &mut SmallRng, low: f64, high: f64) -> f64 {
    rng.random_range(low.ln()..high.ln()).exp()
}
