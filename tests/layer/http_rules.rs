//! What is read from HTTP requests and responses.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::io;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use futures::{FutureExt, StreamExt};
use http::{Request, Response};
use tower::load::Load;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_iss::{Class, Deadline, Event, IssHandle, IssLayer, Outcome, Priority, Reason, Rejection, Tenant};

use crate::rig::{fixed, layer, ms, shedding};

fn only_outcome(handle: &IssHandle) -> Option<Outcome> {
    let all = [Outcome::Success, Outcome::Failure, Outcome::Overload, Outcome::Cancelled];
    all.into_iter().find(|outcome| handle.snapshot().calls(*outcome) == 1)
}

fn status(status: u16) -> impl Service<Request<()>, Response = Response<()>, Error = Infallible> + Clone {
    service_fn(move |_| ready(Ok(Response::builder().status(status).body(()).unwrap())))
}

#[tokio::test]
async fn statuses_give_outcomes() {
    let cases = [
        (Outcome::Success, &[101, 200, 304][..]),
        (Outcome::Failure, &[400, 404, 500, 502]),
        (Outcome::Overload, &[408, 429, 503, 504, 529]),
    ];
    for (outcome, code) in
        cases.into_iter().flat_map(|(outcome, codes)| codes.iter().map(move |code| (outcome, *code)))
    {
        let layer = IssLayer::default();
        layer.layer(status(code)).oneshot(Request::default()).await.unwrap();
        assert_eq!(only_outcome(&layer.handle()), Some(outcome), "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_are_overload_and_other_errors_are_failures() {
    let elapsed = tokio::time::timeout(ms(1), pending::<()>()).await.unwrap_err();
    let cases: [(BoxError, _); 5] = [
        (tonic::TimeoutExpired(()).into(), Outcome::Overload),
        (elapsed.into(), Outcome::Overload),
        (tower::timeout::error::Elapsed::new().into(), Outcome::Overload),
        (io::Error::from(io::ErrorKind::TimedOut).into(), Outcome::Overload),
        ("broken".into(), Outcome::Failure),
    ];
    for (error, outcome) in cases {
        let layer = IssLayer::default().with_errors();
        layer.layer(service_fn(|error| ready(Err::<(), BoxError>(error)))).oneshot(error).await.unwrap_err();
        assert_eq!(only_outcome(&layer.handle()), Some(outcome));
    }
}

#[tokio::test]
async fn the_users_rule_replaces_the_built_in_one() {
    let rule = |result: &Result<Response<()>, Infallible>| {
        result.as_ref().is_ok_and(|r| r.status() == 404).then_some(Outcome::Success)
    };
    for (code, outcome) in [(404, Outcome::Success), (503, Outcome::Overload)] {
        let layer = IssLayer::default().outcome(rule);
        layer.layer(status(code)).oneshot(Request::default()).await.unwrap();
        assert_eq!(only_outcome(&layer.handle()), Some(outcome));
    }
}

#[tokio::test]
async fn the_classifier_wins_over_extensions_and_those_over_headers() {
    let layer = IssLayer::default()
        .priority_header("x-priority".parse().unwrap())
        .tenant_header("x-tenant".parse().unwrap());
    let layer = layer.classify(|_: &Request<()>| Class::new().priority(Priority::Critical));
    let request = Request::builder().header("x-priority", "low").header("x-tenant", "by header");
    let request = request.extension(Priority::High).extension(Tenant::new("by extension")).body(()).unwrap();
    let mut events = layer.handle().events();
    layer.layer(status(200)).oneshot(request).await.unwrap();
    let Some(Event::Call(record)) = events.next().await else { panic!("no record") };
    assert_eq!((record.priority(), record.tenant().unwrap().as_str()), (Priority::Critical, "by extension"));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_comes_from_grpc_timeout_or_an_extension_and_a_malformed_one_is_ignored() {
    let grpc = |timeout| {
        Request::builder().header("content-type", "application/grpc+proto").header("grpc-timeout", timeout)
    };
    let mut service = layer(fixed(1).max_wait(ms(1_000)))
        .layer(service_fn(|_| pending::<Result<Response<()>, Infallible>>()));
    let _hung = service.call(Request::default());
    let by_extension = Request::builder().extension(Deadline::after(ms(30)));
    for (request, waited_ms) in [
        (by_extension, 30),
        (grpc("200m"), 200),
        (grpc("5000u"), 5),
        (grpc("2ms"), 1_000),
        (grpc("000000001m"), 1_000),
    ] {
        let began = tokio::time::Instant::now();
        let refusal = service.call(request.body(()).unwrap()).await.unwrap();
        let reason = if waited_ms < 1_000 { Reason::Deadline } else { Reason::WaitedTooLong };
        assert_eq!(
            (began.elapsed(), refusal.extensions().get::<Rejection>().unwrap().reason()),
            (ms(waited_ms), reason)
        );
    }
}

#[test]
fn retry_after_is_spread_over_whole_seconds() {
    let mut service = layer(shedding(1)).layer(service_fn(|_| pending::<Result<Response<()>, Infallible>>()));
    let _hung = service.call(Request::<()>::default());
    let hint = |_| {
        service.call(Request::default()).now_or_never().unwrap().unwrap().headers()["retry-after"].clone()
    };
    assert!(std::collections::BTreeSet::from_iter((0..20).map(hint)).len() >= 3);
}

#[tokio::test(start_paused = true)]
async fn a_load_report_gives_a_rate_once_a_call_has_been_timed() {
    let service = layer(fixed(4).load_report(true)).layer(service_fn(async |_: Request<()>| {
        tokio::time::sleep(ms(20)).await;
        Ok::<_, Infallible>(Response::new(()))
    }));
    for rate in ["", " rps_fractional=50.000, eps=0.000,"] {
        let response = service.clone().oneshot(Request::default()).await.unwrap();
        let report = format!(
            "TEXT application_utilization=0.250,{rate} named_metrics.in_flight=1, \
             named_metrics.waiting=0, named_metrics.threshold=4"
        );
        assert_eq!(response.headers()["endpoint-load-metrics"], report);
    }
}

fn grpc(method: &str, path: &str) -> Request<Body> {
    let request = Request::builder().method(method).uri(path).version(http::Version::HTTP_2);
    request.header("content-type", "application/grpc").body(Body::empty()).unwrap()
}

#[tokio::test]
async fn a_grpc_web_answer_is_judged_by_its_status() {
    let layer = IssLayer::default();
    let request = Request::builder().header("content-type", "application/grpc-web+proto").body(()).unwrap();
    let unavailable = |_| ready(Response::builder().header("grpc-status", "14").body(()));
    layer.layer(service_fn(unavailable)).oneshot(request).await.unwrap();
    assert_eq!(only_outcome(&layer.handle()), Some(Outcome::Overload));
}

#[tokio::test]
async fn only_the_real_health_methods_are_exempt_unless_that_is_turned_off() {
    let cases = [
        (IssLayer::default(), "POST", "Check", true),
        (IssLayer::default(), "POST", "Watch", true),
        (IssLayer::default(), "GET", "Check", false),
        (IssLayer::default(), "POST", "../x", false),
        (IssLayer::default(), "POST", "Check/x", false),
        (IssLayer::default().limit_health_checks(), "POST", "Check", false),
    ];
    for (layer, method, name, is_exempt) in cases {
        layer.handle().drain().await;
        let request = grpc(method, &format!("/grpc.health.v1.Health/{name}"));
        Router::new().layer(layer.clone()).oneshot(request).await.unwrap();
        assert_eq!(layer.handle().snapshot().rejected_total() == 0, is_exempt, "{method} {name}");
    }
}

#[tokio::test]
async fn a_grpc_content_type_invents_no_groups() {
    let (inside, outside) = (IssLayer::default().group_by_route(), IssLayer::default().group_by_route());
    let routes = Router::new().route("/u/{id}", post(async || ())).route("/U/{id}", post(async || ()));
    for id in 0..300 {
        for path in [format!("/u/{id}"), format!("/u/name{id}"), format!("/U/{id}")] {
            outside.layer(routes.clone()).oneshot(grpc("POST", &path)).await.unwrap();
        }
        routes.clone().layer(inside.clone()).oneshot(grpc("POST", &format!("/U/Name{id}"))).await.unwrap();
    }
    assert_eq!([inside, outside].map(|layer| layer.handle().snapshot().groups().len()), [1, 0]);
}

#[tokio::test]
async fn nor_does_it_on_a_fallback_page_where_it_shows_no_secret_either() {
    let layer = IssLayer::default().group_by_route();
    let app = Router::new().fallback(async || "the front page").layer(layer.clone());
    for id in 0..300 {
        app.clone().oneshot(grpc("POST", &format!("/Reset/kXqPzWmRtYv{id}"))).await.unwrap();
    }
    let now = layer.handle().snapshot();
    assert_eq!(Vec::from_iter(now.groups().iter().map(|group| group.name())), ["other"]);
    assert!(!now.routes().is_empty() && !format!("{now:?}").contains("kXq"));
}

#[tokio::test(start_paused = true)]
async fn only_what_a_peer_cannot_send_makes_the_layer_a_client() {
    for is_generated in [false, true] {
        let busy = |_| ready(Response::builder().status(429).header("retry-after", "30").body(()));
        let mut service = IssLayer::default().layer(service_fn(busy));
        for _ in 0..2 {
            let mut request = grpc("POST", "/demo.Echo/Say");
            is_generated.then(|| request.extensions_mut().insert(tonic::GrpcMethod::new("demo.Echo", "Say")));
            service.call(request).await.unwrap();
        }
        assert_eq!(service.load() > 1.0, is_generated);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clients_wait_is_taken_off_the_timeouts_that_it_sends() {
    let echo = async |request: Request<Body>| {
        tokio::time::sleep(ms(300)).await;
        Ok::<_, Infallible>(Response::new(request.headers().clone()))
    };
    let layer = layer(fixed(1).client(true)).deadline_header("x-timeout".parse().unwrap());
    let mut service = layer.layer(service_fn(echo));
    let mut call = || {
        let mut request = grpc("POST", "/demo.Echo/Say");
        request.headers_mut().insert("grpc-timeout", "1S".parse().unwrap());
        request.headers_mut().insert("x-timeout", 2_000.into());
        service.call(request).map(|response| response.unwrap().into_body())
    };
    let (first, second) = tokio::join!(call(), call());
    assert!(
        first["grpc-timeout"] == "1S" && second["grpc-timeout"] == "700000u" && second["x-timeout"] == "1700"
    );
}
