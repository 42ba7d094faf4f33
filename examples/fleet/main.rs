//! One replica of a fleet: an axum server with a pool of PostgreSQL connections.
//!
//! `examples/fleet/run` starts several, with the database, the store, HAProxy and the load.

#[path = "../support/pool.rs"]
mod pool;

use std::env::var;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tower::BoxError;
use tower_iss::{Fleet, IssLayer, StatusPage};

use pool::Pool;

/// Enough for one replica to take all of the fleet's slots.
const CONNECTIONS: usize = 24;
/// Longer than HAProxy takes to see that `/ready` fails: two checks, 2 s apart.
const NOTICE: Duration = Duration::from_secs(5);
const DRAIN_TIME: Duration = Duration::from_secs(30);
const CUSTOMER: &str = "x-customer";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let (Ok(address), Ok(database)) = (var("ADDRESS"), var("DATABASE")) else {
        return Err("run examples/fleet/run, which sets ADDRESS, DATABASE, SETTINGS and STORE".into());
    };
    let mut terminate = signal(SignalKind::terminate())?;
    let pool = Pool::connect(&database, CONNECTIONS).await?;
    let app = Router::new().route("/orders", get(order)).route("/returns", get(order)).with_state(pool);
    let listener = TcpListener::bind(address).await?;

    // For comparison, a replica with no settings has no layer.
    let Ok(settings) = var("SETTINGS") else {
        let shutdown = async move { _ = terminate.recv().await };
        return Ok(axum::serve(listener, app.route("/ready", get(())))
            .with_graceful_shutdown(shutdown)
            .await?);
    };
    let layer = IssLayer::new(toml::from_str(&settings)?).tenant_header(HeaderName::from_static(CUSTOMER));
    let (handle, probe) = (layer.handle(), layer.handle());
    if let Ok(store) = var("STORE") {
        tokio::spawn(Fleet::new(layer.handle(), redis::Client::open(store)?).run());
    }
    let ready = async move || if probe.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let app = app
        .layer(layer)
        .route("/ready", get(ready))
        .route_service("/status", StatusPage::new(handle.clone()));
    let shutdown = async move {
        terminate.recv().await;
        drop(tokio::time::timeout(DRAIN_TIME, handle.drain_after(NOTICE)).await);
    };
    Ok(axum::serve(listener, app).with_graceful_shutdown(shutdown).await?)
}

async fn order(State(pool): State<Arc<Pool>>, headers: HeaderMap) -> StatusCode {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    match (number(CUSTOMER), number("x-wanted-until").unwrap_or(0)) {
        (Some(customer), until) => pool.answer(format!("SELECT place_order({customer}, {until})")).await,
        (None, _) => StatusCode::BAD_REQUEST,
    }
}
