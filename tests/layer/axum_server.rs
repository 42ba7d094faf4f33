//! A real axum server.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::get;
use http::{HeaderName, StatusCode};
use tokio::io::AsyncWriteExt;
use tower::{Layer, ServiceBuilder};
use tower_iss::{Class, IssConfig, IssLayer, Outcome, Priority, Reason};

use crate::rig::{fixed, layer, ms, shedding};
use crate::sockets::{self, serve, until};

fn hanging() -> Router {
    Router::new()
        .route("/a", get(pending::<()>))
        .route("/b", get(pending::<()>))
        .route("/health", get(async || "ok"))
}

#[tokio::test]
async fn the_limit_holds_wherever_the_layer_goes() {
    let placements: [fn(IssLayer) -> Router; 5] = [
        |layer| hanging().layer(layer),
        |layer| hanging().route_layer(layer),
        |layer| hanging().layer(ServiceBuilder::new().layer(layer)),
        |layer| Router::new().fallback_service(layer.layer(hanging())),
        |layer| Router::new().nest("/nested", hanging().layer(layer)),
    ];
    for (place, prefix) in placements.into_iter().zip(["", "", "", "", "/nested"]) {
        let layer = layer(shedding(2));
        let (handle, address) = (layer.handle(), serve(place(layer)).await);
        let _calls = Vec::from_iter(
            ["/a", "/b"]
                .repeat(20)
                .into_iter()
                .map(|path| sockets::get(address, &format!("{prefix}{path}"), &[])),
        );
        until(|| handle.snapshot().rejected_total() == 38).await;
        assert_eq!(handle.snapshot().in_flight(), 2);
    }
}

#[tokio::test]
async fn a_refusal_has_its_status_a_hint_and_a_load_report() {
    for (config, status) in [(shedding(1), 503), (shedding(1).http_status(429), 429)] {
        let layer = layer(config.load_report(true));
        let (handle, address) = (layer.handle(), serve(hanging().layer(layer)).await);
        let served = sockets::get(address, "/health", &[]).await.unwrap();
        let _hung = sockets::get(address, "/a", &[]);
        until(|| handle.snapshot().in_flight() == 1).await;
        let refused = sockets::get(address, "/a", &[]).await.unwrap();
        assert_eq!(refused.status(), status);
        assert!((1..=5).contains(&refused.headers()["retry-after"].to_str().unwrap().parse::<u8>().unwrap()));
        for response in [served, refused] {
            let report = response.headers()["endpoint-load-metrics"].to_str().unwrap();
            assert!(report.starts_with("TEXT application_utilization=1.000, "), "{report}");
        }
    }
}

#[tokio::test]
async fn exempt_calls_bypass_the_limit_the_statistics_and_a_drain() {
    let layer = layer(shedding(1)).exempt(|request: &Request| request.uri().path() == "/health");
    let layer = layer.classify(|_: &Request| Class::new().priority(Priority::Low));
    let (handle, address) = (layer.handle(), serve(hanging().layer(layer)).await);
    let _hung = sockets::get(address, "/a", &[]);
    until(|| handle.snapshot().in_flight() == 1).await;
    drop(handle.drain());
    assert_eq!(sockets::get(address, "/health", &[]).await.unwrap().status(), StatusCode::OK);
    assert_eq!(handle.snapshot().calls(Outcome::Success), 0);
}

#[tokio::test]
async fn a_header_is_trusted_only_if_it_is_named() {
    let name = HeaderName::from_static("x-priority");
    for (named, value, displaces) in [(true, "HIGH", true), (false, "high", false), (true, "urgent!", false)]
    {
        let layer = layer(fixed(1).queue_capacity(1).max_wait(Duration::MAX));
        let layer = if named { layer.priority_header(name.clone()) } else { layer };
        let (handle, address) = (layer.handle(), serve(hanging().layer(layer)).await);
        let earlier = [(); 2].map(|()| sockets::get(address, "/a", &[]));
        until(|| handle.snapshot().waiting() == 1).await;
        let later = sockets::get(address, "/a", &[("x-priority", value)]);
        until(|| earlier.iter().chain([&later]).any(|call| call.is_finished())).await;
        assert_eq!(!later.is_finished(), displaces, "{value}");
    }
}

#[tokio::test]
async fn named_headers_give_the_tenant_and_the_deadline() {
    let layer = layer(fixed(1).queue_capacity(2).max_wait(Duration::MAX));
    let layer = layer
        .tenant_header(HeaderName::from_static("x-tenant"))
        .deadline_header(HeaderName::from_static("x-ms"));
    let (handle, address) = (layer.handle(), serve(hanging().layer(layer)).await);
    let _greedy = [(); 3].map(|()| sockets::get(address, "/a", &[("x-tenant", "greedy")]));
    until(|| handle.snapshot().waiting() == 2).await;
    let modest = sockets::get(address, "/a", &[("x-tenant", "modest"), ("x-ms", "50")]).await.unwrap();
    assert_eq!(modest.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(
        [Reason::QueueFull, Reason::Deadline].map(|reason| handle.snapshot().rejected(reason)),
        [1, 1]
    );
}

#[tokio::test]
async fn routes_are_grouped_by_pattern_and_never_by_raw_path() {
    let layer = IssLayer::new(IssConfig::default()).group_by_route();
    let (handle, address) =
        (layer.handle(), serve(Router::new().route("/users/{id}", get(async || "ok")).layer(layer)).await);
    for path in ["/users/1", "/users/2", "/no/such/%22route"] {
        sockets::get(address, path, &[]).await.unwrap();
    }
    let now = handle.snapshot();
    assert_eq!(
        Vec::from_iter(now.groups().iter().map(|group| (group.name(), group.calls(Outcome::Success)))),
        [("/users/{id}", 2)]
    );
}

#[tokio::test]
async fn a_client_that_left_with_its_body_unread_does_not_wait_for_ever() {
    let layer = layer(fixed(1).max_wait(ms(200)));
    let (handle, address) = (layer.handle(), serve(hanging().layer(layer)).await);
    let _hung = sockets::get(address, "/a", &[]);
    until(|| handle.snapshot().in_flight() == 1).await;
    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    socket.write_all(b"GET /a HTTP/1.1\r\nhost: test\r\ncontent-length: 100\r\n\r\npart").await.unwrap();
    drop(socket);
    until(|| handle.snapshot().rejected_total() + handle.snapshot().calls(Outcome::Cancelled) == 1).await;
    assert_eq!(handle.snapshot().waiting(), 0);
}
