//! What each setting accepts.

use std::collections::BTreeSet;
use std::fmt::{self, Debug};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{IssConfig, MemoryLimit, Pattern, Policy, RouteEntry};

pub(crate) const MOST_ENTRIES: usize = 1_024;
pub(crate) const MOST_POOLS: usize = 256;
const MOST_WEIGHTS: usize = 10_000;

/// A setting that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: &'static str,
    /// The entry or table that it is in, with a leading space.
    place: String,
    accepts: String,
    got: String,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, accepts: impl Into<String>, got: impl Debug) -> Self {
        Self { setting, place: String::new(), accepts: accepts.into(), got: format!("{got:?}") }
    }

    pub(super) fn inside(self, place: impl fmt::Display) -> Self {
        Self { place: format!(" of {place}"), ..self }
    }

    /// The setting's name, as the builder and the settings file spell it.
    pub fn setting(&self) -> &str {
        self.setting
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`{} must be {}, but is {}", self.setting, self.place, self.accepts, self.got)
    }
}

impl std::error::Error for ConfigError {}

pub(super) fn all(config: &IssConfig) -> Result<(), ConfigError> {
    name("name", config.name())?;
    routes(config)?;
    pools(config)?;
    tenants(config)?;
    config.memory_limit.map_or(Ok(()), |limit| memory(limit).map_err(|error| error.inside("[memory]")))?;
    threshold(config)?;
    positive("ceiling", config.ceiling)?;
    within("statistics_groups", config.statistics_groups, 1..=1_024)?;
    positive("samples_per_group", config.samples_per_group)?;
    config.cache_capacity.map_or(Ok(()), |calls| positive("cache_capacity", calls))?;
    config.cache_span.map_or(Ok(()), |span| lasting("cache_span", span))?;
    within("cache_buckets", config.cache_buckets, 1..=1_024)?;
    within("http_status", config.http_status, 400..=599)?;
    within("grpc_code", config.grpc_code, 1..=16)?;
    positive("max_workers", config.max_workers)?;
    within("max_groups", config.max_groups, 1..=65_536)?;
    positive("event_capacity", config.event_capacity)?;
    lasting("event_gap_timeout", config.event_gap_timeout)
}

fn name(setting: &'static str, name: &str) -> Result<(), ConfigError> {
    let plain = !name.contains(|c: char| c.is_control() || c == '"' || c == '\\');
    if name.trim().is_empty() || name.len() > 128 || !plain {
        let accepts = "1 to 128 bytes of text, not blank, with no quote, backslash or control character";
        return Err(ConfigError::new(setting, accepts, name));
    }
    Ok(())
}

/// How an error names an entry.
pub(super) fn entry_at(index: usize, pattern: &str) -> String {
    format!("entry {} of [[routes]] ({:?})", index + 1, String::from_iter(pattern.chars().take(80)))
}

fn routes(config: &IssConfig) -> Result<(), ConfigError> {
    at_most("routes", config.routes.len(), MOST_ENTRIES)?;
    let mut earlier = Vec::<Pattern>::new();
    for (index, entry) in config.routes.iter().enumerate() {
        let wrong = |accepts: &str| {
            ConfigError::new("match", accepts, String::from_iter(entry.pattern.chars().take(300)))
        };
        let checked = Pattern::parse(&entry.pattern).map_err(wrong).and_then(|pattern| {
            if let Some((index, (_, hider))) =
                earlier.iter().zip(&config.routes).enumerate().find(|(_, (other, _))| other.hides(&pattern))
            {
                return Err(wrong(&format!(
                    "placed before {}, which hides it",
                    entry_at(index, &hider.pattern)
                )));
            }
            earlier.push(pattern);
            terms(entry, config)
        });
        checked.map_err(|error| error.inside(entry_at(index, &entry.pattern)))?;
    }
    Ok(())
}

fn terms(entry: &RouteEntry, config: &IssConfig) -> Result<(), ConfigError> {
    entry.pool.as_ref().map_or(Ok(()), |pool| name("pool", pool))?;
    entry.max_in_flight.map_or(Ok(()), |calls| positive("max_in_flight", calls))?;
    if entry.exempt && (entry.pool.is_some() || entry.max_in_flight.is_some()) {
        return Err(ConfigError::new(
            "exempt",
            "false beside a `pool` or `max_in_flight`, which it would bypass",
            true,
        ));
    }
    let pool = entry.pool.as_ref().and_then(|name| Some((name, (*config.pools.get(name)?)?)));
    match (entry.cost, pool) {
        (Some(cost), Some((name, size))) if cost as usize > size && size > 0 => {
            Err(ConfigError::new("cost", format!("at most {size}, the size of the pool {name:?}"), cost))
        }
        (cost, _) => cost.map_or(Ok(()), |cost| within("cost", cost, 1..=crate::types::MOST_COST)),
    }
}

fn pools(config: &IssConfig) -> Result<(), ConfigError> {
    let named = BTreeSet::from_iter(config.routes.iter().filter_map(|entry| entry.pool.as_ref()));
    at_most("pools", named.len().max(config.pools.len()), MOST_POOLS)?;
    config.pools.iter().try_for_each(|(name, size)| {
        if !named.contains(name) {
            return Err(ConfigError::new(
                "pools",
                "only those that some entry of [[routes]] names",
                format_args!("given {name:?}"),
            ));
        }
        size.map_or(Ok(()), |size| positive("size", size))
            .and(config.fleet_sizes.get(name).map_or(Ok(()), |size| positive("fleet_size", *size)))
            .map_err(|error| error.inside(format_args!("the pool {name:?}")))
    })
}

fn tenants(config: &IssConfig) -> Result<(), ConfigError> {
    let cap = config.tenant_max_in_flight.map_or(Ok(()), |calls| positive("max_in_flight", calls));
    cap.and(config.tenant_fleet_max_in_flight.map_or(Ok(()), |calls| positive("fleet_max_in_flight", calls)))
        .and(at_most("weights", config.tenant_weights.len(), MOST_WEIGHTS))
        .map_err(|error| error.inside("[tenants]"))?;
    config.tenant_weights.iter().try_for_each(|(name, weight)| {
        within("weights", *weight, 0.001..=1_000.0)
            .map_err(|error| error.inside(format_args!("the tenant {name:?}")))
    })
}

fn memory(limit: MemoryLimit) -> Result<(), ConfigError> {
    match limit {
        _ if !cfg!(feature = "memory") => {
            Err(ConfigError::new("limit", "left out unless the crate has its `memory` feature", limit))
        }
        MemoryLimit::Bytes(bytes @ ..0x10_0000) => {
            Err(ConfigError::new("limit", "at least 1 MiB", format_args!("{bytes} bytes")))
        }
        MemoryLimit::Percent(percent) if !(1.0..=100.0).contains(&percent) => {
            Err(ConfigError::new("limit", "from 1% to 100%", format_args!("{percent}%")))
        }
        _ => Ok(()),
    }
}

fn at_most(setting: &'static str, count: usize, most: usize) -> Result<(), ConfigError> {
    if count > most {
        Err(ConfigError::new(setting, format!("at most {most} in number"), count))
    } else {
        Ok(())
    }
}

fn threshold(config: &IssConfig) -> Result<(), ConfigError> {
    let (min, max) = (config.threshold_min, config.threshold_max);
    if min == 0 || min > max {
        let accepts = "a minimum of at least 1 and a maximum no lower than that";
        return Err(ConfigError::new("threshold_range", accepts, (min, max)));
    }
    config.threshold_start.map_or(Ok(()), |start| within("threshold_start", start, min..=max))?;
    match config.policy {
        Policy::Fixed(calls) => positive("fixed_threshold", calls),
        Policy::Band { low, high } if low > high || high.is_zero() => {
            Err(ConfigError::new("band", "a low end no higher than a high end above zero", (low, high)))
        }
        Policy::Band { .. } | Policy::Adaptive => Ok(()),
    }
}

fn within<T: PartialOrd + Debug>(
    setting: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), ConfigError> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(ConfigError::new(setting, format!("from {:?} to {:?}", range.start(), range.end()), value))
}

fn positive(setting: &'static str, value: usize) -> Result<(), ConfigError> {
    if value == 0 { Err(ConfigError::new(setting, "at least 1", value)) } else { Ok(()) }
}

fn lasting(setting: &'static str, value: Duration) -> Result<(), ConfigError> {
    if value.is_zero() { Err(ConfigError::new(setting, "longer than zero", value)) } else { Ok(()) }
}
