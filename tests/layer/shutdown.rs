//! The manual's shutdown: its notice, and a real download under way.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use futures::{FutureExt, StreamExt};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tonic::transport::server::TcpIncoming;
use tower_iss::IssLayer;

use crate::rig::ms;
use crate::sockets::request;
use crate::traffic::{Site, stream, taking};

#[tokio::test(start_paused = true)]
async fn a_drain_after_a_notice_is_not_ready_at_once_and_serves_until_then() {
    let site = Site::server();
    let shut_down = async {
        site.until(5.0).await;
        let (drain, began) = (site.handle().drain_after(ms(3_000)), tokio::time::Instant::now());
        assert!(!site.handle().is_ready());
        drain.await;
        assert!((ms(3_000)..ms(3_050)).contains(&began.elapsed()));
    };
    let ([calls], ()) = tokio::join!(site.run([stream("/", 500, 0..10, taking(20))]), shut_down);
    calls.within(0.0..7.99).assert_all_served();
    assert_eq!(calls.within(8.0..10.0).answered(), 0);

    let idle = IssLayer::default().handle();
    tokio::time::timeout(ms(3_001), idle.drain_after(ms(3_000))).await.unwrap();
}

#[tokio::test]
async fn a_server_ends_only_after_a_download_that_outlasts_the_drain() {
    for is_tonic in [false, true] {
        let ((go_on, may_go_on), (stop, stopped), (drained, has_drained)) =
            (watch::channel(false), oneshot::channel::<()>(), oneshot::channel());
        let download = async move || {
            let rest = async move { may_go_on.clone().wait_for(|may| *may).await.map(|_| "rest").unwrap() };
            Body::from_stream(
                futures::stream::iter(["first "]).chain(rest.into_stream()).map(Ok::<_, Infallible>),
            )
        };
        let (app, layer) = (Router::new().fallback(download), IssLayer::default());
        let (listener, handle) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), layer.handle());
        let address = listener.local_addr().unwrap();
        let shutdown = async move {
            stopped.await.unwrap();
            handle.drain().await;
            drained.send(()).unwrap();
        };
        let mut server = if is_tonic {
            let router = tonic::transport::Server::builder().layer(layer).add_routes(app.into());
            tokio::spawn(
                router
                    .serve_with_incoming_shutdown(TcpIncoming::from(listener), shutdown)
                    .map(Result::unwrap),
            )
        } else {
            let server = axum::serve(listener, app.layer(layer)).with_graceful_shutdown(shutdown);
            tokio::spawn(server.into_future().map(Result::unwrap))
        };
        let client = Client::builder(TokioExecutor::new()).http2_only(is_tonic).build_http();
        let response = client.request(request(address, "/", &[])).await.unwrap();
        stop.send(()).unwrap();
        has_drained.await.unwrap();
        assert!(tokio::time::timeout(ms(100), &mut server).await.is_err(), "it ended during the download");
        go_on.send(true).unwrap();
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "first rest");
        server.await.unwrap();
    }
}
