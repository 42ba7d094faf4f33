//! The right to run, which ends exactly once: when it is dropped.

use std::task::Context;

use super::alarm::Alarm;
use super::cpu::CpuWatch;
use super::shard::Due;
use super::shared::Shared;
use crate::engine::{Ending, GroupId, Grouping, Refusal, Slot};
use crate::local::{self, LocalArc};
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::scope::{Holder, Lender, Scope, Side};
use crate::telemetry::Signal;
use crate::time::Nanos;

/// A slot, held by one call.
#[derive(Debug)]
pub struct Permit {
    shared: LocalArc<Shared>,
    kept: Kept,
    /// The thread that the call began on.
    thread: u8,
    started: Nanos,
    wait: Nanos,
    /// How the call will count when this is dropped. `None` once it has been counted.
    ending: Option<Ending>,
    /// For a call that is being timed, how long it has held its thread so far.
    held: Option<Nanos>,
    side: Side,
    is_overloaded: bool,
    /// Set once the call has awaited a job.
    lender: Option<Lender>,
}

/// Where the call's slot is kept.
#[derive(Clone, Copy, Debug)]
enum Kept {
    InShard { call: u32, group: Option<GroupId> },
    InEngine { key: usize },
}

impl Permit {
    #[inline(always)]
    pub(super) fn in_shard(
        shared: LocalArc<Shared>,
        thread: usize,
        call: u32,
        started: Nanos,
        group: Grouping,
    ) -> Self {
        let group = if let Grouping::Known(group) = group { Some(group) } else { None };
        Self::new(shared, Kept::InShard { call, group }, thread, started, 0)
    }

    pub(super) fn in_engine(shared: LocalArc<Shared>, thread: usize, key: usize, slot: &Slot) -> Self {
        let mut this =
            Self::new(shared, Kept::InEngine { key }, thread, slot.started, slot.started - slot.arrived);
        this.is_overloaded = slot.is_overloaded;
        this
    }

    #[inline(always)]
    fn new(shared: LocalArc<Shared>, kept: Kept, thread: usize, started: Nanos, wait: Nanos) -> Self {
        let held = shared.outside().shards.get(thread).cpu().times_next().then_some(0);
        Self {
            shared,
            kept,
            thread: thread as u8,
            started,
            wait,
            ending: Some(Outcome::Cancelled.into()),
            held,
            side: Side::Server,
            is_overloaded: false,
            lender: None,
        }
    }

