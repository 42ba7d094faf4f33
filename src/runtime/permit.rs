//! The right to run, which ends exactly once: when it is dropped.

use std::task::Context;

use super::alarm::Alarm;
use super::calls::RecordLabels;
use super::cpu::CpuWatch;
use super::local::{Lease, LocalArc};
use super::scope::{Holder, HolderName, Scope, Side};
use super::shared::Shared;
use super::state::State;
use super::stripe::{Begun, Stripe};
use crate::engine::{Ending, GroupId, Grouping, LimitId, Refusal, Slot};
use crate::jobs::Lender;
use crate::telemetry::Observation;
use crate::types::{Nanos, Outcome, Rejection};

/// A slot, held by one call. It is part of every call's future, so it is kept small and flat.
#[derive(Debug)]
pub struct Permit {
    shared: Lease<Shared>,
    started: Nanos,
    wait: Nanos,
    /// Set once the call has awaited a job.
    lender: Option<Lender>,
    /// The call's cell in its thread's stripe, or else its key in the engine.
    key: u32,
    is_in_cell: bool,
    /// Known only for a call in a cell.
    group: Option<GroupId>,
    /// The thread that the call began on.
    thread: u8,
    /// How the call will count when this is dropped. `None` once it has been counted.
    outcome: Option<Outcome>,
    /// Whether the call is being timed, and how long it has held its thread so far.
    is_timed: bool,
    held: u32,
    /// How long the call had held its thread before its latest step.
    held_before: u32,
    /// Whether the call has yet to give the thread back before its first poll.
    owes_yield: bool,
    side: Side,
    is_overloaded: bool,
    /// A nested call is counted as part of its parent.
    is_nested: bool,
    has_entry_cap: bool,
}

impl Permit {
    #[inline(always)]
    pub(super) fn in_cell(
        shared: &LocalArc<Shared>,
        thread: usize,
        started: Nanos,
        begun: Begun,
        side: Side,
    ) -> Self {
        Self {
            shared: shared.lease(thread),
            started,
            wait: 0,
            lender: None,
            key: begun.cell,
            is_in_cell: true,
            group: if let Grouping::Known(group) = begun.group { Some(group) } else { None },
            thread: thread as u8,
            outcome: Some(Outcome::Cancelled),
            is_timed: shared.unlocked().stripes.get(thread).cpu().times_next(),
            held: 0,
            held_before: 0,
            owes_yield: false,
            side,
            is_overloaded: false,
            is_nested: false,
            has_entry_cap: false,
        }
    }

