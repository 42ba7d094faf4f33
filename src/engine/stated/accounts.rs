//! The stated sizes of pools and caps, and what is counted of each limit that is in use.

use foldhash::HashMap;

use super::settings::Settings;
use crate::config::Pool;
use crate::engine::call::Slot;
use crate::engine::ids::{BottleneckId, LimitId, TenantId};
use crate::engine::spec::{CallSpec, Claim, Nesting, Role};
use crate::types::Tenant;

/// A limit's counts. They last while a call holds the limit or waits for it, even if a reload has removed it.
#[derive(Debug)]
struct Account {
    size: usize,
    /// The slots that are taken, and those of them that jobs have.
    running: usize,
    jobs: usize,
    waiting: usize,
    /// If this is a loan whose lender has ended, the slots that stay taken for the borrowers.
    bequest: Option<Box<CallSpec>>,
    /// If this is a tenant's cap that is shared with other processes, the hash of the tenant's name.
    digest: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Accounts {
    sizes: HashMap<LimitId, usize>,
    for_each_tenant: Option<usize>,
    weights: HashMap<TenantId, f64>,
    open: HashMap<LimitId, Account>,
}

impl Accounts {
    pub(crate) fn configure(&mut self, Settings { config, allotment, rulebook }: &Settings) {
        let cap = config.tenant_cap();
        self.for_each_tenant = cap.map(|cap| allotment.other_tenants.map_or(cap, |size| size.min(cap)));
        self.weights = config
            .tenant_weights
            .iter()
            .map(|(name, weight)| (TenantId::from(&Tenant::new(name)), *weight))
            .collect();
        self.sizes.clear();
        if let Some(cap) = cap {
            for (tenant, size) in &allotment.tenants {
                self.sizes.insert(LimitId::Tenant(*tenant), cap.min(*size));
            }
        }
        for rule in rulebook.rules() {
            if let Some(size) = rule.max_in_flight {
                self.sizes.insert(LimitId::Entry(rule.key), size);
            }
            if let Some(Pool { key, size: Some(size), .. }) = rule.pool {
                self.sizes.insert(LimitId::Pool(key), size);
            }
        }
        let mut open = std::mem::take(&mut self.open);
        for (id, account) in &mut open {
            account.size = self.stated_size(*id).unwrap_or(account.size);
        }
        self.open = open;
    }

    fn stated_size(&self, id: LimitId) -> Option<usize> {
        self.sizes.get(&id).copied().or(self.for_each_tenant.filter(|_| matches!(id, LimitId::Tenant(_))))
    }

    /// Notes who a tenant is, while its cap counts any call.
    pub(crate) fn name(&mut self, tenant: &Tenant) {
        if let Some(account) = self.open.get_mut(&LimitId::Tenant(tenant.into())) {
            account.digest.get_or_insert_with(|| tenant.digest());
        }
    }

    /// Each named tenant's digest, and its calls that run and that wait.
    #[cfg(feature = "redis-1")]
    pub(crate) fn tenants(&self) -> impl Iterator<Item = (TenantId, u64, usize, usize)> {
        self.open.iter().filter_map(|(id, account)| {
            let LimitId::Tenant(tenant) = *id else { return None };
            Some((tenant, account.digest?, account.running, account.waiting))
        })
    }

