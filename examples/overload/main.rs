//! Floods one route of a real axum server, once bare and once behind `IssLayer`, and draws both runs.
//!
//! `cargo run --release --example overload [-- picture.svg]`

mod chart;
#[path = "../support/load.rs"]
mod load;

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use load::{Figures, Sample, Server};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower::BoxError;
use tower_iss::{IssConfig, IssLayer};

const CONNECTIONS: usize = 16;
const QUERY_MS: Range<u64> = 10..31;
/// A name, its seconds, and its load as a multiple of capacity.
const PHASES: [(&str, Range<f64>, f64); 3] =
    [("calm", 0.0..3.0, 0.5), ("overload", 3.0..12.0, 3.0), ("calm", 12.0..15.0, 0.5)];
const SECONDS: f64 = PHASES[2].1.end;
/// The first seconds of a flood, in which it may only be a burst.
const ONSET: f64 = 2.0;
const FLOODED: &str = "/search";
/// Steady routes, with their calls a second. The first shares the flooded route's pool.
const STEADY: [(&str, f64); 2] = [("/login", 40.0), ("/about", 100.0)];

/// Like a database: a bounded pool that finishes a query even if the client has left.
struct Pool {
    connections: Semaphore,
    rng: Mutex<SmallRng>,
}

impl Pool {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            connections: Semaphore::new(CONNECTIONS),
            rng: Mutex::new(SmallRng::seed_from_u64(1)),
        })
    }

    async fn query(self: Arc<Self>) {
        let _connection = self.connections.acquire().await;
        let ms = self.rng.lock().expect("no panic holds it").random_range(QUERY_MS);
        sleep(Duration::from_millis(ms)).await;
    }
}

async fn handler(State(pool): State<Arc<Pool>>) -> &'static str {
    tokio::spawn(pool.query()).await.map_or("failed", |()| "ok")
}

struct Run {
    name: &'static str,
    samples: Vec<Sample>,
}

impl Run {
    fn of(&self, path: &str) -> Vec<Sample> {
        self.samples.iter().filter(|sample| sample.path == path).cloned().collect()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let picture = std::env::args().nth(1).unwrap_or("overload.svg".into());
    let capacity = measure_capacity().await;
    println!("The pool of {CONNECTIONS} connections serves {capacity:.0} calls a second.");
    let bare = run("bare", None, capacity).await?;
    let guarded = run("tower-iss", Some(IssLayer::new(IssConfig::default())), capacity).await?;

    println!("\nDuring the flood. /login shares the pool with {FLOODED}, and /about does not.");
    println!("The latencies leave out its first {ONSET} s.\n");
    println!(
        "{:<11}{:<10}{:>9}{:>10}{:>9}{:>9}{:>7}{:>11}",
        "", "", "goodput", "answered", "p50", "p99", "shed", "timed out"
    );
    for run in [&bare, &guarded] {
        let mut on_pool = 0.0;
        for path in [FLOODED, STEADY[0].0, STEADY[1].0] {
            let figures = Figures::of(&run.of(path), PHASES[1].1.clone());
            let settled = Figures::of(&run.of(path), PHASES[1].1.start + ONSET..PHASES[1].1.end);
            let Figures { goodput, shed, timed_out, .. } = figures;
            let [p50, p99] = [50, 99]
                .map(|rank| settled.percentile(rank))
                .map(|ms| if ms.is_nan() { "-".into() } else { format!("{ms:.0} ms") });
            let calls = run.of(path).iter().filter(|sample| PHASES[1].1.contains(&sample.at)).count();
            let answered = 100.0 * (calls - shed - timed_out) as f64 / calls as f64;
            println!(
                "{:<11}{path:<10}{goodput:>7.0}/s{answered:>9.0}%{p50:>9}{p99:>9}{shed:>7}{timed_out:>11}",
                run.name
            );
            on_pool += if path == STEADY[1].0 { 0.0 } else { goodput };
        }
        println!("{:<11}the pool's answers: {:.0}% of its capacity", run.name, 100.0 * on_pool / capacity);
    }
    chart::draw(&picture, &bare, &guarded, capacity)
        .map_err(|error| format!("cannot write {picture}: {error}"))?;
    println!("\nThe picture is in {picture}.");
    Ok(())
}

/// Calls a second with every connection always busy.
async fn measure_capacity() -> f64 {
    const CALLS: usize = 1_000;
    let (pool, began) = (Pool::new(), Instant::now());
    futures::future::join_all((0..CALLS).map(|_| tokio::spawn(pool.clone().query()))).await;
    CALLS as f64 / began.elapsed().as_secs_f64()
}

async fn run(name: &'static str, layer: Option<IssLayer>, capacity: f64) -> Result<Run, BoxError> {
    let on_pool = Router::new().route(FLOODED, get(handler)).route(STEADY[0].0, get(handler));
    let app = on_pool.with_state(Pool::new()).route(STEADY[1].0, get(|| sleep(Duration::from_millis(2))));
    let server = Server::start(if let Some(layer) = layer { app.layer(layer) } else { app }, 1)?;
    let flood = PHASES.map(|(_, seconds, load)| (seconds.end - seconds.start, load * capacity - STEADY[0].1));
    let mut calls = Vec::from_iter(load::arrivals(&flood).into_iter().map(|at| (at, FLOODED)));
    for (path, rate) in STEADY {
        calls.extend(load::arrivals(&[(SECONDS, rate)]).into_iter().map(|at| (at, path)));
    }
    calls.sort_by(|a, b| a.0.total_cmp(&b.0));
    let announce = async {
        for (phase, seconds, load) in PHASES {
            println!("{name:>9}: {:>2.0} of {SECONDS} s, {phase} at {load} times capacity", seconds.start);
            sleep(Duration::from_secs_f64(seconds.end - seconds.start)).await;
        }
    };
    let (samples, ()) = tokio::join!(load::drive(&server, false, calls), announce);
    Ok(Run { name, samples })
}
