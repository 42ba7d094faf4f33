//! The tenants that have been served without waiting, so that they are no strangers when they must.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::engine::ids::TenantId;

/// A tenant that shares a place with a later one is forgotten.
const PLACES: usize = 4_096;

/// A table that calls in cells write to as well, and so needs no lock.
#[derive(Debug, Default)]
pub(crate) struct KnownTenants(OnceLock<Box<[AtomicU64]>>);

impl KnownTenants {
    pub(crate) fn add(&self, tenant: TenantId) {
        let places = self.0.get_or_init(|| (0..PLACES).map(|_| AtomicU64::new(0)).collect());
        // A write would take the cache line from the other threads.
        if !self.contains(tenant) {
            places[tenant.0 as usize % PLACES].store(tenant.0, Relaxed);
        }
    }

    pub(super) fn contains(&self, tenant: TenantId) -> bool {
        self.0.get().is_some_and(|places| places[tenant.0 as usize % PLACES].load(Relaxed) == tenant.0)
    }
}
