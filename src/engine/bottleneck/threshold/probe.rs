//! When a threshold that holds is next cut, to measure the baseline again.

use super::window::Reading;
use crate::time::{NEVER, Nanos, SECOND};

/// Probes are about this many readings apart, so that they cost under 1% of throughput.
const SPACING: f64 = 100.0;
const SPACING_IF_UNSURE: f64 = 16.0;
/// A probe comes no sooner than this share of the period after the last one.
const REST: Nanos = 8;
/// Thirteen days.
const LONGEST_PERIOD_BITS: u32 = 50;

/// Probes fall on a wall-clock grid of powers of four. Replicas that share a backend then back off
/// together, which is the only way for any of them to see it without a queue.
pub(super) fn next_probe(reading: &Reading, time_of_day: Nanos, is_unsure: bool) -> Nanos {
    let spacing =
        (if is_unsure { SPACING_IF_UNSURE } else { SPACING } * reading.span as f64).max(SECOND as f64);
    let period: Nanos = 1 << (2 * (spacing.log2() / 2.0).round() as u32).min(LONGEST_PERIOD_BITS);
    time_of_day.saturating_add(period / REST).checked_next_multiple_of(period).unwrap_or(NEVER)
}

/// The step up that verifies a queue falls on such a grid too, a few latencies from now.
pub(super) fn next_verification(latency: f64, time_of_day: Nanos) -> Nanos {
    const LATENCIES: f64 = 2.0;
    const SHORTEST_PERIOD: f64 = SECOND as f64 / 2.0;
    let period: Nanos =
        1 << ((LATENCIES * latency).max(SHORTEST_PERIOD).log2().round() as u32).min(LONGEST_PERIOD_BITS);
    time_of_day.saturating_add(period / REST).checked_next_multiple_of(period).unwrap_or(NEVER)
}
