//! A call that has run is never sent again, whatever its handler passes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::response::Redirect;
use axum::routing::{any, get};
use http::Request;
use tonic_prost::ProstCodec;
use tower::retry::Retry;
use tower::{Layer, ServiceExt, service_fn};
use tower_iss::{IssLayer, RetryPolicy};

use crate::sockets::{client, request, serve};
use crate::tonic_server::echo::{EchoServer, say};
use crate::tonic_server::serve_grpc;

fn refusing() -> IssLayer {
    let layer = IssLayer::default();
    layer.handle().force_overload(true);
    layer
}

fn counter() -> (Arc<AtomicUsize>, impl Fn() + Clone + Send + Sync) {
    let runs = Arc::<AtomicUsize>::default();
    (runs.clone(), move || _ = runs.fetch_add(1, SeqCst))
}

async fn post(url: String) -> reqwest::Response {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = http.post(url).body("order").build().unwrap();
    Retry::new(RetryPolicy::default().attempts(2), http).oneshot(request).await.unwrap()
}

#[tokio::test]
async fn a_handler_that_relays_a_refusal_is_not_run_again() {
    let (backend, (runs, run)) = (serve(Router::new().layer(refusing())).await, counter());
    let relay = async move || {
        run();
        client().request(request(backend, "/", &[])).await.unwrap().map(Body::new)
    };
    let exempting = IssLayer::default().exempt(|request: &Request<Body>| request.uri() == "/exempt");
    let front = serve(Router::new().fallback(relay).layer(exempting)).await;
    for (path, so_far) in [("/", 1), ("/exempt", 2)] {
        let response = post(format!("http://{front}{path}")).await;
        assert_eq!((response.status().as_u16(), runs.load(SeqCst)), (503, so_far));
        assert!(response.headers().keys().all(|name| !name.as_str().starts_with("iss-")));
    }
}

#[tokio::test]
async fn nor_is_a_grpc_method_whether_its_backend_or_its_own_client_refused() {
    for (server, client) in [(refusing(), IssLayer::default()), (IssLayer::default(), refusing())] {
        let backend = client.layer(serve_grpc(server, EchoServer(async |text| Ok(text))));
        let (runs, run) = counter();
        let relay = move |text| {
            run();
            say(backend.clone(), tonic::Request::new(text))
        };
        let front = serve_grpc(IssLayer::default(), EchoServer(relay));
        let retrying = Retry::new(RetryPolicy::default(), service_fn(|request| say(front.clone(), request)));
        let status = retrying.oneshot(tonic::Request::new("order".to_owned())).await.unwrap_err();
        assert_eq!((status.code(), runs.load(SeqCst)), (tonic::Code::Unavailable, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn nor_is_a_plain_service() {
    let (backend, (runs, run)) = (refusing(), counter());
    let relay = service_fn(|order: u8| {
        run();
        backend.layer(service_fn(async |_: u8| Ok::<_, tower::BoxError>(()))).oneshot(order)
    });
    Retry::new(RetryPolicy::default(), IssLayer::default().layer(relay)).oneshot(1).await.unwrap_err();
    assert_eq!((runs.load(SeqCst), backend.handle().snapshot().rejected_total()), (1, 1));
}

#[tokio::test]
async fn a_nested_layers_own_refusal_keeps_its_mark_and_is_retried() {
    let inner = refusing();
    let nested = Router::new().route("/orders", any(async || ())).layer(inner.clone());
    let server = serve(Router::new().nest("/api", nested).layer(IssLayer::default())).await;
    assert_eq!(post(format!("http://{server}/api/orders")).await.headers()["iss-refused"], "forced");
    assert_eq!(inner.handle().snapshot().rejected_total(), 2);
}

#[tokio::test]
async fn a_refusal_after_a_redirect_is_not_the_requests_own() {
    for redirect in [Redirect::to("/receipt"), Redirect::to("/orders"), Redirect::temporary("/receipt")] {
        let ((runs, run), refused) = (counter(), any(async || ()).layer(refusing()));
        let orders = get(async || ()).layer(refusing()).post(async move || (run(), redirect).1);
        let server = serve(Router::new().route("/orders", orders).route("/receipt", refused)).await;
        assert_eq!(post(format!("http://{server}/orders")).await.status(), 503);
        assert_eq!(runs.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn nor_is_a_streaming_method_that_relays_a_refusal_in_its_trailers() {
    let backend = serve_grpc(refusing(), EchoServer(async |text| Ok(text)));
    let (runs, run) = counter();
    let relay = async move |request: Request<Body>| {
        let rows = service_fn(|_: tonic::Request<String>| {
            run();
            let rows = futures::stream::once(say(backend.clone(), tonic::Request::new("row".to_owned())));
            std::future::ready(Ok(tonic::Response::new(rows)))
        });
        tonic::server::Grpc::new(ProstCodec::<String, String>::default())
            .server_streaming(rows, request)
            .await
    };
    let front = serve(Router::new().fallback(relay).layer(IssLayer::default())).await;
    let channel = tonic::transport::Channel::from_shared(format!("http://{front}")).unwrap().connect_lazy();
    let read_stream = async |request| {
        let mut client = tonic::client::Grpc::new(channel.clone());
        client.ready().await.unwrap();
        let (path, codec) = ("/demo.Echo/Rows".parse().unwrap(), ProstCodec::<String, String>::default());
        client.server_streaming(request, path, codec).await?.into_inner().message().await
    };
    let order = || tonic::Request::new("order".to_owned());
    let status =
        Retry::new(RetryPolicy::default(), service_fn(read_stream)).oneshot(order()).await.unwrap_err();
    assert_eq!((status.code(), runs.load(SeqCst)), (tonic::Code::Unavailable, 1));

    // A unary call's status has the headers merged into its trailers.
    let guarded = IssLayer::default().layer(channel.clone());
    let bare = Retry::new(RetryPolicy::default(), service_fn(|request| say(channel.clone(), request)));
    let layered = Retry::new(RetryPolicy::default(), service_fn(|request| say(guarded.clone(), request)));
    let statuses = [bare.oneshot(order()).await.unwrap_err(), layered.oneshot(order()).await.unwrap_err()];
    assert_eq!(
        statuses.each_ref().map(|status| status.metadata().contains_key("iss-refused")),
        [true, false]
    );
    assert_eq!((statuses.map(|status| status.code()), runs.load(SeqCst)), ([tonic::Code::Unavailable; 2], 3));
}

#[tokio::test]
async fn nor_is_a_call_whose_gateway_copies_a_refusals_whole_head_into_its_trailers() {
    let (runs, run) = counter();
    let gateway = async move || {
        run();
        let head = [("content-type", "application/grpc"), ("iss-refused", "forced"), ("grpc-status", "14")];
        let trailers = head.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let frame = http_body::Frame::<axum::body::Bytes>::trailers(http::HeaderMap::from_iter(trailers));
        let frames = futures::stream::iter([Ok::<_, std::convert::Infallible>(frame)]);
        let body = Body::new(http_body_util::StreamBody::new(frames));
        ([("content-type", "application/grpc")], body)
    };
    let front = serve(Router::new().fallback(gateway)).await;
    let channel = tonic::transport::Channel::from_shared(format!("http://{front}")).unwrap().connect_lazy();
    let guarded = IssLayer::default().layer(channel);
    let client = Retry::new(RetryPolicy::default(), service_fn(|request| say(guarded.clone(), request)));
    let status = client.oneshot(tonic::Request::new("order".to_owned())).await.unwrap_err();
    assert_eq!((status.code(), runs.load(SeqCst)), (tonic::Code::Unavailable, 1));
}
