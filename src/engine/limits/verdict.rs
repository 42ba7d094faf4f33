//! Whether a call can get in now, and what becomes of it if not.

use super::Limits;
use super::limit::{Basis, Limit, WaitPolicy};
use crate::engine::bottleneck::Bottleneck;
use crate::engine::call::Call;
use crate::engine::ids::{LimitId, RouteId};
use crate::engine::spec::{CallSpec, Claim, Role, Terms};
use crate::engine::stated::CallCounts;
use crate::types::Reason;

impl<'a> Limits<'a> {
    /// What the limits need to know of a new call.
    pub(in crate::engine) fn spec_of(&self, call: &Call, role: Role) -> CallSpec {
        CallSpec {
            route: call.route,
            tenant: self.accounts.capped(call.tenant),
            terms: call.terms,
            role,
            needs_memory: role == Role::Direct && !call.is_probe && self.config.memory_limit.is_some(),
        }
    }

    /// A call's limits in order, each with what the call needs of it.
    #[inline]
    pub(in crate::engine) fn needs(&self, spec: &CallSpec) -> impl Iterator<Item = (Limit<'a>, Claim)> {
        spec.claims(self.routes.get(spec.route).bottleneck()).map(|claim| (self.limit(claim.limit), claim))
    }

    /// The first limit that keeps a call out.
    pub(crate) fn obstacle(&self, spec: &CallSpec) -> Option<Limit<'a>> {
        self.needs(spec).find(|(limit, claim)| !limit.lets_in(*claim)).map(|(limit, _)| limit)
    }

    /// Whether a call that goes in now is a trial.
    pub(crate) fn is_trial(&self, spec: &CallSpec) -> bool {
        self.needs(spec).any(|(limit, _)| limit.trial_is_due)
    }

    /// The limit that decides the fate of a call which waits in this line. Pressure does so even while a
    /// trial is due, if another limit leaves no room for one.
    pub(crate) fn deciding_limit(&self, spec: &CallSpec, line: LimitId) -> Limit<'a> {
        let mut full = self.needs(spec).filter(|(limit, claim)| limit.needed(*claim) > limit.free());
        full.next().map_or_else(|| self.limit(line), |(limit, _)| limit)
    }

    pub(crate) fn wait_policy(&self, spec: &CallSpec, limit: &Limit<'_>) -> WaitPolicy {
        let reason = if limit.reason == Reason::QueueFull { Reason::WaitedTooLong } else { limit.reason };
        let has_stated_wait = limit.grants_stated_wait && self.stated_wait(spec).is_some();
        let is_light = || limit.shared_by.is_some_and(|own| own.is_light(spec.route));
        let is_delayed = || limit.shared_by.is_none_or(|own| own.delays(spec.route));
        // The parent of a nested call has been accepted, and its work would be lost.
        let refuses = limit.refuses && !has_stated_wait && spec.role == Role::Direct;
        match limit.basis {
            Basis::Proven | Basis::Stated if refuses && !is_light() => WaitPolicy::Shed(reason),
            Basis::Proven | Basis::Stated => WaitPolicy::Barred(reason),
            _ if has_stated_wait => WaitPolicy::Queue,
            Basis::Suspected => WaitPolicy::Doubt,
            Basis::Shown if !is_delayed() => WaitPolicy::Spared,
            Basis::Shown if is_light() && limit.is_overrun() => WaitPolicy::Queue,
            Basis::Shown if is_light() => WaitPolicy::Spared,
            Basis::Shown if refuses => WaitPolicy::Shed(reason),
            Basis::Shown => WaitPolicy::Queue,
        }
    }

    /// Whether a call that cannot wait is refused. If not, it goes in.
    pub(crate) fn refuses_at_once(&self, spec: &CallSpec) -> bool {
        self.needs(spec).any(|(limit, claim)| {
            !limit.lets_in(claim)
                && (limit.basis == Basis::Stated
                    || matches!(self.wait_policy(spec, &limit), WaitPolicy::Shed(_)))
        })
    }

    /// Why memory or a signal refuses a call now.
    pub(crate) fn bar(&self, call: &Call) -> Option<Reason> {
        self.signals.bar(self.now, self.load(), call.priority).filter(|_| !call.is_probe)
    }

    pub(in crate::engine) fn load(&self) -> CallCounts {
        CallCounts { running: self.running(), begun: self.begun }
    }

    /// Whether a limit's line is being shed, in any order.
    pub(crate) fn sheds(&self, limit: &Limit<'_>) -> bool {
        limit.sheds && !self.config.strict_fifo
    }

    /// Whether a limit serves its newest calls first, since the callers of its oldest are leaving.
    pub(crate) fn serves_newest(&self, limit: &Limit<'_>) -> bool {
        (limit.sheds || limit.is_stale) && !self.config.strict_fifo
    }

    /// Whether a route's next call would wait, and might be refused.
    pub(crate) fn may_refuse(&self, id: RouteId) -> bool {
        let terms = self.routes.get(id).rule.as_deref().map(Terms::of).unwrap_or_default();
        let spec = CallSpec { route: id, terms, ..CallSpec::default() };
        let shared = || self.bottleneck(id).map(|own: &Bottleneck| self.limit_of(own));
        let stated = || self.layer.is_stated().then(|| self.limit(LimitId::Layer));
        let limit = self.obstacle(&spec).or_else(shared).or_else(stated);
        limit.is_some_and(|limit| self.wait_policy(&spec, &limit).may_be_refused())
    }

    /// Whether the waiters of a line may be refused, for a reason that says something of the service.
    pub(crate) fn is_shut(&self, line: LimitId) -> bool {
        let spec = CallSpec { route: self.first_route(line).unwrap_or_default(), ..CallSpec::default() };
        let limit = self.limit(line);
        limit.shows_load && self.wait_policy(&spec, &limit).may_be_refused()
    }

    /// Whether a route's calls are being refused, or wait and may be.
    pub(crate) fn is_overloaded(&self, id: RouteId) -> bool {
        let route = self.routes.get(id);
        route.is_shedding(self.now)
            || route.under_pressure(self.now)
            || self.routes.get(id).waiters > 0 && self.may_refuse(id)
    }
}
