//! The tables of the settings file: routes, pools, tenants and memory.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::check::entry_at;
use super::span::Span;
use super::{ConfigError, IssConfig, MemoryLimit, RouteEntry};
use crate::types::Priority;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a route's entry")]
pub(super) struct Route {
    #[serde(rename = "match")]
    pattern: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_in_flight: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_wait: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exempt: Option<bool>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a pool's table")]
pub(super) struct Pool {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) size: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fleet_size: Option<usize>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "the table of tenants")]
pub(super) struct Tenants {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_in_flight: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fleet_max_in_flight: Option<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) weights: BTreeMap<String, f64>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "the table of memory")]
pub(super) struct Memory {
    limit: String,
}

impl Route {
    pub(super) fn of(entry: &RouteEntry) -> Self {
        Self {
            pattern: entry.pattern.clone(),
            pool: entry.pool.clone(),
            priority: entry.priority.map(|priority| priority.as_str().into()),
            max_in_flight: entry.max_in_flight,
            max_wait: entry.max_wait.map(Into::into),
            cost: entry.cost,
            exempt: entry.exempt.then_some(true),
        }
    }

    pub(super) fn read(&self, index: usize) -> Result<RouteEntry, ConfigError> {
        let inside = |error: ConfigError| error.inside(entry_at(index, &self.pattern));
        let priority = |name: &String| {
            let known = Priority::ALL
                .into_iter()
                .find(|priority| priority.as_str().eq_ignore_ascii_case(name.trim()));
            known.ok_or_else(|| ConfigError::new("priority", "low, normal, high or critical", name))
        };
        Ok(RouteEntry {
            pattern: self.pattern.clone(),
            pool: self.pool.clone(),
            priority: self.priority.as_ref().map(priority).transpose().map_err(inside)?,
            max_in_flight: self.max_in_flight,
            max_wait: self.max_wait.as_ref().map(|span| span.read("max_wait")).transpose().map_err(inside)?,
            cost: self.cost,
            exempt: self.exempt.unwrap_or(false),
        })
    }
}

impl Tenants {
    pub(super) fn of(config: &IssConfig) -> Option<Self> {
        (config.tenant_cap().is_some() || !config.tenant_weights.is_empty()).then(|| Self {
            max_in_flight: config.tenant_max_in_flight,
            fleet_max_in_flight: config.tenant_fleet_max_in_flight,
            weights: config.tenant_weights.clone(),
        })
    }
}

impl Memory {
    pub(super) fn of(limit: MemoryLimit) -> Self {
        match limit {
            MemoryLimit::Bytes(bytes) => Self { limit: format!("{bytes} B") },
            MemoryLimit::Percent(percent) => Self { limit: format!("{percent}%") },
        }
    }

    pub(super) fn read(&self) -> Result<MemoryLimit, ConfigError> {
        let limit = match self.limit.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().map(MemoryLimit::Percent),
            None => self.limit.trim().parse().ok().map(|ByteSize(bytes)| MemoryLimit::Bytes(bytes)),
        };
        let accepts = "a share such as \"90%\", or a size such as \"2GiB\"";
        limit.ok_or_else(|| ConfigError::new("limit", accepts, &self.limit).inside("[memory]"))
    }
}
