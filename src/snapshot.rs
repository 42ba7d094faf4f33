//! A layer's state at one moment.

use std::sync::Arc;
use std::time::Duration;

use crate::outcome::Outcome;
use crate::rejection::Reason;
use crate::time::Nanos;

/// Counts of calls since the layer was made.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) ended: [u64; Outcome::ALL.len()],
    pub(crate) rejected: [u64; Reason::ALL.len()],
}

/// The figures that go up and down.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Levels {
    pub(crate) threshold: usize,
    pub(crate) in_flight: usize,
    pub(crate) waiting: usize,
    pub(crate) pressure: bool,
    pub(crate) written_off: usize,
    pub(crate) jobs_running: usize,
    pub(crate) jobs_waiting: usize,
    pub(crate) bottlenecks: usize,
}

impl Levels {
    /// Demand over the threshold, plus one under pressure.
    pub(crate) fn utilization(&self) -> f64 {
        (self.in_flight + self.waiting) as f64 / self.threshold.max(1) as f64
            + f64::from(u8::from(self.pressure))
    }
}

/// A layer's state at one moment, from [`IssHandle::snapshot`](crate::IssHandle::snapshot).
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) levels: Levels,
    pub(crate) threshold_reason: &'static str,
    pub(crate) service_time: Option<Nanos>,
    pub(crate) time_since_arrival: Option<Nanos>,
    pub(crate) job_time: Option<Nanos>,
    pub(crate) tally: Tally,
    pub(crate) shadow_rejected: u64,
    pub(crate) groups: Vec<GroupSnapshot>,
    pub(crate) bottlenecks: Vec<BottleneckSnapshot>,
}

impl Snapshot {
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
}

/// Routes that share a queue, or one that has stopped answering or is refusing calls.
#[derive(Clone, Debug)]
pub struct BottleneckSnapshot {
    pub(crate) routes: Vec<Arc<str>>,
    pub(crate) threshold: usize,
}

impl BottleneckSnapshot {
    /// The names of its routes.
    pub fn routes(&self) -> &[Arc<str>] {
        &self.routes
    }

    /// How many of their calls may run at once.
    pub fn threshold(&self) -> usize {
        self.threshold
    }
}

/// The calls of one route, gRPC method or other named group.
#[derive(Clone, Debug)]
pub struct GroupSnapshot {
    pub(crate) name: Arc<str>,
    pub(crate) service_time: Option<Nanos>,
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

impl Tally {
    fn calls(&self, outcome: Outcome) -> u64 {
        self.ended[outcome as usize]
    }

    fn rejected(&self, reason: Reason) -> u64 {
        self.rejected[reason as usize]
    }
}
