//! Holders of slots that wait for something which needs a slot too.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use http::Request;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_iss::{IssConfig, IssHandle, JobState, Outcome};

use crate::rig::{Rig, State, fixed, layer, ms};

/// Fails if more than the semaphore's permits work at once.
async fn work(strict: Arc<Semaphore>) {
    let _working = strict.try_acquire().expect("the threshold was passed");
    sleep(ms(2)).await;
}

#[tokio::test(start_paused = true)]
async fn handlers_that_await_jobs_lend_them_their_slots() {
    let cases = [(fixed(4), 4), (fixed(1).max_workers(1), 1), (IssConfig::builder().ceiling(60), 60)];
    for ((config, most), jobs_each) in cases.iter().cycle().zip([1, 1, 1, 40, 40, 40]) {
        let (layer, strict) = (layer(config.clone().max_wait(ms(60_000))), Arc::new(Semaphore::new(*most)));
        let handle = layer.handle();
        let service = layer.layer(service_fn(async |()| {
            sleep(ms(2)).await;
            let tickets = (0..jobs_each).map(|_| handle.submit(work(strict.clone())).unwrap());
            join_all(tickets).await.into_iter().collect::<Result<(), _>>()
        }));
        let burst = timeout(ms(30_000), join_all((0..50).map(|_| service.clone().oneshot(())))).await;
        assert!(burst.unwrap().iter().all(Result::is_ok));
        assert_eq!(handle.snapshot().in_flight(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_awaits_a_job_lends_its_slot_and_its_worker() {
    let handle = layer(fixed(1).max_workers(1)).handle();
    let inner = handle.clone();
    let outer = handle.submit(async move { inner.submit(async { 7 }).unwrap().await }).unwrap();
    assert_eq!(timeout(ms(10), outer).await, Ok(Ok(Ok(7))));
}

#[tokio::test(start_paused = true)]
async fn a_job_keeps_a_lent_slot_when_its_lender_leaves() {
    let layer = layer(fixed(1));
    let (handle, ticket) = (layer.handle(), std::sync::Mutex::new(None));
    let awaits = |handle: IssHandle| {
        *ticket.lock().unwrap() = handle.submit(pending::<()>()).ok();
        std::future::poll_fn(|cx| ticket.lock().unwrap().as_mut().unwrap().poll_unpin(cx))
    };
    let mut service = layer.with_errors().layer(service_fn(awaits));
    let mut lender = service.call(handle.clone());
    assert!((&mut lender).now_or_never().is_none());
    assert_eq!(ticket.lock().unwrap().as_ref().unwrap().state(), JobState::Running);
    assert_eq!(handle.snapshot().in_flight(), 1);
    let _waiter = service.call(handle.clone());
    drop(lender);
    assert_eq!((handle.snapshot().in_flight(), handle.snapshot().waiting()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_layer_on_a_nested_router_and_on_its_parent_counts_each_call_once() {
    for config in [fixed(2), IssConfig::builder()] {
        let layer = layer(config);
        let nested = Router::new().route("/work", get(|| sleep(ms(5)))).layer(layer.clone());
        let app = Router::new().nest("/api", nested).layer(layer.clone());
        let call = |_| app.clone().oneshot(Request::get("/api/work").body(Body::empty()).unwrap());
        assert!(join_all((0..50).map(call)).await.iter().flatten().all(|response| response.status() == 200));
        assert_eq!(layer.handle().snapshot().calls(Outcome::Success), 50);
    }
}

#[tokio::test]
async fn another_layer_in_between_keeps_its_own_limit() {
    let (outer, between) = (layer(fixed(1)), layer(fixed(1).name("between")));
    let inner = outer.layer(service_fn(async |()| Ok::<_, Infallible>(())));
    outer.layer(between.layer(inner)).oneshot(()).await.map_err(|error: BoxError| error).unwrap();
    assert_eq!([outer, between].map(|layer| layer.handle().snapshot().calls(Outcome::Success)), [1, 1]);
}

#[test]
fn a_waiter_and_a_stream_outlive_their_first_runtime() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let rig = Rig::new(fixed(1).max_wait(ms(200)).event_gap_timeout(ms(200)));
    let mut events = rig.handle.events();
    let mut calls = runtime().block_on(async {
        let calls = rig.calls(2);
        assert!(timeout(ms(1), events.next()).await.is_err());
        calls
    });
    runtime().block_on(async {
        timeout(ms(30_000), &mut calls[1].future).await.unwrap().unwrap_err();
        assert!(matches!(timeout(ms(30_000), events.next()).await, Ok(Some(tower_iss::Event::Gap(_)))));
    });
    assert_eq!(calls[0].state(), State::Running);
}