    pub(super) fn in_engine(
        shared: &LocalArc<Shared>,
        thread: usize,
        key: usize,
        slot: &Slot,
        side: Side,
    ) -> Self {
        Self {
            shared: shared.lease(thread),
            started: slot.started,
            wait: slot.started - slot.arrived,
            lender: None,
            key: key as u32,
            is_in_cell: false,
            group: None,
            thread: thread as u8,
            outcome: Some(Outcome::Cancelled),
            is_timed: shared.unlocked().stripes.get(thread).cpu().times_next(),
            held: 0,
            held_before: 0,
            owes_yield: false,
            side,
            is_overloaded: slot.is_overloaded,
            is_nested: slot.is_nested(),
            has_entry_cap: slot.entry_cap().is_some(),
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Whether the call began in its thread's cell, with no decision.
    pub(crate) fn is_unasked(&self) -> bool {
        self.is_in_cell
    }

    /// Whether the call's route was overloaded when the call began.
    pub(crate) fn is_overloaded(&self) -> bool {
        self.is_overloaded
    }

    #[inline]
    pub(crate) fn is_nested(&self) -> bool {
        self.is_nested
    }

    #[inline]
    pub(crate) fn has_entry_cap(&self) -> bool {
        self.has_entry_cap
    }

    /// Keeps the call's place under its entry's cap beyond the end of the call.
    #[cfg_attr(not(any(feature = "axum-0_8", feature = "tonic-0_14")), expect(dead_code))]
    pub(crate) fn keep_cap(&self) -> Option<KeptCap> {
        let cap = self.shared.update(|state| {
            let cap = state.calls.slot(self.key as usize)?.entry_cap()?;
            state.engine.keep_cap(cap);
            Some(cap)
        })?;
        Some(KeptCap { shared: self.shared.clone(), cap })
    }

    pub(crate) fn wait(&self) -> Nanos {
        self.wait
    }

    /// The time since the call arrived.
    pub(crate) fn age(&self) -> Nanos {
        self.shared.now().saturating_sub(self.started) + self.wait
    }

    /// Says how the call is to count if it is dropped.
    #[inline]
    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = self.outcome.and(Some(outcome));
    }

    /// Ends the call now.
    #[inline]
    pub(crate) fn end(&mut self, ending: Ending) {
        self.end_at(self.shared.now(), ending);
    }

    /// Whether the call must give the thread back before `Service::call`, since that computes. Where the
    /// first poll computes, it is noted to do so before that.
    #[inline]
    pub(crate) fn plan_yield(&mut self) -> bool {
        // Every call is timed while handlers compute.
        if !self.is_timed || !self.cpu().asks_for_yield() || self.shared.unlocked().switches.is_shadow() {
            return false;
        }
        self.owes_yield = !self.cpu().computes_in_call();
        !self.owes_yield
    }

    /// Whether the call is to give the thread back now, before its first poll.
    #[inline]
    pub(crate) fn take_yield(&mut self) -> bool {
        std::mem::take(&mut self.owes_yield)
    }

    /// Notes that the inner future has been polled, which ends the timing of its first steps.
    #[inline]
    pub(crate) fn polled(&mut self) {
        if std::mem::take(&mut self.is_timed) {
            self.cpu().observe(self.held_before.into(), self.held.into());
        }
    }

    /// Whether the call may go on waiting for the inner service to be ready. If so, sets `alarm`.
    pub(crate) fn may_wait(&self, alarm: &mut Alarm, cx: &mut Context<'_>) -> bool {
        let clock = self.shared.clock();
        let expires = self.shared.update(|state| {
            let slot = state.calls.slot(self.key as usize).filter(|_| !self.is_in_cell);
            state.engine.ready_by(slot.as_ref(), self.started)
        });
        let may_wait = clock.now() < expires;
        if let Some(instant) = clock.instant_of(expires).filter(|_| may_wait) {
            alarm.set(instant, cx);
        }
        may_wait
    }

    /// Refuses the call after all, because the inner service was not ready in time.
    pub(crate) fn give_up(&mut self) -> Option<Rejection> {
        self.outcome.take()?;
        let Refusal { rejection, group } = self.shared.update(|state| {
            let (slot, labels) = self.take_slot(state)?;
            Some(state.give_up(&slot, labels))
        })?;
        self.shared.unlocked().telemetry.observe(Observation::Rejected(rejection.reason, group));
        Some(rejection)
    }

    #[inline]
    fn stripe(&self) -> &Stripe {
        self.shared.unlocked().stripes.get(self.thread.into())
    }

    #[inline]
    fn cpu(&self) -> &CpuWatch {
        self.stripe().cpu()
    }

    #[inline(always)]
    pub(crate) fn end_at(&mut self, now: Nanos, ending: Ending) {
        let (Some(_), unlocked) = (self.outcome.take(), self.shared.unlocked()) else { return };
        let is_plain = self.is_in_cell && ending.outcome == Outcome::Success && self.lender.is_none();
        let group = if is_plain && self.stripe().succeed(self.key, self.started, now) {
            self.group
        } else {
            self.end_under_lock(now, ending)
        };
        let service = (ending.outcome == Outcome::Success).then(|| now.saturating_sub(self.started));
        if !self.is_nested {
            unlocked.telemetry.ended(group, ending.outcome, Some(self.wait), service);
        }
    }

    #[inline(never)]
    fn end_under_lock(&self, now: Nanos, ending: Ending) -> Option<GroupId> {
        self.shared.update_at(now, |state| {
            if let Some(lender) = self.lender {
                state.jobs.recall(lender);
            }
            let (slot, labels) = self.take_slot(state)?;
            state.finish(&slot, labels, &ending, self.thread.into(), self.shared.unlocked())
        })
    }

    /// Takes the call out of its cell or the list of calls, to end it.
    fn take_slot(&self, state: &mut State) -> Option<(Slot, Option<RecordLabels>)> {
        match self.is_in_cell {
            true => Some((self.stripe().take(&mut state.engine, self.key, self.started)?, None)),
            false => state.calls.close(self.key as usize),
        }
    }

    #[cold]
    fn end_as_set(&mut self) {
        if let Some(outcome) = self.outcome {
            self.end(outcome.into());
        }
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
    /// `None` once it is done.
    permit: Option<&'a mut Permit>,
    scope: Scope,
    began: Nanos,
}

impl<'a> Step<'a> {
    #[inline(always)]
    pub(crate) fn begin(permit: &'a mut Permit) -> Self {
        let began = if permit.is_timed { permit.shared.now() } else { 0 };
        let name = match permit.is_in_cell {
            true => HolderName::Unasked,
            false => HolderName::Call { key: permit.key, started: permit.started },
        };
        let (layer, side) = (permit.shared.address(), Some(permit.side));
        let holder = Holder { layer, side, lender: permit.lender, name, is_carried: false };
        Self { permit: Some(permit), scope: Scope::enter(holder), began }
    }

    #[inline(always)]
    pub(crate) fn done(&mut self) {
        let Some(permit) = self.leave() else { return };
        if permit.is_timed {
            let held = permit.shared.now().saturating_sub(self.began);
            permit.held_before = permit.held;
            permit.held = permit.held.saturating_add(held.try_into().unwrap_or(u32::MAX));
        }
    }

    #[inline(always)]
    fn leave(&mut self) -> Option<&'a mut Permit> {
        let permit = self.permit.take()?;
        if let Some(lender) = self.scope.lender() {
            permit.lender = Some(lender);
        }
        Some(permit)
    }

    #[cold]
    fn fail(&mut self) {
        if let Some(permit) = self.leave() {
            permit.set_outcome(Outcome::Failure);
            permit.end_as_set();
        }
    }
}

impl Drop for Step<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.permit.is_some() {
            self.fail();
        }
    }
}

/// Runs a closure as a `Step` of a call, which may have no permit.
#[inline(always)]
pub(crate) fn run<T>(permit: &mut Option<Permit>, step: impl FnOnce() -> T) -> T {
    let mut guard = permit.as_mut().map(Step::begin);
    let result = step();
    if let Some(step) = &mut guard {
        step.done();
    }
    result
}
