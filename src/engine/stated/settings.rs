//! The settings in force, as the engine and the requests use them. They are built outside the layer's lock.

use std::collections::BTreeMap;

use crate::config::{IssConfig, Rulebook};
use crate::engine::ids::TenantId;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) config: IssConfig,
    pub(crate) allotment: Allotment,
    pub(crate) rulebook: Rulebook,
}

/// Sizes that are set from outside while the layer runs. Each only narrows what the configuration states.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Allotment {
    pub(crate) pools: BTreeMap<String, usize>,
    pub(crate) tenants: BTreeMap<TenantId, usize>,
    pub(crate) other_tenants: Option<usize>,
}

impl Settings {
    pub(crate) fn new(config: IssConfig, allotment: Allotment) -> Self {
        Self { rulebook: Rulebook::new(&config, &allotment.pools), config, allotment }
    }
}

impl From<IssConfig> for Settings {
    fn from(config: IssConfig) -> Self {
        Self::new(config, Allotment::default())
    }
}
