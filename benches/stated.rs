//! A stated pool, weights and a limit on memory, each on a real axum server: `cargo bench --bench stated`.
//! Linux only, since it reads the process's peak memory from `/proc`.

#[allow(dead_code, reason = "other programs use the rest")]
#[path = "../examples/support/load.rs"]
mod load;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::{MethodRouter, get};
use load::{Figures, Sample, Server, Verdict};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tower::BoxError;
use tower_iss::{Class, IssConfig, IssLayer, RouteEntry, Tenant};

const SECONDS: f64 = 12.0;
const MEGABYTE: usize = 1_000_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // First, since the peak of memory can only rise.
    memory(Some(IssLayer::new(IssConfig::builder().memory_limit(512 * MEGABYTE as u64).build()?))).await?;
    memory(None).await?;
    pool(Some(IssLayer::new(
        IssConfig::builder().route(RouteEntry::new("/*").pool("db")).pool_size("db", 8).build()?,
    )))
    .await?;
    pool(None).await?;
    weights().await
}

fn serve(app: Router, layer: Option<IssLayer>) -> Result<(&'static str, Server), BoxError> {
    Ok(match layer {
        Some(layer) => ("guarded", Server::start(app.layer(layer), 1)?),
        None => ("bare", Server::start(app, 1)?),
    })
}

async fn drive(server: &Server, path: &'static str, phases: &[(f64, f64)]) -> Vec<Sample> {
    let calls = load::arrivals(phases).into_iter().map(|at| (at, path));
    load::drive_patiently(server, false, Duration::from_secs(3), calls).await
}

fn using(pool: &Arc<Semaphore>, millis: u64) -> MethodRouter {
    let pool = pool.clone();
    get(async move || {
        let _connection = pool.acquire().await;
        sleep(Duration::from_millis(millis)).await;
    })
}

async fn memory(layer: Option<IssLayer>) -> Result<(), BoxError> {
    let hold = async || {
        let held = std::hint::black_box(vec![1_u8; 20 * MEGABYTE]);
        sleep(Duration::from_secs(1)).await;
        drop(held);
    };
    let (name, server) = serve(Router::new().route("/", get(hold)), layer)?;
    let calls = drive(&server, "/", &[(SECONDS, 60.0)]).await;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok());
    let (peak, answered) =
        (peak.ok_or("no peak in /proc")? * 1_024 / MEGABYTE, Figures::of(&calls, 2.0..SECONDS).goodput);
    println!(
        "60 calls a second hold 20 MB for 1 s, under 512 MB; {name}: peak {peak} MB, {answered:.0} answered a second"
    );
    Ok(())
}

async fn pool(layer: Option<IssLayer>) -> Result<(), BoxError> {
    let pool = Arc::new(Semaphore::new(8));
    let (name, server) =
        serve(Router::new().route("/report", using(&pool, 400)).route("/read", using(&pool, 2)), layer)?;
    let (reports, reads) = tokio::join!(
        drive(&server, "/report", &[(SECONDS, 60.0)]),
        drive(&server, "/read", &[(SECONDS, 200.0)])
    );
    let answered = 100.0 * reads.iter().filter(|read| read.verdict == Verdict::Answered).count() as f64
        / reads.len() as f64;
    // The first reports end only after 400 ms.
    let work = |calls, seconds: f64| seconds * Figures::of(calls, 0.4..SECONDS).goodput;
    let goodput = 100.0 * (work(&reports, 0.4) + work(&reads, 0.002)) / 8.0;
    println!(
        "Reports flood a pool of 8 from the first call; {name}: {answered:.1}% of reads answered, {goodput:.0}% goodput"
    );
    Ok(())
}

async fn weights() -> Result<(), BoxError> {
    let tenant =
        |request: &Request| Class::new().tenant(Tenant::new(request.uri().query().unwrap_or_default()));
    let layer = IssLayer::new(IssConfig::builder().tenant_weight("gold", 3.0).build()?).classify(tenant);
    let server =
        Server::start(Router::new().route("/", using(&Arc::new(Semaphore::new(8)), 20)).layer(layer), 1)?;
    let phases = [(3.0, 50.0), (SECONDS, 600.0)];
    let (gold, plain) = tokio::join!(drive(&server, "/?gold", &phases), drive(&server, "/?plain", &phases));
    let [gold, plain] = [gold, plain].map(|calls| Figures::of(&calls, 3.0..3.0 + SECONDS).goodput);
    println!(
        "Weights of 3 and 1, both flooding: {gold:.0} and {plain:.0} answered a second, {:.2} to 1",
        gold / plain
    );
    Ok(())
}
