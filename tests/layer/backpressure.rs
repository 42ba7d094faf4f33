//! The cache's histogram: pressure, write-off, trial calls and the ceiling.

use std::time::Duration;

use futures::FutureExt;
use tower::{BoxError, Layer, Service, service_fn};
use tower_iss::{IssConfig, IssConfigBuilder, Outcome, Reason};

use crate::rig::{Rig, State, advance, fixed, layer, ms, states};

fn small_cache() -> IssConfigBuilder {
    IssConfig::builder().cache_capacity(10).cache_span(ms(1_000)).max_wait(Duration::ZERO)
}

#[tokio::test(start_paused = true)]
async fn a_cursor_in_the_oldest_bucket_of_a_full_cache_sheds() {
    let rig = Rig::new(small_cache().write_off(false));
    let mut stuck = rig.call();
    rig.serve(8, 1).await;
    assert!(!rig.now().under_pressure());
    rig.serve(1, 1).await;
    assert!(rig.now().under_pressure());
    assert_eq!(rig.call().state(), State::Refused(Reason::Backpressure));
    stuck.succeed();
    assert_eq!((rig.now().under_pressure(), rig.call().state()), (false, State::Running));
}

#[tokio::test(start_paused = true)]
async fn age_fills_the_cache_too_and_pressure_defers() {
    let rig = Rig::new(small_cache().write_off(false).max_wait(ms(500)));
    let mut stuck = rig.call();
    advance(1_000).await;
    assert!(!rig.now().under_pressure());
    advance(1).await;
    let mut refused = rig.call();
    advance(400).await;
    let mut deferred = rig.call();
    advance(100).await;
    assert_eq!((refused.state(), deferred.state()), (State::Refused(Reason::Backpressure), State::Waiting));
    stuck.succeed();
    assert_eq!(deferred.state(), State::Running);
}

#[tokio::test(start_paused = true)]
async fn an_overtaken_call_is_written_off_and_not_sampled() {
    let rig = Rig::new(small_cache().samples_per_group(1).statistics_groups(1));
    let mut stuck = rig.call();
    rig.serve(100, 5).await;
    assert_eq!((rig.now().in_flight(), rig.now().written_off(), rig.now().rejected_total()), (0, 1, 0));
    stuck.succeed();
    assert_eq!((rig.now().written_off(), rig.now().mean_service_time()), (0, Some(ms(5))));
    assert_eq!(rig.now().calls(Outcome::Success), 101);
}

#[tokio::test(start_paused = true)]
async fn by_default_a_stuck_call_causes_no_refusal_at_any_pace() {
    for pause_ms in [0, 700, 20_000, 100_000] {
        let rig = Rig::new(IssConfig::builder());
        let _stuck = rig.call();
        for _ in 0..200 {
            rig.serve(1, 5).await;
            advance(pause_ms).await;
        }
        assert_eq!((rig.now().written_off(), rig.now().rejected_total()), (1, 0), "{pause_ms} ms apart");
    }
}

#[tokio::test(start_paused = true)]
async fn one_trial_per_bucket_span_passes_and_its_success_lets_waiters_in() {
    let rig = Rig::new(small_cache().threshold_range(3, 3).max_wait(ms(5_000)));
    let _hung = rig.calls(3);
    advance(1_001).await;
    let mut calls = rig.calls(4);
    assert_eq!(states(&mut calls), [State::Running, State::Waiting, State::Waiting, State::Waiting]);
    calls[0].end(Err("still down".into()));
    advance(99).await;
    assert_eq!(states(&mut calls[1..]), [State::Waiting; 3]);
    advance(1).await;
    assert!(calls[1].future.is_woken());
    assert_eq!(states(&mut calls[1..]), [State::Running, State::Waiting, State::Waiting]);
    calls[1].succeed();
    assert!(calls[2].future.is_woken() && calls[3].future.is_woken());
    assert_eq!((states(&mut calls[2..]), rig.now().written_off()), (vec![State::Running; 2], 3));
}

#[tokio::test(start_paused = true)]
async fn a_fixed_threshold_is_strict() {
    let rig = Rig::new(small_cache().fixed_threshold(2));
    let _stuck = rig.call();
    rig.serve(20, 1).await;
    assert_eq!((rig.now().written_off(), rig.now().in_flight(), rig.now().under_pressure()), (1, 1, false));
    let _second = rig.call();
    assert_eq!(rig.call().state(), State::Refused(Reason::QueueFull));
    advance(2_000).await;
    assert_eq!(rig.call().state(), State::Refused(Reason::Backpressure));
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_counts_written_off_calls() {
    let rig = Rig::new(small_cache().ceiling(3));
    let _stuck = rig.calls(2);
    rig.serve(20, 1).await;
    let mut calls = rig.calls(2);
    assert_eq!(
        (rig.now().written_off(), states(&mut calls)),
        (2, vec![State::Running, State::Refused(Reason::Ceiling)])
    );
}

#[tokio::test(start_paused = true)]
async fn retry_hints_follow_the_load_and_are_spread() {
    let mut shortest = Vec::new();
    for service_ms in [10, 100] {
        let rig = Rig::new(fixed(1).queue_capacity(20));
        rig.serve(20, service_ms).await;
        let _backlog = rig.calls(21);
        let mut hints: Vec<_> =
            rig.calls(10).into_iter().map(|call| call.rejection.unwrap().retry_after()).collect();
        hints.sort();
        hints.dedup();
        assert!(
            hints.len() == 10 && hints[0] >= ms(20 * service_ms) && hints[9] > hints[0] * 5 / 4,
            "{hints:?}"
        );
        shortest.push(hints[0]);
    }
    assert!(shortest[1] > shortest[0] * 5);
}

#[tokio::test(start_paused = true)]
async fn a_stated_cache_keeps_the_healthy_path_and_still_presses() {
    let config = || IssConfig::builder().cache_span(ms(1_000)).max_wait(Duration::ZERO);
    for config in [config(), config().cache_capacity(5_000), config().write_off(false)] {
        let work = |millis: u64| tokio::time::sleep(ms(millis)).map(Ok::<_, BoxError>);
        let (layer, mut hung) = (layer(config), Vec::new());
        let mut service = layer.layer(service_fn(work));
        for _ in 0..50 {
            service.call(5).await.unwrap();
        }
        hung.extend([service.call(60_000), service.call(60_000)]);
        assert!(hung.iter().all(|call| format!("{call:?}").contains("on_healthy_path: true")));
        advance(1_001).await;
        assert!(layer.handle().snapshot().under_pressure());
        hung.clear();
        let now = layer.handle().snapshot();
        assert_eq!((now.under_pressure(), now.in_flight(), now.written_off()), (false, 0, 0));
    }
}
