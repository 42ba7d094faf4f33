//! Who gets what under overload: `cargo run --example multi_tenant`. It runs on a simulated clock.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, ServiceExt, service_fn};
use tower_iss::{IssLayer, Priority, Tenant};

const WORKERS: usize = 16;
const SECONDS: f64 = 60.0;

/// A tenant, its priority, its calls a second, and the milliseconds that each takes.
const TRAFFIC: [(&str, Priority, f64, u64); 5] = [
    ("checkout", Priority::High, 100.0, 20),
    ("small-shop", Priority::Normal, 50.0, 20),
    ("crawler", Priority::Normal, 2_000.0, 20),
    ("reports", Priority::Normal, 300.0, 60),
    ("prefetch", Priority::Low, 200.0, 20),
];

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let workers = Arc::new(Semaphore::new(WORKERS));
    let service = IssLayer::default().layer(service_fn(move |request: Request<Duration>| {
        let workers = workers.clone();
        async move {
            let _worker = workers.acquire().await;
            sleep(request.into_body()).await;
            Ok::<_, Infallible>(Response::new(()))
        }
    }));
    let send = async |(tenant, priority, rate, ms): (&str, Priority, f64, u64)| {
        let (mut rng, mut calls, start) =
            (SmallRng::seed_from_u64(rate as u64), JoinSet::new(), Instant::now());
        let mut at = 0.0;
        while at < SECONDS {
            sleep_until(start + Duration::from_secs_f64(at)).await;
            // An authentication layer in front would add these two.
            let request = Request::builder().extension(priority).extension(Tenant::new(tenant));
            calls.spawn(
                service.clone().oneshot(request.body(Duration::from_millis(ms)).expect("a valid request")),
            );
            at += rng.sample::<f64, _>(Exp1) / rate;
        }
        let sent = calls.len() as f64;
        let served = calls
            .join_all()
            .await
            .into_iter()
            .flatten()
            .filter(|response| response.status().is_success())
            .count() as f64;
        let worker_share = served * ms as f64 / 1e3 / SECONDS / WORKERS as f64;
        format!(
            "{tenant:<12}{:<10}{rate:>7}/s{ms:>5} ms{:>8.1}%{:>12.1}%",
            priority.as_str(),
            100.0 * served / sent,
            100.0 * worker_share
        )
    };
    println!(
        "{:<12}{:<10}{:>9}{:>8}{:>9}{:>13}",
        "tenant", "priority", "sent", "each", "served", "worker time"
    );
    println!("{}", futures::future::join_all(TRAFFIC.map(send)).await.join("\n"));
}