    #[inline]
    pub(crate) fn set_side(&mut self, side: Side) {
        self.side = side;
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Whether its route was overloaded when it began.
    pub(crate) fn is_overloaded(&self) -> bool {
        self.is_overloaded
    }

    pub(crate) fn wait(&self) -> Nanos {
        self.wait
    }

    /// The time since the call arrived.
    pub(crate) fn age(&self) -> Nanos {
        self.shared.clock().now().saturating_sub(self.started) + self.wait
    }

    #[inline]
    pub(crate) fn set_ending(&mut self, ending: Ending) {
        self.ending = Some(ending);
    }

    /// Whether the call should give the thread back once before it starts.
    #[inline]
    pub(crate) fn should_yield(&self) -> bool {
        self.cpu(self.thread.into()).asks_for_yield() && !self.shared.outside().switches.is_shadow()
    }

    /// Notes that the inner future has been polled, which ends the timing of its first steps.
    #[inline]
    pub(crate) fn polled(&mut self) {
        if let Some(held) = self.held.take() {
            self.cpu(self.thread.into()).observe(held);
        }
    }

    /// Whether the call may go on waiting for the inner service to be ready. If so, sets `alarm`.
    pub(crate) fn may_wait(&self, alarm: &mut Alarm, cx: &mut Context<'_>) -> bool {
        let (clock, shards) = (self.shared.clock(), self.shared.outside().shards);
        let expires = self.shared.update(|state| {
            let slot = match self.kept {
                Kept::InShard { call, .. } => shards.get(self.thread.into()).slot(&mut state.engine, call),
                Kept::InEngine { key } => state.calls.take_answer(key).and_then(Result::ok),
            };
            slot.map_or(0, |slot| state.engine.view().ready_by(&slot))
        });
        let may_wait = clock.now() < expires;
        clock.instant_of(expires).filter(|_| may_wait).inspect(|instant| alarm.set(*instant, cx));
        may_wait
    }

    /// Refuses the call after all, because the inner service was not ready in time.
    pub(crate) fn give_up(&mut self) -> Option<Rejection> {
        self.ending = None;
        let outside = self.shared.outside();
        let Refusal { rejection, group } = self.shared.update(|state| match self.kept {
            Kept::InShard { call, .. } => {
                let slot = outside.shards.get(self.thread.into()).take(&mut state.engine, call)?;
                Some(state.engine.give_up(&slot))
            }
            Kept::InEngine { key } => state.give_up(key),
        })?;
        outside.telemetry.signal(Signal::Rejected(rejection.reason, group));
        Some(rejection)
    }

    #[inline]
    fn cpu(&self, thread: usize) -> &CpuWatch {
        self.shared.outside().shards.get(thread).cpu()
    }

    #[inline(always)]
    pub(super) fn end_at(&mut self, now: Nanos) {
        let Some(ending) = self.ending.take() else { return };
        let outside = self.shared.outside();
        let group = match self.kept {
            Kept::InShard { call, group } if ending.is_plain() && self.lender.is_none() => {
                let shard = outside.shards.get(self.thread.into());
                match shard.end(now, call, ending.outcome, outside.switches) {
                    Due::NotYet => {}
                    Due::Soon => self.shared.try_hand_in(now, shard),
                    Due::Now => self.shared.hand_in(now, shard),
                }
                group
            }
            _ => self.end_under_lock(now, &ending),
        };
        let service = (ending.outcome == Outcome::Success).then(|| now.saturating_sub(self.started));
        outside.telemetry.ended(group, ending.outcome, Some(self.wait), service);
    }

    #[inline(never)]
    fn end_under_lock(&self, now: Nanos, ending: &Ending) -> Option<GroupId> {
        let shards = self.shared.outside().shards;
        self.shared.update_at(now, |state| {
            self.lender.inspect(|lender| state.jobs.recall(*lender));
            match self.kept {
                Kept::InShard { call, .. } => {
                    let slot = shards.get(self.thread.into()).take(&mut state.engine, call)?;
                    state.engine.finish(&slot, ending, now)
                }
                Kept::InEngine { key } => {
                    shards.get(local::thread()).hand_in(&mut state.engine);
                    state.finish(key, ending)
                }
            }
        })
    }
}

/// Runs a step of the inner service, as the holder of the slot. If that panics, the call has failed
/// and its slot is free.
#[inline(always)]
pub(crate) fn run<T>(permit: &mut Option<Permit>, step: impl FnOnce() -> T) -> T {
    struct FailOnUnwind<'a>(&'a mut Option<Permit>, &'a Scope);

    impl Drop for FailOnUnwind<'_> {
        fn drop(&mut self) {
            if let Some(mut permit) = self.0.take() {
                permit.lender = self.1.lender();
                permit.set_ending(Outcome::Failure.into());
            }
        }
    }

    let Some(Permit { shared, held, side, lender, .. }) = permit else { return step() };
    let began = held.map(|_| shared.clock().now());
    let scope = Scope::enter(Holder { layer: shared.address(), side: Some(*side), lender: *lender });
    let guard = FailOnUnwind(permit, &scope);
    let result = step();
    std::mem::forget(guard);
    if let Some(Permit { shared, held, lender, .. }) = permit {
        *lender = scope.lender();
        if let (Some(began), Some(held)) = (began, held) {
            *held += shared.clock().now().saturating_sub(began);
        }
    }
    result
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.end_at(self.shared.clock().now());
    }
}
