//! What this replica asks of the fleet's limits.
//!
//! That goes by its arrivals far more than by its backlog. A replica that sheds has hardly any backlog,
//! and shares that followed it would swing between those that shed and those that have yet to.

use std::collections::BTreeMap;

use crate::config::IssConfig;
use crate::engine::{Need, TenantId};
use crate::runtime::Shared;

/// Only the busiest tenants are reported. The others have an even share.
const MOST_REPORTED: usize = 64;
const MOST_SAMPLED: usize = 16_384;
/// A flood asks for no more than this multiple of a limit, so that it leaves other replicas room.
const LARGEST_CLAIM: f64 = 4.0;
/// Callers who wait for each answer show their demand only as a backlog, which adds up to this share.
const FOR_A_BACKLOG: f64 = 0.5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SharedLimit {
    Pool(String),
    /// With the hash that stands for its name.
    Tenant(TenantId, u64),
}

impl SharedLimit {
    /// The limit's name in the store.
    pub(super) fn field(&self) -> String {
        match self {
            Self::Pool(name) => format!("pool:{name}"),
            Self::Tenant(_, digest) => format!("tenant:{digest:016x}"),
        }
    }

    /// The limit's slots for the whole fleet, if the settings still state them.
    pub(super) fn size(&self, config: &IssConfig) -> Option<usize> {
        match self {
            Self::Pool(name) => config.fleet_sizes.get(name).copied(),
            Self::Tenant(..) => config.tenant_fleet_max_in_flight,
        }
    }
}

/// In slots.
pub(super) type Claims = BTreeMap<SharedLimit, f64>;

#[derive(Debug, Default)]
pub(super) struct Demand {
    sums: BTreeMap<SharedLimit, f64>,
    samples: u32,
}

impl Demand {
    pub(super) fn sample(&mut self, shared: &Shared) {
        let (pools, tenants) = shared.read(|engine| {
            let limits = engine.traffic.limits();
            (limits.needs_of_pools(), limits.needs_of_tenants())
        });
        self.samples += 1;
        let pools = pools.into_iter().map(|(name, need)| (SharedLimit::Pool(name.to_string()), need));
        let tenants = tenants.into_iter().map(|(id, digest, need)| (SharedLimit::Tenant(id, digest), need));
        for (limit, Need { running, arriving, waiting }) in pools.chain(tenants) {
            let steady = arriving.max(running as f64);
            let slots = steady + waiting.min(FOR_A_BACKLOG * steady.max(1.0));
            if self.sums.len() < MOST_SAMPLED || self.sums.contains_key(&limit) {
                *self.sums.entry(limit).or_default() += slots;
            }
        }
    }

    /// The claims on every pool, and on the busiest tenants' caps.
    pub(super) fn claims(mut self, config: &IssConfig) -> Claims {
        let mut claimed = Vec::new();
        for pool in config.fleet_sizes.keys().cloned().map(SharedLimit::Pool) {
            claimed.push((self.sums.remove(&pool).unwrap_or(0.0), pool));
        }
        let mut tenants = Vec::from_iter(
            self.sums
                .into_iter()
                .filter(|(limit, _)| limit.size(config).is_some())
                .map(|(limit, sum)| (sum, limit)),
        );
        tenants.sort_unstable_by(|(one, _), (other, _)| one.total_cmp(other));
        claimed.extend(tenants.into_iter().rev().take(MOST_REPORTED));
        let claim = |(sum, limit): (f64, SharedLimit)| {
            let most = LARGEST_CLAIM * limit.size(config)? as f64;
            Some((limit, (sum / f64::from(self.samples.max(1))).min(most)))
        };
        claimed.into_iter().filter_map(claim).collect()
    }
}
