//! Response bodies that outlast their heads.

use std::convert::Infallible;
use std::future::ready;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tower::{Layer, ServiceExt, service_fn};
use tower_iss::{IssLayer, Outcome};

use crate::rig::{layer, shedding};
use crate::sockets::{self, serve, until};

fn app() -> Router {
    let endless = async || Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
    let upgrade =
        async || (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "websocket")]);
    Router::new()
        .route("/stream", get(endless))
        .route("/socket", get(upgrade))
        .route("/", get(async || "hello"))
}

#[tokio::test]
async fn by_default_streams_and_upgrades_hold_no_slot() {
    let layer = layer(shedding(1));
    let (handle, address) = (layer.handle(), serve(app().layer(layer)).await);
    let mut open = Vec::new();
    for path in ["/stream", "/socket"].repeat(20) {
        open.push(
            sockets::get(address, path, &[("connection", "upgrade"), ("upgrade", "websocket")])
                .await
                .unwrap(),
        );
    }
    assert_eq!(sockets::get(address, "/", &[]).await.unwrap().status(), StatusCode::OK);
    assert_eq!((handle.snapshot().in_flight(), handle.snapshot().calls(Outcome::Success)), (0, 41));
}

#[tokio::test]
async fn a_held_slot_is_freed_when_the_body_ends_or_is_dropped() {
    let layer = layer(shedding(1)).hold_streams();
    let (handle, address) = (layer.handle(), serve(app().layer(layer)).await);
    let whole = sockets::get(address, "/", &[]).await.unwrap();
    assert_eq!(whole.headers()["content-length"], "5");
    until(|| handle.snapshot().calls(Outcome::Success) == 1).await;

    let stream = sockets::get(address, "/stream", &[]).await.unwrap();
    assert_eq!(sockets::get(address, "/", &[]).await.unwrap().status(), StatusCode::SERVICE_UNAVAILABLE);
    drop(stream);
    until(|| handle.snapshot().calls(Outcome::Cancelled) == 1).await;
    assert_eq!(handle.snapshot().in_flight(), 0);
}

#[tokio::test]
async fn a_held_stream_is_judged_by_its_trailers() {
    for (code, outcome) in [("0", Outcome::Success), ("13", Outcome::Failure), ("14", Outcome::Overload)] {
        let respond = |_| {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.parse().unwrap())]);
            let frames =
                [Frame::data(Bytes::from("message")), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
            ready(Ok::<_, Infallible>(Response::new(Body::new(StreamBody::new(stream::iter(frames))))))
        };
        let layer = IssLayer::default().hold_streams();
        let request = Request::builder().header("content-type", "application/grpc").body(()).unwrap();
        let mut body = layer.layer(service_fn(respond)).oneshot(request).await.unwrap().into_body();
        assert!(body.frame().await.unwrap().unwrap().is_data() && layer.handle().snapshot().in_flight() == 1);
        assert!(body.frame().await.unwrap().unwrap().is_trailers());
        assert_eq!((layer.handle().snapshot().in_flight(), layer.handle().snapshot().calls(outcome)), (0, 1));
    }
}

#[tokio::test]
async fn streams_can_be_held_for_chosen_routes() {
    for (held, in_flight) in [("/stream", 1), ("/other", 0)] {
        let layer = IssLayer::default().hold_streams_if(move |request: &Request<Body>| request.uri() == held);
        let request = Request::get("/stream").body(Body::empty()).unwrap();
        let _open = app().layer(layer.clone()).oneshot(request).await.unwrap();
        let now = layer.handle().snapshot();
        assert_eq!((now.in_flight(), now.calls(Outcome::Success)), (in_flight, 1 - in_flight as u64));
    }
}

#[tokio::test]
async fn the_layers_methods_work_in_any_order() {
    let (new, is_stream) = (|| layer(shedding(1)), |request: &Request<Body>| request.uri() == "/stream");
    let layers = [
        new().problem_details().hold_streams().boxed(),
        new().hold_streams().problem_details().boxed(),
        new().hold_streams_if(is_stream).refuse_with(|_| Response::default()).problem_details().boxed(),
        new().hold_streams_if(is_stream).hold_streams_if(|_| false).problem_details().boxed(),
        new().hold_streams().load_report_trailers().problem_details().hold_streams_if(|_| false).boxed(),
    ];
    for layer in layers {
        let (app, get) = (app().layer(layer), |path| Request::get(path).body(Body::empty()).unwrap());
        let _open = app.clone().oneshot(get("/stream")).await.unwrap();
        let refusal = app.oneshot(get("/")).await.unwrap();
        assert_eq!(refusal.headers()["content-type"], "application/problem+json");
    }
}
