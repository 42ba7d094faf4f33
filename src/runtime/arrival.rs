//! A call's arrival: through its thread's shard if it needs no decision, and otherwise under the lock.

use super::calls::Subject;
use super::permit::Permit;
use super::shared::Shared;
use super::waiter::Waiter;
use crate::class::{Deadline, Priority, Tenant};
use crate::engine::{Address, Call, TenantId};
use crate::local::{self, LocalArc};
use crate::rejection::Rejection;
use crate::telemetry::Signal;
use crate::time::Nanos;

/// All that admission needs to know about a request.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Applicant<'a> {
    pub(crate) address: Address<'a>,
    pub(crate) priority: Priority,
    pub(crate) tenant: Option<&'a Tenant>,
    pub(crate) deadline: Option<Deadline>,
}

/// The answer to a new call.
#[derive(Debug)]
pub(crate) enum Admission {
    Admitted(Permit),
    Queued(Waiter),
    Refused(Rejection),
}

#[inline(always)]
pub(crate) fn arrive(shared: &LocalArc<Shared>, applicant: &Applicant<'_>) -> Admission {
    arrive_on(local::thread(), shared.clock().now(), shared, applicant)
}

#[inline(always)]
pub(super) fn arrive_on(
    thread: usize,
    now: Nanos,
    shared: &LocalArc<Shared>,
    applicant: &Applicant<'_>,
) -> Admission {
    let (outside, tenant) = (shared.outside(), applicant.tenant.map(TenantId::from));
    match outside.shards.get(thread).begin(now, &applicant.address, tenant, outside.switches) {
        Some((call, group)) => {
            Admission::Admitted(Permit::in_shard(shared.clone(), thread, call, now, group))
        }
        None => ask(thread, now, shared, applicant),
    }
}

#[inline(never)]
fn ask(thread: usize, now: Nanos, shared: &LocalArc<Shared>, applicant: &Applicant<'_>) -> Admission {
    shared.start_exporting();
    let Applicant { address, priority, tenant, deadline } = *applicant;
    let (outside, subject) = (shared.outside(), Subject { priority, tenant: tenant.cloned() });
    let (shard, deadline) =
        (outside.shards.get(thread), deadline.map(|deadline| shared.clock().time_of(deadline.0)));
    let (key, answer) = shared.update_at(now, |state| {
        state.collect_if_stale(outside.shards);
        shard.hand_in(&mut state.engine);
        let resolved = state.engine.resolve(&address);
        shard.learn(resolved);
        let (route, group, tenant) = (resolved.route, resolved.group, tenant.map(TenantId::from));
        let call = Call {
            key: 0,
            route,
            group,
            priority,
            tenant,
            deadline,
            computes_for: shard.cpu().computes_for(),
        };
        state.arrive(call, subject, outside)
    });
    match answer {
        None => Admission::Queued(Waiter::new(shared.clone(), key)),
        Some(Ok(slot)) => Admission::Admitted(Permit::in_engine(shared.clone(), thread, key, &slot)),
        Some(Err(refusal)) => {
            outside.telemetry.signal(Signal::Rejected(refusal.rejection.reason, refusal.group));
            Admission::Refused(refusal.rejection)
        }
    }
}

/// Whether such a call would have to wait.
#[cfg(feature = "respond-async")]
pub(crate) fn would_defer(shared: &Shared, applicant: &Applicant<'_>) -> bool {
    shared.update(|state| {
        let route = state.engine.resolve(&applicant.address).route;
        state.engine.view().would_defer(route)
    })
}
