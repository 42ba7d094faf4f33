//! When the threshold is re-evaluated, and the periodic report of it.

use crate::config::Policy;
use crate::engine::limits::Limits;
use crate::engine::notice::{Cause, Report};
use crate::types::{Nanos, nanos};

const DIRECT_CALLS_PER_REEVALUATION: u64 = 20;
const REEVALUATIONS_PER_REPORT: u64 = 5;

#[derive(Debug, Default)]
pub(super) struct Reporter {
    direct_calls: u64,
    reevaluations: u64,
    last_report: Option<Nanos>,
    /// The threshold in the last report.
    last_threshold: Option<usize>,
}

/// What a re-evaluation has found.
pub(super) struct Reevaluation {
    pub(super) threshold_before: usize,
    pub(super) cause: Cause,
    pub(super) mean: Option<Nanos>,
    pub(super) waiting: usize,
}

impl Reporter {
    /// Counts calls that did not wait, and gives the re-evaluations that are due. More than those of one report would repeat it.
    #[inline]
    pub(super) fn ended_directly(&mut self, calls: u64) -> u64 {
        let calls = self.direct_calls + calls;
        self.direct_calls = calls % DIRECT_CALLS_PER_REEVALUATION;
        let due = calls / DIRECT_CALLS_PER_REEVALUATION;
        due.min(REEVALUATIONS_PER_REPORT + due % REEVALUATIONS_PER_REPORT)
    }

    /// Counts a re-evaluation, and gives the report if one is due.
    pub(super) fn reevaluated(&mut self, limits: &Limits<'_>, found: Reevaluation) -> Option<Report> {
        let (config, now) = (limits.config, limits.now);
        self.reevaluations = (self.reevaluations + 1) % REEVALUATIONS_PER_REPORT;
        let is_soon = self.last_report.is_some_and(|last| now - last < nanos(config.report_interval));
        if self.reevaluations > 0 || is_soon {
            return None;
        }
        let (threshold, range) = (limits.threshold(), (config.threshold_min, config.threshold_max));
        let (threshold_before, range, band) = match config.policy {
            Policy::Fixed(calls) => (calls, (calls, calls), None),
            Policy::Band { low, high } => (found.threshold_before, range, Some((nanos(low), nanos(high)))),
            Policy::Adaptive => (self.last_threshold.unwrap_or(threshold), range, None),
        };
        self.last_report = Some(now);
        self.last_threshold = Some(threshold);
        let busiest = limits.routes.iter().max_by(|(_, a), (_, b)| a.demand().total_cmp(&b.demand()));
        let baseline = busiest.and_then(|(id, _)| limits.usual_of(id));
        Some(Report {
            threshold_before,
            threshold,
            range,
            reason: found.cause.as_str(),
            direct_calls: limits.call_slots(),
            waiting: found.waiting,
            workers_busy: limits.external.job_slots,
            mean: found.mean,
            band,
            baseline: baseline.filter(|_| config.policy == Policy::Adaptive),
        })
    }
}
