//! Calls on several threads, with cancels, panics, hangs, jobs and changes of settings.

#[path = "support/allocator.rs"]
mod allocator;

use std::collections::VecDeque;
use std::future::pending;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::task::yield_now;
use tower::{BoxError, Layer, Service, service_fn};
use tower_iss::{Class, Event, IssConfig, IssLayer, Outcome, PlainRequest, Priority, Tenant};

const ROUNDS: u64 = 10;
const CALLERS: u64 = 40;

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Answer,
    Yield,
    Fail,
    Panic,
    Hang,
    Urgent(u8),
}

impl PlainRequest for Work {}

async fn serve(work: Work) -> Result<(), BoxError> {
    match work {
        Work::Answer => {}
        Work::Yield | Work::Urgent(_) => yield_now().await,
        Work::Fail => return Err("failed".into()),
        // Unwinds like a panic, without the message.
        Work::Panic => resume_unwind(Box::new(())),
        Work::Hang => pending().await,
    }
    Ok(())
}

fn classify(work: &Work) -> Class {
    let Work::Urgent(tenant) = work else { return Class::new() };
    Class::new().priority(Priority::High).tenant(Tenant::new(tenant.to_string())).group("urgent")
}

fn random_config(rng: &mut SmallRng) -> IssConfig {
    let builders =
        [IssConfig::builder(), IssConfig::builder().fixed_threshold(16), IssConfig::classic().into_builder()];
    let builder =
        builders.choose(rng).unwrap().clone().max_wait(Duration::from_millis(rng.random_range(0..3)));
    builder.queue_capacity(rng.random_range(0..64)).shadow(rng.random_bool(0.1)).build().unwrap()
}

/// Gives the calls that took the healthy path, of one in a hundred that it looks at.
async fn caller(layer: IssLayer, seed: u64, calls: u64) -> u64 {
    let mut healthy = 0;
    let (handle, mut rng) = (layer.handle(), SmallRng::seed_from_u64(seed));
    let (mut service, mut hung) = (layer.classify(classify).layer(service_fn(serve)), VecDeque::new());
    for number in 0..calls {
        let work = match rng.random_range(0..10_000) {
            0..2 => Work::Hang,
            2..12 => Work::Panic,
            12..500 => Work::Fail,
            500..1_000 => Work::Urgent(rng.random()),
            1_000..2_000 => Work::Yield,
            _ => Work::Answer,
        };
        let call = service.call(work);
        healthy += u64::from(number % 100 == 0 && format!("{call:?}").contains("on_healthy_path: true"));
        let mut call = Box::pin(AssertUnwindSafe(call).catch_unwind());
        match rng.random_range(0..50) {
            _ if work == Work::Hang => {
                hung.extend((&mut call).now_or_never().is_none().then_some((number, call)))
            }
            0 => drop(call),
            1 => drop(call.now_or_never()),
            _ => drop(call.await),
        }
        if hung.front().is_some_and(|(since, _)| number > since + 500) {
            hung.pop_front();
        }
        match rng.random_range(0..10_000) {
            0 => handle.reconfigure(random_config(&mut rng)).unwrap(),
            1..5 => drop(handle.submit(serve(if rng.random() { Work::Yield } else { Work::Panic }))),
            _ => {}
        }
    }
    healthy
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_is_left_and_the_counters_add_up() {
    soak(2_500, false).await;
    soak(2_500, true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
#[ignore = "`.ci/long` runs it"]
async fn the_same_after_ten_million_calls() {
    soak(25_000, false).await;
    soak(25_000, true).await;
}

/// A listener sends every call through the lock.
async fn soak(calls_each: u64, is_recorded: bool) {
    let layer = IssLayer::default();
    let handle = layer.handle();
    let count = |(records, _), event| match event {
        Event::Call(record) => (records + 1, record.position()),
        Event::Missed(ref missed) => (records + missed.records(), event.position()),
        _ => (records, event.position()),
    };
    let in_order = move |seen: (u64, u64), event: Event| {
        assert!(event.position() > seen.1);
        std::future::ready(count(seen, event))
    };
    let listener = is_recorded.then(|| tokio::spawn(handle.events().fold((0, 0), in_order)));
    let (mut live_bytes, mut healthy) = (Vec::new(), 0);
    for round in 0..ROUNDS {
        let callers = (0..CALLERS)
            .map(|number| tokio::spawn(caller(layer.clone(), round * CALLERS + number, calls_each)));
        healthy += 100 * futures::future::try_join_all(callers).await.unwrap().iter().sum::<u64>();
        live_bytes.push(allocator::live_bytes());
    }
    tokio::time::timeout(Duration::from_secs(60), handle.drain()).await.expect("work is left");

    let now = handle.snapshot();
    assert_eq!(
        [now.in_flight(), now.waiting(), now.written_off(), now.jobs_running(), now.jobs_waiting()],
        [0; 5]
    );
    let ended = [Outcome::Success, Outcome::Failure, Outcome::Overload, Outcome::Cancelled]
        .map(|outcome| now.calls(outcome));
    let calls = ROUNDS * CALLERS * calls_each;
    assert_eq!(ended.iter().sum::<u64>() + now.rejected_total(), calls);
    assert!(ended[0] > calls / 10 && now.rejected_total() > 0, "{now:?}");
    assert!(live_bytes[9] - live_bytes[2] < 2_000_000, "{live_bytes:?}");
    let Some(listener) = listener else { return assert!(healthy > calls / 20, "{healthy} of {calls}") };
    // A call that was cancelled while it waited has no record.
    let (records, _) = listener.await.unwrap();
    assert!(
        (ended[..3].iter().sum()..=ended.iter().sum()).contains(&records),
        "{records} records for {ended:?}"
    );
}
