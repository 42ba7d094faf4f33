//! When refusals begin and end, and how long a call can wait.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::time::{Duration, sleep};
use tower_iss::{IssConfig, IssConfigBuilder, Reason};

use crate::rig::{Rig, State, advance, fixed, ms};
use crate::traffic::{Fate, Fates, Site, closed_loop, handler, pool, stream, using};

/// Three times the capacity of a pool, from the fifth second.
async fn flood(config: IssConfigBuilder, seconds: u32, patience_ms: u64) -> Fates {
    let pool = pool(8);
    let flood = stream("/", 1_000, 5..5 + seconds, using(&pool, 20)).leaving_after(patience_ms);
    let [_, flood] =
        Site::new(config.build().unwrap()).run([stream("/", 200, 0..20, using(&pool, 20)), flood]).await;
    flood
}

fn first_refusal(calls: &Fates) -> Option<f64> {
    calls
        .0
        .iter()
        .filter(|fate| fate.refused)
        .map(|fate| fate.at + fate.latency.as_secs_f64())
        .reduce(f64::min)
}

#[tokio::test(start_paused = true)]
async fn refusals_begin_when_a_growing_backlog_is_older_than_a_burst() {
    // Two calls in three add to the backlog, so it ages two thirds of a second each second.
    for (config, burst) in [(IssConfig::builder(), 2.0), (IssConfig::builder().burst(ms(5_000)), 5.0)] {
        let began = first_refusal(&flood(config, 12, 60_000).await).unwrap() - 5.0;
        assert!((burst..1.7 * burst).contains(&began), "{began} s for a burst of {burst} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_ends_before_that_is_served_in_full() {
    flood(IssConfig::builder(), 2, 60_000).await.assert_all_served();
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_end_patience_sooner() {
    assert!(first_refusal(&flood(IssConfig::builder(), 12, 500).await).unwrap() < 6.2);
}

#[tokio::test(start_paused = true)]
async fn a_stated_wait_is_the_longest_that_a_call_spends_in_the_layer() {
    for max_wait in [0, 100, 700].map(ms) {
        let (site, pool) = (Site::new(IssConfig::builder().max_wait(max_wait).build().unwrap()), pool(8));
        let starts = Arc::new(Mutex::new(HashMap::new()));
        let (work, noted) = (using(&pool, 20), starts.clone());
        let flood = handler(move |at, random| {
            noted.lock().unwrap().insert(random.to_bits(), at);
            work(at, random)
        });
        let [_, calls] =
            site.run([stream("/", 200, 0..5, using(&pool, 20)), stream("/", 1_200, 5..15, flood)]).await;
        let starts = starts.lock().unwrap();
        let wait = |fate: &Fate| match starts.get(&fate.random.to_bits()) {
            Some(started) => Duration::from_secs_f64((started - fate.at).max(0.0)),
            None => fate.latency,
        };
        let longest = calls.0.iter().map(wait).max().unwrap();
        assert!(longest <= max_wait + ms(2) && calls.refused() > 4_000, "{longest:?}, {}", calls.refused());
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_lets_its_first_waiter_in_unless_its_capacity_is_stated() {
    for (config, refused) in
        [(IssConfig::builder(), false), (IssConfig::builder().queue_capacity(10_000), true)]
    {
        let rig = Rig::new(config);
        rig.serve(100, 10).await;
        let calls = rig.calls(12_000);
        assert_eq!((rig.now().waiting(), rig.now().rejected(Reason::QueueFull) > 0), (10_000, refused));
        drop(calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_limit_is_never_passed_and_refuses_after_a_minute_at_the_latest() {
    let rig = Rig::new(fixed(1).cache_span(ms(600_000)));
    let (_running, mut waiter) = (rig.call(), rig.call());
    advance(59_999).await;
    assert_eq!(waiter.state(), State::Waiting);
    advance(1).await;
    assert_eq!(waiter.state(), State::Refused(Reason::WaitedTooLong));
}

#[tokio::test(start_paused = true)]
async fn behind_a_stated_limit_a_flood_is_shed_and_a_load_test_is_not() {
    let flooded = flood(fixed(10), 12, 60_000).await.within(10.0..17.0);
    assert!(flooded.refused() > 4_000 && flooded.percentile(99) < ms(100));
    let [calls] = Site::new(fixed(10).build().unwrap())
        .run([closed_loop("/", 2_000, 0..20, using(&pool(8), 20))])
        .await;
    calls.assert_all_served();
}

#[tokio::test(start_paused = true)]
async fn refused_callers_who_come_straight_back_do_not_keep_the_shedding_going() {
    let pool = pool(8);
    let streams = [
        stream("/", 80, 0..4, using(&pool, 30)),
        closed_loop("/", 256, 4..24, using(&pool, 30)),
        stream("/", 800, 6..10, using(&pool, 30)),
    ];
    let [_, load_test, _] = Site::server().run(streams).await;
    assert!(load_test.refused() > 0);
    load_test.within(15.0..24.0).assert_all_served();
}

#[tokio::test(start_paused = true)]
async fn a_load_test_rides_out_a_stall() {
    let (site, pool) = (Site::server(), pool(8));
    let stall = async {
        site.until(8.0).await;
        let _all = pool.acquire_many(8).await;
        sleep(ms(3_000)).await;
    };
    let streams = [stream("/", 80, 0..4, using(&pool, 30)), closed_loop("/", 256, 4..20, using(&pool, 30))];
    tokio::join!(site.run(streams), stall).0[1].assert_all_served();
}

#[tokio::test(start_paused = true)]
async fn a_load_test_changes_neither_the_usual_latency_nor_the_next_flood() {
    let mut p99 = Vec::new();
    for connections in [0, 20, 45, 256] {
        let (site, pool) = (Site::server(), pool(8));
        let streams = [
            stream("/", 80, 0..4, using(&pool, 30)),
            closed_loop("/", connections, 4..40, using(&pool, 30)),
            stream("/", 800, 40..55, using(&pool, 30)),
        ];
        let [.., flood] = site.run(streams).await;
        let usual = site.handle().snapshot().routes()[0].usual_latency().unwrap();
        assert!((ms(27)..ms(35)).contains(&usual), "{usual:?} after {connections} connections");
        p99.push(flood.within(46.0..55.0).percentile(99));
    }
    assert!(p99.iter().all(|after| *after < p99[0].mul_f64(1.5)), "{p99:?}");
}
