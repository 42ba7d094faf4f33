//! The right to run, which ends exactly once: when it is dropped.

use std::sync::Arc;
use std::task::Context;

use super::{Alarm, Grouping, Shared};
use crate::class::{Priority, Tenant};
use crate::engine::Slot;
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::time::Nanos;

/// What a call is counted and recorded under.
#[derive(Debug, Default)]
pub(crate) struct Labels {
    pub(crate) priority: Priority,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) group: Grouping,
}

/// A slot, held by one call.
#[derive(Debug)]
pub struct Permit {
    shared: Arc<Shared>,
    slot: Slot,
    labels: Labels,
    /// How the call will count when this is dropped. `None` once it has been counted.
    outcome: Option<Outcome>,
    /// The pause that the server asked for, and whether this side is known to be its client.
    pushback: Option<(Nanos, bool)>,
    /// For a call that is being timed, how long it has held its thread so far.
    held: Option<Nanos>,
    /// Whether the inner future has been pending.
    waited: bool,
}

impl Permit {
    #[inline]
    pub(super) fn new(shared: Arc<Shared>, slot: Slot, labels: Labels) -> Self {
        let held = shared.cpu.times(slot.sequence).then_some(0);
        Self { shared, slot, labels, outcome: Some(Outcome::Cancelled), pushback: None, held, waited: false }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    #[inline]
    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    pub(crate) fn set_pushback(&mut self, pause: Nanos, outgoing: bool) {
        self.pushback = Some((pause, outgoing));
    }

    /// Whether the call should give the thread back once before it starts.
    #[inline]
    pub(crate) fn should_yield(&self) -> bool {
        self.shared.cpu.asks_for_yield() && !self.slot.shadow
    }

    /// Notes that the inner future has been polled, which ends the timing of its first steps.
    #[inline]
    pub(crate) fn polled(&mut self, pending: bool) {
        if let Some(held) = self.held.take() {
            self.shared.cpu.observe(held);
        }
        if pending {
            self.waited = true;
            self.shared.keep_gauges_current();
        }
    }

    /// Whether the call may go on waiting for the inner service to be ready. If so, sets `alarm`.
    pub(crate) fn may_wait(&self, alarm: &mut Alarm, cx: &mut Context<'_>) -> bool {
        let may_wait = self.shared.now() < self.slot.expires;
        if may_wait {
            alarm.set(&self.shared, self.slot.expires, cx);
        }
        may_wait
    }

    /// Refuses the call after all, because the inner service was not ready in time.
    pub(crate) fn give_up(mut self) -> Rejection {
        self.outcome = None;
        let Labels { priority, tenant, group } = std::mem::take(&mut self.labels);
        let group = self.shared.resolve(group, false);
        let subject = || (group.as_ref().map(|group| group.name.clone()), priority, tenant);
        let rejection = self.shared.update(|state| state.engine.give_up(&self.slot, subject));
        self.shared.telemetry.rejected(rejection.reason);
        group.inspect(|group| group.rejected(rejection.reason));
        rejection
    }
}

/// Runs a step of the inner service. If that panics, the call has failed and its slot is free.
#[inline]
pub(crate) fn run<T>(permit: &mut Option<Permit>, step: impl FnOnce() -> T) -> T {
    struct FailOnUnwind<'a>(&'a mut Option<Permit>);

    impl Drop for FailOnUnwind<'_> {
        fn drop(&mut self) {
            if let Some(mut permit) = self.0.take() {
                permit.set_outcome(Outcome::Failure);
            }
        }
    }

    let began = permit.as_ref().and_then(|permit| permit.held.map(|_| permit.shared.now()));
    let guard = FailOnUnwind(permit);
    let result = step();
    std::mem::forget(guard);
    if let (Some(began), Some(Permit { held: Some(held), shared, .. })) = (began, permit) {
        *held += shared.now().saturating_sub(began);
    }
    result
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        let Some(outcome) = self.outcome else { return };
        let Self { shared, slot, labels, pushback, waited, .. } = self;
        let success = outcome == Outcome::Success;
        let group = shared.resolve(std::mem::take(&mut labels.group), success);
        let subject =
            || (group.as_ref().map(|group| group.name.clone()), labels.priority, labels.tenant.take());
        let now = shared.now();
        let mut state = shared.lock_beside_lanes();
        state.engine.set_time(now);
        let counted = state.engine.finish(slot, outcome, subject);
        if let Some((pause, outgoing)) = *pushback {
            state.engine.pushed_back(pause, outgoing);
        }
        let service = success.then(|| state.engine.now() - slot.started);
        shared.consider_express(&mut state, service.filter(|_| !*waited));
        let others_run = state.engine.has_calls();
        shared.follow_up(state);
        shared.telemetry.ended(outcome, Some(slot.started - slot.arrived), service);
        group.inspect(|group| group.ended(outcome, service, counted));
        // The ticker rests under pressure, which this call's end may have lifted.
        if others_run && shared.telemetry.had_pressure() {
            shared.keep_gauges_current();
        }
    }
}
