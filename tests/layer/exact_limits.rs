//! A stated limit is exact, whatever the path's spelling, the routers around it or the number of routes.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::get;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::join;
use tokio::time::{sleep, timeout};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_iss::IssLayer;

use crate::rig::{Gauge, config, ms};
use crate::traffic::{Site, stream, taking};

fn request(path: &str) -> Request<Body> {
    Request::get(path).body(Body::empty()).unwrap()
}

/// The calls that start when each path is called ten times, and none ends.
fn started(settings: &str, paths: &[&str]) -> usize {
    let gauge = Gauge::default();
    let hang = |_| gauge.counting(1, pending::<Result<Response<()>, Infallible>>());
    let mut service = IssLayer::new(config(settings)).layer(service_fn(hang));
    let _calls = Vec::from_iter(paths.repeat(10).into_iter().map(|path| service.call(request(path))));
    gauge.most()
}

#[tokio::test(start_paused = true)]
async fn a_cap_matches_every_spelling() {
    let spellings: [(&str, &[&str]); 4] = [
        (
            "/users/{id}/export",
            &["/users//export", "/users/7/export/", "//users/7//export", "/users/7/%65xport"],
        ),
        ("/reports/all:csv", &["/reports/all%3Acsv", "/reports/all%3acsv", "/reports%2Fall:csv"]),
        ("/caf%C3%A9", &["/caf%c3%a9", "/caf%C3%A9"]),
        ("/files/big/*", &["/files/./big/1", "/files/big%2F1"]),
    ];
    for (pattern, paths) in spellings {
        for later in ["", "{ match = '/*', max_in_flight = 9 }", "{ match = '/*', exempt = true }"] {
            let settings = format!("routes = [{{ match = '{pattern}', max_in_flight = 1 }}, {later}]");
            assert_eq!(started(&settings, paths), 1, "{settings}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_exemption_matches_only_what_a_router_would() {
    let settings = "fixed_threshold = 1\nroutes = [{ match = '/ready', exempt = true }, { match = '/a/{x}/*', exempt = true }]";
    assert_eq!(started(settings, &["/ready", "/a/%2F", "/a/7/8"]), 30);
    assert_eq!(started(settings, &["//ready", "/ready/", "/%72eady", "/./ready", "/a%2F7"]), 1);
}

#[tokio::test(start_paused = true)]
async fn inside_a_nested_router_an_entry_matches_the_whole_path_or_the_stripped_one() {
    for pattern in ["/api/export/{id}", "/export/{id}"] {
        let layer =
            IssLayer::new(config(&format!("routes = [{{ match = '{pattern}', max_in_flight = 1 }}]")));
        let gauge = Gauge::default();
        let counted = gauge.clone();
        let api = Router::new().route("/export/{id}", get(move || counted.counting(1, sleep(ms(10)))));
        let app = Router::new().nest("/api", api.layer(layer));
        let answers = join_all((0..10).map(|_| app.clone().oneshot(request("/api/export/7")))).await;
        assert!(answers.iter().flatten().all(|answer| answer.status() == 200));
        assert_eq!(gauge.most(), 1, "{pattern}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_holds_more_routes_than_the_layer_tells_apart() {
    let settings = config("routes = [{ match = '/*', pool = 'db' }]\npools.db.size = 8");
    let classify = |request: &Request<Body>| tower_iss::Class::new().group(request.uri().path().to_owned());
    let gauge = Gauge::default();
    let work = |_| gauge.counting(1, sleep(ms(5)).map(|()| Ok::<_, Infallible>(Response::new(()))));
    let service = IssLayer::new(settings).classify(classify).layer(service_fn(work));
    let calls = (0..3_000).map(|number| service.clone().oneshot(request(&format!("/{number}"))));
    assert!(join_all(calls).await.iter().flatten().all(|answer| answer.status() == 200));
    assert_eq!(gauge.most(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_pool_keeps_its_count_through_a_reload_and_a_cap_its_own_calls() {
    for (terms, most) in [("pool = 'db' }]\npools.db.size = 8", 8), ("max_in_flight = 8 }]", 16)] {
        let settings = |pattern| config(&format!("routes = [{{ match = '{pattern}', {terms}"));
        let (site, all, old, new) =
            (Site::new(settings("/reports/{id}")), Gauge::default(), Gauge::default(), Gauge::default());
        let streams = [
            stream("/reports/7", 400, 0..2, all.around(1, old.around(1, taking(50)))),
            stream("/reports/7", 400, 2..4, all.around(1, new.around(1, taking(50)))),
        ];
        let reload = site.until(2.0).map(|()| site.handle().reconfigure(settings("/reports/*")).unwrap());
        let ([before, _], ()) = join!(site.run(streams), reload);
        assert_eq!([all.most(), old.most(), new.most()], [most, 8, 8], "{terms}");
        assert!(before.succeeded() > 300);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_lasts_to_the_end_of_a_streamed_body_and_a_pool_to_its_head() {
    for (terms, most) in [("max_in_flight = 1 }]", 1), ("pool = 'db' }]\npools.db.size = 1", 10)] {
        let (layer, gauge) =
            (IssLayer::new(config(&format!("routes = [{{ match = '/*', {terms}"))), Gauge::default());
        let counted = gauge.clone();
        let export = async move || {
            let rows = counted.counting(1, sleep(ms(100))).into_stream();
            Body::from_stream(rows.map(|()| Ok::<_, Infallible>(Bytes::from("rows"))))
        };
        let routes = Router::new().route("/export", get(export));
        for app in [
            routes.clone().layer(layer.clone()),
            routes.layer(layer.clone().hold_streams_if(|_: &Request<Body>| false)),
        ] {
            let read = async |_| {
                app.clone().oneshot(request("/export")).await.unwrap().collect().await.unwrap().to_bytes()
            };
            assert_eq!(join_all((0..10).map(read)).await, ["rows"; 10]);
            assert_eq!(gauge.most(), most, "{terms}");
        }
        assert!(layer.handle().snapshot().mean_service_time() < Some(ms(1)));
    }
}

/// A download that knows its length, and has yet to produce a byte.
struct Download;

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Pending
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(1_000)
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_known_length_takes_one_place_of_its_cap_in_every_mode() {
    let layer = IssLayer::new(config("routes = [{ match = '/*', max_in_flight = 2 }]"));
    let routes = Router::new().route("/", get(async || Body::new(Download)));
    for app in [
        routes.clone().layer(layer.clone()),
        routes.clone().layer(layer.clone().load_report_trailers()),
        routes.layer(layer.hold_streams()),
    ] {
        let call = || timeout(ms(10), app.clone().oneshot(request("/")));
        let answers = [call().await, call().await, call().await];
        assert_eq!(answers.each_ref().map(Result::is_ok), [true, true, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_in_memory_or_dropped_keeps_no_cap() {
    let layer = IssLayer::new(config("routes = [{ match = '/*', max_in_flight = 1 }]"));
    let endless = async || Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>());
    let app = Router::new().route("/", get(async || "whole")).route("/endless", get(endless)).layer(layer);
    let call = |path| timeout(ms(10), app.clone().oneshot(request(path)));
    let unread = call("/endless").await.unwrap();
    assert!(call("/").await.is_err());
    drop(unread);
    for answer in join_all(["/"; 3].map(call)).await {
        let answer = answer.unwrap().unwrap();
        assert_eq!(http_body::Body::size_hint(answer.body()).exact(), Some(5));
        assert_eq!(answer.collect().await.unwrap().to_bytes(), "whole");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_lasts_to_the_end_of_a_tonic_body() {
    let stream = |_| {
        let rows = Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>());
        ready(Ok::<_, Infallible>(Response::new(tonic::body::Body::new(rows))))
    };
    let service =
        IssLayer::new(config("routes = [{ match = '/*', max_in_flight = 1 }]")).layer(service_fn(stream));
    let call = || timeout(ms(10), service.clone().oneshot(request("/shop.Reports/Export")));
    let first = call().await;
    assert!(first.is_ok() && call().await.is_err());
    drop(first);
    assert!(call().await.is_ok());
}
