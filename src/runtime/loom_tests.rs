//! Every interleaving of the code that locks and wakes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_core::Stream;
use loom::sync::Notify;
use loom::thread;
use tokio::time::Instant;

use super::{Admission, Drain, Labels, ListenerBuilder, Pass, Permit, Shared, Waiter};
use crate::config::{IssConfig, IssConfigBuilder};
use crate::outcome::Outcome;

struct Unpark(Notify);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// A lost wake-up shows as a deadlock, which loom reports.
fn block_on<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    loop {
        // A new waker each time, so that a stale one is not enough.
        let unpark = Arc::new(Unpark(Notify::new()));
        if let Poll::Ready(value) = poll(&mut Context::from_waker(&Waker::from(unpark.clone()))) {
            return value;
        }
        unpark.0.wait();
    }
}

fn one_slot() -> IssConfigBuilder {
    IssConfig::builder().fixed_threshold(1).max_wait(Duration::MAX).cache_span(Duration::MAX)
}

fn arrive(shared: &Arc<Shared>) -> Admission {
    shared.arrive(Labels::default(), None)
}

fn permit(shared: &Arc<Shared>) -> Permit {
    let Admission::Admitted(permit) = arrive(shared) else { panic!("no room") };
    permit
}

fn waiter(shared: &Arc<Shared>) -> Waiter {
    let Admission::Queued(waiter) = arrive(shared) else { panic!("not queued") };
    waiter
}

fn model(config: fn() -> IssConfigBuilder, run: fn(&Arc<Shared>)) {
    loom::model(move || {
        let shared = Shared::new(config().build().unwrap());
        run(&shared);
        let now = shared.snapshot();
        assert_eq!((now.in_flight(), now.waiting()), (0, 0));
    });
}

#[test]
fn two_arrivals_never_share_the_last_slot() {
    model(
        || one_slot().max_wait(Duration::ZERO),
        |shared| {
            let other = shared.clone();
            let racer = thread::spawn(move || arrive(&other));
            let answers = [arrive(shared), racer.join().unwrap()];
            assert_eq!(answers.iter().filter(|answer| matches!(answer, Admission::Admitted(_))).count(), 1);
        },
    );
}

#[test]
fn an_arrival_that_races_a_release_gets_the_slot() {
    model(one_slot, |shared| {
        let running = permit(shared);
        let release = thread::spawn(move || drop(running));
        if let Admission::Queued(mut waiter) = arrive(shared) {
            block_on(|cx| waiter.poll(cx)).unwrap();
        }
        release.join().unwrap();
        assert_eq!(shared.snapshot().calls(Outcome::Cancelled), 2);
    });
}

#[test]
fn a_grant_that_races_a_cancel_passes_on() {
    model(one_slot, |shared| {
        let (running, leaving, mut next) = (permit(shared), waiter(shared), waiter(shared));
        let threads = [thread::spawn(move || drop(running)), thread::spawn(move || drop(leaving))];
        block_on(|cx| next.poll(cx)).unwrap();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(shared.snapshot().calls(Outcome::Cancelled), 3);
    });
}

#[test]
fn a_raised_threshold_wakes_a_waiter() {
    model(one_slot, |shared| {
        let (_running, mut waiter, other) = (permit(shared), waiter(shared), shared.clone());
        let raise = thread::spawn(move || other.reconfigure(one_slot().fixed_threshold(2).build().unwrap()));
        block_on(|cx| waiter.poll(cx)).unwrap();
        raise.join().unwrap().unwrap();
    });
}

#[test]
fn the_last_call_wakes_a_drain() {
    model(one_slot, |shared| {
        let running = permit(shared);
        let release = thread::spawn(move || drop(running));
        let mut drain = Drain::begin(shared.clone());
        block_on(|cx| Pin::new(&mut drain).poll(cx));
        assert_eq!(shared.snapshot().in_flight(), 0);
        release.join().unwrap();
    });
}

#[test]
fn a_record_wakes_a_lossless_listener_and_its_reading_wakes_a_waiter() {
    model(
        || one_slot().event_capacity(1).event_gap_timeout(Duration::MAX),
        |shared| {
            let mut events = ListenerBuilder::new(shared.clone()).lossless().events().unwrap();
            let (running, mut waiter) = (permit(shared), waiter(shared));
            let listener =
                thread::spawn(move || (block_on(|cx| Pin::new(&mut events).poll_next(cx)), events));
            drop(running);
            let _granted = block_on(|cx| waiter.poll(cx)).unwrap();
            assert_eq!(listener.join().unwrap().0.unwrap().position(), 1);
        },
    );
}

/// A call in this lane, or an ordinary one if the lane cannot be had. Times are fixed, for loom's sake.
fn express(shared: &Arc<Shared>, lane: usize, now: Instant) -> Result<Pass, Box<Admission>> {
    shared.pass_for(lane, now).ok_or_else(|| Box::new(arrive(shared)))
}

fn open_lanes(shared: &Shared) -> Instant {
    let mut state = shared.lock_beside_lanes();
    while !shared.express.is_open() {
        shared.consider_express(&mut state, Some(1));
    }
    Instant::now()
}

fn with_lanes() -> IssConfigBuilder {
    IssConfig::builder().fixed_threshold(1).max_wait(Duration::MAX)
}

#[test]
fn two_lanes_never_share_the_last_slot() {
    model(
        || with_lanes().max_wait(Duration::ZERO),
        |shared| {
            let (now, other) = (open_lanes(shared), shared.clone());
            let racer = thread::spawn(move || express(&other, 1, now));
            let answers = [express(shared, 0, now), racer.join().unwrap()];
            let ordinary = answers.iter().filter_map(|answer| answer.as_ref().err());
            let refused = ordinary.filter(|admission| matches!(***admission, Admission::Refused(_)));
            assert_eq!(refused.count(), 1);
        },
    );
}

#[test]
fn a_call_that_leaves_its_lane_during_a_recall_is_counted_once_and_frees_its_slot() {
    // The later end also hands in the batch.
    for late in [Duration::ZERO, Duration::from_secs(1)] {
        loom::model(move || {
            let shared = Shared::new(with_lanes().build().unwrap());
            let now = open_lanes(&shared);
            express(&shared, 0, now).unwrap().succeed_at(now);
            let mut pass = express(&shared, 0, now + late).unwrap();
            let leaving = thread::spawn(move || pass.succeed_at(now + late));
            if let Admission::Queued(mut waiter) = arrive(&shared) {
                block_on(|cx| waiter.poll(cx)).unwrap();
            }
            leaving.join().unwrap();
            let now = shared.snapshot();
            assert_eq!(
                (now.calls(Outcome::Success), now.calls(Outcome::Cancelled), now.in_flight()),
                (2, 1, 0)
            );
        });
    }
}
