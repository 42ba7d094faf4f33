//! Settings and their checks.

mod builder;
mod check;
mod entry;
#[cfg(feature = "serde")]
mod file;
#[cfg(feature = "serde")]
mod located;
mod pattern;
mod rulebook;
#[cfg(feature = "serde")]
mod span;
#[cfg(feature = "serde")]
mod tables;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::types::{DEFAULT_GRPC_CODE, DEFAULT_HTTP_STATUS};

pub use builder::IssConfigBuilder;
pub use check::ConfigError;
pub(crate) use check::{MOST_ENTRIES, MOST_POOLS};
pub use entry::RouteEntry;
pub(crate) use pattern::{PROBES, Pattern};
pub(crate) use rulebook::{Pool, Rule, Rulebook};

pub(crate) const CLASSIC_CACHE_CAPACITY: usize = 16_384;
pub(crate) const CLASSIC_CACHE_SPAN: Duration = Duration::from_secs(60);
const DEFAULT_QUEUE_CAPACITY: usize = 10_000;
const DEFAULT_NAME: &str = "default";

/// The settings of an [`IssLayer`](crate::IssLayer). The default needs no tuning.
///
/// ```
/// use std::time::Duration;
/// use tower_iss::IssConfig;
///
/// let config = IssConfig::builder().name("api").max_wait(Duration::from_millis(250)).build()?;
/// # Ok::<(), tower_iss::ConfigError>(())
/// ```
///
/// With the `serde` feature it deserialises from the builder's names, with the builder's checks,
/// and serialises to the same.
#[derive(Clone, Debug, PartialEq)]
pub struct IssConfig {
    pub(crate) name: Option<String>,
    pub(crate) policy: Policy,
    pub(crate) threshold_start: Option<usize>,
    pub(crate) threshold_min: usize,
    pub(crate) threshold_max: usize,
    pub(crate) ceiling: usize,
    pub(crate) statistics_groups: usize,
    pub(crate) samples_per_group: usize,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) burst: Option<Duration>,
    pub(crate) queue_capacity: Option<usize>,
    pub(crate) strict_fifo: bool,
    pub(crate) cache_capacity: Option<usize>,
    pub(crate) cache_span: Option<Duration>,
    pub(crate) cache_buckets: usize,
    pub(crate) write_off: bool,
    pub(crate) http_status: u16,
    pub(crate) grpc_code: i32,
    pub(crate) client: bool,
    pub(crate) slow_start: bool,
    pub(crate) max_pushback: Duration,
    pub(crate) max_workers: usize,
    pub(crate) job_queue_capacity: Option<usize>,
    pub(crate) max_groups: usize,
    pub(crate) event_capacity: usize,
    pub(crate) event_retention: Duration,
    pub(crate) event_gap_timeout: Duration,
    pub(crate) report_interval: Duration,
    pub(crate) load_report: bool,
    pub(crate) shadow: bool,
    pub(crate) routes: Vec<RouteEntry>,
    /// With their sizes.
    pub(crate) pools: BTreeMap<String, Option<usize>>,
    pub(crate) fleet_sizes: BTreeMap<String, usize>,
    pub(crate) tenant_fleet_max_in_flight: Option<usize>,
    pub(crate) tenant_weights: BTreeMap<String, f64>,
    pub(crate) tenant_max_in_flight: Option<usize>,
    pub(crate) memory_limit: Option<MemoryLimit>,
    pub(crate) layout: Layout,
}

/// How the settings were written. That is no setting, so all layouts are equal.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    /// Whether they come from a file whose `routes` or `pools` may not be added to.
    pub(crate) is_closed: bool,
}

impl PartialEq for Layout {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MemoryLimit {
    Bytes(u64),
    Percent(f64),
}

/// How the threshold is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Policy {
    #[default]
    Adaptive,
    Band {
        low: Duration,
        high: Duration,
    },
    Fixed(usize),
}

impl Default for IssConfig {
    /// A threshold, a cache and a queue that all follow what they measure.
    fn default() -> Self {
        Self {
            name: None,
            policy: Policy::Adaptive,
            threshold_start: None,
            threshold_min: 1,
            threshold_max: 65_536,
            ceiling: 65_536,
            statistics_groups: 5,
            samples_per_group: 20,
            max_wait: None,
            burst: None,
            queue_capacity: None,
            strict_fifo: false,
            cache_capacity: None,
            cache_span: None,
            cache_buckets: 10,
            write_off: true,
            http_status: DEFAULT_HTTP_STATUS,
            grpc_code: DEFAULT_GRPC_CODE.into(),
            client: false,
            slow_start: false,
            max_pushback: Duration::from_secs(30),
            max_workers: 50,
            job_queue_capacity: None,
            max_groups: 256,
            event_capacity: CLASSIC_CACHE_CAPACITY,
            event_retention: Duration::ZERO,
            event_gap_timeout: Duration::from_secs(10),
            report_interval: Duration::from_secs(10),
            load_report: false,
            shadow: false,
            routes: Vec::new(),
            pools: BTreeMap::new(),
            fleet_sizes: BTreeMap::new(),
            tenant_fleet_max_in_flight: None,
            tenant_weights: BTreeMap::new(),
            tenant_max_in_flight: None,
            memory_limit: None,
            layout: Layout::default(),
        }
    }
}

impl IssConfig {
    /// The published rules, taken literally.
    ///
    /// The threshold starts at 20 and steps by one, between 3 and 50, to keep the mean between
    /// 500 ms and 5 s. Calls wait in FIFO order for up to 30 s. Nothing is written off.
    pub fn classic() -> Self {
        Self {
            policy: Policy::Band { low: Duration::from_millis(500), high: Duration::from_secs(5) },
            threshold_min: 3,
            threshold_max: 50,
            max_wait: Some(Duration::from_secs(30)),
            strict_fifo: true,
            cache_capacity: Some(CLASSIC_CACHE_CAPACITY),
            cache_span: Some(CLASSIC_CACHE_SPAN),
            write_off: false,
            report_interval: Duration::ZERO,
            ..Self::default()
        }
    }

    /// For clients that would rather wait than fail.
    ///
    /// The threshold starts low and stays just under what the server accepts. Up to 100,000 calls
    /// wait in FIFO order, for up to an hour.
    pub fn batch() -> Self {
        Self {
            max_wait: Some(Duration::from_secs(3_600)),
            queue_capacity: Some(100_000),
            strict_fifo: true,
            client: true,
            slow_start: true,
            ..Self::default()
        }
    }

    /// A builder that starts from the default.
    pub fn builder() -> IssConfigBuilder {
        Self::default().into_builder()
    }

    /// A builder that starts from these settings.
    pub fn into_builder(self) -> IssConfigBuilder {
        IssConfigBuilder { config: self }
    }

    /// The name that metrics and reports carry.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(DEFAULT_NAME)
    }

    /// The most calls of one tenant that may run here, whatever other replicas do.
    pub(crate) fn tenant_cap(&self) -> Option<usize> {
        self.tenant_max_in_flight.into_iter().chain(self.tenant_fleet_max_in_flight).min()
    }

    /// Whether the settings state anything that a call must look up.
    pub(crate) fn has_rules(&self) -> bool {
        !self.routes.is_empty() || self.tenant_cap().is_some()
    }

    pub(crate) fn queue_capacity(&self) -> usize {
        self.queue_capacity.unwrap_or(DEFAULT_QUEUE_CAPACITY)
    }
}
