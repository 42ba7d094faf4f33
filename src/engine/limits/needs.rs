//! What calls ask of each pool and of each tenant's cap, for whoever sets their sizes from outside.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Limits;
use crate::engine::ids::{LimitId, TenantId};
use crate::engine::spec::Terms;
use crate::types::SECOND;

/// What calls ask of one limit, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Need {
    pub(crate) running: usize,
    /// The slots that would keep up with the limit's arrivals, refused ones too.
    pub(crate) arriving: f64,
    /// The slots that would serve the limit's waiters within a second.
    pub(crate) waiting: f64,
}

impl Limits<'_> {
    pub(crate) fn needs_of_pools(&self) -> BTreeMap<Arc<str>, Need> {
        let mut needs = BTreeMap::<_, Need>::new();
        for (_, route) in self.routes.iter() {
            let (Some(rule), Some(pool)) = (&route.rule, route.pool()) else { continue };
            let latency = route.latencies().usual() + route.latencies().delay();
            let slot_time = Terms::of(rule).slots() as f64 * latency;
            let need = needs.entry(pool.name.clone()).or_default();
            need.running += route.all_slots();
            need.arriving += slot_time * route.rates().offered();
            need.waiting += slot_time * route.waiters as f64 / SECOND as f64;
        }
        needs
    }

    /// Each tenant's need, with the hash of its name that is the same in every process.
    pub(crate) fn needs_of_tenants(&self) -> Vec<(TenantId, u64, Need)> {
        let mut needs = Vec::new();
        for (tenant, digest, running, waiting) in self.accounts.tenants() {
            let mut need = Need { running, arriving: 0.0, waiting: waiting as f64 };
            if let Some(patience) = self.patiences.get(LimitId::Tenant(tenant))
                && patience.done() > 0.0
            {
                // By Little's law, since a cap's patience counts calls.
                let latency = running as f64 / patience.done();
                need.arriving = latency * patience.demand();
                need.waiting *= latency / SECOND as f64;
            }
            needs.push((tenant, digest, need));
        }
        needs
    }
}
