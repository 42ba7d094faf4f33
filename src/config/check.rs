//! What each setting accepts.

use std::fmt::{self, Debug};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{IssConfig, Policy};

/// A setting that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: &'static str,
    accepts: String,
    got: String,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, accepts: impl Into<String>, got: impl Debug) -> Self {
        Self { setting, accepts: accepts.into(), got: format!("{got:?}") }
    }

    /// The setting's name, as the builder and the settings file spell it.
    pub fn setting(&self) -> &str {
        self.setting
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` must be {}, but is {}", self.setting, self.accepts, self.got)
    }
}

impl std::error::Error for ConfigError {}

pub(super) fn all(config: &IssConfig) -> Result<(), ConfigError> {
    name(config.name())?;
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

fn name(name: &str) -> Result<(), ConfigError> {
    let plain = !name.contains(|c: char| c.is_control() || c == '"' || c == '\\');
    if name.trim().is_empty() || name.len() > 128 || !plain {
        let accepts = "1 to 128 bytes of text, not blank, with no quote, backslash or control character";
        return Err(ConfigError::new("name", accepts, name));
    }
    Ok(())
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
