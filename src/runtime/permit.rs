//! The right to run, which ends exactly once: when it is dropped.

use std::task::Context;

use tokio::time::Instant;

use super::alarm::Alarm;
use super::cpu::{CpuWatch, Stopwatch};
use super::listeners::RecordLabels;
use super::local::{Lease, LocalArc};
use super::scope::{Holder, HolderName, Scope, Side};
use super::shared::Shared;
use super::state::State;
use super::stripe::{CellRef, Stripe};
use crate::engine::{Address, Ending, GroupId, LimitId, Slot};
use crate::jobs::Lender;
use crate::types::{Nanos, Outcome, Rejection, nanos};

/// A slot, held by one call. It is part of every call's future, so it is kept small.
#[derive(Debug)]
pub struct Permit {
    shared: Lease<Shared>,
    counted_in: CountedIn,
    /// The name under which the call lends its slot, once it has awaited a job.
    lender: Option<Lender>,
    /// How long the call has held its thread, while that is being timed.
    stopwatch: Option<Stopwatch>,
    /// The thread that the call began on.
    thread: u8,
    side: Side,
    /// How the call will count when this is dropped. `None` once it has been counted.
    outcome: Option<Outcome>,
}

/// Where a running call is counted.
#[derive(Clone, Copy, Debug)]
enum CountedIn {
    Cell {
        cell: CellRef,
        started: Instant,
    },
    Engine {
        key: u32,
        started: Nanos,
        wait: Nanos,
        is_overloaded: bool,
        is_nested: bool,
        has_entry_cap: bool,
    },
}

impl Permit {
    /// Begins a call in its thread's cell, if its route needs no decision.
    #[inline(always)]
    pub(crate) fn in_cell(
        shared: &LocalArc<Shared>,
        thread: usize,
        now: Instant,
        address: &Address<'_>,
        side: Side,
    ) -> Option<Self> {
        let stripe = shared.unlocked().stripes.get(thread);
        let counted_in = CountedIn::Cell { cell: stripe.begin(now, address)?, started: now };
        Some(Self::new(shared, stripe, thread, counted_in, side))
    }

    /// The permit of a call that the engine has admitted. `key` is its place in the list of calls.
    pub(super) fn in_engine(
        shared: &LocalArc<Shared>,
        thread: usize,
        key: usize,
        slot: &Slot,
        side: Side,
    ) -> Self {
        let counted_in = CountedIn::Engine {
            key: key as u32,
            started: slot.started,
            wait: slot.started - slot.arrived,
            is_overloaded: slot.is_overloaded,
            is_nested: slot.is_nested(),
            has_entry_cap: slot.entry_cap().is_some(),
        };
        Self::new(shared, shared.unlocked().stripes.get(thread), thread, counted_in, side)
    }

