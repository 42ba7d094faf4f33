//! Handlers that compute without awaiting, on a real axum server: `cargo bench --bench cpu [name]`.

#[path = "../examples/support/load.rs"]
mod load;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use axum::routing::{get, get_service};
use load::{Figures, Server};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tower::{BoxError, service_fn};
use tower_iss::IssLayer;

const WORK: Duration = Duration::from_millis(2);
const CALM_SECS: f64 = 2.0;
const LOAD_SECS: f64 = 8.0;
/// The p99 leaves out these first seconds of the load, in which the layer is patient.
const ONSET_SECS: f64 = 3.0;

/// A name, whether it is HTTP/2, the server's worker threads, and the paths that calls take at random.
const CASES: [(&str, bool, usize, &[&str]); 6] = [
    ("http1", false, 1, &["/spin"]),
    ("http2", true, 1, &["/spin"]),
    ("two-workers", false, 2, &["/spin"]),
    ("awaits-first", false, 1, &["/awaits"]),
    ("inside-call", false, 1, &["/call"]),
    ("cheap-and-costly", false, 1, &["/spin", "/cheap"]),
];

fn spin() {
    let began = Instant::now();
    while began.elapsed() < WORK {}
}

fn app() -> Router {
    let inside_call = service_fn(|_: Request| {
        spin();
        std::future::ready(Ok::<_, Infallible>(http::StatusCode::OK))
    });
    let awaits_first = async || {
        tokio::time::sleep(Duration::from_millis(1)).await;
        spin();
    };
    Router::new()
        .route("/spin", get(async || spin()))
        .route("/cheap", get(async || ()))
        .route("/awaits", get(awaits_first))
        .route("/call", get_service(inside_call))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let only = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    println!(
        "{:<18}{:>10}{:>26}{:>26}{:>14}{:>14}",
        "", "capacity", "bare at 4x: goodput, p99", "iss at 4x: goodput, p99", "lost at 0.5x", "lost at 0.8x"
    );
    for (name, http2, workers, paths) in
        CASES.into_iter().filter(|case| only.as_ref().is_none_or(|only| only == case.0))
    {
        let run_at = async |app: Router, capacity: f64, load: f64| -> Result<(Figures, f64), BoxError> {
            let arrivals = load::arrivals(&[(CALM_SECS, 0.3 * capacity), (LOAD_SECS, load * capacity)]);
            let mut rng = SmallRng::seed_from_u64(1);
            let calls = arrivals.into_iter().map(|at| (at, paths[rng.random_range(0..paths.len())]));
            let samples = load::drive(&Server::start(app, workers)?, http2, calls).await;
            let from = |second| Figures::of(&samples, second..CALM_SECS + LOAD_SECS);
            Ok((from(CALM_SECS), from(CALM_SECS + ONSET_SECS).percentile(99)))
        };
        // Just enough load to keep a bare server busy, with no client timing out.
        let spin_rate = (workers * paths.len()) as f64 / WORK.as_secs_f64();
        let capacity = run_at(app(), spin_rate, 1.02).await?.0.goodput;
        let run = async |app, load| run_at(app, capacity, load).await;
        let guarded = || app().layer(IssLayer::default());
        print!("{name:<18}{capacity:>8.0}/s");
        for (figures, p99) in [run(app(), 4.0).await?, run(guarded(), 4.0).await?] {
            print!("{:>16.1}%{:>6.0} ms", 100.0 * figures.goodput / capacity, p99);
        }
        for load in [0.5, 0.8] {
            let (Figures { shed, timed_out, .. }, _) = run(guarded(), load).await?;
            print!("{:>13.2}%", 100.0 * (shed + timed_out) as f64 / (load * capacity * LOAD_SECS));
        }
        println!();
    }
    Ok(())
}
