//! One replica of the fleet: an axum server with a small pool of PostgreSQL connections.
//!
//! `examples/fleet/run` starts three of these, the database, HAProxy and the load.

#[path = "../support/pool.rs"]
mod pool;

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::get;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_iss::{IssConfig, IssLayer};

use pool::Pool;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let [mode, address, database] = <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1)))
        .map_err(|_| "run examples/fleet/run, which starts this as: fleet bare|guarded ADDRESS DATABASE")?;
    // A status that no handler gives, so that haproxy.cfg retries only the layer's own refusals.
    let config = IssConfig::builder().http_status(425).build()?;
    let layer = IssLayer::new(config).exempt(|request: &Request| request.uri().path() == "/health");
    let handle = layer.handle();
    let pool = Pool::connect(&database).await?;
    let order = move || pool.answer("SELECT place_order()");
    let app = Router::new().route("/", get(order)).route("/health", get(async || "ok"));
    let app = if mode == "guarded" { app.layer(layer) } else { app };
    let shutdown = async move {
        drop(tokio::signal::ctrl_c().await);
        drop(tokio::time::timeout(Duration::from_secs(30), handle.drain()).await);
    };
    Ok(axum::serve(TcpListener::bind(address).await?, app).with_graceful_shutdown(shutdown).await?)
}
