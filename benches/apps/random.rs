//! Applications drawn at random, each with one incident. They are TOML, so any can be kept as a case.

use std::collections::BTreeMap;
use std::fmt::Write;

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

const INCIDENTS: [&str; 10] = [
    "quiet",
    "growth",
    "new-mix",
    "slower",
    "flood",
    "surge",
    "shrinks",
    "hangs",
    "odd-calls",
    "two-at-once",
];
const NOUNS: [&str; 12] = [
    "users", "orders", "items", "carts", "posts", "files", "teams", "tags", "notes", "bills", "feeds",
    "rooms",
];
const TAILS: [&str; 6] = ["", "/{id}", "/{uuid}", "/{name}", "/{id}/history", "/{name}/export"];

struct Route {
    path: String,
    rate: f64,
    /// Milliseconds on each resource.
    uses: BTreeMap<usize, f64>,
    rest: String,
}

pub(crate) fn app(seed: u64) -> String {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let incident = INCIDENTS[seed as usize % INCIDENTS.len()];
    let typical_ms: Vec<f64> = (0..rng.random_range(2..=4)).map(|_| between(rng, 2.0, 80.0)).collect();
    let routes = routes(rng, &typical_ms);
    let demand =
        |resource: usize, route: &Route| route.rate * route.uses.get(&resource).unwrap_or(&0.0) / 1e3;
    let demands: Vec<f64> =
        (0..typical_ms.len()).map(|index| routes.iter().map(|route| demand(index, route)).sum()).collect();
    // The first resource is the tight one.
    let mut size = |(index, demand): (usize, &f64)| {
        let load = if index == 0 { rng.random_range(0.3..0.6) } else { between(rng, 0.02, 0.3) };
        (demand / load).ceil().max(4.0)
    };
    let workers: Vec<f64> = demands.iter().enumerate().map(&mut size).collect();
    let load = |index: usize| demands[index] / workers[index];

    let overload = rng.random_range(1.5..4.0);
    let other = rng.random_range(1..typical_ms.len());
    let on_first: Vec<&Route> = routes.iter().filter(|route| route.uses.contains_key(&0)).collect();
    let chosen = on_first.choose(rng).unwrap();
    let rate_for =
        |load: f64| chosen.rate + (load * workers[0] - demands[0]).max(0.0) * 1e3 / chosen.uses[&0];
    let set_rate = |rate: f64| format!("{:?}.rate = {:.2}", chosen.path, rate.min(8_000.0));
    let flood = (set_rate(rate_for(overload)), set_rate(chosen.rate));
    let hangs = (format!("r{other}.workers = 0"), format!("r{other}.workers = {}", workers[other]));
    let surge = |factor: f64| (format!("surge = {:.2}", factor.min(10.0)), "surge = 1".to_owned());
    let (change, undo) = match incident {
        "quiet" => surge(1.0),
        "growth" => surge(0.7 / (0..workers.len()).map(load).fold(0.0, f64::max)),
        "new-mix" => (set_rate(rate_for(0.7)), flood.1),
        "slower" => (
            format!("r{other}.delay_ms = {:.0}", between(rng, 50.0, 1500.0)),
            format!("r{other}.delay_ms = 0"),
        ),
        "flood" => flood,
        "surge" => surge(overload / load(0)),
        "shrinks" => {
            (format!("r0.slowdown = {:.2}", (overload / load(0)).min(8.0)), "r0.slowdown = 1".to_owned())
        }
        "hangs" => hangs,
        "odd-calls" => {
            let (status, ms) = *[(200, 2000), (404, 1), (429, 1), (503, 1), (504, 1000)].choose(rng).unwrap();
            let path = &routes[0].path;
            (
                format!("{path:?} = {{ odd = 0.3, odd_status = {status}, odd_ms = {ms} }}"),
                format!("{path:?}.odd = 0"),
            )
        }
        _ => (format!("{}, {}", flood.0, hangs.0), format!("{}, {}", flood.1, hangs.1)),
    };

    let mut text = format!("[[app]]\nname = \"{seed}-{incident}\"\ntimeout_ms = 5000\n");
    let _ = writeln!(text, "phases = [{{ secs = 20 }}, {{ secs = 40, {change} }}, {{ secs = 12, {undo} }}]");
    for (index, workers) in workers.iter().enumerate() {
        let thrash = if index == 0 && rng.random_bool(0.25) { ", thrash = 0.05" } else { "" };
        let _ = writeln!(text, "resources.r{index} = {{ workers = {workers}{thrash} }}");
    }
    for Route { path, rate, uses, rest } in &routes {
        let uses: String = uses.iter().map(|(index, ms)| format!(", uses.r{index} = {ms:.2}")).collect();
        let _ = writeln!(text, "routes.{path:?} = {{ rate = {rate:.2}{uses}{rest} }}");
    }
    text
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
fn between(rng: &mut SmallRng, low: f64, high: f64) -> f64 {
    rng.random_range(low.ln()..high.ln()).exp()
}
