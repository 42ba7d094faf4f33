//! What a snapshot says of each bottleneck, route, group and decision.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::counts::Tally;
use super::evidence::Evidence;
use crate::types::{Nanos, Outcome, Reason};

/// Routes that share a queue, or one that has stopped answering or is refusing calls.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct BottleneckSnapshot {
    pub(crate) routes: Vec<Arc<str>>,
    pub(crate) pool: Option<Arc<str>>,
    pub(crate) evidence: Evidence,
    pub(crate) threshold: usize,
    pub(crate) in_flight: usize,
    pub(crate) waiting: usize,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "usual_latency_ms", serialize_with = "super::units::millis")
    )]
    pub(crate) usual_latency: Option<Nanos>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "present_latency_ms", serialize_with = "super::units::millis")
    )]
    pub(crate) present_latency: Option<Nanos>,
}

impl BottleneckSnapshot {
    /// The names of its routes.
    pub fn routes(&self) -> &[Arc<str>] {
        &self.routes
    }

    /// The bottleneck's name, if it is a pool that the settings state.
    pub fn pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }

    /// Why its calls are held back.
    pub fn evidence(&self) -> Evidence {
        self.evidence
    }

    /// How many of its calls may run at once.
    pub fn threshold(&self) -> usize {
        self.threshold
    }

    /// How many of its calls run.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How many of its calls wait.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// What its calls take with no queue.
    pub fn usual_latency(&self) -> Option<Duration> {
        self.usual_latency.map(Duration::from_nanos)
    }

    /// What its latest successes took, without their wait in the layer.
    pub fn present_latency(&self) -> Option<Duration> {
        self.present_latency.map(Duration::from_nanos)
    }
}

/// One kind of call.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(not(feature = "serde"), expect(dead_code, reason = "some fields are only serialised"))]
pub struct RouteSnapshot {
    pub(crate) name: Arc<str>,
    pub(crate) rate: f64,
    pub(crate) in_flight: usize,
    pub(crate) waiting: usize,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "usual_latency_ms", serialize_with = "super::units::millis")
    )]
    pub(crate) usual_latency: Option<Nanos>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "present_latency_ms", serialize_with = "super::units::millis")
    )]
    pub(crate) present_latency: Option<Nanos>,
    pub(crate) rejected: u64,
    pub(crate) is_overloaded: bool,
    /// Whether a call has been refused within the last second.
    pub(crate) is_refusing: bool,
    pub(crate) failure_share: f64,
    #[cfg_attr(feature = "serde", serde(rename = "failing_for_ms", serialize_with = "super::units::millis"))]
    pub(crate) failing_for: Option<Nanos>,
    #[cfg_attr(feature = "serde", serde(rename = "stuck_for_ms", serialize_with = "super::units::millis"))]
    pub(crate) stuck_for: Option<Nanos>,
    pub(crate) written_off: usize,
}

impl RouteSnapshot {
    /// The route's name, such as `GET /users/{}`. Part of it may be a client's own text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The route's arrivals a second, refused ones too: the mean of up to 20 s since they last changed.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    /// How many of its calls run.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How many of its calls wait.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// What its calls take with no queue.
    pub fn usual_latency(&self) -> Option<Duration> {
        self.usual_latency.map(Duration::from_nanos)
    }

    /// What its latest successes took, without their wait in the layer.
    pub fn present_latency(&self) -> Option<Duration> {
        self.present_latency.map(Duration::from_nanos)
    }

    /// How many of its calls have been refused since it became known, or in shadow mode would have been.
    pub fn rejected(&self) -> u64 {
        self.rejected
    }

    /// Whether the route's calls are being refused, or wait and may be.
    pub fn is_overloaded(&self) -> bool {
        self.is_overloaded
    }

    /// For how long a tenth or more of its answers have been failures. A 4xx is none.
    pub fn failing_for(&self) -> Option<Duration> {
        self.failing_for.map(Duration::from_nanos)
    }

    /// For how long its calls have had no success, while they run far longer than usual or their callers give up.
    pub fn stuck_for(&self) -> Option<Duration> {
        self.stuck_for.map(Duration::from_nanos)
    }
}

/// A decision on a threshold. A run of like ones is kept as its last.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Decision {
    #[cfg_attr(feature = "serde", serde(serialize_with = "super::units::date"))]
    pub(crate) time: SystemTime,
    pub(crate) reason: &'static str,
    pub(crate) route: Option<Arc<str>>,
    pub(crate) threshold: usize,
}

impl Decision {
    /// When the decision was made.
    pub fn time(&self) -> SystemTime {
        self.time
    }

    /// The decision's reason, as in `iss_threshold_decisions_total`.
    pub fn reason(&self) -> &'static str {
        self.reason
    }

    /// A route of the bottleneck that it concerns. `None` for the whole layer.
    pub fn route(&self) -> Option<&str> {
        self.route.as_deref()
    }

    /// The threshold after it.
    pub fn threshold(&self) -> usize {
        self.threshold
    }
}

/// The calls of one route, gRPC method or other named group.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct GroupSnapshot {
    pub(crate) name: Arc<str>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "service_time_ms", serialize_with = "super::units::millis")
    )]
    pub(crate) service_time: Option<Nanos>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub(crate) tally: Tally,
}

impl GroupSnapshot {
    /// The group's name, as its `group` label gives it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The mean time from admission to answer of the group's recent successes.
    pub fn mean_service_time(&self) -> Option<Duration> {
        self.service_time.map(Duration::from_nanos)
    }

    /// How many of its calls have ended this way.
    pub fn calls(&self, outcome: Outcome) -> u64 {
        self.tally.calls(outcome)
    }

    /// How many of its calls have been refused for this reason.
    pub fn rejected(&self, reason: Reason) -> u64 {
        self.tally.rejected(reason)
    }
}
