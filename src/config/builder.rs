//! The builder, where each setting is documented.

use std::time::Duration;

use super::{ConfigError, IssConfig, MemoryLimit, Policy, RouteEntry, check};

/// Builds an [`IssConfig`]. Defaults are those of [`IssConfig::default`].
#[derive(Clone, Debug)]
#[must_use]
pub struct IssConfigBuilder {
    pub(super) config: IssConfig,
}

impl IssConfigBuilder {
    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// Names the first setting that is wrong, and what it accepts.
    pub fn build(self) -> Result<IssConfig, ConfigError> {
        check::all(&self.config)?;
        Ok(self.config)
    }

    fn with(mut self, change: impl FnOnce(&mut IssConfig)) -> Self {
        change(&mut self.config);
        self
    }

    /// The `name` label of metrics and reports. Give each layer its own. Default: `default`.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.with(|config| config.name = Some(name.into()))
    }

    /// Runs at most this many calls at once, and never adapts. Default: the threshold finds itself.
    pub fn fixed_threshold(self, calls: usize) -> Self {
        self.with(|config| config.policy = Policy::Fixed(calls))
    }

    /// Steps the threshold by one to keep the mean service time between `low` and `high`.
    pub fn band(self, low: Duration, high: Duration) -> Self {
        self.with(|config| config.policy = Policy::Band { low, high })
    }

    /// Lets the threshold find itself, in place of a fixed one or a band. This is the default.
    pub fn adaptive_threshold(self) -> Self {
        self.with(|config| config.policy = Policy::Adaptive)
    }

    /// The threshold before anything is measured. Default: 10,000, or 20 with a band, within the range.
    pub fn threshold_start(self, calls: usize) -> Self {
        self.with(|config| config.threshold_start = Some(calls))
    }

    /// The range of a threshold that is not fixed. Default: 1 to 65,536.
    pub fn threshold_range(self, min: usize, max: usize) -> Self {
        self.with(|config| (config.threshold_min, config.threshold_max) = (min, max))
    }

    /// The bound on all running calls and jobs, written off or not. Default: 65,536.
    pub fn ceiling(self, calls: usize) -> Self {
        self.with(|config| config.ceiling = calls)
    }

    /// How many closed groups of samples the mean covers. Default: 5.
    pub fn statistics_groups(self, groups: usize) -> Self {
        self.with(|config| config.statistics_groups = groups)
    }

    /// How many samples close a group. Default: 20.
    pub fn samples_per_group(self, samples: usize) -> Self {
        self.with(|config| config.samples_per_group = samples)
    }

    /// The longest wait for a slot and a ready service. Zero never defers. Default: 60 s.
    ///
    /// At its end a call is refused if a limit that you stated keeps it out, or its route is being shed.
    /// Otherwise it goes in.
    pub fn max_wait(self, wait: Duration) -> Self {
        self.with(|config| config.max_wait = Some(wait))
    }

    /// How long a growing backlog may delay calls before it is shed. A caller that gives up ends it sooner.
    /// Default: 2 s, or four usual latencies if that is longer.
    pub fn burst(self, span: Duration) -> Self {
        self.with(|config| config.burst = Some(span))
    }

    /// How many calls may wait. Any more are refused. Default: 10,000, and while nothing is being shed
    /// a full queue lets its first waiter in.
    pub fn queue_capacity(self, calls: usize) -> Self {
        self.with(|config| config.queue_capacity = Some(calls))
    }

    /// Keeps FIFO order and the full wait while calls are shed. Default: off, so that the
    /// newest call goes first and waits become short.
    pub fn strict_fifo(self, strict: bool) -> Self {
        self.with(|config| config.strict_fifo = strict)
    }

    /// The cache is full when it holds this many calls. Default: follows the load.
    pub fn cache_capacity(self, calls: usize) -> Self {
        self.with(|config| config.cache_capacity = Some(calls))
    }

    /// The cache is full when its oldest bucket is older than this. Default: follows the latency.
    pub fn cache_span(self, span: Duration) -> Self {
        self.with(|config| config.cache_span = Some(span))
    }

    /// How many buckets the cache's capacity and span are divided into. Default: 10.
    pub fn cache_buckets(self, buckets: usize) -> Self {
        self.with(|config| config.cache_buckets = buckets)
    }

    /// Whether overtaken calls stop counting, and trial calls pass under pressure. Default: on.
    pub fn write_off(self, on: bool) -> Self {
        self.with(|config| config.write_off = on)
    }

    /// The status of an HTTP refusal. Default: 503.
    pub fn http_status(self, status: u16) -> Self {
        self.with(|config| config.http_status = status)
    }

    /// The code of a gRPC refusal. Default: 14, UNAVAILABLE.
    pub fn grpc_code(self, code: i32) -> Self {
        self.with(|config| config.grpc_code = code)
    }

    /// Says that the layer wraps a client, so that `Retry-After` and pushback are honoured.
    /// Default: off, but implied by `with_http_errors`, directly around a tonic `Channel`, and with
    /// the `tonic-0_14` feature under any generated client.
    pub fn client(self, client: bool) -> Self {
        self.with(|config| config.client = client)
    }

    /// Starts at 8 calls and adds one with each success, until the server refuses one. Default: off.
    pub fn slow_start(self, on: bool) -> Self {
        self.with(|config| config.slow_start = on)
    }

    /// The longest pause that a server can ask of a client. Zero ignores its hints. Default: 30 s.
    pub fn max_pushback(self, pause: Duration) -> Self {
        self.with(|config| config.max_pushback = pause)
    }

    /// How many jobs may run at once. Default: 50.
    pub fn max_workers(self, jobs: usize) -> Self {
        self.with(|config| config.max_workers = jobs)
    }

    /// How many jobs may wait. Default: the queue's capacity, 10,000.
    pub fn job_queue_capacity(self, jobs: usize) -> Self {
        self.with(|config| config.job_queue_capacity = Some(jobs))
    }

    /// How many groups of calls get statistics of their own. The rest share `other`. Default: 256.
    pub fn max_groups(self, groups: usize) -> Self {
        self.with(|config| config.max_groups = groups)
    }

    /// How many events are kept for listeners. Default: 16,384.
    pub fn event_capacity(self, events: usize) -> Self {
        self.with(|config| config.event_capacity = events)
    }

    /// How long events are kept while no listener is attached. Default: zero, none are recorded.
    pub fn event_retention(self, span: Duration) -> Self {
        self.with(|config| config.event_retention = span)
    }

    /// How long the stream waits for a call before it reports a gap. Default: 10 s.
    pub fn event_gap_timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.event_gap_timeout = timeout)
    }

    /// The least time between two reports through `tracing`. Default: 10 s.
    pub fn report_interval(self, interval: Duration) -> Self {
        self.with(|config| config.report_interval = interval)
    }

    /// Adds an ORCA load report to HTTP responses, as `endpoint-load-metrics`. Default: off.
    pub fn load_report(self, on: bool) -> Self {
        self.with(|config| config.load_report = on)
    }

    /// Refuses and delays nothing, and counts what would have been shed. Default: off.
    pub fn shadow(self, on: bool) -> Self {
        self.with(|config| config.shadow = on)
    }

    /// Adds an entry for some routes, up to 1,024. A request gets the first that matches it.
    pub fn route(self, entry: RouteEntry) -> Self {
        self.with(|config| config.routes.push(entry))
    }

    /// The slots of a pool that some entry names, which are never passed. Default: they are found as usual.
    pub fn pool_size(self, name: impl Into<String>, slots: usize) -> Self {
        self.with(|config| _ = config.pools.insert(name.into(), Some(slots)))
    }

    /// The slots of a pool for all replicas together, which a `Fleet` divides by their demand. Until this
    /// replica has its share, they are found as usual. Default: none.
    pub fn pool_fleet_size(self, name: impl Into<String>, slots: usize) -> Self {
        let name = name.into();
        self.with(|config| {
            config.pools.entry(name.clone()).or_default();
            config.fleet_sizes.insert(name, slots);
        })
    }

    /// The most calls of any one tenant that run on all replicas together, which a `Fleet` divides by their
    /// demand. Until this replica has its share, it may run them all. Default: no cap.
    pub fn tenant_fleet_max_in_flight(self, calls: usize) -> Self {
        self.with(|config| config.tenant_fleet_max_in_flight = Some(calls))
    }

    /// A tenant's share of a bottleneck, from 0.001 to 1,000, for up to 10,000 tenants. Default: 1.
    pub fn tenant_weight(self, tenant: impl Into<String>, weight: f64) -> Self {
        self.with(|config| _ = config.tenant_weights.insert(tenant.into(), weight))
    }

    /// The most calls of any one tenant that run at once. Default: no cap.
    pub fn tenant_max_in_flight(self, calls: usize) -> Self {
        self.with(|config| config.tenant_max_in_flight = Some(calls))
    }

    /// Refuses calls as the process nears this many bytes, or its container nears its own limit.
    /// It needs the `memory` feature. Default: memory is not watched.
    pub fn memory_limit(self, bytes: u64) -> Self {
        self.with(|config| config.memory_limit = Some(MemoryLimit::Bytes(bytes)))
    }

    /// Limits memory to a share of the tightest limit of the process's control groups, or else of the machine's memory.
    pub fn memory_limit_percent(self, percent: f64) -> Self {
        self.with(|config| config.memory_limit = Some(MemoryLimit::Percent(percent)))
    }
}
