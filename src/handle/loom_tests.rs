//! Every interleaving of the code that locks and wakes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_core::Stream;
use loom::sync::Notify;
use loom::thread::{Builder, JoinHandle};

use super::listener::ListenerBuilder;
use crate::config::{IssConfig, IssConfigBuilder};
use crate::engine::Address;
use crate::runtime::scope::Side;
use crate::runtime::{self, CallRequest, Drain, LocalArc, NoSlot, Permit, WaitingCall, ask};
use crate::types::{Outcome, Reason};

type Shared = LocalArc<runtime::Shared>;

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

/// loom's own stacks are too small for a build that is hardly optimised.
fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 15).spawn(run).unwrap()
}

fn one_slot() -> IssConfigBuilder {
    IssConfig::builder().fixed_threshold(1).max_wait(Duration::MAX).cache_span(Duration::MAX)
}

fn begin_in_cell(thread: usize, shared: &Shared) -> Option<Permit> {
    Permit::in_cell(shared, thread, shared.clock().instant_of(0).unwrap(), &Address::default(), Side::Server)
}

fn arrive_on(thread: usize, shared: &Shared) -> Result<Permit, NoSlot> {
    match begin_in_cell(thread, shared) {
        Some(permit) => Ok(permit),
        None => ask(shared, thread, 0, &CallRequest::default(), None).map(Option::unwrap),
    }
}

fn arrive(shared: &Shared) -> Result<Permit, NoSlot> {
    arrive_on(0, shared)
}

fn permit(shared: &Shared) -> Permit {
    arrive(shared).unwrap()
}

fn waiter(shared: &Shared) -> WaitingCall {
    let Err(NoSlot::Queued(waiter)) = arrive(shared) else { panic!("not queued") };
    waiter
}

fn model(config: fn() -> IssConfigBuilder, run: fn(&Shared)) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(3), 10_000);
    let check = move || {
        let shared = LocalArc::new(runtime::Shared::new(config().build().unwrap(), std::time::UNIX_EPOCH));
        // Two threads that made one stripe at once would block where loom cannot see it.
        assert!((0..2).all(|thread| begin_in_cell(thread, &shared).is_none()));
        run(&shared);
        let now = shared.snapshot();
        assert_eq!((now.in_flight(), now.waiting()), (0, 0));
    };
    model.check(move || spawn(check).join().unwrap());
}

#[test]
fn two_arrivals_never_share_the_last_slot() {
    model(
        || one_slot().max_wait(Duration::ZERO),
        |shared| {
            let other = shared.clone();
            let racer = spawn(move || arrive(&other));
            let answers = [arrive(shared), racer.join().unwrap()];
            assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 1);
        },
    );
}

#[test]
fn an_arrival_that_races_a_release_gets_the_slot() {
    model(one_slot, |shared| {
        let running = permit(shared);
        let release = spawn(move || drop(running));
        if let Err(NoSlot::Queued(mut waiter)) = arrive(shared) {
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
        let threads = [spawn(move || drop(running)), spawn(move || drop(leaving))];
        block_on(|cx| next.poll(cx)).unwrap();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(shared.snapshot().calls(Outcome::Cancelled), 3);
    });
}

#[test]
fn a_raised_threshold_wakes_a_waiter() {
    model(one_slot, |shared| {
        let (_running, mut waiter, other) = (permit(shared), waiter(shared), shared.clone());
        let raise = spawn(move || other.reconfigure(one_slot().fixed_threshold(2).build().unwrap()));
        block_on(|cx| waiter.poll(cx)).unwrap();
        raise.join().unwrap().unwrap();
    });
}

#[test]
#[cfg(feature = "redis-1")]
fn neither_a_reload_nor_a_fleets_share_undoes_the_other() {
    use crate::engine::{Allotment, LimitId};

    let config = || IssConfig::builder().tenant_fleet_max_in_flight(12);
    model(config, |shared| {
        let other = shared.clone();
        let share = spawn(move || other.allot(Allotment { other_tenants: Some(3), ..Allotment::default() }));
        shared.reconfigure(shared.config().into_builder().max_workers(7).build().unwrap()).unwrap();
        share.join().unwrap();
        let cap = LimitId::Tenant((&crate::types::Tenant::new("acme")).into());
        let now =
            shared.read(|engine| (engine.config().max_workers, engine.traffic.limits().limit(cap).size));
        assert_eq!(now, (7, 3));
    });
}

#[test]
fn the_last_call_wakes_a_drain() {
    model(one_slot, |shared| {
        let running = permit(shared);
        let release = spawn(move || drop(running));
        let mut drain = Drain::begin(shared.arc().clone(), 0);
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
            let mut events = ListenerBuilder::new(shared.arc().clone()).lossless().events().unwrap();
            let (running, mut waiter) = (permit(shared), waiter(shared));
            let listener = spawn(move || (block_on(|cx| Pin::new(&mut events).poll_next(cx)), events));
            drop(running);
            let _granted = block_on(|cx| waiter.poll(cx)).unwrap();
            assert_eq!(listener.join().unwrap().0.unwrap().position(), 1);
        },
    );
}

/// Has the route measured, and gives a call that has begun in a cell without the lock.
fn in_cell(shared: &Shared) -> Permit {
    let begin = || arrive_on(1, shared).unwrap();
    (0..9).for_each(|_| succeed(begin()));
    let permit = begin();
    assert!(permit.is_in_cell());
    permit
}

fn succeed(mut permit: Permit) {
    permit.end_at(permit.shared().clock().instant_of(1).unwrap(), Outcome::Success.into());
}

#[test]
fn a_call_that_ends_in_its_cell_as_the_layer_closes_frees_its_slot() {
    model(IssConfig::builder, |shared| {
        let running = in_cell(shared);
        let ending = spawn(move || succeed(running));
        shared.reconfigure(one_slot().build().unwrap()).unwrap();
        if let Err(NoSlot::Queued(mut waiter)) = arrive(shared) {
            block_on(|cx| waiter.poll(cx)).unwrap();
        }
        ending.join().unwrap();
        assert_eq!(shared.snapshot().calls(Outcome::Success), 10);
    });
}

#[test]
fn calls_that_race_a_brake_are_all_counted() {
    model(IssConfig::builder, |shared| {
        let running = in_cell(shared);
        // With these the route is 16 beyond its allowance of 1, so the next call brakes it.
        let mut held = Vec::from_iter((0..17).map(|_| arrive(shared)));
        held.retain(Result::is_ok);
        let other = shared.clone();
        let racer = spawn(move || {
            succeed(running);
            arrive_on(1, &other)
        });
        let answers = [arrive(shared), racer.join().unwrap()];
        let admitted = held.len() + answers.iter().filter(|answer| answer.is_ok()).count();
        let now = shared.snapshot();
        assert_eq!(
            (now.bottlenecks().len(), now.in_flight(), now.calls(Outcome::Success)),
            (1, admitted, 10)
        );
    });
}

#[test]
fn a_call_that_races_a_drain_is_refused_or_waited_for() {
    model(IssConfig::builder, |shared| {
        succeed(in_cell(shared));
        let other = shared.clone();
        let racer = spawn(move || arrive_on(1, &other));
        let mut drain = Drain::begin(shared.arc().clone(), 0);
        let is_drained = Pin::new(&mut drain).poll(&mut Context::from_waker(Waker::noop())).is_ready();
        match racer.join().unwrap() {
            Err(NoSlot::Refused(rejection)) => assert_eq!(rejection.reason(), Reason::Draining),
            _ => assert!(!is_drained),
        }
        block_on(|cx| Pin::new(&mut drain).poll(cx));
    });
}
