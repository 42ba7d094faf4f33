//! The stated caps on each entry's and each tenant's running calls, and the tenants' weights.

use foldhash::HashMap;

use crate::config::IssConfig;
use crate::engine::ids::TenantId;
use crate::engine::patience::{News, Patience};
use crate::words::{Nanos, Reason, SECOND, Tenant};

/// Any further cap that holds calls back refuses them only at the end of their wait.
const MOST_WATCHED: usize = 4_096;
const WATCHED_FOR: Nanos = 5 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CapId {
    Entry(u64),
    Tenant(TenantId),
}

impl CapId {
    pub(crate) fn reason(self) -> Reason {
        if matches!(self, Self::Entry(_)) { Reason::RouteCap } else { Reason::TenantCap }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Caps {
    for_each_tenant: Option<usize>,
    weights: HashMap<TenantId, f64>,
    /// Of the tenants that have calls running, and so no more than the ceiling.
    running: HashMap<TenantId, usize>,
    /// Of each cap that has lately held a call back, and when that was.
    patience: HashMap<CapId, (Patience, Nanos)>,
}

impl Caps {
    pub(crate) fn configure(&mut self, config: &IssConfig) {
        self.for_each_tenant = config.tenant_max_in_flight;
        self.weights = config
            .tenant_weights
            .iter()
            .map(|(name, weight)| (TenantId::from(&Tenant::new(name)), *weight))
            .collect();
    }

    pub(crate) fn weight(&self, tenant: Option<TenantId>) -> f64 {
        tenant.and_then(|tenant| self.weights.get(&tenant)).copied().unwrap_or(1.0)
    }

    /// The tenant, if its calls are to be counted.
    pub(crate) fn counted(&self, tenant: Option<TenantId>) -> Option<TenantId> {
        tenant.filter(|_| self.for_each_tenant.is_some())
    }

    pub(crate) fn is_full(&self, tenant: TenantId) -> bool {
        self.for_each_tenant
            .is_some_and(|cap| self.running.get(&tenant).is_some_and(|running| *running >= cap))
    }

    pub(crate) fn count(&mut self, tenant: TenantId, change: isize) {
        let running = self.running.entry(tenant).or_default();
        *running = running.saturating_add_signed(change);
        if *running == 0 {
            self.running.remove(&tenant);
        }
    }

    #[inline]
    pub(crate) fn holds_calls(&self) -> bool {
        !self.patience.is_empty()
    }

    pub(crate) fn refuses(&self, now: Nanos, cap: CapId) -> bool {
        self.patience.get(&cap).is_some_and(|(patience, _)| patience.refuses(now))
    }

    /// Gives a cap that holds a call back a patience of its own.
    pub(crate) fn watch(&mut self, now: Nanos, cap: CapId) {
        if self.patience.len() < MOST_WATCHED || self.patience.contains_key(&cap) {
            self.patience.entry(cap).or_insert_with(|| (Patience::new(now), now)).1 = now;
        }
    }

    pub(crate) fn hear(&mut self, now: Nanos, cap: CapId, news: News, latency: Nanos) {
        // A cap counts calls, whatever they cost.
        let news = match news {
            News::Arrived { .. } => News::Arrived { work: 1.0 },
            News::Answered { .. } => News::Answered { work: 1.0 },
            other => other,
        };
        self.patience
            .get_mut(&cap)
            .into_iter()
            .for_each(|(patience, _)| patience.hear(now, news, latency, true));
    }

    pub(crate) fn sweep(&mut self, now: Nanos) {
        self.patience.retain(|_, (patience, held)| now - *held < WATCHED_FOR || patience.sheds(now));
    }
}
