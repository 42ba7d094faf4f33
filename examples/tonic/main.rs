//! A tonic server and a tonic client, each behind a layer.
//!
//! `cargo run --example tonic [-- address]` sends a burst, and then serves until Ctrl-C.

mod echo;

use std::time::Duration;

use echo::EchoServer;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Status};
use tonic_health::ServingStatus;
use tower::{BoxError, ServiceBuilder};
use tower_iss::{IssConfig, IssLayer};

/// How long a server that shuts down goes on serving, so that health checks can learn of it.
const NOTICE: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:50051".into())).await?;
    let address = listener.local_addr()?;
    // Tight settings, so that a few calls show a refusal. A real server starts from the default.
    let config = IssConfig::builder().name("server").fixed_threshold(2).max_wait(Duration::ZERO).build()?;
    let layer = IssLayer::new(config).group_by_route();
    let (handle, (health, health_service)) = (layer.handle(), tonic_health::server::health_reporter());
    let mut terminate = signal(SignalKind::terminate())?;
    let shutdown = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
        health.set_service_status("", ServingStatus::NotServing).await;
        drop(tokio::time::timeout(Duration::from_secs(30), handle.drain_after(NOTICE)).await);
    };
    let server = Server::builder()
        .layer(layer)
        .add_service(health_service)
        .add_service(EchoServer(slow_echo))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener), shutdown);
    let server = tokio::spawn(server);

    let channel = Channel::from_shared(format!("http://{address}"))?.connect().await?;
    let layer = IssLayer::new(IssConfig::builder().name("client").build()?);
    let channel = ServiceBuilder::new().layer(layer).service(channel);
    let burst = (1..=4).map(|number| echo::say(channel.clone(), Request::new(format!("call {number}"))));
    for reply in futures::future::join_all(burst).await {
        match reply {
            Ok(text) => println!("answered: {text}"),
            Err(status) => println!("refused: {:?}, {}", status.code(), status.message()),
        }
    }
    println!("listening on {address}");
    Ok(server.await??)
}

async fn slow_echo(text: String) -> Result<String, Status> {
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(text)
}
