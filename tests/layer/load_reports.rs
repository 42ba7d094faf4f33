//! What balancers are told.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};

use axum::body::Body;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::sleep;
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::Load;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_iss::{IssConfig, IssLayer};

use crate::rig::{fixed, layer, ms};
use crate::traffic::{Site, pool, stream, taking, using};

fn figure(headers: &HeaderMap, name: &str) -> f64 {
    let (_, rest) =
        headers["endpoint-load-metrics"].to_str().unwrap().split_once(&format!("{name}=")).unwrap();
    rest.split(',').next().unwrap().parse().unwrap()
}

async fn answer(request: Request<u16>) -> Result<Response<()>, Infallible> {
    sleep(ms(20)).await;
    Ok(Response::builder().status(*request.body()).body(()).unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_weight_depends_on_neither_traffic_nor_uptime() {
    for (config, weight) in [(IssConfig::builder(), 5_000.0), (fixed(20_000), 1e6)] {
        let service = layer(config.load_report(true)).layer(service_fn(answer));
        service.clone().oneshot(Request::new(200)).await.unwrap();
        for (at_once, pause_ms) in [(1, 0), (1, 1_000), (12, 0), (1, 60_000)].repeat(20) {
            let calls = (0..at_once).map(|_| service.clone().oneshot(Request::new(200)));
            for response in futures::future::join_all(calls).await {
                let [rate, utilization, errors] = ["rps_fractional", "application_utilization", "eps"]
                    .map(|name| figure(response.as_ref().unwrap().headers(), name));
                assert!((rate / utilization / weight - 1.0).abs() < 0.01 && errors == 0.0, "{response:?}");
            }
            sleep(ms(pause_ms)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn failures_show_as_eps_and_callers_mistakes_do_not() {
    let (service, mut last) = (layer(fixed(4).load_report(true)).layer(service_fn(answer)), HeaderMap::new());
    for status in [200, 404, 429, 500].repeat(200) {
        last = service.clone().oneshot(Request::new(status)).await.unwrap().headers().clone();
    }
    assert!((figure(&last, "eps") / figure(&last, "rps_fractional") - 0.25).abs() < 0.02);
}

#[tokio::test(start_paused = true)]
async fn the_weight_falls_under_a_flood_of_quick_calls() {
    let (site, pool) = (Site::new(IssConfig::builder().load_report(true).build().unwrap()), pool(4));
    let streams = [
        stream("/slow", 40, 0..20, taking(100)),
        stream("/quick", 40, 0..20, using(&pool, 10)),
        stream("/quick", 1_200, 10..20, using(&pool, 10)),
    ];
    let weight = async |second| {
        site.until(second).await;
        let response = site.layer().layer(service_fn(answer)).oneshot(Request::new(404)).await.unwrap();
        figure(response.headers(), "rps_fractional") / figure(response.headers(), "application_utilization")
    };
    let (_, calm, onset, shedding) = tokio::join!(site.run(streams), weight(9.0), weight(10.5), weight(17.0));
    assert!(onset < calm / 2.0 && shedding < calm, "{calm}, then {onset} and {shedding}");
}

#[tokio::test]
async fn grpc_gets_the_report_as_a_binary_trailer() {
    let status = || HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let respond = |_| {
        let frames = futures::stream::iter([Ok::<_, Infallible>(Frame::<Bytes>::trailers(status()))]);
        ready(Ok::<_, Infallible>(Response::new(Body::new(StreamBody::new(frames)))))
    };
    let layers = [
        layer(fixed(4)).load_report_trailers().boxed(),
        layer(fixed(4).load_report(true)).hold_streams_if(|_| false).boxed(),
    ];
    for layer in layers {
        let request = Request::post("/").header("content-type", "application/grpc").body(()).unwrap();
        let body = layer.layer(service_fn(respond)).oneshot(request).await.unwrap().into_body();
        assert_eq!(layer.handle().snapshot().in_flight(), 0);
        let body = body.collect().await.unwrap();
        let report = STANDARD_NO_PAD.decode(&body.trailers().unwrap()["endpoint-load-metrics-bin"]).unwrap();
        // Field 9 as a double: application_utilization.
        assert_eq!(report, [&[0x49][..], &0.25_f64.to_le_bytes()].concat());
    }
}

/// Fails its readiness, at once or after it has been pending.
#[derive(Clone)]
struct Endpoint {
    is_dead: bool,
    pends: usize,
    polls: Arc<AtomicUsize>,
}

impl Service<()> for Endpoint {
    type Response = ();
    type Error = BoxError;
    type Future = Ready<Result<(), BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if self.polls.fetch_add(1, SeqCst) < self.pends {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(if self.is_dead { Err("dead".into()) } else { Ok(()) })
    }

    fn call(&mut self, (): ()) -> Self::Future {
        ready(Ok(()))
    }
}

#[tokio::test]
async fn a_balancer_drops_an_endpoint_whose_readiness_has_failed() {
    for pends in [0, 1] {
        let endpoint =
            |is_dead| IssLayer::default().layer(Endpoint { is_dead, pends, polls: Arc::default() });
        let (mut balance, mut failed) =
            (Balance::new(ServiceList::new::<()>([true, false].map(endpoint))), 0);
        for _ in 0..1_000 {
            failed += usize::from(balance.ready().await.unwrap().call(()).await.is_err());
        }
        assert_eq!((failed, balance.len()), (0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn and_picks_none_that_is_never_ready() {
    let endpoint =
        |pends| IssLayer::default().layer(Endpoint { is_dead: false, pends, polls: Arc::default() });
    let mut balance = Balance::new(ServiceList::new::<()>([usize::MAX, 0, usize::MAX].map(endpoint)));
    for _ in 0..200 {
        assert!(futures::FutureExt::now_or_never(balance.ready().await.unwrap().call(())).unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_endpoint_has_a_higher_load_than_a_busy_one_and_a_new_one_no_lower() {
    let pauses =
        |_: Request<()>| async { Response::builder().status(429).header("retry-after", "5").body(()) };
    let mut paused = IssLayer::default().with_http_errors().layer(service_fn(pauses));
    paused.call(Request::default()).await.unwrap();
    let [mut old, mut new] = [(); 2].map(|()| IssLayer::default().layer(service_fn(answer)));
    for _ in 0..50 {
        old.call(Request::new(200)).await.unwrap();
    }
    let _running = [old.call(Request::new(200)), new.call(Request::new(200))];
    assert!(paused.load() > 100.0 && old.load() > 0.0 && old.load() == new.load());
    sleep(ms(5_001)).await;
    assert!(paused.load() < old.load());
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_fails_at_once_draws_few_calls_and_is_tried_again() {
    let (failed, is_mended) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
    let endpoints = [true, false, false, false].map(|is_broken| {
        let (calls, is_mended) = (failed.clone(), is_mended.clone());
        IssLayer::default().layer(service_fn(move |(): ()| {
            calls.fetch_add(is_broken.into(), SeqCst);
            let fails = is_broken && is_mended.load(SeqCst) == 0;
            async move {
                sleep(ms(if fails { 1 } else { 20 })).await;
                if fails { Err(BoxError::from("broken")) } else { Ok(()) }
            }
        }))
    });
    let mut balance = Balance::new(ServiceList::new::<()>(endpoints));
    for expected in [1..200, 1_500..3_500] {
        for _ in 0..10_000 {
            tokio::spawn(balance.ready().await.unwrap().call(()));
            sleep(ms(2)).await;
        }
        let drawn = failed.swap(0, SeqCst);
        assert!(expected.contains(&drawn), "{drawn} of 10,000");
        is_mended.store(1, SeqCst);
    }
}
