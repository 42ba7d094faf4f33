//! What is allocated, and what stays. Bytes are counted for each thread, so the tests are independent.

#[path = "support/allocator.rs"]
mod allocator;

use std::convert::Infallible;
use std::future::{pending, ready};
use std::time::Duration;

use allocator::thread_usage;
use futures::FutureExt;
use futures::future::Either;
use http::{Request, Response};
use tower::{Layer, Service, service_fn};
use tower_iss::{Class, IssConfig, IssConfigBuilder, IssLayer, Priority, RouteEntry, Tenant};

const HANG: u64 = 0;

fn work(number: u64) -> impl Future<Output = Result<u64, Infallible>> {
    if number == HANG { Either::Left(pending()) } else { Either::Right(ready(Ok(number))) }
}

fn one_slot() -> IssLayer {
    IssLayer::new(
        IssConfig::builder().fixed_threshold(1).queue_capacity(100).max_wait(Duration::MAX).build().unwrap(),
    )
}

/// The bytes that stay after `step` has run for each number, beyond a warm-up of a tenth of them.
fn growth(count: u64, mut step: impl FnMut(u64)) -> isize {
    (1..=count / 10).for_each(&mut step);
    let (_, before) = thread_usage();
    (count / 10 + 1..=count).for_each(step);
    thread_usage().1 - before
}

#[test]
fn a_call_admitted_at_once_allocates_nothing() {
    let entries = (0..200).map(|number| RouteEntry::new(format!("/kind-{number}/*")).max_in_flight(4));
    let stated =
        |last: RouteEntry| entries.clone().chain([last]).fold(IssConfig::builder(), IssConfigBuilder::route);
    let (low, pooled) = (
        stated(RouteEntry::new("/").priority(Priority::Low)),
        stated(RouteEntry::new("/").pool("db").max_in_flight(2)).pool_size("db", 4),
    );
    let stopped =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    for (config, is_pool) in [
        (IssConfig::default(), false),
        (IssConfig::classic(), false),
        (low.build().unwrap(), false),
        (pooled.build().unwrap(), true),
    ] {
        // A pool's figures are exported twice a second, whatever the number of calls.
        let _clock = is_pool.then(|| stopped.enter());
        let layer = IssLayer::new(config);
        let mut plain = layer.layer(service_fn(work));
        let mut http =
            layer.layer(service_fn(|_: Request<()>| ready(Ok::<_, Infallible>(Response::new(())))));
        let mut call = |number| {
            assert!(
                plain.call(number).now_or_never().is_some()
                    && http.call(Request::default()).now_or_never().is_some()
            )
        };
        (1..100).for_each(&mut call);
        let before = thread_usage();
        (1..100_000).for_each(call);
        assert_eq!(thread_usage(), before);
    }
}

#[tokio::test]
async fn cancelled_waiters_leave_nothing_behind() {
    let mut service = one_slot().layer(service_fn(work));
    let (_hung, _first_in_line) = (service.call(HANG), service.call(1));
    assert_eq!(growth(100_000, |number| assert!(service.call(number).now_or_never().is_none())), 0);
}

#[test]
fn a_million_tenants_take_bounded_memory() {
    for overloaded in [false, true] {
        let capped = one_slot().handle().config().into_builder().tenant_max_in_flight(1).build().unwrap();
        let layer = IssLayer::new(capped)
            .classify(|number: &u64| Class::new().tenant(Tenant::new(format!("{number:07}"))));
        let (mut service, mut live) = (layer.layer(service_fn(work)), std::collections::VecDeque::new());
        let mut call = |number| {
            live.push_back(service.call(number));
            if !overloaded || live.len() > 102 {
                live.pop_front().and_then(FutureExt::now_or_never);
            }
        };
        // Under overload one call in a hundred is served, so it takes this many to fill the memory of tenants.
        (2_000_000..2_500_000).for_each(&mut call);
        let grown = growth(1_000_000, call);
        assert!(grown < 500_000, "{grown} bytes");
    }
}

#[test]
fn a_million_calls_behind_a_hung_one_with_a_forgotten_listener_are_served_in_16_mb() {
    let (layer, (_, before)) = (IssLayer::default(), thread_usage());
    let (_forgotten, mut service) = (layer.handle().events(), layer.layer(service_fn(work)));
    let _hung = service.call(HANG);
    (1..=1_000_000)
        .for_each(|number| assert_eq!(service.call(number).now_or_never().unwrap().unwrap(), number));
    let grown = thread_usage().1 - before;
    assert!(grown < 16_000_000, "{grown} bytes");
}

#[test]
fn a_hundred_thousand_hosts_take_bounded_memory() {
    let answer = |request: reqwest::Request| {
        let is_busy = request.url().host_str().unwrap().ends_with("7.test");
        let response =
            Response::builder().status(if is_busy { 429 } else { 200 }).header("retry-after", "30");
        ready(response.body("").map(reqwest::Response::from))
    };
    let mut client = IssLayer::default().layer(service_fn(answer));
    let grown = growth(100_000, |host| {
        let request =
            reqwest::Request::new(http::Method::GET, format!("http://h{host}.test/items").parse().unwrap());
        assert!(client.call(request).now_or_never().unwrap().is_ok());
    });
    assert!(grown < 500_000, "{grown} bytes");
}
