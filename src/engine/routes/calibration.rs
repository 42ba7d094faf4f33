//! Which of a route's calls show its usual latency.

use super::latencies::{FIRST_CALLS, Latencies};
use super::rates::Rates;
use crate::types::{Nanos, SECOND};

/// A route that has been late for this long, at no more than its calm throughput, has become slower.
const SLOWER_AFTER: Nanos = 10 * SECOND;
/// A route that is later than another process found it needs only this long, with no bottleneck.
const PRIOR_DOUBTED_AFTER: Nanos = SECOND;

#[derive(Debug, Default)]
pub(super) struct Calibration {
    /// The places taken among the route's first calls. Those are a fair sample, but the first to end are the quick ones.
    early_calls: u32,
    /// The calls that did their work.
    worked: u64,
    last_on_time: Nanos,
}

impl Calibration {
    pub(super) fn new(now: Nanos) -> Self {
        Self { last_on_time: now, ..Self::default() }
    }

    pub(super) fn needs_early_calls(&self) -> bool {
        self.early_calls < FIRST_CALLS
    }

    /// Gives a call a place among the first ones, and tells whether one was left.
    #[inline]
    pub(super) fn take_early_place(&mut self) -> bool {
        let is_early = self.needs_early_calls();
        self.early_calls += u32::from(is_early);
        is_early
    }

    /// Frees the place of an early call that did no work.
    pub(super) fn free_early_place(&mut self) {
        self.early_calls -= 1;
    }

    /// Takes in calls that did their work, once `latencies` has. The last of them ended `at` this time.
    #[inline]
    pub(super) fn worked(&mut self, at: Nanos, calls: u64, latencies: &Latencies) {
        self.worked += calls;
        if !latencies.is_late() {
            self.last_on_time = self.last_on_time.max(at);
        }
    }

    /// Whether so many calls have ended that one of the first must be stuck.
    pub(super) fn has_turned_over(&self, in_flight: usize) -> bool {
        self.worked > 2 * (in_flight as u64 + u64::from(FIRST_CALLS))
    }

    /// Whether late calls show that the usual latency is wrong, and not that they have met a queue.
    pub(super) fn doubts_usual(
        &self,
        now: Nanos,
        latencies: &Latencies,
        rates: &Rates,
        is_shed_elsewhere: bool,
    ) -> bool {
        let late_for = now.saturating_sub(self.last_on_time);
        let is_unsure = match latencies.has_prior() {
            true => late_for > PRIOR_DOUBTED_AFTER && !is_shed_elsewhere,
            false => !latencies.is_well_known(),
        };
        is_unsure || late_for > SLOWER_AFTER && rates.served() < 1.25 * rates.calm()
    }
}
