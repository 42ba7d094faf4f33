//! The stream of calls: its order, gaps, replay and form.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::{FutureExt, Stream, StreamExt};
use tokio::time::Instant;
use tower_iss::{Class, Event, IssConfig, Outcome, Priority, Tenant};

use crate::rig::{Rig, advance, fixed, ms};

/// The events that are ready, in a short form.
pub(crate) fn ready(events: &mut (impl Stream<Item = Event> + Unpin)) -> Vec<String> {
    std::iter::from_fn(|| tokio::task::unconstrained(events.next()).now_or_never().flatten())
        .map(|event| brief(&event))
        .collect()
}

pub(crate) fn brief(event: &Event) -> String {
    match event {
        Event::Call(record) => {
            format!("{}{}", record.sequence(), if record.is_late() { " late" } else { "" })
        }
        Event::Gap(gap) => format!("gap {:?}", gap.sequences()),
        Event::Missed(missed) => format!("missed {}", missed.records()),
        _ => unreachable!(),
    }
}

#[tokio::test(start_paused = true)]
async fn records_come_in_admission_order_however_calls_end() {
    let rig = Rig::new(fixed(3));
    let mut events = rig.handle.events();
    let (mut first, mut panicking, cancelled) = (rig.call(), rig.call(), rig.call());
    let mut last = rig.call_as(Class::new().group("g").priority(Priority::High).tenant(Tenant::new("t")));
    advance(10).await;
    drop(cancelled);
    panicking.panic();
    advance(5).await;
    last.succeed();
    assert!(ready(&mut events).is_empty());
    first.end(Err("no".into()));
    let records: Vec<_> = events
        .take(4)
        .map(|event| if let Event::Call(record) = event { record } else { panic!() })
        .collect()
        .await;
    let outcomes =
        [(1, Outcome::Failure), (2, Outcome::Failure), (3, Outcome::Cancelled), (4, Outcome::Success)];
    assert_eq!(Vec::from_iter(records.iter().map(|record| (record.sequence(), record.outcome()))), outcomes);
    let last = &records[3];
    assert_eq!(
        (last.group(), last.priority(), last.tenant()),
        (Some("g"), Priority::High, Some(&Tenant::new("t")))
    );
    assert_eq!((last.wait(), last.service_time()), (ms(10), ms(5)));
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_becomes_a_gap_with_no_traffic_and_is_reported_late() {
    let (rig, began) = (Rig::new(IssConfig::builder()), Instant::now());
    let (mut events, mut hung) = (rig.handle.events(), rig.call());
    rig.serve(1, 0).await;
    let gap = events.next().await.unwrap();
    assert_eq!((brief(&gap), gap.position(), began.elapsed()), ("gap 1..=1".into(), 1, ms(10_000)));
    hung.succeed();
    let rest: Vec<_> = events.take(2).map(|event| (brief(&event), event.position())).collect().await;
    assert_eq!(rest, [("2".into(), 2), ("1 late".into(), 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_becomes_a_gap_at_the_bound() {
    let rig = Rig::new(IssConfig::builder());
    let (mut events, _hung) = (rig.handle.events(), rig.call());
    (0..9_999).for_each(|_| rig.call().succeed());
    assert!(ready(&mut events).is_empty());
    rig.call().succeed();
    let delivered = ready(&mut events);
    assert_eq!((delivered.len(), &*delivered[0], &*delivered[10_000]), (10_001, "gap 1..=1", "10001"));
}

#[tokio::test(start_paused = true)]
async fn calls_from_before_a_listener_came_are_no_gap() {
    let rig = Rig::new(IssConfig::builder());
    let mut earlier = rig.call();
    let mut events = rig.handle.events();
    rig.serve(1, 1).await;
    earlier.succeed();
    assert_eq!(ready(&mut events), ["2"]);
}

#[tokio::test(start_paused = true)]
async fn retention_keeps_records_for_replay() {
    let rig = Rig::new(IssConfig::builder().event_retention(ms(1_000)));
    rig.serve(2, 1).await;
    advance(900).await;
    rig.serve(2, 1).await;
    let replay = |position| ready(&mut rig.handle.listener().replay_from(position).events().unwrap());
    assert_eq!(replay(2), ["2", "3", "4"]);
    assert!(replay(5).is_empty() && ready(&mut rig.handle.events()).is_empty());
    advance(200).await;
    assert_eq!(replay(1), ["missed 2", "3", "4"]);
    assert_eq!(replay(u64::MAX), ["missed 2", "3", "4"]);
    assert_eq!(ready(&mut rig.handle.listener().replay_all().events().unwrap()), ["3", "4"]);
}

#[tokio::test(start_paused = true)]
async fn an_always_ready_stream_lets_a_sibling_task_run() {
    for keep in [true, false] {
        let (rig, sibling_ran) = (Rig::new(IssConfig::builder()), Arc::new(AtomicBool::new(false)));
        let mut events =
            rig.handle.listener().filter(move |record| keep || record.sequence() == 10_000).events().unwrap();
        (0..10_000).for_each(|_| rig.call().succeed());
        let flag = sibling_ran.clone();
        tokio::spawn(async move { flag.store(true, SeqCst) });
        while events.next().await.unwrap().position() < 10_000 {}
        assert!(sibling_ran.load(SeqCst));
    }
}

#[tokio::test(start_paused = true)]
async fn events_serialise_in_format_version_1() {
    let stored: Vec<_> = include_str!("../fixtures/events-v1.jsonl").lines().collect();
    for line in &stored {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Event>(line).unwrap()).unwrap(), *line);
    }
    let rig = Rig::new(IssConfig::builder());
    let (mut events, hung) = (rig.handle.events(), rig.call());
    let mut call =
        rig.call_as(Class::new().group("/reports").priority(Priority::High).tenant(Tenant::new("acme")));
    advance(5).await;
    call.succeed();
    advance(20_000).await;
    let gap = events.next().await;
    drop(hung);
    let made =
        [gap, events.next().await, events.next().await].map(|event| serde_json::to_string(&event).unwrap());
    assert_eq!(made, stored[..3]);
}
