//! The limits that a call needs. Those that are stated are found once, from its request.

use super::ids::{BottleneckId, LimitId, RouteId, TenantId};
use crate::config::Rule;
use crate::types::Nanos;

/// What an entry or a classifier states for one call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    /// The slots that the call takes besides its first.
    pub(crate) extra_slots: u32,
    pub(crate) max_wait: Option<Nanos>,
    /// The keys of the call's entry if that has a cap, and of its pool if that has a size.
    cap: Option<u64>,
    pool: Option<u64>,
}

impl Terms {
    #[inline]
    pub(crate) fn of(rule: &Rule) -> Self {
        Self {
            extra_slots: rule.cost.map_or(0, |cost| cost - 1),
            max_wait: rule.max_wait,
            cap: rule.max_in_flight.map(|_| rule.key),
            pool: rule.pool.as_ref().filter(|pool| pool.size.is_some()).map(|pool| pool.key),
        }
    }

    pub(super) fn slots(self) -> usize {
        1 + self.extra_slots as usize
    }
}

/// What the limits need to know of a call, whether it waits or runs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallSpec {
    pub(super) route: RouteId,
    /// The call's tenant, if tenants had a cap when the call came.
    pub(super) tenant: Option<TenantId>,
    pub(super) terms: Terms,
    pub(super) role: Role,
    /// Whether memory was being watched when the call came, and may hold it back.
    pub(super) needs_memory: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Direct,
    /// A job that stands for a request. The jobs' own schedule has given it a slot of the whole layer.
    Job,
    /// The handler of another call of this layer has made it.
    Nested(Nesting),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Nesting {
    /// The number of calls around the nested one.
    pub(super) depth: u8,
    /// Whether the whole layer had a stated threshold when the call came.
    pub(super) needs_layer: bool,
    pub(super) loan: Option<Loan>,
}

/// The limits that a nested call shares with its parent, whose slots it borrows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Loan {
    pub(super) lender: u64,
    slots: u32,
    tenant: bool,
    cap: bool,
    pool: bool,
}

/// What a call needs of one limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub(super) limit: LimitId,
    pub(super) slots: usize,
    /// How many of those slots the call's parent holds already.
    pub(super) borrowed: usize,
}

impl CallSpec {
    /// The call's limits in order, given the bottleneck that its route is in.
    #[inline]
    pub(super) fn claims(&self, bottleneck: Option<BottleneckId>) -> impl Iterator<Item = Claim> + use<> {
        let (is_direct, slots) = (self.role == Role::Direct, self.terms.slots());
        let nesting = self.nesting();
        let loan = nesting.and_then(|nesting| nesting.loan);
        let lent = |is_shared: fn(Loan) -> bool| {
            loan.filter(|loan| is_shared(*loan)).map_or(0, |loan| loan.slots as usize)
        };
        let needs_layer = is_direct || nesting.is_some_and(|nesting| nesting.needs_layer);
        let all = [
            (self.tenant.map(LimitId::Tenant), 1, lent(|loan| loan.tenant)),
            (self.terms.cap.map(LimitId::Entry), 1, lent(|loan| loan.cap)),
            (loan.map(|loan| LimitId::Loan(loan.lender)), 1, 0),
            (is_direct.then_some(LimitId::Ceiling), 1, 0),
            (self.needs_memory.then_some(LimitId::Memory), 1, 0),
            (is_direct.then_some(LimitId::Cache), 1, 0),
            (nesting.is_none().then_some(LimitId::Route(self.route)), 1, 0),
            (self.terms.pool.map(LimitId::Pool), slots, lent(|loan| loan.pool)),
            (needs_layer.then_some(LimitId::Layer), slots, lent(|_| true)),
            (bottleneck.filter(|_| nesting.is_none()).map(LimitId::Bottleneck), slots, 0),
        ];
        all.into_iter().filter_map(|(limit, slots, borrowed)| {
            limit.filter(|_| slots > borrowed).map(|limit| Claim { limit, slots, borrowed })
        })
    }

    pub(super) fn nesting(&self) -> Option<Nesting> {
        if let Role::Nested(nesting) = self.role { Some(nesting) } else { None }
    }

    /// Whether an entry's cap, a pool's size or a tenant's cap applies to the call.
    #[inline]
    pub(super) fn has_stated_limit(&self) -> bool {
        self.tenant.is_some() || self.terms.cap.is_some() || self.terms.pool.is_some()
    }

    /// What this call can lend to a `child`, if they share a limit. `serial` is that of its slot.
    pub(super) fn lend(&self, serial: u64, child: &Self, shares_layer: bool) -> Option<Loan> {
        let loan = Loan {
            lender: serial,
            slots: self.terms.slots() as u32,
            tenant: self.tenant.is_some() && self.tenant == child.tenant,
            cap: self.terms.cap.is_some() && self.terms.cap == child.terms.cap,
            pool: self.terms.pool.is_some() && self.terms.pool == child.terms.pool,
        };
        (shares_layer || loan.tenant || loan.cap || loan.pool).then_some(loan)
    }
}
