//! The layer around a `reqwest::Client`. One host is busy and asks for pauses, and the other is well.
//!
//! `cargo run --example reqwest`

use std::time::Instant;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::net::TcpListener;
use tower::{BoxError, Layer, ServiceExt};
use tower_iss::{IssLayer, Rejection};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let busy = serve(get(async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "10")]))).await?;
    let well = serve(get(async || "hello")).await?;

    let http = reqwest::Client::builder().no_proxy().build()?;
    let client = IssLayer::default().layer(http.clone());

    for (name, url) in [("busy", &busy), ("well", &well)].repeat(2) {
        let began = Instant::now();
        match client.clone().oneshot(http.get(url).build()?).await {
            Ok(response) => println!("{name}: {} after {:.0?}", response.status(), began.elapsed()),
            Err(error) => println!("{name}: not sent, {}", error.downcast::<Rejection>()?),
        }
    }
    Ok(())
}

async fn serve(handler: axum::routing::MethodRouter) -> Result<String, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", handler)).into_future());
    Ok(url)
}
