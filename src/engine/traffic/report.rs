//! When the threshold is re-evaluated, and when that is reported.

use super::Traffic;
use crate::config::Policy;
use crate::engine::notice::{Notice, Report};
use crate::types::{Nanos, nanos};

const DIRECT_CALLS_PER_REEVALUATION: u64 = 20;
const REEVALUATIONS_PER_REPORT: u32 = 5;

#[derive(Debug, Default)]
pub(crate) struct Cadence {
    direct_calls: u64,
    reevaluations: u32,
    last_report: Option<Nanos>,
    /// The threshold in the last report.
    last_threshold: Option<usize>,
}

impl Cadence {
    /// Counts calls that did not wait, and gives the re-evaluations that are due.
    #[inline]
    pub(crate) fn ended_directly(&mut self, calls: u64) -> u64 {
        let calls = self.direct_calls + calls;
        self.direct_calls = calls % DIRECT_CALLS_PER_REEVALUATION;
        calls / DIRECT_CALLS_PER_REEVALUATION
    }

    /// Counts a re-evaluation, and tells whether it is reported.
    pub(crate) fn reevaluated(&mut self, now: Nanos, interval: Nanos) -> bool {
        self.reevaluations = (self.reevaluations + 1) % REEVALUATIONS_PER_REPORT;
        let due = self.reevaluations == 0 && self.last_report.is_none_or(|last| now - last >= interval);
        if due {
            self.last_report = Some(now);
        }
        due
    }
}

impl Traffic {
    /// Counts a call or job that has ended, and re-evaluates the threshold and reports when that is due.
    #[inline]
    pub(crate) fn reevaluate_if_due(&mut self, was_direct: bool, waiting: usize) {
        if !was_direct || self.cadence.ended_directly(1) > 0 {
            self.reevaluate(waiting);
        }
    }

    /// Counts many calls that did not wait. Further re-evaluations than those of one report would repeat it.
    pub(super) fn count_direct_calls(&mut self, calls: u64, waiting: usize) {
        let (due, in_a_report) = (self.cadence.ended_directly(calls), u64::from(REEVALUATIONS_PER_REPORT));
        for _ in 0..due.min(in_a_report + due % in_a_report) {
            self.reevaluate(waiting);
        }
    }

    fn reevaluate(&mut self, waiting: usize) {
        let (mean, band_before) = (self.ledger.service_time().mean_nanos(), self.layer.threshold());
        if let Some(cause) = self.layer.reevaluate(mean) {
            self.decided(cause, None);
        }
        if !self.cadence.reevaluated(self.now, nanos(self.config.report_interval)) {
            return;
        }
        let (limits, range) = (self.limits(), (self.config.threshold_min, self.config.threshold_max));
        let (threshold_before, range, band) = match self.config.policy {
            Policy::Fixed(calls) => (calls, (calls, calls), None),
            Policy::Band { low, high } => (band_before, range, Some((nanos(low), nanos(high)))),
            Policy::Adaptive => (self.cadence.last_threshold.unwrap_or(limits.threshold()), range, None),
        };
        let busiest = self.routes.iter().max_by(|(_, a), (_, b)| a.demand().total_cmp(&b.demand()));
        let report = Report {
            threshold_before,
            threshold: limits.threshold(),
            range,
            reason: self.cause.as_str(),
            direct_calls: limits.call_slots(),
            waiting,
            workers_busy: self.external.job_slots,
            mean,
            band,
            baseline: busiest
                .and_then(|(id, _)| limits.usual_of(id))
                .filter(|_| self.config.policy == Policy::Adaptive),
        };
        self.cadence.last_threshold = Some(report.threshold);
        self.notices().push(Notice::Report(report));
    }
}
