//! Slow, lossless, remote and backup listeners.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tower_iss::{Batches, IssConfig, IssConfigBuilder, Reason};

use crate::events::{brief, ready};
use crate::rig::{Rig, State, advance, states};

fn small_log() -> IssConfigBuilder {
    IssConfig::builder().event_capacity(10).cache_buckets(5)
}

async fn next_batch(batches: &mut Batches) -> Vec<String> {
    batches.next().await.unwrap_or_default().iter().map(brief).collect()
}

#[tokio::test(start_paused = true)]
async fn a_slow_listener_is_told_what_it_missed() {
    let rig = Rig::new(small_log());
    let mut events = rig.handle.events();
    rig.serve(100, 1).await;
    assert_eq!(ready(&mut events)[..2], ["missed 90", "91"]);
}

#[tokio::test(start_paused = true)]
async fn a_lossless_listener_presses_with_no_trial_until_it_reads() {
    let rig = Rig::new(small_log().max_wait(Duration::MAX));
    let mut events = rig.handle.listener().lossless().events().unwrap();
    rig.serve(7, 1).await;
    let mut calls = rig.calls(4);
    assert_eq!(states(&mut calls[2..]), [State::Running, State::Waiting], "room is reserved at admission");
    calls[..3].iter_mut().for_each(|call| call.succeed());
    advance(3_600_000).await;
    assert_eq!((calls[3].state(), rig.now().under_pressure()), (State::Waiting, true));
    assert_eq!(ready(&mut events), Vec::from_iter((1..=10).map(|sequence| sequence.to_string())));
    assert!(calls[3].future.is_woken());
}

#[tokio::test(start_paused = true)]
async fn dropping_a_lossless_listener_lifts_its_pressure() {
    let rig = Rig::new(small_log().max_wait(Duration::ZERO));
    let events = rig.handle.listener().lossless().events().unwrap();
    rig.serve(10, 1).await;
    assert_eq!(rig.call().state(), State::Refused(Reason::Backpressure));
    drop(events);
    assert_eq!(rig.call().state(), State::Running);
}

#[tokio::test(start_paused = true)]
async fn a_backup_delivers_what_was_not_acknowledged() {
    let rig = Rig::new(IssConfig::builder());
    let mut remote = rig.handle.listener().lossless().batches(100).unwrap();
    rig.serve(4, 1).await;
    assert_eq!(next_batch(&mut remote).await, ["1", "2", "3", "4"]);
    remote.acknowledge(2);
    let mut successor = remote.backup().take_over();
    assert_eq!(next_batch(&mut successor).await, ["3", "4"]);
    rig.serve(1, 1).await;
    assert_eq!(remote.next().await, None);
    drop(remote);
    assert_eq!(next_batch(&mut successor).await, ["5"]);
}

#[tokio::test(start_paused = true)]
async fn only_an_acknowledgement_of_what_was_read_frees_room() {
    let rig = Rig::new(small_log());
    let mut remote = rig.handle.listener().lossless().batches(4).unwrap();
    rig.serve(10, 1).await;
    assert_eq!(next_batch(&mut remote).await, ["1", "2", "3", "4"]);
    assert!(rig.now().under_pressure());
    remote.acknowledge(u64::MAX);
    assert!(!rig.now().under_pressure());
    assert_eq!(next_batch(&mut remote.backup().take_over()).await, ["5", "6", "7", "8"]);
}

#[tokio::test(start_paused = true)]
async fn filtered_records_need_no_acknowledgement() {
    let rig = Rig::new(small_log());
    let mut remote =
        rig.handle.listener().lossless().filter(|record| record.sequence() == 50).batches(4).unwrap();
    for _ in 0..49 {
        rig.serve(1, 1).await;
        assert_eq!(remote.next().now_or_never(), None);
    }
    rig.serve(3, 1).await;
    assert_eq!(next_batch(&mut remote).await, ["50"]);
    assert_eq!(remote.next().now_or_never(), None);
    assert_eq!(next_batch(&mut remote.backup().take_over()).await, ["50"]);
}

#[test]
fn listeners_are_bounded() {
    let handle = Rig::new(IssConfig::builder()).handle;
    let mut kept = Vec::from_iter(std::iter::from_fn(|| handle.listener().lossless().events().ok()));
    assert_eq!(kept.len(), 64);
    kept.extend(std::iter::from_fn(|| handle.listener().events().ok()));
    assert_eq!((kept.len(), handle.events().next().now_or_never()), (4_096, Some(None)));
}
