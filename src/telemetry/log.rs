//! What is said through `tracing`. Its targets and fields are promises.

use super::contain::contain;
use crate::engine::Report;
use crate::snapshot::{BottleneckSnapshot, Incident};
use crate::types::{Nanos, Reason, Rejection, millis};

/// A sentence names this many routes.
const NAMED: usize = 5;

pub(crate) fn refusal(name: &str, rejection: &Rejection, waited: Nanos) {
    contain(|| {
        tracing::debug!(
            target: "tower_iss::call",
            name,
            route = rejection.route.as_deref(),
            reason = rejection.reason.as_str(),
            wait_ms = millis(waited),
            retry_after_ms = millis(rejection.retry_after),
            "call refused",
        );
    });
}

pub(crate) fn wait(name: &str, route: &str, obstacle: Reason, waited: Nanos) {
    let reason = if obstacle == Reason::QueueFull { "no_slot" } else { obstacle.as_str() };
    contain(
        || tracing::debug!(target: "tower_iss::call", name, route, reason, wait_ms = millis(waited), "call waited"),
    );
}

pub(super) fn began(name: &str, bottleneck: &BottleneckSnapshot, is_shadow: bool) {
    let action = if is_shadow { "Shadow mode would hold" } else { "Holding" };
    contain(|| {
        tracing::warn!(
            target: "tower_iss",
            name,
            evidence = bottleneck.evidence.as_str(),
            threshold = bottleneck.threshold,
            usual_ms = bottleneck.usual_latency.map(millis),
            present_ms = bottleneck.present_latency.map(millis),
            "{action} back calls to {}. {}",
            routes(bottleneck),
            bottleneck.evidence,
        );
    });
}

pub(super) fn ended(name: &str, incident: &Incident) {
    contain(|| {
        tracing::info!(
            target: "tower_iss",
            name,
            evidence = incident.evidence.as_str(),
            seconds = incident.seconds,
            refused = incident.refused,
            capacity = incident.capacity.round(),
            peak_demand = incident.peak_demand.round(),
            "An incident has ended. {incident}",
        );
    });
}

fn routes(bottleneck: &BottleneckSnapshot) -> String {
    let named =
        Vec::from_iter(bottleneck.routes.iter().take(NAMED).map(|route| format!("{route:?}"))).join(", ");
    match bottleneck.routes.len().saturating_sub(NAMED) {
        0 => named,
        others => format!("{named} and {others} more routes"),
    }
}

pub(super) fn report(name: &str, report: &Report) {
    contain(|| {
        tracing::info!(
            target: "tower_iss",
            name,
            threshold_before = report.threshold_before,
            threshold = report.threshold,
            threshold_min = report.range.0,
            threshold_max = report.range.1,
            reason = report.reason,
            direct_calls = report.direct_calls,
            waiting = report.waiting,
            workers_busy = report.workers_busy,
            mean_ms = report.mean.map(millis),
            band_low_ms = report.band.map(|(low, _)| millis(low)),
            band_high_ms = report.band.map(|(_, high)| millis(high)),
            baseline_ms = report.baseline.map(millis),
            "threshold re-evaluated",
        );
    });
}
