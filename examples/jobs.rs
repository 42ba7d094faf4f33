//! Slow reports that answer 202 with a ticket when the server is busy.
//!
//! `cargo run --example jobs [-- address]`

use std::time::Duration;

use axum::Router;
use axum::routing::post;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tower_iss::{IssConfig, IssLayer};

const REPORT_TIME: Duration = Duration::from_secs(3);

async fn report(title: String) -> String {
    sleep(REPORT_TIME).await;
    format!("Report on {title}: all is well.\n")
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // One report at a time, so that a few requests fill the server.
    let layer = IssLayer::new(IssConfig::builder().fixed_threshold(1).build()?);
    let handle = layer.handle();
    let app = Router::new().route("/reports", post(report)).layer(layer.respond_async());

    let listener = TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into())).await?;
    let url = format!("http://{}", listener.local_addr()?);
    for title in ["stock", "staff", "costs", "taxes"] {
        handle.submit(report(title.into()))?;
    }
    println!(
        "Four reports of {REPORT_TIME:?} each are under way. Ask for another, and then follow its Location:\n"
    );
    println!("  curl -i -H 'Prefer: respond-async' -d sales {url}/reports");
    println!("  curl {url}/_iss/jobs/ID\n");
    println!("A request that finds the server idle gets its report directly. Send several to fill it again.");
    let shutdown = async move {
        drop(tokio::signal::ctrl_c().await);
        println!("Finishing the accepted reports, and waiting a while for them to be fetched.");
        drop(timeout(Duration::from_secs(60), handle.drain_after(Duration::from_secs(5))).await);
    };
    Ok(axum::serve(listener, app).with_graceful_shutdown(shutdown).await?)
}
