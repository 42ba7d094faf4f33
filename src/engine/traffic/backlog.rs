//! Which of a call's limits count it as their backlog, and what their patience hears of it.

use crate::engine::ids::LimitId;
use crate::engine::limits::{Basis, Limits};
use crate::engine::patience::CallEvent;
use crate::engine::spec::{CallSpec, Claim};
use crate::types::Nanos;

/// What one limit's patience is to hear.
pub(super) struct Hearing {
    pub(super) event: CallEvent,
    /// The latency of a call with no queue.
    pub(super) latency: Nanos,
    pub(super) may_shed: bool,
    /// Whether a pause in the answers is no surplus of demand.
    pub(super) may_stall: bool,
}

/// One event of a call, on its way through the call's limits in order.
pub(super) struct Backlog<'a> {
    spec: &'a CallSpec,
    event: CallEvent,
    /// The basis of the first limit that keeps the call out.
    kept_out_by: Option<Basis>,
}

impl<'a> Backlog<'a> {
    pub(super) fn new(spec: &'a CallSpec, event: CallEvent) -> Self {
        Self { spec, event, kept_out_by: None }
    }

    /// What the call's next limit hears, if it has a patience and the call is its backlog.
    pub(super) fn next(&mut self, limits: &Limits<'_>, claim: Claim) -> Option<Hearing> {
        let (limit, now) = (limits.limit(claim.limit), limits.now);
        // The calls that one limit keeps out are no backlog of another, unless both are their route's own.
        let is_behind = self.kept_out_by.is_some_and(|first| [first, limit.basis].contains(&Basis::Stated));
        if !limit.lets_in(claim) && !matches!(self.event, CallEvent::Answered { .. }) {
            self.kept_out_by.get_or_insert(limit.basis);
        }
        // A call may spend all of a stated wait, so that only a loss ends such a limit's patience.
        let is_within_wait = matches!(self.event, CallEvent::Overdue)
            && limit.grants_stated_wait
            && limits.stated_wait(self.spec).is_some();
        if is_behind || is_within_wait {
            return None;
        }
        let event = if limit.shows_load { self.event } else { self.event.as_one_call() };
        if let LimitId::Bottleneck(_) = limit.id {
            let own = limit.shared_by?;
            let may_shed = match limit.basis {
                Basis::Shown => {
                    limit.sheds
                        || own.may_shed() && !limits.bottlenecks.is_behind_a_hang(now, own, limits.routes)
                }
                basis => basis == Basis::Proven,
            };
            return Some(Hearing { event, latency: own.usual_latency(), may_shed, may_stall: false });
        }
        limits.patiences.get(limit.id)?;
        // Under pressure no answers are expected.
        let may_stall = limit.basis == Basis::Stated && limit.size > 0;
        Some(Hearing { event, latency: limits.shared_latency(self.spec.route), may_shed: true, may_stall })
    }
}
