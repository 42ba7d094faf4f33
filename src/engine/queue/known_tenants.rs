//! The tenants that have been served without waiting, so that they are no strangers when they must.

use crate::engine::ids::TenantId;

/// A tenant that shares a place with a later one is forgotten.
const PLACES: usize = 4_096;

#[derive(Debug, Default)]
pub(super) struct KnownTenants(Vec<u64>);

impl KnownTenants {
    #[inline]
    pub(super) fn add(&mut self, tenant: TenantId) {
        self.0.resize(PLACES, 0);
        self.0[tenant.place_among(PLACES)] = tenant.0;
    }

    pub(super) fn contains(&self, tenant: TenantId) -> bool {
        self.0.get(tenant.place_among(PLACES)) == Some(&tenant.0)
    }
}
