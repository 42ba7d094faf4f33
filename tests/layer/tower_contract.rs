//! Readiness, mocks, errors and load, as tower defines them.

use std::convert::Infallible;
use std::future::ready;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio_test::{assert_pending, assert_ready, assert_ready_ok, task};
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::limit::ConcurrencyLimit;
use tower::load::Load;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_iss::{IssLayer, Outcome, Reason, Rejection};
use tower_test::{assert_request_eq, mock};

use crate::rig::{advance, fixed, layer, ms, shedding};

fn reason(error: BoxError) -> Reason {
    error.downcast::<Rejection>().unwrap().reason()
}

#[tokio::test(start_paused = true)]
async fn an_admitted_call_reaches_a_mock_inside_call() {
    let (mut service, mut mock) = mock::spawn_layer(layer(shedding(1)));
    assert_ready_ok!(service.poll_ready());
    let response = service.call("hello");
    assert_eq!(reason(service.call("too many").await.unwrap_err()), Reason::QueueFull);
    assert_request_eq!(mock, "hello").send_response("world");
    assert_eq!(response.await.unwrap(), "world");
}

#[tokio::test(start_paused = true)]
async fn readiness_reserves_nothing_and_a_waiter_holds_no_inner_permit() {
    let (layer, (inner, _mock)) = (layer(fixed(1)), mock::pair::<u8, u8>());
    let mut inner = ConcurrencyLimit::new(inner, 2);
    let (mut idle, mut busy) = (layer.layer(inner.clone()), layer.layer(inner.clone()));
    ServiceExt::<u8>::ready(&mut idle).await.unwrap();
    let (_running, mut waiter) = (busy.call(1), task::spawn(busy.call(2)));
    assert_pending!(waiter.poll());
    assert_eq!(layer.handle().snapshot().in_flight(), 1);
    assert!(inner.ready().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn the_instance_that_was_readied_is_the_one_called() {
    // A mock panics if another instance is called.
    let (mut service, mut mock) = mock::spawn_layer(layer(fixed(1)));
    mock.allow(0);
    let mut response = task::spawn(service.call(1_u8));
    assert_pending!(response.poll());
    mock.allow(1);
    assert!(response.is_woken());
    assert_pending!(response.poll());
    assert_request_eq!(mock, 1).send_response(2_u8);
    assert_eq!(assert_ready_ok!(response.poll()), 2);
}

#[tokio::test(start_paused = true)]
async fn the_maximum_wait_covers_a_service_that_is_never_ready() {
    let layer = layer(fixed(1).max_wait(ms(100)));
    let (mut service, mut mock) = mock::spawn_layer::<u8, u8, _>(layer.clone());
    mock.allow(0);
    let mut response = task::spawn(service.call(1));
    assert_pending!(response.poll());
    advance(100).await;
    assert!(response.is_woken());
    assert_eq!(reason(assert_ready!(response.poll()).unwrap_err()), Reason::WaitedTooLong);
    let now = layer.handle().snapshot();
    assert_eq!((now.in_flight(), now.rejected_total(), now.calls(Outcome::Cancelled)), (0, 1, 0));
}

#[tokio::test]
async fn an_error_from_readiness_is_the_calls_error() {
    let (layer, (inner, mut mock)) = (layer(fixed(1)), mock::pair::<u8, u8>());
    mock.send_error("broken");
    assert_eq!(layer.layer(inner).oneshot(1).await.unwrap_err().to_string(), "broken");
    assert_eq!(layer.handle().snapshot().calls(Outcome::Failure), 1);
}

#[tokio::test]
async fn with_errors_wraps_a_service_that_is_neither_send_nor_static() {
    struct Query<'a>(&'a str, Rc<u8>);
    let text = String::from("borrowed");
    let inner =
        service_fn(|query: Query<'_>| ready(Ok::<_, Infallible>(query.0.len() + usize::from(*query.1))));
    assert_eq!(
        IssLayer::default().with_errors().layer(inner).oneshot(Query(&text, 1.into())).await.unwrap(),
        9
    );
}

#[tokio::test]
async fn a_call_with_a_boxed_error_can_be_spawned() {
    let service = IssLayer::default().layer(service_fn(|n: u8| ready(Ok::<_, BoxError>(n))));
    assert_eq!(tokio::spawn(service.clone().oneshot(7)).await.unwrap().unwrap(), 7);
    assert_eq!(tokio::spawn(async move { service.clone().call(7).await }).await.unwrap().unwrap(), 7);
}

#[tokio::test]
async fn a_balancer_prefers_the_replica_with_room() {
    let replicas = [layer(fixed(4)), layer(fixed(12))];
    let services = replicas
        .each_ref()
        .map(|layer| layer.layer(service_fn(|_: u8| std::future::pending::<Result<(), Infallible>>())));
    let mut balance = Balance::new(ServiceList::new::<u8>(services.clone()));
    let mut calls = Vec::new();
    for _ in 0..8 {
        calls.push(balance.ready().await.unwrap().call(0));
    }
    assert_eq!(replicas.each_ref().map(|layer| layer.handle().snapshot().in_flight()), [2, 6]);
    drop(replicas[0].handle().drain());
    assert_eq!(services.map(|service| service.load()), [f64::INFINITY, 0.5]);
}

#[tokio::test]
async fn only_a_sustained_run_of_slow_polls_makes_the_layer_yield() {
    let spin = |work: Duration| {
        let began = Instant::now();
        while began.elapsed() < work {}
        ready(Ok::<_, Infallible>(()))
    };
    let mut service = IssLayer::default().with_errors().layer(service_fn(spin));
    let mut yields = |work| service.call(work).now_or_never().is_none();
    assert!(!(0..5).any(|_| yields(ms(2))));
    assert!((0..100).any(|_| yields(ms(2))));
    let mut quick_calls = 0;
    while service.call(Duration::ZERO).now_or_never().is_none() {
        service.call(Duration::ZERO).await.unwrap();
        quick_calls += 1;
        assert!(quick_calls < 100_000, "the layer never stops yielding");
    }
}

#[tokio::test]
async fn a_task_that_has_used_up_its_budget_finds_an_idle_service_ready() {
    let idle =
        tower::limit::ConcurrencyLimit::new(tower::service_fn(async |n: u32| Ok::<_, BoxError>(n)), 1_000);
    let layer = layer(tower_iss::IssConfig::builder().max_wait(std::time::Duration::ZERO));
    let mut service = layer.layer(idle);
    let calls = futures::future::join_all(Vec::from_iter((0..500).map(|number| service.call(number))));
    assert!(calls.await.iter().all(Result::is_ok));
}
