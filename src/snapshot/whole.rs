//! What a snapshot says of the whole layer.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::counts::{Levels, Tally, Totals};
use super::incident::Incident;
use super::parts::{BottleneckSnapshot, Decision, GroupSnapshot, RouteSnapshot};
use crate::types::{Nanos, Outcome, Reason};

/// A layer's state at one moment, from [`IssHandle::snapshot`](crate::IssHandle::snapshot).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Snapshot {
    #[cfg_attr(feature = "serde", serde(serialize_with = "super::units::date"))]
    pub(crate) time: SystemTime,
    #[cfg_attr(feature = "serde", serde(serialize_with = "super::units::date"))]
    pub(crate) started: SystemTime,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub(crate) levels: Levels,
    pub(crate) threshold_reason: &'static str,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "service_time_ms", serialize_with = "super::units::millis")
    )]
    pub(crate) service_time: Option<Nanos>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "time_since_arrival_ms", serialize_with = "super::units::millis")
    )]
    pub(crate) time_since_arrival: Option<Nanos>,
    #[cfg_attr(feature = "serde", serde(rename = "job_time_ms", serialize_with = "super::units::millis"))]
    pub(crate) job_time: Option<Nanos>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub(crate) tally: Tally,
    pub(crate) shadow_rejected: u64,
    #[cfg_attr(feature = "serde", serde(skip))]
    #[cfg_attr(not(feature = "status-page"), expect(dead_code))]
    pub(crate) totals: Totals,
    pub(crate) signals: BTreeMap<&'static str, f64>,
    pub(crate) incidents: Vec<Incident>,
    pub(crate) groups: Vec<GroupSnapshot>,
    pub(crate) bottlenecks: Vec<BottleneckSnapshot>,
    pub(crate) routes: Vec<RouteSnapshot>,
    pub(crate) decisions: Vec<Decision>,
}

impl Snapshot {
    /// When the snapshot was taken.
    pub fn time(&self) -> SystemTime {
        self.time
    }

    /// When the layer was made.
    pub fn started(&self) -> SystemTime {
        self.started
    }

    /// The incidents under way and the last 100 that have ended, the newest first.
    pub fn incidents(&self) -> &[Incident] {
        &self.incidents
    }

    /// Demand over capacity for the fullest bottleneck that has a queue, as in `iss_saturation`. Zero if there is none.
    pub fn saturation(&self) -> f64 {
        self.levels.saturation
    }

    /// How near its limit `"memory"`, or a signal of your own, is: 1 at the limit. `None` if it is not watched.
    pub fn signal(&self, name: &str) -> Option<f64> {
        self.signals.get(name).copied()
    }

    /// How many calls may run before any is held back: a stated threshold, or else the
    /// bottlenecks' thresholds and the free routes' room.
    pub fn threshold(&self) -> usize {
        self.levels.threshold
    }

    /// The reason for the last decision on the threshold, as in `iss_threshold_decisions_total`.
    pub fn threshold_reason(&self) -> &'static str {
        self.threshold_reason
    }

    /// How many calls and jobs hold a slot.
    pub fn in_flight(&self) -> usize {
        self.levels.in_flight
    }

    /// How many calls wait for a slot.
    pub fn waiting(&self) -> usize {
        self.levels.waiting
    }

    /// How many calls still run after being written off. They hold a slot only if the threshold is fixed.
    pub fn written_off(&self) -> usize {
        self.levels.written_off
    }

    /// Whether a full cache has a cursor in its oldest bucket, so that new calls are held back.
    pub fn under_pressure(&self) -> bool {
        self.levels.pressure
    }

    /// The mean time from admission to answer of recent successes. `None` until a group closes.
    pub fn mean_service_time(&self) -> Option<Duration> {
        self.service_time.map(Duration::from_nanos)
    }

    /// The mean service time with the wait included.
    pub fn mean_time_since_arrival(&self) -> Option<Duration> {
        self.time_since_arrival.map(Duration::from_nanos)
    }

    /// How many jobs run.
    pub fn jobs_running(&self) -> usize {
        self.levels.jobs_running
    }

    /// How many jobs wait.
    pub fn jobs_waiting(&self) -> usize {
        self.levels.jobs_waiting
    }

    /// The mean running time of the last 100 jobs.
    pub fn mean_job_time(&self) -> Option<Duration> {
        self.job_time.map(Duration::from_nanos)
    }

    /// How many calls have ended this way. A call that was dropped while it waited is cancelled.
    pub fn calls(&self, outcome: Outcome) -> u64 {
        self.tally.calls(outcome)
    }

    /// How many calls have been refused for this reason.
    pub fn rejected(&self, reason: Reason) -> u64 {
        self.tally.rejected(reason)
    }

    /// How many calls have been refused for any reason.
    pub fn rejected_total(&self) -> u64 {
        self.tally.rejected.iter().sum()
    }

    /// How many calls shadow mode let through that would have been refused.
    pub fn shadow_rejected(&self) -> u64 {
        self.shadow_rejected
    }

    /// The groups of calls, by name.
    pub fn groups(&self) -> &[GroupSnapshot] {
        &self.groups
    }

    /// Where calls are being held back. Empty when all is well.
    pub fn bottlenecks(&self) -> &[BottleneckSnapshot] {
        &self.bottlenecks
    }

    /// The routes that have had a success, a failure of their own or a refusal, or have calls now, by name.
    pub fn routes(&self) -> &[RouteSnapshot] {
        &self.routes
    }

    /// The last 64 decisions, oldest first.
    pub fn decisions(&self) -> &[Decision] {
        &self.decisions
    }
}
