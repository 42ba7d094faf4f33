//! The manual's shutdown, with a real download under way.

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
