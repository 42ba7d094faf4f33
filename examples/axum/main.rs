//! An axum server as it would run in production: metrics, probes, a status page, a settings file, a warm
//! start and a drain.
//!
//! `cargo run --example axum [-- address [settings.toml [learned.json]]]`
//! Open `/status`, and then `curl -X POST http://127.0.0.1:3000/flood` to see an overload.
//! Calls of `/broken` fail, and those of `/hang` never end.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::{get, post};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tower::{BoxError, ServiceExt};
use tower_iss::{IssConfig, IssHandle, IssLayer, LATENCY_BUCKETS, StatusPage};

const DEFAULT_SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/axum/iss.toml");
/// Longer than a balancer takes to see that `/ready` fails.
const NOTICE: Duration = Duration::from_secs(5);
const DRAIN_TIME: Duration = Duration::from_secs(30);
const SAVE_EVERY: Duration = Duration::from_secs(60);

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt().with_ansi(false).init();
    if let Err(error) = run().await {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

async fn run() -> Result<(), BoxError> {
    let mut args = std::env::args().skip(1);
    let address = args.next().unwrap_or("127.0.0.1:3000".into());
    let settings = args.next().unwrap_or(DEFAULT_SETTINGS.into());
    let learned = args.next().map_or(std::env::current_exe()?.with_extension("learned.json"), PathBuf::from);
    let layer = IssLayer::new(read_settings(&settings)?)
        .problem_details()
        .group_by_route()
        .exempt(|request: &Request| ["/health", "/ready", "/metrics"].contains(&request.uri().path()));
    let (handle, prometheus) = (layer.handle(), install_prometheus()?);
    tokio::spawn(reload_on(signal(SignalKind::hangup())?, settings, handle.clone()));
    if let Err(error) = recall(&learned, &handle) {
        tracing::info!("starting cold: {}: {error}", learned.display());
    }
    // Also while it runs, since a process that is killed has no last word.
    let saver = tokio::spawn(save_often(learned.clone(), handle.clone()));

    let (pool, probe) = (Arc::new(Semaphore::new(4)), handle.clone());
    let ready = async move || if probe.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let app = Router::new()
        .route("/", get(move || query(pool)))
        .route("/health", get(async || "ok\n"))
        .route("/ready", get(ready))
        .route("/metrics", get(async move || prometheus.render()))
        .route("/about", get(async || "about\n"))
        .route("/broken", get(async || StatusCode::INTERNAL_SERVER_ERROR))
        .route("/hang", get(std::future::pending::<()>))
        .layer(layer);
    let inside = app.clone();
    // Routes that are added after the layer are outside it.
    let app = app.route_service("/status", StatusPage::new(handle.clone())).route(
        "/flood",
        post(async || (drop(tokio::spawn(flood(inside))), "flooding for half a minute\n").1),
    );

    let listener =
        TcpListener::bind(&address).await.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tracing::info!("listening on {} with {:?}", listener.local_addr()?, handle.config());
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let server = axum::serve(listener, app).with_graceful_shutdown(async { drop(stopped.await) });
    let server = tokio::spawn(server.into_future());

    tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    let shutdown = async {
        handle.drain_after(NOTICE).await;
        (stop.send(()), server.await)
    };
    timeout(DRAIN_TIME, shutdown).await.map_err(|_| "some calls did not end in time")?.1??;
    saver.abort();
    save(&learned, &handle);
    tracing::info!("drained");
    Ok(())
}

/// Stands for a database with four connections, and so 200 calls a second.
async fn query(pool: Arc<Semaphore>) -> &'static str {
    let _connection = pool.acquire().await;
    sleep(Duration::from_millis(20)).await;
    "hello\n"
}

/// For the demonstration only: calls `/` at half its capacity, then at three times it, and `/about` beside it.
async fn flood(app: Router) {
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    for tick in 0..3_000 {
        ticks.tick().await;
        for path in ["/about"].into_iter().chain(vec!["/"; if tick < 500 { 1 } else { 6 }]) {
            let request = Request::get(path).body(axum::body::Body::empty()).expect("a valid path");
            tokio::spawn(app.clone().oneshot(request));
        }
    }
}

fn read_settings(path: &str) -> Result<IssConfig, BoxError> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    Ok(toml::from_str(&text).map_err(|error| format!("{path}: {error}"))?)
}

async fn reload_on(mut hangup: Signal, path: String, handle: IssHandle) {
    while hangup.recv().await.is_some() {
        match read_settings(&path).and_then(|config| Ok(handle.reconfigure(config)?)) {
            Ok(()) => tracing::info!("reloaded {path}"),
            Err(error) => tracing::error!("keeping the old settings: {error}"),
        }
    }
}

fn recall(path: &Path, handle: &IssHandle) -> Result<(), BoxError> {
    handle.learn_from(&serde_json::from_slice(&std::fs::read(path)?)?);
    Ok(())
}

fn save(path: &Path, handle: &IssHandle) {
    // A rename leaves the old file whole if the process ends half way.
    let draft = path.with_extension("draft");
    let written = serde_json::to_vec(&handle.learned())
        .map_err(Into::into)
        .and_then(|json| std::fs::write(&draft, json));
    if let Err(error) = written.and_then(|()| std::fs::rename(draft, path)) {
        tracing::error!("cannot save {}: {error}", path.display());
    }
}

async fn save_often(path: PathBuf, handle: IssHandle) {
    loop {
        sleep(SAVE_EVERY).await;
        save(&path, &handle);
    }
}

/// Without buckets the exporter renders summaries, and without upkeep it keeps every sample.
fn install_prometheus() -> Result<PrometheusHandle, BoxError> {
    let prometheus = PrometheusBuilder::new().set_buckets(LATENCY_BUCKETS)?.install_recorder()?;
    let upkeep = prometheus.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(prometheus)
}
