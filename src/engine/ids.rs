//! Small names for what the engine keeps.

use std::cmp::{Ordering, Reverse};

use super::hash;
use crate::types::{Priority, Tenant};

/// A route's place in the table. It is used again once the route has been forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RouteId(pub(crate) u16);

impl RouteId {
    /// The calls for which the table has no room. They are never held back.
    pub(crate) const OVERFLOW: Self = Self(0);
}

/// Rises with each bottleneck, so that the older of two has the lower one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BottleneckId(pub(super) u64);

/// Groups are numbered from zero, and never forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupId(pub(crate) u32);

/// Names a limit, and its line of waiters. A call asks its limits in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum LimitId {
    Tenant(TenantId),
    /// The cap of the settings' entry with this key.
    Entry(u64),
    /// The slots of the call with this serial number, which it lends to one nested call at a time.
    Loan(u64),
    Ceiling,
    /// The calls that memory has room for.
    Memory,
    /// Pressure on the whole layer, from its cache or a lossless listener.
    Cache,
    /// Pressure on one route, or a server's pause.
    Route(RouteId),
    /// The size of the pool with this key.
    Pool(u64),
    /// The whole layer's threshold.
    Layer,
    /// A bottleneck comes last, since it is the only limit that a call may pass at the end of its wait.
    Bottleneck(BottleneckId),
}

/// Jobs sort in the order of their turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobId {
    pub(crate) serial: u64,
    pub(crate) priority: Priority,
}

impl Ord for JobId {
    fn cmp(&self, other: &Self) -> Ordering {
        (Reverse(self.priority), self.serial).cmp(&(Reverse(other.priority), other.serial))
    }
}

impl PartialOrd for JobId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TenantId(pub(super) u64);

impl From<&Tenant> for TenantId {
    #[inline]
    fn from(tenant: &Tenant) -> Self {
        Self(hash::chain(0, tenant.as_str().as_bytes()))
    }
}
