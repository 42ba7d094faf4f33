//! The layer around a client.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::{Request, Response, StatusCode};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_iss::{IssConfig, IssLayer, Outcome, Reason, Rejection};

use crate::rig::{layer, ms};
use crate::sockets;
use crate::traffic::{Handler, Site, answer, handler, pool, stream, taking};

fn response(status: u16, retry_after: Option<&str>) -> Result<Response<()>, Infallible> {
    Ok(retry_after
        .iter()
        .fold(Response::builder().status(status), |r, hint| r.header("retry-after", *hint))
        .body(())
        .unwrap())
}

#[tokio::test]
async fn a_hyper_client_is_refused_with_an_error_while_the_server_wants_a_pause() {
    let busy = async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "20")]);
    let address = sockets::serve(Router::new().route("/", get(busy))).await;
    let mut client = IssLayer::default().with_http_errors().layer(sockets::client());
    assert_eq!(client.call(sockets::request(address, "/", &[])).await.unwrap().status(), 429);
    let error = client.call(sockets::request(address, "/", &[])).await.unwrap_err();
    let rejection = error.downcast::<Rejection>().unwrap();
    assert!(rejection.reason() == Reason::Pushback && rejection.retry_after() >= ms(15_000), "{rejection}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_honoured_up_to_the_cap_and_only_by_a_client() {
    for (client, hint, paused_ms) in
        [(true, "2", 2_000), (true, "86400", 5_000), (true, "soon", 0), (false, "2", 0)]
    {
        let config = IssConfig::batch().into_builder().client(client).max_pushback(ms(5_000));
        let mut service = layer(config).layer(service_fn(|_: Request<()>| ready(response(503, Some(hint)))));
        let began = Instant::now();
        service.call(Request::default()).await.unwrap();
        service.call(Request::default()).await.unwrap();
        assert_eq!(began.elapsed(), ms(paused_ms), "{hint}");
    }
}

/// 500 callers against a server that refuses beyond its capacity: the share of its throughput
/// that they get, and the share of their calls that it refuses.
async fn batch(config: IssConfig, capacity: usize, status: u16, hint: Option<&'static str>) -> (f64, f64) {
    let calls_each = 20 + capacity / 2;
    let (layer, slots) = (IssLayer::new(config).with_http_errors(), Arc::new(Semaphore::new(capacity)));
    let client = layer.layer(service_fn(move |request: Request<u64>| {
        let slot = slots.clone().try_acquire_owned();
        async move {
            sleep(ms(if slot.is_ok() { *request.body() } else { 1 })).await;
            if slot.is_ok() { response(200, None) } else { response(status, hint) }
        }
    }));
    let caller = async |seed| {
        let mut rng = SmallRng::seed_from_u64(seed);
        for _ in 0..calls_each {
            let work_ms = rng.random_range(10..=30);
            while client.clone().oneshot(Request::new(work_ms)).await.unwrap().status() != 200 {}
        }
    };
    let began = Instant::now();
    futures::future::join_all((0..500).map(caller)).await;
    let calls = (500 * calls_each) as f64;
    let refused = layer.handle().snapshot().calls(Outcome::Overload) as f64;
    (calls * 0.020 / capacity as f64 / began.elapsed().as_secs_f64(), refused / (calls + refused))
}

#[tokio::test(start_paused = true)]
async fn batch_callers_get_the_servers_throughput_with_few_refusals() {
    for capacity in [2, 10, 50, 200] {
        for (status, hint) in [(429, None), (503, Some("1"))] {
            let (throughput, refused) = batch(IssConfig::batch(), capacity, status, hint).await;
            assert!(
                throughput >= 0.95 && refused < 0.01,
                "{capacity} slots, {status}: {throughput:.3}, {refused:.4}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_lower_the_default_threshold_too() {
    let config = IssConfig::builder().max_wait(ms(600_000)).strict_fifo(true).build().unwrap();
    for status in [503, 529] {
        let (throughput, refused) = batch(config.clone(), 20, status, None).await;
        assert!(throughput >= 0.9 && refused < 0.05, "{status}: {throughput:.3}, {refused:.4}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_users_rate_limit_does_not_strangle_a_server() {
    let layer = IssLayer::default();
    let service = layer.layer(service_fn(async |request: Request<bool>| {
        sleep(ms(if *request.body() { 0 } else { 20 })).await;
        response(if *request.body() { 429 } else { 200 }, Some("60"))
    }));
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..20_000 {
        tokio::spawn(service.clone().oneshot(Request::new(rng.random_bool(0.2))));
        sleep(ms(1)).await;
    }
    assert_eq!(layer.handle().snapshot().rejected_total(), 0);
}

/// Asks for a pause of 20 s within `seconds`, and otherwise answers after `mean_ms`.
fn pushing_back(seconds: std::ops::Range<f64>, mean_ms: u64) -> Handler {
    handler(move |at, random| {
        let refuses = seconds.contains(&at);
        async move { if refuses { Ok(response(429, Some("20"))?) } else { answer(200, mean_ms, random).await } }
    })
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_back_only_the_hosts_routes_that_are_not_succeeding() {
    let streams = [
        stream("http://one/search", 50, 0..10, pushing_back(2.0..10.0, 20)),
        stream("http://one/broken", 50, 0..10, handler(|_, random| answer(500, 5, random))),
        stream("http://one/users/{}", 50, 0..10, taking(20)),
        stream("http://two/search", 50, 0..10, taking(20)),
    ];
    let [search, broken, users, elsewhere] =
        Site::client().run(streams).await.map(|calls| calls.within(3.0..10.0));
    assert_eq!([search.refused(), broken.refused()], [search.0.len(), broken.0.len()]);
    [&users, &elsewhere].iter().for_each(|calls| calls.assert_all_served());
    assert!(users.slowest().max(elsewhere.slowest()) <= ms(31));
}

#[tokio::test(start_paused = true)]
async fn resets_that_grow_with_load_lower_the_limit_and_others_do_not() {
    for grows in [true, false] {
        let slots = pool(if grows { 10 } else { 10_000 });
        let server = handler(move |_, random| {
            let slot = slots.clone().try_acquire_owned().ok().filter(|_| grows || random > 0.3);
            async move {
                let answered = answer(200, if slot.is_some() { 20 } else { 1 }, random).await;
                if slot.is_some() {
                    answered
                } else {
                    Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into())
                }
            }
        });
        let [calls] = Site::client()
            .run([stream("http://one/", 1_500, 0..10, server)])
            .await
            .map(|calls| calls.within(5.0..10.0));
        let reset = calls.0.len() - calls.succeeded() - calls.refused();
        let is_right = if grows {
            reset < 50 && calls.succeeded() > 2_200
        } else {
            calls.refused() == 0 && calls.slowest() <= ms(31)
        };
        assert!(is_right, "{reset} reset, {} served, {} refused", calls.succeeded(), calls.refused());
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_blip_slow_calls_regain_their_throughput_within_a_few_service_times() {
    let server =
        handler(
            |at, random| {
                if (30.0..32.0).contains(&at) { answer(503, 2, random) } else { answer(200, 4_000, random) }
            },
        );
    let [calls] = Site::client()
        .run([stream("http://one/chat", 30, 0..60, server)])
        .await
        .map(|calls| calls.within(36.0..60.0));
    calls.assert_all_served();
    assert!(calls.slowest() <= ms(6_001));
}
