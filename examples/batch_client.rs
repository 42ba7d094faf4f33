//! 500 callers that would rather wait than fail, in front of a server that takes 20 calls at once.
//!
//! `cargo run --release --example batch_client`

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::routing::get;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tower::{BoxError, Layer, ServiceExt};
use tower_iss::{IssConfig, IssLayer, Outcome};

const SERVER_SLOTS: usize = 20;
const CALLERS: usize = 500;
const CALLS_EACH: usize = 10;

async fn handler(State(slots): State<Arc<Semaphore>>) -> StatusCode {
    let Ok(_slot) = slots.try_acquire() else { return StatusCode::TOO_MANY_REQUESTS };
    tokio::time::sleep(Duration::from_millis(20)).await;
    StatusCode::OK
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let app = Router::new().route("/", get(handler)).with_state(Arc::new(Semaphore::new(SERVER_SLOTS)));
    tokio::spawn(axum::serve(listener, app).into_future());

    let told = IssConfig::batch().into_builder().name("told").fixed_threshold(SERVER_SLOTS).build()?;
    let best = run("told the server's limit", told, &url).await?;
    let found = run("IssConfig::batch()", IssConfig::batch(), &url).await?;
    println!(
        "Left to find the limit, the callers get {:.1}% of the server's throughput.",
        100.0 * found / best
    );
    Ok(())
}

/// Returns the calls served each second.
async fn run(title: &str, config: IssConfig, url: &str) -> Result<f64, BoxError> {
    let layer = IssLayer::new(config).with_http_errors();
    let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
    let caller = async |_| {
        for _ in 0..CALLS_EACH {
            while !client.clone().oneshot(Request::get(url).body(Body::empty())?).await?.status().is_success()
            {
            }
        }
        Ok::<_, BoxError>(())
    };
    let began = Instant::now();
    futures::future::try_join_all((0..CALLERS).map(caller)).await?;
    let (now, calls) = (layer.handle().snapshot(), (CALLERS * CALLS_EACH) as f64);
    let (rate, refused) =
        (calls / began.elapsed().as_secs_f64(), 100.0 * now.calls(Outcome::Overload) as f64 / calls);
    println!(
        "{title}: {rate:.0} calls a second, {refused:.2}% refused by the server, {} by the layer",
        now.rejected_total()
    );
    Ok(rate)
}
