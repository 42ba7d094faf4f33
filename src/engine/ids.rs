//! Small names for what the engine keeps.

use super::hash;
use crate::words::Tenant;

/// A route's place in the table. It is used again once the route has been forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RouteId(pub(crate) u16);

impl RouteId {
    /// The calls for which the table has no room. They are never held back.
    pub(crate) const OVERFLOW: Self = Self(0);
}

/// Rises with each bottleneck, so that the older of two has the lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BottleneckId(pub(super) u64);

/// Groups are numbered from zero, and never forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TenantId(pub(super) u64);

impl From<&Tenant> for TenantId {
    #[inline]
    fn from(tenant: &Tenant) -> Self {
        Self(hash::chain(0, tenant.as_str().as_bytes()))
    }
}
