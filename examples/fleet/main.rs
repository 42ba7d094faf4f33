//! One replica of the fleet: an axum server with a small pool of PostgreSQL connections.
//!
//! `examples/fleet/run` starts three of these, the database, HAProxy and the load.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_postgres::{Client, NoTls};
use tower::BoxError;
use tower_iss::{IssConfig, IssLayer};

const POOL_SIZE: usize = 8;

struct Pool {
    free: Semaphore,
    clients: Mutex<Vec<Client>>,
}

impl Pool {
    async fn connect(database: &str) -> Result<Arc<Self>, BoxError> {
        let mut clients = Vec::new();
        for _ in 0..POOL_SIZE {
            let (client, connection) = tokio_postgres::connect(database, NoTls).await?;
            tokio::spawn(connection);
            clients.push(client);
        }
        Ok(Arc::new(Self { free: Semaphore::new(POOL_SIZE), clients: Mutex::new(clients) }))
    }

    async fn order(self: Arc<Self>) -> Result<(), BoxError> {
        let _permit = self.free.acquire().await?;
        let client = self.clients.lock().expect("no panic holds it").pop().ok_or("the pool is empty")?;
        let result = client.batch_execute("SELECT place_order()").await;
        self.clients.lock().expect("no panic holds it").push(client);
        Ok(result?)
    }
}

/// The query has a task of its own, so that a client who leaves does not take the connection along.
async fn order(State(pool): State<Arc<Pool>>) -> StatusCode {
    match tokio::spawn(pool.order()).await {
        Ok(Ok(())) => StatusCode::OK,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let [mode, address, database] = <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1)))
        .map_err(|_| "run examples/fleet/run, which starts this as: fleet bare|guarded ADDRESS DATABASE")?;
    // A status that no handler gives, so that haproxy.cfg retries only the layer's own refusals.
    let config = IssConfig::builder().http_status(425).build()?;
    let layer = IssLayer::new(config).exempt(|request: &Request| request.uri().path() == "/health");
    let handle = layer.handle();
    let app = Router::new().route("/", get(order)).route("/health", get(async || "ok"));
    let app = app.with_state(Pool::connect(&database).await?);
    let app = if mode == "guarded" { app.layer(layer) } else { app };
    let shutdown = async move {
        drop(tokio::signal::ctrl_c().await);
        drop(tokio::time::timeout(Duration::from_secs(30), handle.drain()).await);
    };
    Ok(axum::serve(TcpListener::bind(address).await?, app).with_graceful_shutdown(shutdown).await?)
}
