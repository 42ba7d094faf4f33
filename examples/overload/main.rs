//! Overloads a real axum server, once bare and once behind `IssLayer`, and draws both runs.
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
use tokio::time::{Instant, interval, sleep};
use tower::BoxError;
use tower_iss::{IssConfig, IssLayer};

const CONNECTIONS: usize = 16;
const QUERY_MS: Range<u64> = 10..31;
/// A name, its seconds, and its load as a multiple of capacity.
const PHASES: [(&str, Range<f64>, f64); 3] =
    [("calm", 0.0..3.0, 0.5), ("overload", 3.0..12.0, 3.0), ("calm", 12.0..15.0, 0.5)];
const SECONDS: f64 = PHASES[2].1.end;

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

/// One run: its calls, and the threshold over time.
struct Run {
    name: &'static str,
    samples: Vec<Sample>,
    thresholds: Vec<(f64, f64)>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let picture = std::env::args().nth(1).unwrap_or("overload.svg".into());
    let capacity = measure_capacity().await;
    println!("The pool of {CONNECTIONS} connections serves {capacity:.0} calls a second.");
    let bare = run("bare", None, capacity).await?;
    let guarded = run("tower-iss", Some(IssLayer::new(IssConfig::default())), capacity).await?;

    println!(
        "\n{:<11}{:<10}{:>9}{:>13}{:>9}{:>9}{:>7}{:>11}",
        "", "", "goodput", "of capacity", "p50", "p99", "shed", "timed out"
    );
    for run in [&bare, &guarded] {
        for (phase, seconds, _) in PHASES {
            let figures = Figures::of(&run.samples, seconds);
            let Figures { goodput, shed, timed_out, .. } = figures;
            let ms = |rank| {
                Some(figures.percentile(rank))
                    .filter(|ms| !ms.is_nan())
                    .map_or("-".into(), |ms| format!("{ms:.0} ms"))
            };
            let share = 100.0 * goodput / capacity;
            println!(
                "{:<11}{phase:<10}{goodput:>7.0}/s{share:>12.0}%{:>9}{:>9}{shed:>7}{timed_out:>11}",
                run.name,
                ms(50),
                ms(99)
            );
        }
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
    let handle = layer.as_ref().map(IssLayer::handle);
    let app = Router::new().route("/", get(handler)).with_state(Pool::new());
    let server = Server::start(if let Some(layer) = layer { app.layer(layer) } else { app }, 1)?;
    let arrivals =
        load::arrivals(&PHASES.map(|(_, seconds, load)| (seconds.end - seconds.start, load * capacity)));
    let watch = async {
        let (mut ticks, mut thresholds) = (interval(Duration::from_millis(50)), Vec::new());
        for tick in 0..(20.0 * SECONDS) as u32 {
            ticks.tick().await;
            let at = f64::from(tick) / 20.0;
            thresholds.extend(handle.as_ref().map(|handle| (at, handle.snapshot().threshold() as f64)));
            if let Some((phase, _, load)) =
                PHASES.iter().find(|(_, seconds, _)| tick % 60 == 0 && seconds.contains(&at))
            {
                println!("{name:>9}: {at:>2.0} of {SECONDS} s, {phase} at {load} times capacity");
            }
        }
        thresholds
    };
    let (samples, thresholds) =
        tokio::join!(load::drive(&server, false, arrivals.iter().map(|at| (*at, "/"))), watch);
    Ok(Run { name, samples, thresholds })
}
