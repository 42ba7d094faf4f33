//! The arrival of a call that needs a decision, and so takes the lock.

use super::folder::fold_route;
use super::listeners::RecordLabels;
use super::local::LocalArc;
use super::permit::Permit;
use super::scope::{Holder, Side};
use super::shared::Shared;
use super::stripe::Fold;
use super::waiter::WaitingCall;
use crate::engine::{Address, Arrival, Call, Resolved, TenantId};
use crate::types::{Deadline, Nanos, Rejection, Tenant};

/// All that the engine needs to know about a request.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallRequest<'a> {
    pub(crate) address: Address<'a>,
    pub(crate) tenant: Option<&'a Tenant>,
    /// The key of the entry that caps the call or gives it a pool.
    pub(crate) rule: Option<u64>,
    pub(crate) side: Side,
    pub(crate) deadline: Option<Deadline>,
    /// The rest, which is complete once the request's route has been found.
    pub(crate) call: Call,
}

impl CallRequest<'_> {
    fn to_call(self, Resolved { route, group, .. }: Resolved) -> Call {
        Call { route, group, tenant: self.tenant.map(TenantId::from), ..self.call }
    }
}

/// Why a new call does not start.
#[derive(Debug)]
pub(crate) enum NoSlot {
    Queued(WaitingCall),
    Refused(Rejection),
}

/// Asks the engine about a call. It needs no permit if its `parent` covers it.
pub(crate) fn ask(
    shared: &LocalArc<Shared>,
    thread: usize,
    now: Nanos,
    call_request: &CallRequest<'_>,
    parent: Option<Holder>,
) -> Result<Option<Permit>, NoSlot> {
    shared.start_exporting();
    let (unlocked, side) = (shared.unlocked(), call_request.side);
    let labels = RecordLabels { priority: call_request.call.priority, tenant: call_request.tenant.cloned() };
    let stripe = unlocked.stripes.get(thread);
    let deadline = call_request.deadline.map(|deadline| shared.clock().time_of(deadline.0));
    let (key, arrival, route) = shared.update_at(now, |state| {
        let resolved = state.engine.traffic.resolve(&call_request.address, call_request.rule);
        fold_route(&mut state.engine, unlocked.stripes, thread, resolved.route, Fold::All, false);
        let call =
            Call { deadline, computes_for: stripe.cpu().computes_for(), ..call_request.to_call(resolved) };
        let (key, arrival) = state.arrive(call, labels, parent, unlocked);
        stripe.open(&mut state.engine, resolved);
        (key, arrival, state.engine.traffic.controller.routes.name(resolved.route).clone())
    });
    match arrival {
        Arrival::Admitted(slot) => Ok(Some(Permit::in_engine(shared, thread, key, &slot, side))),
        Arrival::Covered => Ok(None),
        Arrival::Queued(obstacle) => {
            Err(NoSlot::Queued(WaitingCall::new(shared.clone(), key, route, obstacle, side)))
        }
        Arrival::Refused(rejection) => Err(NoSlot::Refused(rejection)),
    }
}

/// The call and its route's key, for a job that is to stand for it, if it would have to wait.
#[cfg(feature = "respond-async")]
pub(crate) fn would_defer(shared: &Shared, call_request: &CallRequest<'_>) -> Option<(Call, u64)> {
    shared.update(|state| {
        let resolved = state.engine.traffic.resolve(&call_request.address, call_request.rule);
        let call = call_request.to_call(resolved);
        let is_open = state.engine.intake.refusal(state.engine.now()).is_none();
        (is_open && state.engine.jobs().would_defer(&call)).then_some((call, resolved.key))
    })
}
