//! Retries: which are made, how they are marked, and that they are shed first.

use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Request, Response};
use tokio::time::{Instant, sleep};
use tower::retry::Retry;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_iss::{Deadline, IssLayer, Priority, RetryPolicy};

use crate::rig::{fixed, layer, ms};

/// Sends a request to a server that always gives one answer. Returns each attempt's time and headers, and the last answer.
async fn attempts(
    policy: &RetryPolicy,
    request: http::request::Builder,
    (status, headers): (u16, &[(&str, &str)]),
) -> (Vec<(u128, HeaderMap)>, Response<()>) {
    let (seen, began) = (Mutex::new(Vec::new()), Instant::now());
    let server = service_fn(|request: Request<()>| {
        seen.lock().unwrap().push((began.elapsed().as_millis(), request.headers().clone()));
        let response = headers
            .iter()
            .fold(Response::builder().status(status), |r, (name, value)| r.header(*name, *value));
        ready(response.body(()))
    });
    let last = Retry::new(policy.clone(), server).oneshot(request.body(()).unwrap()).await.unwrap();
    (seen.into_inner().unwrap(), last)
}

#[tokio::test(start_paused = true)]
async fn only_refusals_are_retried() {
    let hint = ("retry-after", "1");
    let (mark, pushback) = (("iss-refused", "queue_full"), ("grpc-retry-pushback-ms", "10"));
    let cases: &[(_, _, &[_], _)] = &[
        ("POST", 503, &[mark, hint], 3),
        ("POST", 503, &[mark, hint, ("iss-refused-method", "GET")], 1),
        ("POST", 200, &[mark], 1),
        ("POST", 429, &[hint], 1),
        ("PUT", 429, &[], 3),
        ("GET", 503, &[hint], 3),
        ("GET", 503, &[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], 3),
        ("POST", 503, &[hint], 1),
        ("GET", 503, &[], 1),
        ("GET", 500, &[hint], 1),
        ("GET", 429, &[("retry-after", "3600")], 1),
        ("GET", 429, &[("iss-final", "true")], 1),
        ("POST", 200, &[("grpc-status", "14"), pushback, mark], 3),
        ("POST", 200, &[("grpc-status", "14"), pushback], 1),
        ("POST", 200, &[("grpc-status", "13"), pushback], 1),
        ("POST", 200, &[("grpc-status", "0"), pushback, mark], 1),
        ("POST", 200, &[("grpc-status", "14"), ("grpc-retry-pushback-ms", "-1"), mark], 1),
    ];
    for (method, status, headers, expected) in cases.iter().copied() {
        let (seen, _) =
            attempts(&RetryPolicy::default(), Request::builder().method(method), (status, headers)).await;
        assert_eq!(seen.len(), expected, "{method} {status} {headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_honour_hints_and_deadlines_and_are_marked_as_is_the_last_refusal() {
    let request = Request::builder().extension(Deadline::after(ms(3_000)));
    let (seen, last) = attempts(&RetryPolicy::default(), request, (429, &[("retry-after", "2")])).await;
    assert_eq!((seen.len(), seen[1].0), (2, 2_000));
    assert!(seen[0].1.is_empty() && seen[1].1["iss-attempt"] == "2" && last.headers()["iss-final"] == "true");

    let request = Request::builder().header("content-type", "application/grpc").header("grpc-timeout", "5S");
    let refusal = [("grpc-status", "14"), ("grpc-retry-pushback-ms", "700"), ("iss-refused", "queue_full")];
    let (seen, last) = attempts(&RetryPolicy::default(), request, (200, &refusal)).await;
    assert_eq!([&seen[2].1["grpc-previous-rpc-attempts"], &seen[2].1["grpc-timeout"]], ["2", "3600000u"]);
    assert_eq!(last.headers()["grpc-retry-pushback-ms"], "-1");
}

#[tokio::test(start_paused = true)]
async fn the_budget_keeps_retries_to_a_tenth() {
    let policy = RetryPolicy::default();
    let all =
        futures::future::join_all((0..1_000).map(|_| attempts(&policy, Request::builder(), (429, &[]))))
            .await;
    assert!((1_050..=1_120).contains(&all.iter().map(|(seen, _)| seen.len()).sum::<usize>()));
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_client_has_given_up_marks_its_own_answer_final() {
    for (status, is_final) in [(429, true), (500, false)] {
        let handler = service_fn(async |_: Request<()>| {
            attempts(&RetryPolicy::default(), Request::builder(), (status, &[])).await;
            Response::builder().header("grpc-status", "14").body(())
        });
        let layer = IssLayer::default().propagate();
        let response = layer.layer(layer.layer(handler)).oneshot(Request::default()).await.unwrap();
        assert_eq!(
            response.headers().get("grpc-retry-pushback-ms").is_some_and(|hint| hint == "-1"),
            is_final
        );
    }
}

#[tokio::test(start_paused = true)]
async fn first_attempts_go_before_retries_of_their_priority() {
    let order = Arc::new(Mutex::new(Vec::new()));
    let mut service = layer(fixed(1)).layer(service_fn(async |request: Request<usize>| {
        order.lock().unwrap().push(*request.body());
        sleep(ms(1)).await;
        Ok::<_, Infallible>(Response::new(()))
    }));
    let calls = [
        (Priority::Normal, "x-envoy-attempt-count", 1),
        (Priority::Low, "x-envoy-attempt-count", 1),
        (Priority::Normal, "x-envoy-attempt-count", 2),
        (Priority::Normal, "grpc-previous-rpc-attempts", 1),
        (Priority::Normal, "x-envoy-attempt-count", 1),
        (Priority::High, "grpc-previous-rpc-attempts", 1),
        (Priority::High, "iss-attempt", 2),
        (Priority::High, "iss-attempt", 1),
    ];
    let call = |(id, (priority, name, count)): (usize, (Priority, &str, u8))| {
        service.call(Request::builder().extension(priority).header(name, u16::from(count)).body(id).unwrap())
    };
    futures::future::join_all(Vec::from_iter(calls.into_iter().enumerate().map(call))).await;
    assert_eq!(*order.lock().unwrap(), [0, 7, 5, 6, 4, 2, 3, 1]);
}
