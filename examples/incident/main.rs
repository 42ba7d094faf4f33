//! From an incident to the setting that prevents the next, on a real server. It takes half a minute.
//!
//! `cargo run --release --example incident`. With `-- FILE` it only checks a settings file, such as `iss.toml` here.

#[path = "../support/load.rs"]
#[allow(dead_code, reason = "other programs use the rest")]
mod load;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use load::{Figures, Server};
use tokio::sync::Semaphore;
use tower::BoxError;
use tower_iss::{IssConfig, IssHandle, IssLayer};

const CONNECTIONS: usize = 8;
const FLOOD_SECONDS: f64 = 10.0;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let result = match std::env::args().nth(1) {
        Some(path) => check(&path).map_err(|error| format!("{path}: {error}").into()),
        None => tell().await,
    };
    if let Err(error) = result {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn check(path: &str) -> Result<(), BoxError> {
    let config: IssConfig = toml::from_str(&std::fs::read_to_string(path)?)?;
    print!("{}", toml::to_string(&config)?);
    Ok(())
}

async fn tell() -> Result<(), BoxError> {
    println!("With no settings, after five calm seconds, reports flood the pool that orders use too.");
    let snapshot = flood(IssConfig::default(), 5.0).await?.snapshot();
    let incident = snapshot.incidents().first().ok_or("the flood left no incident")?;
    println!("\n{incident}\n\nThe status page offers these lines:\n\n{}", incident.settings());
    println!("With them, the server restarts in the middle of the same flood.");
    flood(toml::from_str(incident.settings())?, 0.0).await?;
    Ok(())
}

async fn flood(config: IssConfig, calm_seconds: f64) -> Result<IssHandle, BoxError> {
    let (pool, layer) = (Arc::new(Semaphore::new(CONNECTIONS)), IssLayer::new(config));
    let query = |millis| {
        let pool = pool.clone();
        get(async move || {
            let _connection = pool.acquire().await;
            tokio::time::sleep(Duration::from_millis(millis)).await;
        })
    };
    let app = Router::new().route("/reports/{id}", query(100)).route("/orders", query(5));
    let server = Server::start(app.layer(layer.clone()), 1)?;
    let drive = |path, calm, flooded| {
        let times = load::arrivals(&[(calm_seconds, calm), (FLOOD_SECONDS, flooded)]);
        load::drive(&server, false, times.into_iter().map(move |at| (at, path)))
    };
    let (reports, orders) = tokio::join!(drive("/reports/7", 30.0, 300.0), drive("/orders", 100.0, 100.0));
    for (name, calls) in [("reports", reports), ("orders", orders)] {
        let figures = Figures::of(&calls, calm_seconds..calm_seconds + FLOOD_SECONDS);
        let Figures { goodput, shed, timed_out, .. } = figures;
        println!(
            "  {name}: {goodput:.0} answered a second, {shed} refused, {timed_out} timed out, p99 {:.0} ms",
            figures.percentile(99)
        );
    }
    Ok(layer.handle())
}
