//! The settings file, in any format that serde reads.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer};
use serde::{Serialize, Serializer};

use super::located::Located;
use super::span::Span;
use super::tables::{Memory, Pool, Route, Tenants};
use super::{ConfigError, IssConfig, Policy};

/// A setting's type in the file.
macro_rules! written {
    ($value:ty) => {
        $value
    };
    ($value:ty as $text:ty) => {
        $text
    };
}

/// Lists each key once: as a field of the file, and as the builder method of the same name.
macro_rules! settings_file {
    ($($key:ident: $value:ty $(as $text:ty)?),* $(,)?) => {
        #[derive(serde::Deserialize, serde::Serialize)]
        #[serde(deny_unknown_fields, expecting = "a table of tower-iss settings")]
        struct File {
            version: Option<u32>,
            #[serde(skip_serializing)]
            preset: Option<Preset>,
            #[serde(skip_serializing_if = "Option::is_none")]
            name: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            fixed_threshold: Option<usize>,
            #[serde(skip_serializing_if = "Option::is_none")]
            band: Option<Vec<Span>>,
            threshold_range: Option<Vec<usize>>,
            $(#[serde(skip_serializing_if = "Option::is_none")] $key: Option<written!($value $(as $text)?)>,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            routes: Option<Located<Vec<Located<Route>>>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pools: Option<Located<BTreeMap<String, Located<Pool>>>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            tenants: Option<Tenants>,
            #[serde(skip_serializing_if = "Option::is_none")]
            memory: Option<Memory>,
        }

        impl Serialize for IssConfig {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let (band, fixed_threshold) = match self.policy {
                    Policy::Adaptive => (None, None),
                    Policy::Band { low, high } => (Some(vec![low.into(), high.into()]), None),
                    Policy::Fixed(calls) => (None, Some(calls)),
                };
                let routes = Vec::from_iter(self.routes.iter().map(|entry| Route::of(entry).into()));
                let pool = |name: &String, size| Pool { size, fleet_size: self.fleet_sizes.get(name).copied() };
                let pools = BTreeMap::from_iter(self.pools.iter().map(|(name, size)| (name.clone(), pool(name, *size).into())));
                File {
                    version: Some(1),
                    preset: None,
                    name: self.name.clone(),
                    band,
                    fixed_threshold,
                    threshold_range: Some(vec![self.threshold_min, self.threshold_max]),
                    $($key: Option::<$value>::from(self.$key).map(Into::into),)*
                    routes: (!routes.is_empty()).then(|| routes.into()),
                    pools: (!pools.is_empty()).then(|| pools.into()),
                    tenants: Tenants::of(self),
                    memory: self.memory_limit.map(Memory::of),
                }
                .serialize(serializer)
            }
        }

        impl File {
            fn into_config(self) -> Result<IssConfig, ConfigError> {
                let mut builder = self.base()?;
                $(if let Some(value) = &self.$key {
                    builder = builder.$key((*value).read(stringify!($key))?);
                })*
                builder.build()
            }
        }
    };
}

settings_file! {
    threshold_start: usize,
    ceiling: usize,
    statistics_groups: usize,
    samples_per_group: usize,
    max_wait: Duration as Span,
    burst: Duration as Span,
    queue_capacity: usize,
    strict_fifo: bool,
    cache_capacity: usize,
    cache_span: Duration as Span,
    cache_buckets: usize,
    write_off: bool,
    http_status: u16,
    grpc_code: i32,
    client: bool,
    slow_start: bool,
    max_pushback: Duration as Span,
    max_workers: usize,
    job_queue_capacity: usize,
    max_groups: usize,
    event_capacity: usize,
    event_retention: Duration as Span,
    event_gap_timeout: Duration as Span,
    report_interval: Duration as Span,
    load_report: bool,
    shadow: bool,
}

impl File {
    /// The preset, with the keys that are not one plain value.
    fn base(&self) -> Result<super::IssConfigBuilder, ConfigError> {
        if let Some(version) = self.version.filter(|version| *version != 1) {
            return Err(ConfigError::new("version", "1", version));
        }
        let mut builder = match self.preset {
            None | Some(Preset::Default) => IssConfig::builder(),
            Some(Preset::Classic) => IssConfig::classic().into_builder(),
            Some(Preset::Batch) => IssConfig::batch().into_builder(),
        };
        if let Some(name) = &self.name {
            builder = builder.name(name);
        }
        if let Some(calls) = self.fixed_threshold {
            builder = builder.fixed_threshold(calls);
        }
        if let Some(band) = &self.band {
            let [low, high] = pair("band", band)?;
            if let Some(calls) = self.fixed_threshold {
                return Err(ConfigError::new("fixed_threshold", "left out when `band` is set", calls));
            }
            builder = builder.band(low.read("band")?, high.read("band")?);
        }
        if let Some(range) = &self.threshold_range {
            let [min, max] = *pair("threshold_range", range)?;
            builder = builder.threshold_range(min, max);
        }
        let config = &mut builder.config;
        if let Some(routes) = &self.routes {
            for (index, route) in routes.value.iter().enumerate() {
                config.routes.push(route.value.read(index)?);
            }
            config.layout.is_closed |= !routes.is_open(routes.value.first());
        }
        if let Some(pools) = &self.pools {
            for (name, Located { value: pool, .. }) in &pools.value {
                config.pools.insert(name.clone(), pool.size);
                if let Some(size) = pool.fleet_size {
                    config.fleet_sizes.insert(name.clone(), size);
                }
            }
            config.layout.is_closed |= !pools.is_open(pools.value.values().next());
        }
        if let Some(Tenants { max_in_flight, fleet_max_in_flight, weights }) = &self.tenants {
            config.tenant_fleet_max_in_flight = *fleet_max_in_flight;
            config.tenant_max_in_flight = *max_in_flight;
            config.tenant_weights = weights.clone();
        }
        config.memory_limit = self.memory.as_ref().map(Memory::read).transpose()?;
        Ok(builder)
    }
}

impl<'de> Deserialize<'de> for IssConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        File::deserialize(deserializer)?.into_config().map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Preset {
    Default,
    Classic,
    Batch,
}

/// A value that the builder takes as it stands. A `Span` has a method of the same name.
trait Plain: Copy {
    fn read(&self, _key: &str) -> Result<Self, ConfigError> {
        Ok(*self)
    }
}

impl<T: Copy> Plain for T {}

fn pair<'a, T: Debug>(key: &'static str, items: &'a [T]) -> Result<&'a [T; 2], ConfigError> {
    items.try_into().map_err(|_| ConfigError::new(key, "two items, the low end and the high end", items))
}
