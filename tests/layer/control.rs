//! Shadow mode, new settings and draining.

use futures::{FutureExt, StreamExt};
use tokio_test::{assert_pending, assert_ready, task};
use tower_iss::{IssConfig, Outcome, Reason};

use crate::rig::{Call, Rig, State, advance, fixed, ms, shedding, states};

#[tokio::test(start_paused = true)]
async fn shadow_mode_refuses_and_delays_nothing() {
    let rig = Rig::new(fixed(2).queue_capacity(3).ceiling(8).event_capacity(4).shadow(true));
    let _forgotten = rig.handle.listener().lossless().events().unwrap();
    let mut calls = rig.calls(10);
    assert_eq!(states(&mut calls), [State::Running; 10]);
    assert_eq!((rig.now().shadow_rejected(), rig.now().rejected_total()), (5, 0));
    calls.iter_mut().for_each(Call::succeed);
    rig.serve(100, 1).await;
    assert_eq!((rig.now().shadow_rejected(), rig.now().under_pressure()), (5, false));
}

#[tokio::test(start_paused = true)]
async fn in_shadow_mode_a_listener_that_falls_behind_misses_records() {
    let rig = Rig::new(IssConfig::builder().event_capacity(10).shadow(true));
    let mut events = rig.handle.listener().lossless().events().unwrap();
    rig.serve(100, 1).await;
    assert!(matches!(events.next().await, Some(tower_iss::Event::Missed(missed)) if missed.records() == 90));
}

#[tokio::test(start_paused = true)]
async fn new_settings_apply_at_once_and_lose_no_call() {
    let rig = Rig::new(fixed(1).name("api"));
    let mut calls = rig.calls(6);
    rig.handle.reconfigure(fixed(3).build().unwrap()).unwrap();
    assert!(calls[1].future.is_woken() && calls[2].future.is_woken());
    rig.handle.reconfigure(shedding(1).queue_capacity(0).build().unwrap()).unwrap();
    assert_eq!((rig.now().in_flight(), rig.now().waiting()), (3, 3));
    assert_eq!(rig.call().state(), State::Refused(Reason::QueueFull));
    calls.iter_mut().for_each(Call::succeed);
    assert_eq!((rig.now().calls(Outcome::Success), rig.handle.config().name()), (6, "api"));
}

#[tokio::test(start_paused = true)]
async fn turning_shadow_mode_on_lets_every_waiter_in() {
    let rig = Rig::new(fixed(1));
    let mut calls = rig.calls(200);
    rig.handle.reconfigure(fixed(1).shadow(true).build().unwrap()).unwrap();
    assert!(calls[199].future.is_woken());
    assert_eq!(states(&mut calls), [State::Running; 200]);
}

#[tokio::test(start_paused = true)]
async fn reloading_the_same_settings_keeps_what_was_learned() {
    let rig = Rig::new(IssConfig::builder());
    rig.serve(300, 10).await;
    let threshold = rig.now().threshold();
    rig.handle.reconfigure(IssConfig::default()).unwrap();
    assert!(threshold < 100 && rig.now().threshold() == threshold);
}

#[test]
fn settings_that_fail_change_nothing() {
    let rig = Rig::new(fixed(1).name("api"));
    let error = rig.handle.reconfigure(fixed(5).name("other").build().unwrap()).unwrap_err();
    assert_eq!((error.setting(), rig.now().threshold()), ("name", 1));
}

#[tokio::test(start_paused = true)]
async fn a_drain_refuses_new_work_and_waits_for_all_accepted_work() {
    let rig = Rig::new(fixed(3).cache_capacity(10));
    let mut written_off = rig.call();
    rig.serve(20, 1).await;
    let job = rig.handle.submit(tokio::time::sleep(ms(10))).unwrap();
    let mut calls = rig.calls(2);
    assert_eq!((rig.now().written_off(), rig.now().waiting(), rig.handle.is_ready()), (1, 1, true));

    let (mut drain, events) = (task::spawn(rig.handle.drain()), rig.handle.events());
    assert_eq!((rig.call().state(), rig.handle.is_ready()), (State::Refused(Reason::Draining), false));
    assert_eq!(rig.handle.submit(async {}).unwrap_err().reason(), Reason::Draining);
    calls.iter_mut().for_each(Call::succeed);
    job.await.unwrap();
    advance(1).await;
    assert_pending!(drain.poll());
    written_off.succeed();
    assert!(drain.is_woken());
    assert_ready!(drain.poll());
    assert_eq!(events.count().now_or_never(), Some(1));
}
