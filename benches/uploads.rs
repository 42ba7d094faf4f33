//! Large gRPC calls on one connection, at twice capacity, with hyper's default windows:
//! `cargo bench --bench uploads`.

#[path = "../examples/tonic/echo.rs"]
mod echo;
#[allow(dead_code, reason = "other programs use the rest")]
#[path = "../examples/support/load.rs"]
mod load;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use echo::EchoServer;
use load::{Figures, Sample, Server, TIMEOUT, Verdict};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::BoxError;
use tower_iss::{IssConfig, IssLayer};

const BYTES: usize = 500_000;
const WORKERS: usize = 4;
const WORK: Duration = Duration::from_millis(40);
const CAPACITY: f64 = WORKERS as f64 / WORK.as_secs_f64();
const OVERLOAD: std::ops::Range<f64> = 3.0..13.0;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let fixed = || {
        IssLayer::new(IssConfig::builder().fixed_threshold(WORKERS + 1).build().expect("a valid threshold"))
    };
    println!("{:<30}{:>9}{:>24}", "", "goodput", "slowest health check");
    run("no layer", app()).await?;
    for (name, layer) in [("default", IssLayer::default as fn() -> _), ("fixed", fixed)] {
        run(name, app().layer(layer())).await?;
    }
    Ok(())
}

fn app() -> Router {
    let pool = Arc::new(Semaphore::new(WORKERS));
    let handler = move |_| {
        let worker = pool.clone().acquire_owned();
        async move {
            let _worker = worker.await;
            sleep(WORK).await;
            Ok(String::new())
        }
    };
    Routes::new(EchoServer(handler)).add_service(tonic_health::server::health_reporter().1).into_axum_router()
}

async fn run(name: &str, app: Router) -> Result<(), BoxError> {
    let server = Server::start(app, 1)?;
    let channel = Channel::from_shared(format!("http://{}", server.address))?.connect().await?;
    let (start, mut calls, mut checks) = (Instant::now(), JoinSet::new(), JoinSet::new());
    let phases = [(OVERLOAD.start, 0.5 * CAPACITY), (OVERLOAD.end - OVERLOAD.start, 2.0 * CAPACITY)];
    for (number, at) in load::arrivals(&phases).into_iter().enumerate() {
        let due = start + Duration::from_secs_f64(at);
        sleep_until(due).await;
        let call = timeout(TIMEOUT, echo::say(channel.clone(), tonic::Request::new("x".repeat(BYTES))));
        calls.spawn(async move {
            let verdict = if matches!(call.await, Ok(Ok(_))) { Verdict::Answered } else { Verdict::Shed };
            Sample { path: "", at, latency: due.elapsed(), verdict }
        });
        if number % 20 == 0 {
            let mut client = HealthClient::new(channel.clone());
            checks.spawn(
                async move { client.check(HealthCheckRequest::default()).await.map(|_| due.elapsed()) },
            );
        }
    }
    let goodput = 100.0 * Figures::of(&calls.join_all().await, OVERLOAD).goodput / CAPACITY;
    let slowest = checks
        .join_all()
        .await
        .into_iter()
        .try_fold(Duration::ZERO, |most, check| check.map(|time| most.max(time)))?;
    println!("{name:<30}{goodput:>8.1}%{slowest:>24.0?}");
    Ok(())
}
