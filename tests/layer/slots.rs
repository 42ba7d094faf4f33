//! Slots and waiters: each is released once, and no wake-up is lost.

use std::convert::Infallible;
use std::future::Ready;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::task::{Context, Waker};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use tower::{Layer, Service, service_fn};
use tower_iss::{Class, IssConfig, Outcome, Reason};

use crate::rig::{Rig, State, advance, fixed, layer, ms, shedding, states};

#[tokio::test(start_paused = true)]
async fn every_ending_releases_once() {
    let rig = Rig::new(fixed(2));
    let _other = rig.call();
    let released = |outcome, count| assert_eq!((rig.now().in_flight(), rig.now().calls(outcome)), (1, count));
    drop(rig.unpolled(Class::new()));
    released(Outcome::Cancelled, 1);
    drop(rig.call());
    released(Outcome::Cancelled, 2);
    let mut kept = Vec::new();
    kept.push(rig.call());
    kept[0].end(Err("failed".into()));
    released(Outcome::Failure, 1);
    kept.push(rig.call());
    kept[1].panic();
    released(Outcome::Failure, 2);
    kept.push(rig.call());
    kept[2].succeed();
    released(Outcome::Success, 1);
    drop(kept);
    released(Outcome::Cancelled, 2);
}

#[test]
fn a_panic_in_call_releases_once() {
    let layer = layer(fixed(1));
    let mut service = layer.layer(service_fn(|_: u8| -> Ready<Result<(), Infallible>> { panic!("in call") }));
    assert!(catch_unwind(AssertUnwindSafe(|| drop(service.call(0)))).is_err());
    let now = layer.handle().snapshot();
    assert_eq!((now.in_flight(), now.calls(Outcome::Failure)), (0, 1));
}

#[test]
fn one_of_three_threads_gets_the_last_slot() {
    for _ in 0..200 {
        let (rig, barrier) = (Rig::new(shedding(10)), Barrier::new(3));
        let _held = rig.calls(9);
        let race = || (barrier.wait(), rig.call()).1;
        let mut calls = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(race)).map(|racer| racer.join().unwrap())
        });
        assert_eq!(states(&mut calls).iter().filter(|state| **state == State::Running).count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_races_a_timeout_in_both_orders() {
    for (grant_first, outcome) in [(true, State::Running), (false, State::Refused(Reason::WaitedTooLong))] {
        let rig = Rig::new(fixed(1).max_wait(ms(100)));
        let mut calls = rig.calls(2);
        advance(99).await;
        let mut next = rig.call();
        advance(u64::from(!grant_first)).await;
        calls[0].succeed();
        advance(10).await;
        assert_eq!(calls[1].state(), outcome);
        drop(calls);
        assert_eq!((next.state(), rig.now().in_flight()), (State::Running, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_races_a_cancel_in_both_orders() {
    for grant_first in [true, false] {
        let rig = Rig::new(fixed(1));
        let (mut first, mut leaving, mut next) = (rig.call(), Some(rig.call()), rig.call());
        drop(leaving.take_if(|_| !grant_first));
        first.succeed();
        drop(leaving);
        assert!(next.future.is_woken());
        assert_eq!(
            (next.state(), rig.now().in_flight(), rig.now().calls(Outcome::Cancelled)),
            (State::Running, 1, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_latest_waker_is_the_one_woken() {
    let rig = Rig::new(fixed(1));
    let (mut first, mut waiter) = (rig.call(), rig.unpolled(Class::new()));
    assert!(waiter.future.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending());
    assert_eq!(waiter.state(), State::Waiting);
    assert!(!waiter.future.is_woken());
    first.succeed();
    assert!(waiter.future.is_woken());
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_take_a_granted_slot() {
    let rig = Rig::new(fixed(1));
    let mut calls = rig.calls(2);
    calls[0].succeed();
    assert_eq!((rig.call().state(), calls[1].state()), (State::Waiting, State::Running));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_refused_on_time_with_no_traffic() {
    let (rig, began) = (Rig::new(fixed(1).max_wait(ms(250))), Instant::now());
    let _hung = rig.call();
    let waiter = rig.call();
    assert!(waiter.future.await.is_err());
    assert_eq!((began.elapsed(), rig.now().rejected(Reason::WaitedTooLong)), (ms(250), 1));
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_bounded_at_each_call_and_served_in_order() {
    let rig = Rig::new(fixed(8).queue_capacity(100));
    rig.serve(20, 10).await;
    let bounded = |_| (rig.call(), assert!(rig.now().waiting() <= 100 && rig.now().in_flight() <= 8)).0;
    let mut calls: Vec<_> = (0..10_000).map(bounded).collect();
    assert_eq!(rig.now().rejected(Reason::QueueFull), 9_892);
    for call in &mut calls[..108] {
        advance(2).await;
        call.succeed();
    }
}

#[test]
fn a_call_that_need_not_wait_needs_no_runtime() {
    let rig = Rig::new(fixed(1));
    let mut calls = rig.calls(2);
    calls.iter_mut().for_each(|call| call.succeed());
    assert_eq!(rig.now().calls(Outcome::Success), 2);
}

#[tokio::test(start_paused = true)]
async fn extreme_times_do_not_overflow() {
    let max = Duration::MAX;
    for config in [
        IssConfig::builder().threshold_range(1, 1),
        fixed(1),
        IssConfig::builder().threshold_range(1, 1).band(max, max),
    ] {
        let config = config.max_wait(max).cache_span(max).max_pushback(max).report_interval(max);
        let rig = Rig::new(config.event_retention(max).event_gap_timeout(max).cache_capacity(usize::MAX));
        rig.serve(500, 0).await;
        let (mut first, mut second) =
            (rig.call(), rig.call_as(Class::new().deadline(tower_iss::Deadline::after(max))));
        advance(365 * 86_400_000).await;
        assert_eq!(second.state(), State::Waiting);
        first.succeed();
        second.succeed();
    }
}

#[tokio::test(start_paused = true)]
async fn a_quick_failure_does_not_look_like_a_fast_call() {
    let rig = Rig::new(IssConfig::builder());
    rig.serve(200, 50).await;
    let threshold = rig.now().threshold();
    (0..1_000).for_each(|_| rig.call().end(Err("no".into())));
    assert_eq!((rig.now().mean_service_time(), rig.now().threshold()), (Some(ms(50)), threshold));
}

#[tokio::test(start_paused = true)]
async fn late_drops_lower_the_threshold_and_early_ones_do_not() {
    for (patience_ms, lowered) in [(1, false), (500, true)] {
        let rig = Rig::new(IssConfig::builder());
        rig.serve(200, 20).await;
        let before = rig.now().threshold();
        for _ in 0..5 {
            let _leaving = rig.calls(10);
            advance(patience_ms).await;
        }
        assert_eq!(rig.now().threshold() < before, lowered);
    }
}
