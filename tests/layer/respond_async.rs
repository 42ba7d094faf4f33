//! 202 and a ticket, over HTTP.

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use futures::future::join_all;
use http::{HeaderMap, Method, Request};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_iss::{IssConfigBuilder, RespondAsyncLayer};

use crate::rig::{fixed, layer, ms};
use crate::sockets;

const ASYNC: (&str, &str) = ("prefer", "a=1, Respond-Async");

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: String,
}

impl Reply {
    fn location(&self) -> &str {
        assert_eq!(self.status, 202, "{}", self.body);
        self.headers["location"].to_str().unwrap()
    }
}

async fn report(body: String) -> (http::StatusCode, [(&'static str, &'static str); 1], String) {
    sleep(ms(10_000)).await;
    assert_ne!(body, "panic");
    (http::StatusCode::CREATED, [("x-report", "yes")], body.to_uppercase())
}

async fn send(app: &Router, method: Method, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let request = headers
        .iter()
        .fold(Request::builder().method(method).uri(path), |r, (name, value)| r.header(*name, *value));
    let (head, body) =
        app.clone().oneshot(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap().into_parts();
    let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}

async fn submit(app: &Router, body: &str) -> Reply {
    send(app, Method::POST, "/report", &[ASYNC], body).await
}

async fn fetch(app: &Router, ticket: &Reply) -> Reply {
    send(app, Method::GET, ticket.location(), &[], "").await
}

/// An app whose one slot is taken for the next 10 s.
async fn busy(config: IssConfigBuilder, limit: fn(RespondAsyncLayer) -> RespondAsyncLayer) -> Router {
    let layer = limit(layer(config).tenant_header("x-tenant".parse().unwrap()).respond_async());
    let app = Router::new().route("/report", post(report)).layer(layer);
    tokio::spawn(app.clone().oneshot(Request::post("/report").body(Body::empty()).unwrap()));
    tokio::task::yield_now().await;
    app
}

#[tokio::test(start_paused = true)]
async fn a_request_that_would_wait_gets_a_ticket_and_then_its_response() {
    let app = busy(fixed(1), |layer| layer).await;
    let tickets = [submit(&app, "a").await, submit(&app, "b").await, submit(&app, "c").await];
    assert_eq!(tickets[2].headers["preference-applied"], "respond-async");
    assert_eq!(tickets[2].body, "{\"state\":\"waiting\",\"position\":3,\"estimated_wait_ms\":null}\n");
    sleep(ms(24_000)).await;
    assert_eq!(
        fetch(&app, &tickets[2]).await.body,
        "{\"state\":\"waiting\",\"position\":1,\"estimated_wait_ms\":6000}\n"
    );
    assert!(fetch(&app, &tickets[1]).await.body.contains("running"));
    let done = fetch(&app, &tickets[0]).await;
    assert_eq!((done.status, &*done.body, done.headers["x-report"].as_bytes()), (201, "A", &b"yes"[..]));
    sleep(ms(600_000)).await;
    assert_eq!((fetch(&app, &tickets[0]).await.status, fetch(&app, &tickets[2]).await.status), (404, 201));
    assert_eq!(submit(&app, "with room").await.body, "WITH ROOM");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_does_not_ask_gets_no_ticket() {
    let app = busy(fixed(1).max_wait(ms(1_000)), |layer| layer).await;
    for headers in [&[][..], &[("prefer", "note=\"a, respond-async\"")]] {
        assert_eq!(send(&app, Method::POST, "/report", headers, "").await.status, 503);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ticket_belongs_to_its_tenant_and_delete_cancels() {
    let app = busy(fixed(1), |layer| layer.prefix("/jobs/").unwrap()).await;
    let ticket = send(&app, Method::POST, "/report", &[ASYNC, ("x-tenant", "a")], "").await;
    let next = submit(&app, "").await;
    assert_eq!(ticket.location().len(), "/jobs/".len() + 32);
    let steps = [
        (Method::GET, "b", 404),
        (Method::DELETE, "", 404),
        (Method::PUT, "a", 405),
        (Method::GET, "a", 202),
        (Method::DELETE, "a", 204),
        (Method::GET, "a", 404),
    ];
    for (method, tenant, status) in steps {
        assert_eq!(send(&app, method, ticket.location(), &[("x-tenant", tenant)], "").await.status, status);
    }
    assert!(fetch(&app, &next).await.body.contains("\"position\":1"));
    assert_eq!(send(&app, Method::GET, "/jobs/%3Cscript%3E", &[], "").await.status, 404);
    assert_eq!(layer(fixed(1)).respond_async().prefix("jobs").unwrap_err().setting(), "prefix");
}

#[tokio::test(start_paused = true)]
async fn each_bound_has_its_refusal() {
    let app = busy(fixed(1), |layer| layer.max_request_bytes(4).max_tickets(1)).await;
    assert_eq!(
        [
            submit(&app, "12345").await.status,
            submit(&app, "1234").await.status,
            submit(&app, "").await.status
        ],
        [413, 202, 503]
    );
    let app = busy(fixed(1).job_queue_capacity(0), |layer| layer).await;
    assert_eq!(submit(&app, "").await.status, 503);
    let app = busy(fixed(1), |layer| layer.max_stored_bytes(100)).await;
    assert_eq!(
        [submit(&app, &"x".repeat(60)).await.status, submit(&app, &"x".repeat(60)).await.status],
        [202, 503]
    );
}

#[tokio::test(start_paused = true)]
async fn an_accepted_job_is_never_silently_dropped() {
    let app = busy(fixed(1), |layer| layer.max_response_bytes(5).max_stored_bytes(200)).await;
    let mut tickets = Vec::new();
    for body in ["panic", "too long", "a", "b"] {
        tickets.push(submit(&app, body).await);
    }
    sleep(ms(60_000)).await;
    assert_eq!(fetch(&app, &tickets[3]).await.status, 202, "it waits for room");
    for (ticket, status) in tickets.iter().zip([500, 507, 201, 201]) {
        assert_eq!(fetch(&app, ticket).await.status, status);
        send(&app, Method::DELETE, ticket.location(), &[], "").await;
        sleep(ms(20_000)).await;
    }
}

#[tokio::test]
async fn a_ticket_works_over_a_socket() {
    let address = sockets::serve(busy(fixed(1), |layer| layer).await).await;
    let mut request = sockets::request(address, "/report", &[ASYNC]);
    *request.method_mut() = Method::POST;
    let accepted = sockets::client().request(request).await.unwrap();
    let polled = sockets::get(address, accepted.headers()["location"].to_str().unwrap(), &[]).await.unwrap();
    assert_eq!(
        (polled.status().as_u16(), polled.headers()["content-type"].as_bytes()),
        (202, &b"application/json"[..])
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_that_ends_within_the_preferred_wait_is_answered_directly() {
    for (prefer, status, seconds) in
        [("respond-async, wait=30", 201, 20), ("Wait=\"5\", respond-async", 202, 5)]
    {
        let (app, began) = (busy(fixed(1), |layer| layer).await, tokio::time::Instant::now());
        let reply = send(&app, Method::POST, "/report", &[("prefer", prefer)], "a").await;
        assert_eq!((reply.status, began.elapsed().as_secs()), (status, seconds));
        assert_eq!(reply.headers["vary"], "Prefer");
        assert_eq!(send(&app, Method::POST, "/report", &[], "").await.headers["vary"], "Prefer");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_store_holds_no_slot_and_keeps_no_job_from_a_drain() {
    let layer = layer(fixed(2).max_workers(1));
    let handle = layer.handle();
    let large = async || (sleep(ms(100)).await, "x".repeat(1_000)).1;
    let app =
        Router::new().route("/report", post(large)).layer(layer.respond_async().max_stored_bytes(2_500));
    let tickets = join_all((0..10).map(|_| submit(&app, ""))).await.split_off(2);
    sleep(ms(5_000)).await;
    assert_eq!((handle.snapshot().in_flight(), handle.snapshot().jobs_waiting()), (0, 5));
    assert_eq!(handle.submit(async { "another job" }).unwrap().await, Ok("another job"));
    let drain = handle.drain();
    sleep(ms(1_000)).await;
    let statuses = join_all(tickets.iter().map(async |ticket| fetch(&app, ticket).await.status)).await;
    assert_eq!(statuses, [200, 200, 200, 200, 200, 507, 507, 507]);
    tokio::time::timeout(ms(1), drain).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_a_while_for_results_to_be_fetched() {
    // The job runs from the tenth second to the twentieth.
    for (method, ends_at) in [(Method::GET, 25), (Method::DELETE, 25), (Method::HEAD, 35)] {
        let layer = layer(fixed(1));
        let (handle, began) = (layer.handle(), tokio::time::Instant::now());
        let app = Router::new().route("/report", post(report)).layer(layer.respond_async());
        tokio::spawn(app.clone().oneshot(Request::post("/report").body(Body::empty()).unwrap()));
        tokio::task::yield_now().await;
        let ticket = submit(&app, "sales").await;
        let drain = tokio::spawn(async move { (handle.drain().await, began.elapsed().as_secs()).1 });
        assert_eq!(fetch(&app, &ticket).await.status, 202);
        sleep(ms(25_000)).await;
        assert!([201, 204].contains(&send(&app, method, ticket.location(), &[], "").await.status));
        assert_eq!(drain.await.unwrap(), ends_at);
    }
}

#[tokio::test(start_paused = true)]
async fn results_expire_with_no_request_and_uris_count_as_stored() {
    let layer = layer(fixed(1));
    let handle = layer.handle();
    let layer = layer.respond_async().max_stored_bytes(130).result_lifetime(ms(60_000));
    let app = Router::new().route("/report", post(report)).layer(layer);
    let long = format!("/report?{}", "x".repeat(150));
    let replies = join_all(
        ["/report", &long, "/report", "/report", "/report"]
            .map(|path| send(&app, Method::POST, path, &[ASYNC], "")),
    )
    .await;
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.status)), [201, 503, 202, 202, 202]);
    sleep(ms(50_000)).await;
    assert_eq!(handle.snapshot().jobs_waiting(), 1);
    sleep(ms(25_000)).await;
    assert_eq!((handle.snapshot().jobs_waiting(), handle.snapshot().jobs_running()), (0, 1));
}

#[tokio::test]
async fn head_on_a_jobs_url_has_no_body_over_http_2() {
    let app = busy(fixed(1), |layer| layer).await;
    let (ticket, address) = (submit(&app, "").await, sockets::serve(app).await);
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let mut request = sockets::request(address, ticket.location(), &[]);
    *request.method_mut() = Method::HEAD;
    let (head, body) = client.request(request).await.unwrap().into_parts();
    assert_eq!(head.headers["content-length"], ticket.body.len().to_string());
    assert!(head.status == 202 && body.collect().await.unwrap().to_bytes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_connect_never_becomes_a_job() {
    let app = busy(fixed(1).max_wait(ms(100)), |layer| layer).await;
    assert_eq!(send(&app, Method::CONNECT, "/report", &[ASYNC], "").await.status, 503);
}
