//! The periodic report of the threshold.

use crate::config::Policy;
use crate::engine::limits::Limits;
use crate::engine::notice::{Cause, Report};
use crate::types::{Nanos, nanos};

const REEVALUATIONS_PER_REPORT: u64 = 5;

#[derive(Debug, Default)]
pub(super) struct Reporter {
    reevaluations: u64,
    last_report: Option<Nanos>,
    /// The threshold in the last report.
    last_threshold: Option<usize>,
}

/// What a re-evaluation has found.
pub(super) struct Reevaluation {
    pub(super) times: u64,
    pub(super) threshold_before: usize,
    pub(super) cause: Cause,
    pub(super) mean: Option<Nanos>,
    pub(super) waiting: usize,
}

impl Reporter {
    /// Counts a re-evaluation, and gives the report if one is due.
    pub(super) fn reevaluated(&mut self, limits: &Limits<'_>, found: Reevaluation) -> Option<Report> {
        let (config, now) = (limits.config, limits.now);
        let reevaluations = self.reevaluations + found.times;
        self.reevaluations = reevaluations % REEVALUATIONS_PER_REPORT;
        let is_soon = self.last_report.is_some_and(|last| now - last < nanos(config.report_interval));
        if reevaluations < REEVALUATIONS_PER_REPORT || is_soon {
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
        let busiest =
            limits.routes.iter().max_by(|(_, a), (_, b)| a.profile.demand().total_cmp(&b.profile.demand()));
        let baseline = busiest.and_then(|(id, _)| limits.usual_of(id));
        Some(Report {
            threshold_before,
            threshold,
            range,
            reason: found.cause.as_str(),
            direct_calls: limits.call_slots(),
            waiting: found.waiting,
            // The runtime adds the jobs.
            workers_busy: 0,
            mean: found.mean,
            band,
            baseline: baseline.filter(|_| config.policy == Policy::Adaptive),
        })
    }
}