    /// A limit's size and the slots that are taken. The size is 1 for a loan, and for a request that a
    /// reload has overtaken on its way here.
    pub(crate) fn level(&self, id: LimitId) -> (usize, usize) {
        match self.open.get(&id) {
            Some(account) => (account.size, account.running),
            None => (self.stated_size(id).unwrap_or(1), 0),
        }
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The slots that jobs have of a limit.
    pub(crate) fn jobs(&self, id: LimitId) -> usize {
        self.open.get(&id).map_or(0, |account| account.jobs)
    }

    /// The slots that nested calls have of the whole layer's threshold.
    #[inline]
    pub(crate) fn nested_slots(&self) -> usize {
        if self.open.is_empty() { 0 } else { self.open.get(&LimitId::Layer).map_or(0, |layer| layer.running) }
    }

    pub(crate) fn weight(&self, tenant: Option<TenantId>) -> f64 {
        tenant.and_then(|tenant| self.weights.get(&tenant)).copied().unwrap_or(1.0)
    }

    /// The tenant, if it has a cap.
    pub(crate) fn capped(&self, tenant: Option<TenantId>) -> Option<TenantId> {
        tenant.filter(|_| self.for_each_tenant.is_some())
    }

    /// Counts a call that begins, with a `change` of 1, or one that ends, with -1.
    pub(crate) fn count(&mut self, spec: &CallSpec, bottleneck: Option<BottleneckId>, change: isize) {
        for Claim { limit, slots, borrowed } in counted(spec, bottleneck) {
            let slots = change * (slots - borrowed) as isize;
            self.edit(limit, |account| {
                account.running = account.running.saturating_add_signed(slots);
                if spec.role == Role::Job {
                    account.jobs = account.jobs.saturating_add_signed(slots);
                }
            });
        }
    }

    /// Counts a call that begins or ceases to wait.
    pub(crate) fn count_waiter(&mut self, spec: &CallSpec, change: isize) {
        for claim in counted(spec, None) {
            self.edit(claim.limit, |account| account.waiting = account.waiting.saturating_add_signed(change));
        }
    }

    /// Takes or frees one slot of a cap.
    pub(crate) fn count_one(&mut self, cap: LimitId, change: isize) {
        self.edit(cap, |account| account.running = account.running.saturating_add_signed(change));
    }

    /// Frees the slots of a call that has ended.
    #[inline]
    pub(crate) fn release(&mut self, slot: &Slot) {
        if !self.open.is_empty() {
            self.bequeath(slot);
            self.count(&slot.spec, slot.bottleneck, -1);
        }
    }

    /// Keeps the slots of a call that is about to end, if it has lent them, until its borrowers have ended too.
    fn bequeath(&mut self, slot: &Slot) {
        let Some(loan) = self.open.get_mut(&LimitId::Loan(slot.serial)) else { return };
        let nesting = slot.spec.nesting().unwrap_or(Nesting { depth: 0, needs_layer: true, loan: None });
        let bequest = CallSpec { role: Role::Nested(nesting), ..slot.spec };
        loan.bequest = Some(Box::new(bequest));
        self.count(&bequest, None, 1);
    }

    /// Frees what a parent has left to a call that has gone, if that was the last borrower, and gives it.
    #[inline]
    pub(crate) fn free_bequest(&mut self, heir: &CallSpec) -> Option<CallSpec> {
        let loan = LimitId::Loan(heir.nesting()?.loan?.lender);
        self.open.get(&loan).filter(|account| account.running + account.waiting == 0)?;
        let bequest = *self.open.remove(&loan)?.bequest?;
        self.count(&bequest, None, -1);
        Some(bequest)
    }

    fn edit(&mut self, id: LimitId, change: impl FnOnce(&mut Account)) {
        let size = self.stated_size(id).unwrap_or(1);
        let new = Account { size, running: 0, jobs: 0, waiting: 0, bequest: None, digest: None };
        let account = self.open.entry(id).or_insert(new);
        change(account);
        if account.running + account.waiting == 0 && account.bequest.is_none() {
            self.open.remove(&id);
        }
    }
}

/// The claims that are counted here. The routes count a direct call's other ones by its cursor.
fn counted(spec: &CallSpec, bottleneck: Option<BottleneckId>) -> impl Iterator<Item = Claim> + use<> {
    let is_direct = spec.role == Role::Direct;
    let claims = (!is_direct || spec.has_stated_limit()).then(|| spec.claims(bottleneck));
    let is_stated = |id| matches!(id, LimitId::Tenant(_) | LimitId::Entry(_) | LimitId::Pool(_));
    claims.into_iter().flatten().filter(move |claim| !is_direct || is_stated(claim.limit))
}
