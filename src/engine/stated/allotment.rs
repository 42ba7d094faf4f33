//! Sizes that are set from outside while the layer runs, and the demand that they can be set by.

use std::collections::BTreeMap;

use crate::engine::ids::TenantId;

/// Each only narrows what the settings state.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Allotment {
    pub(crate) pools: BTreeMap<String, usize>,
    pub(crate) tenants: BTreeMap<TenantId, usize>,
    pub(crate) other_tenants: Option<usize>,
}

/// What calls ask of one limit, at one moment.
#[cfg(feature = "redis-1")]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Need {
    pub(crate) running: usize,
    /// The slots that would keep up with its arrivals, refused ones too.
    pub(crate) arriving: f64,
    /// The slots that would serve its waiters within a second.
    pub(crate) waiting: f64,
}

#[cfg(feature = "redis-1")]
#[derive(Debug, Default)]
pub(crate) struct Needs {
    pub(crate) pools: BTreeMap<std::sync::Arc<str>, Need>,
    /// Each with the hash of its name that is the same in every process.
    pub(crate) tenants: Vec<(TenantId, u64, Need)>,
}
