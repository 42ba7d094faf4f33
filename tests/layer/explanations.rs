//! What snapshots, logs, traces and handlers learn of the layer's decisions.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::routing::get;
use axum::{Extension, Router};
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::join;
use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_iss::{CallInfo, Deadline, Evidence, IssConfig, IssLayer, Priority, Reason, Rejection, Tenant};
use tracing::Instrument;

use crate::metrics_export::{assert_shows, recorder};
use crate::rig::{Logs, Rig, State, fixed, layer, ms};
use crate::traffic::{Site, pool, stream, taking, using};

#[tokio::test(start_paused = true)]
async fn a_bottleneck_shows_its_evidence_and_is_logged_once_at_each_end() {
    let ((logs, _guard), recorder, site, pool) = (Logs::capture(), recorder(), Site::server(), pool(8));
    let _installed = metrics::set_default_local_recorder(&recorder);
    let streams = [
        stream("/about", 50, 0..20, taking(5)),
        stream("/search", 200, 0..20, using(&pool, 20)),
        stream("/search", 1_000, 5..12, using(&pool, 20)),
    ];
    let watch = async {
        let mut overloaded = Vec::new();
        for tenth in (0..50).chain(80..115) {
            site.until(f64::from(tenth) / 10.0).await;
            overloaded.push(site.handle().is_overloaded());
        }
        (overloaded, site.handle().snapshot())
    };
    let (_, (overloaded, now)) = join!(site.run(streams), watch);
    assert_eq!(overloaded, [[false; 50].as_slice(), &[true; 35]].concat());
    assert!(!site.handle().is_overloaded());

    let ([found], [about, search]) = (now.bottlenecks(), now.routes()) else { panic!("{now:?}") };
    assert_eq!((&*found.routes()[0], found.evidence()), ("GET /search", Evidence::Queue));
    assert!(
        (ms(17)..ms(23)).contains(&found.usual_latency().unwrap()) && found.present_latency() < Some(ms(40))
    );
    assert!(found.waiting() > 0 && found.waiting() == search.waiting() && found.in_flight() <= 16);
    assert!((900.0..1_500.0).contains(&search.rate()) && search.rejected() == now.rejected_total());
    assert!(search.is_overloaded() && !about.is_overloaded() && about.present_latency() < Some(ms(8)));
    let last = now.decisions().last().unwrap();
    assert_eq!((last.route(), last.threshold()), (Some("GET /search"), found.threshold()));
    assert!(now.decisions().is_sorted_by_key(|decision| decision.time()));

    let json = serde_json::to_value(&now).unwrap();
    assert_eq!(json["bottlenecks"][0]["evidence"], "queue");
    assert_eq!(json["rejected"]["waited_too_long"], now.rejected(Reason::WaitedTooLong));
    assert_eq!(logs.with("Holding back calls to \"GET /search\". More calls at once").len(), 1);
    assert_eq!((logs.with("Holding back").len(), logs.with("An incident has ended").len()), (1, 1));
    assert_shows(&recorder, &[r#"iss_bottlenecks_found_total{name="default",evidence="queue"} 1"#]);
}

#[test]
fn a_serialised_config_loads_again_unchanged() {
    let every_key = toml::from_str(include_str!("../fixtures/settings-v1.toml")).unwrap();
    let odd = fixed(3).max_wait(Duration::MAX).cache_span(Duration::from_nanos(1_001)).build().unwrap();
    for config in [IssConfig::default(), IssConfig::classic(), IssConfig::batch(), every_key, odd] {
        assert_eq!(toml::from_str::<IssConfig>(&toml::to_string(&config).unwrap()).unwrap(), config);
        assert_eq!(serde_json::from_value::<IssConfig>(json!(config)).unwrap(), config);
    }
}

async fn slow(request: Request<()>) -> Result<Response<Option<CallInfo>>, Infallible> {
    sleep(ms(30)).await;
    Ok(Response::new(request.extensions().get().cloned()))
}

#[tokio::test(start_paused = true)]
async fn a_wait_and_a_refusal_are_traced_inside_the_requests_span() {
    let (logs, _guard) = Logs::capture_from(tracing::Level::DEBUG);
    let mut service = layer(fixed(1).max_wait(ms(40))).server_timing().layer(service_fn(slow));
    let mut call = |id: u8| service.call(Request::default()).instrument(tracing::info_span!("request", id));
    let (Ok(first), Ok(second), Ok(third)) = join!(call(1), call(2), call(3));
    let timings = [first, second, third.clone()].map(|response| response.headers()["server-timing"].clone());
    assert_eq!(timings, ["iss-wait;dur=0.0", "iss-wait;dur=30.0", "iss-wait;dur=40.0"]);
    let hint = third.headers()["retry-after"].to_str().unwrap();
    let expected = [
        r#"{id=2}: tower_iss::call: call waited name="default" route="GET /" reason="no_slot" wait_ms=30.0"#
            .into(),
        format!(
            r#"{{id=3}}: tower_iss::call: call refused name="default" route="GET /" reason="waited_too_long" wait_ms=40.0 retry_after_ms={hint}000.0"#
        ),
    ];
    assert_eq!(
        Vec::from_iter(logs.with("call ").iter().filter_map(|line| line.split("request").nth(1))),
        expected
    );
}

#[tokio::test(start_paused = true)]
async fn a_handler_learns_its_wait_class_and_time_left() {
    let mut service = layer(fixed(1)).call_info().layer(service_fn(slow));
    let classed = Request::builder().extension(Priority::High).extension(Tenant::new("acme"));
    let classed = classed.extension(Deadline::after(ms(500))).body(()).unwrap();
    let (first, second, _) =
        join!(service.call(Request::default()), service.call(classed), service.call(Request::default()));
    let [first, second] = [first, second].map(|response| response.unwrap().into_body().unwrap());
    assert_eq!(
        (first.wait(), first.priority(), first.time_left(), first.is_overloaded()),
        (ms(0), Priority::Normal, None, false)
    );
    assert_eq!(
        (second.wait(), second.priority(), second.tenant()),
        (ms(30), Priority::High, Some(&Tenant::new("acme")))
    );
    assert_eq!((second.time_left(), second.is_overloaded()), (Some(ms(410)), true));
}

async fn fetch(app: &Router, request: http::request::Builder) -> (http::response::Parts, String) {
    let (head, body) = app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
    (head, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

#[tokio::test]
async fn problem_details_agree_with_the_headers_and_grpc_stays_native() {
    let layer = IssLayer::default().problem_details();
    layer.handle().force_overload(true);
    for app in [Router::new().layer(layer.clone()), Router::new().layer(layer.respond_async())] {
        for _ in 0..20 {
            let (head, body) = fetch(&app, Request::get("/")).await;
            let hint = head.extensions.get::<Rejection>().unwrap().retry_after();
            let expected = json!({
                "type": "about:blank", "title": "Service Unavailable", "status": 503,
                "detail": Reason::Forced.to_string(), "reason": "forced", "retry_after": hint.as_secs(),
            });
            assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), expected);
            assert_eq!((head.status.as_u16(), hint.subsec_nanos()), (503, 0));
            assert_eq!(head.headers["retry-after"], hint.as_secs().to_string());
            assert_eq!(head.headers["content-type"], "application/problem+json");
        }
        let (head, body) = fetch(&app, Request::post("/").header("content-type", "application/grpc")).await;
        let hint = head.extensions.get::<Rejection>().unwrap().retry_after().as_secs_f64() * 1e3;
        assert!(body.is_empty() && head.headers["grpc-retry-pushback-ms"] == format!("{}", hint.round()));
    }
}

#[tokio::test]
async fn users_build_their_own_refusal_and_exempt_calls_pass_a_forced_overload() {
    let layer = IssLayer::default().call_info().exempt(|request: &Request<Body>| request.uri() == "/ready");
    let layer = layer.refuse_with(|rejection| {
        Response::builder()
            .header("retry-after", "999")
            .header("x-own", "yes")
            .body(rejection.reason().to_string())
            .unwrap()
    });
    let app = Router::new().route("/{any}", get(async |_: Extension<CallInfo>| ())).layer(layer.clone());
    fetch(&app, Request::get("/work")).await;
    layer.handle().force_overload(true);
    let (head, body) = fetch(&app, Request::get("/work")).await;
    assert_eq!((head.status.as_u16(), body), (503, Reason::Forced.to_string()));
    assert!(
        head.headers["x-own"] == "yes"
            && head.headers.get_all("retry-after").iter().all(|hint| hint != "999")
    );
    assert!(fetch(&app, Request::get("/ready")).await.0.status == 200 && layer.handle().is_overloaded());
    layer.handle().force_overload(false);
    assert!(fetch(&app, Request::get("/work")).await.0.status == 200 && !layer.handle().is_overloaded());
}

#[test]
fn a_forced_overload_refuses_plain_calls_too_and_tests_can_build_a_rejection() {
    let rig = Rig::new(IssConfig::builder());
    rig.handle.force_overload(true);
    assert_eq!(rig.call().state(), State::Refused(Reason::Forced));
    let built = Rejection::new(Reason::QueueFull, ms(1_500));
    assert_eq!(built.to_string(), "call refused: overloaded, the queue is full; retry after 1.5s");
}