    #[inline(always)]
    fn new(
        shared: &LocalArc<Shared>,
        stripe: &Stripe,
        thread: usize,
        counted_in: CountedIn,
        side: Side,
    ) -> Self {
        Self {
            stopwatch: stripe.cpu().sample(),
            shared: shared.lease(thread),
            counted_in,
            lender: None,
            thread: thread as u8,
            side,
            outcome: Some(Outcome::Cancelled),
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Whether the call began in its thread's cell, with no decision.
    pub(crate) fn is_in_cell(&self) -> bool {
        matches!(self.counted_in, CountedIn::Cell { .. })
    }

    /// Whether the call's route was overloaded when the call began.
    pub(crate) fn is_overloaded(&self) -> bool {
        matches!(self.counted_in, CountedIn::Engine { is_overloaded: true, .. })
    }

    /// Whether another call's handler has made this one, which then counts as part of that.
    #[inline]
    pub(crate) fn is_nested(&self) -> bool {
        matches!(self.counted_in, CountedIn::Engine { is_nested: true, .. })
    }

    #[inline]
    pub(crate) fn has_entry_cap(&self) -> bool {
        matches!(self.counted_in, CountedIn::Engine { has_entry_cap: true, .. })
    }

    /// Keeps the call's place under its entry's cap beyond the end of the call.
    #[cfg_attr(not(any(feature = "axum-0_8", feature = "tonic-0_14")), expect(dead_code))]
    pub(crate) fn keep_cap(&self) -> Option<KeptCap> {
        let cap = self.shared.update(|state| {
            let cap = self.slot(state)?.entry_cap()?;
            state.engine.traffic.stated.accounts.count_one(cap, 1);
            Some(cap)
        })?;
        Some(KeptCap { shared: self.shared.clone(), cap })
    }

    /// How long the call waited for its slot.
    pub(crate) fn wait(&self) -> Nanos {
        if let CountedIn::Engine { wait, .. } = self.counted_in { wait } else { 0 }
    }

    fn started(&self) -> Nanos {
        match self.counted_in {
            CountedIn::Cell { started, .. } => self.shared.clock().time_of(started),
            CountedIn::Engine { started, .. } => started,
        }
    }

    /// The time since the call arrived.
    pub(crate) fn age(&self) -> Nanos {
        self.shared.now().saturating_sub(self.started()) + self.wait()
    }

    /// Says how the call is to count if it is dropped.
    #[inline]
    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = self.outcome.and(Some(outcome));
    }

    /// Whether the call must give the thread back before `Service::call`, since that computes. Where the
    /// first poll computes, the call is noted to do so before that.
    #[inline]
    pub(crate) fn plan_yield(&mut self) -> bool {
        // Every call is timed while handlers compute.
        let Some(stopwatch) = &mut self.stopwatch else { return false };
        let unlocked = self.shared.unlocked();
        let cpu = unlocked.stripes.get(self.thread.into()).cpu();
        if !cpu.asks_for_yield() || unlocked.switches.is_shadow() {
            return false;
        }
        stopwatch.owes_yield = !cpu.computes_in_call();
        !stopwatch.owes_yield
    }

    /// Whether the call is to give the thread back now, before its first poll.
    #[inline]
    pub(crate) fn take_yield(&mut self) -> bool {
        self.stopwatch.as_mut().is_some_and(|stopwatch| std::mem::take(&mut stopwatch.owes_yield))
    }

    /// Notes that the inner future has been polled, which ends the timing of its first steps.
    #[inline]
    pub(crate) fn polled(&mut self) {
        if let Some(stopwatch) = self.stopwatch {
            self.stopwatch = None;
            self.cpu().observe(stopwatch);
        }
    }

    /// Whether the call may go on waiting for the inner service to be ready. If so, sets `alarm`.
    pub(crate) fn may_wait(&self, alarm: &mut Alarm, cx: &mut Context<'_>) -> bool {
        let clock = self.shared.clock();
        let expires = self.shared.update(|state| {
            state.engine.traffic.limits().ready_by(self.slot(state).as_ref(), self.started())
        });
        let may_wait = clock.now() < expires;
        if may_wait && let Some(instant) = clock.instant_of(expires) {
            alarm.set(instant, cx);
        }
        may_wait
    }

    /// Refuses the call after all, because the inner service was not ready in time.
    pub(crate) fn give_up(&mut self) -> Option<Rejection> {
        self.outcome.take()?;
        self.shared.update(|state| {
            let (slot, labels) = self.take_slot(state)?;
            Some(state.give_up(&slot, labels))
        })
    }

    /// Ends the call now.
    pub(crate) fn end(&mut self, ending: Ending) {
        self.end_at(Instant::now(), ending);
    }

    #[inline(always)]
    pub(crate) fn end_at(&mut self, now: Instant, ending: Ending) {
        if self.outcome.take().is_none() {
            return;
        }
        if let CountedIn::Cell { cell, started } = self.counted_in
            && ending.outcome == Outcome::Success
            && self.lender.is_none()
        {
            let latency = nanos(now.saturating_duration_since(started));
            if self.stripe().succeed(cell, latency, now) {
                return self.shared.telemetry().ended(cell.group, Outcome::Success, Some(0), Some(latency));
            }
        }
        self.end_under_lock(self.shared.clock().time_of(now), ending);
    }

    #[inline(never)]
    fn end_under_lock(&self, now: Nanos, ending: Ending) {
        let group: Option<GroupId> = self.shared.update_at(now, |state| {
            if let Some(lender) = self.lender {
                state.jobs.recall(lender);
            }
            let (slot, labels) = self.take_slot(state)?;
            state.finish(&slot, labels, &ending, self.thread.into(), self.shared.unlocked())
        });
        let latency = (ending.outcome == Outcome::Success).then(|| now.saturating_sub(self.started()));
        if !self.is_nested() {
            self.shared.telemetry().ended(group, ending.outcome, Some(self.wait()), latency);
        }
    }

    #[cold]
    fn end_as_set(&mut self) {
        if let Some(outcome) = self.outcome {
            self.end(outcome.into());
        }
    }

    /// The call's slot in the engine. A call in a cell has none yet.
    fn slot(&self, state: &State) -> Option<Slot> {
        let CountedIn::Engine { key, .. } = self.counted_in else { return None };
        state.calls.slot(key as usize)
    }

    /// Takes the call out of its cell or the list of calls, to end it.
    fn take_slot(&self, state: &mut State) -> Option<(Slot, Option<RecordLabels>)> {
        match self.counted_in {
            CountedIn::Cell { cell, started } => {
                Some((self.stripe().take(&mut state.engine, cell, started)?, None))
            }
            CountedIn::Engine { key, .. } => state.calls.close(key as usize),
        }
    }

    #[inline(always)]
    fn stripe(&self) -> &Stripe {
        self.shared.unlocked().stripes.get(self.thread.into())
    }

    #[inline]
    fn cpu(&self) -> &CpuWatch {
        self.stripe().cpu()
    }

    /// The call as the code that it runs sees it.
    #[inline(always)]
    fn holder(&self) -> Holder {
        let name = match self.counted_in {
            CountedIn::Cell { .. } => HolderName::InCell,
            CountedIn::Engine { key, started, .. } => HolderName::Call { key, started },
        };
        let (layer, side) = (self.shared.address(), Some(self.side));
        Holder { layer, side, lender: self.lender, name, is_carried: false }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.outcome.is_some() {
            self.end_as_set();
        }
    }
}

/// A place under an entry's cap, which is free once this is dropped.
#[derive(Debug)]
pub(crate) struct KeptCap {
    shared: Lease<Shared>,
    cap: LimitId,
}

impl Drop for KeptCap {
    fn drop(&mut self) {
        self.shared.update(|state| state.engine.free_cap(self.cap));
    }
}

/// A step of the inner service, which runs as the holder of the slot. If it is dropped before it
/// is done, as by a panic, the call has failed and its slot is free.
///
/// It is a guard and takes no closure, which would copy every request and response once more.
pub(crate) struct Step<'a> {
    /// `None` for a call that needs no slot, and once the step is done.
    entered: Option<(&'a mut Permit, Scope)>,
    began: Nanos,
}

impl<'a> Step<'a> {
    #[inline(always)]
    pub(crate) fn begin(permit: Option<&'a mut Permit>) -> Self {
        let Some(permit) = permit else { return Self { entered: None, began: 0 } };
        let began = if permit.stopwatch.is_some() { permit.shared.now() } else { 0 };
        let scope = Scope::enter(permit.holder());
        Self { entered: Some((permit, scope)), began }
    }

    #[inline(always)]
    pub(crate) fn done(mut self) {
        if let Some(permit) = self.leave()
            && let Some(stopwatch) = &mut permit.stopwatch
        {
            stopwatch.add_step(permit.shared.now().saturating_sub(self.began));
        }
    }

    #[inline(always)]
    fn leave(&mut self) -> Option<&'a mut Permit> {
        let (permit, scope) = self.entered.take()?;
        if let Some(lender) = scope.lender() {
            permit.lender = Some(lender);
        }
        Some(permit)
    }
}

impl Drop for Step<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(permit) = self.leave() {
            permit.set_outcome(Outcome::Failure);
            permit.end_as_set();
        }
    }
}

/// Runs a closure as a `Step` of a call, which may have no permit.
#[inline(always)]
pub(crate) fn run<T>(permit: &mut Option<Permit>, work: impl FnOnce() -> T) -> T {
    let step = Step::begin(permit.as_mut());
    let result = work();
    step.done();
    result
}
