//! A layer's metrics. Their names and labels are promises.

use super::gauges::GAUGES;
use super::instruments::{Counter, Description, Gauge, Histogram};
use crate::engine::Cause;
use crate::snapshot::Evidence;
use crate::types::{Outcome, Reason};

const CALLS: Description = ("iss_calls_total", "Calls that were not refused, by how they ended.");
const REJECTED: Description = ("iss_rejected_total", "Calls that were refused, by reason.");
const SHADOW_REJECTED: Description =
    ("iss_shadow_rejected_total", "Calls that shadow mode would have refused.");
const DECISIONS: Description = ("iss_threshold_decisions_total", "Decisions on the threshold, by reason.");
const BOTTLENECKS: Description =
    ("iss_bottlenecks_found_total", "Bottlenecks that were shown to be real, by evidence.");
const JOBS: Description = ("iss_jobs_total", "Background jobs, by how they ended.");
const JOBS_REJECTED: Description =
    ("iss_jobs_rejected_total", "Background jobs that were refused, by reason.");
const SERVICE: Description = ("iss_service_seconds", "Seconds from admission to answer, for successes.");
const WAIT: Description = ("iss_wait_seconds", "Seconds from arrival to admission.");

#[derive(Debug)]
pub(super) struct Metrics {
    pub(super) gauges: [Gauge; GAUGES.len()],
    pub(super) calls: [Counter; Outcome::ALL.len()],
    pub(super) service: Histogram,
    pub(super) wait: Histogram,
    pub(super) rejected: [Counter; Reason::ALL.len()],
    pub(super) shadow_rejected: [Counter; Reason::ALL.len()],
    pub(super) decisions: [Counter; Cause::LABELS.len()],
    pub(super) bottlenecks: [Counter; Evidence::OF_BOTTLENECKS.len()],
    pub(super) jobs: [Counter; Outcome::ALL.len()],
    pub(super) jobs_rejected: [Counter; Reason::ALL.len()],
}

impl Metrics {
    /// Every series starts at zero, so that `rate` sees its first step.
    #[cold]
    pub(super) fn register(name: &str) -> Self {
        let name = ("name", name);
        let by_outcome = |metric| {
            Outcome::ALL.map(|outcome| Counter::live(metric, &[name, ("outcome", outcome.as_str())]))
        };
        let by_reason =
            |metric| Reason::ALL.map(|reason| Counter::live(metric, &[name, ("reason", reason.as_str())]));
        Self {
            gauges: GAUGES.map(|metric| Gauge::new(metric, &[name])),
            calls: by_outcome(CALLS),
            service: Histogram::new(SERVICE, &[name]),
            wait: Histogram::new(WAIT, &[name]),
            rejected: by_reason(REJECTED),
            shadow_rejected: by_reason(SHADOW_REJECTED),
            decisions: std::array::from_fn(|cause| {
                Counter::live(DECISIONS, &[name, ("reason", Cause::LABELS[cause])])
            }),
            bottlenecks: Evidence::OF_BOTTLENECKS
                .map(|evidence| Counter::live(BOTTLENECKS, &[name, ("evidence", evidence.as_str())])),
            jobs: by_outcome(JOBS),
            jobs_rejected: by_reason(JOBS_REJECTED),
        }
    }
}
