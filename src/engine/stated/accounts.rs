//! The stated sizes of pools and caps, and what is counted of each limit that is in use.

use foldhash::HashMap;

use super::allotment::Allotment;
use crate::config::{IssConfig, Rulebook};
use crate::engine::call::Slot;
use crate::engine::ids::{BottleneckId, LimitId, TenantId};
use crate::engine::patience::{CallEvent, Patience};
use crate::engine::spec::{CallSpec, Claim, Nesting, Role};
use crate::types::{Nanos, SECOND, Tenant};

/// Any further cap that holds calls back refuses them only at the end of their wait.
const MOST_WATCHED: usize = 4_096;
const WATCHED_FOR: Nanos = 5 * SECOND;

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
    /// If this is a tenant's cap, the hash of its name.
    digest: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Accounts {
    sizes: HashMap<LimitId, usize>,
    for_each_tenant: Option<usize>,
    weights: HashMap<TenantId, f64>,
    open: HashMap<LimitId, Account>,
    /// The patience of each limit that has lately held a call back, and when that was.
    patience: HashMap<LimitId, (Patience, Nanos)>,
}

impl Accounts {
    pub(crate) fn configure(&mut self, config: &IssConfig, book: &Rulebook, allotment: &Allotment) {
        let cap = config.tenant_cap();
        self.for_each_tenant = cap.map(|cap| allotment.other_tenants.map_or(cap, |size| size.min(cap)));
        self.weights = config
            .tenant_weights
            .iter()
            .map(|(name, weight)| (TenantId::from(&Tenant::new(name)), *weight))
            .collect();
        self.sizes.clear();
        for (tenant, size) in &allotment.tenants {
            self.sizes.extend(cap.map(|cap| (LimitId::Tenant(*tenant), cap.min(*size))));
        }
        for rule in book.rules() {
            self.sizes.extend(rule.max_in_flight.map(|size| (LimitId::Entry(rule.key), size)));
            self.sizes
                .extend(rule.pool.as_ref().and_then(|pool| Some((LimitId::Pool(pool.key), pool.size?))));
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

    /// What each named tenant asks of its cap, with its digest.
    #[cfg(feature = "redis-1")]
    pub(crate) fn tenants(&self) -> impl Iterator<Item = (TenantId, u64, super::Need)> {
        self.open.iter().filter_map(|(id, account)| {
            let LimitId::Tenant(tenant) = *id else { return None };
            let mut need =
                super::Need { running: account.running, arriving: 0.0, waiting: account.waiting as f64 };
            if let Some(patience) = self.patience(*id).filter(|patience| patience.done() > 0.0) {
                // By Little's law, since a cap's patience counts calls.
                let latency = account.running as f64 / patience.done();
                need.arriving = latency * patience.demand();
                need.waiting *= latency / SECOND as f64;
            }
            Some((tenant, account.digest?, need))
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

    /// Keeps the slots of a call that is about to end, if it has lent them, until its borrowers have ended too.
    pub(crate) fn bequeath(&mut self, slot: &Slot) {
        let Some(loan) = self.open.get_mut(&LimitId::Loan(slot.serial)) else { return };
        let nesting = slot.spec.nesting().unwrap_or(Nesting { depth: 0, needs_layer: true, loan: None });
        let bequest = CallSpec { role: Role::Nested(nesting), ..slot.spec };
        loan.bequest = Some(Box::new(bequest));
        self.count(&bequest, None, 1);
    }

    /// The bequest that this call's going has freed, if it was the last borrower.
    pub(crate) fn lapsed_bequest(&mut self, spec: &CallSpec) -> Option<CallSpec> {
        let loan = spec.claims(None).find(|claim| matches!(claim.limit, LimitId::Loan(_)))?.limit;
        self.open.get(&loan).filter(|account| account.running + account.waiting == 0)?;
        self.open.remove(&loan)?.bequest.map(|spec| *spec)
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

    /// Whether any limit has lately held a call back.
    #[inline]
    pub(crate) fn watches_any(&self) -> bool {
        !self.patience.is_empty()
    }

    #[inline]
    pub(crate) fn patience(&self, id: LimitId) -> Option<&Patience> {
        if self.watches_any() { self.patience.get(&id).map(|(patience, _)| patience) } else { None }
    }

    /// Whether one more cap can have a patience. There can be thousands.
    pub(crate) fn may_watch(&self, id: LimitId) -> bool {
        self.patience.len() < MOST_WATCHED || self.patience.contains_key(&id)
    }

    /// Gives a limit that holds a call back a patience of its own.
    pub(crate) fn watch(&mut self, now: Nanos, id: LimitId) {
        self.patience.entry(id).or_insert_with(|| (Patience::new(now), now)).1 = now;
    }

    /// With `may_stall`, a pause in the answers is no surplus of demand.
    pub(crate) fn hear(
        &mut self,
        now: Nanos,
        id: LimitId,
        event: CallEvent,
        latency: Nanos,
        may_stall: bool,
    ) {
        let Some((patience, _)) = self.patience.get_mut(&id) else { return };
        if !(may_stall && patience.excuses_a_stall(now, event, latency)) {
            patience.hear(now, event, latency, true);
        }
    }

    pub(crate) fn sweep(&mut self, now: Nanos) {
        self.patience.retain(|_, (patience, held)| now - *held < WATCHED_FOR || patience.sheds(now));
    }
}

/// The claims that are counted here. The routes count a direct call's other ones by its cursor.
fn counted(spec: &CallSpec, bottleneck: Option<BottleneckId>) -> impl Iterator<Item = Claim> + use<> {
    let is_direct = spec.role == Role::Direct;
    let claims = (!is_direct || spec.has_stated_limit()).then(|| spec.claims(bottleneck));
    let is_stated = |id| matches!(id, LimitId::Tenant(_) | LimitId::Entry(_) | LimitId::Pool(_));
    claims.into_iter().flatten().filter(move |claim| !is_direct || is_stated(claim.limit))
}
