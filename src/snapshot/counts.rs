//! The figures that snapshots, metrics and load reports share.

use crate::types::{Outcome, Reason};

/// Counts of calls since the layer was made.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub(crate) struct Tally {
    #[cfg_attr(feature = "serde", serde(rename = "calls", serialize_with = "super::units::by_outcome"))]
    pub(crate) ended: [u64; Outcome::ALL.len()],
    #[cfg_attr(feature = "serde", serde(serialize_with = "super::units::by_reason"))]
    pub(crate) rejected: [u64; Reason::ALL.len()],
}

/// Sums since the layer was made, whose growth the status page plots.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    /// Calls that failed through no fault of their callers.
    pub(crate) failed: u64,
    /// The seconds that all successes took, with their waits.
    pub(crate) seconds: f64,
    /// Calls that run, written off or not. This one also falls.
    #[cfg_attr(not(feature = "status-page"), expect(dead_code))]
    pub(crate) running: usize,
}

/// The figures that go up and down.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub(crate) struct Levels {
    pub(crate) threshold: usize,
    pub(crate) in_flight: usize,
    pub(crate) waiting: usize,
    pub(crate) pressure: bool,
    pub(crate) written_off: usize,
    pub(crate) jobs_running: usize,
    pub(crate) jobs_waiting: usize,
    pub(crate) saturation: f64,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) bottlenecks: usize,
}

impl Levels {
    /// Demand over the threshold, plus one under pressure.
    pub(crate) fn utilization(&self) -> f64 {
        (self.in_flight + self.waiting) as f64 / self.threshold.max(1) as f64
            + f64::from(u8::from(self.pressure))
    }
}

impl Tally {
    pub(super) fn calls(&self, outcome: Outcome) -> u64 {
        self.ended[outcome as usize]
    }

    pub(super) fn rejected(&self, reason: Reason) -> u64 {
        self.rejected[reason as usize]
    }
}
