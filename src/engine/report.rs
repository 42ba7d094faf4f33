//! When the threshold is re-evaluated, and when that is reported.

use crate::words::Nanos;

const DIRECT_CALLS_PER_REEVALUATION: u64 = 20;
const REEVALUATIONS_PER_REPORT: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct Cadence {
    direct_calls: u64,
    reevaluations: u32,
    last_report: Option<Nanos>,
    last_threshold: Option<usize>,
}

impl Cadence {
    /// Counts a call that ended, and tells whether a re-evaluation is due.
    #[inline]
    pub(super) fn ended(&mut self, direct: bool) -> bool {
        !direct || self.ended_directly(1) > 0
    }

    /// Counts calls that did not wait, and gives the re-evaluations that are due.
    #[inline]
    pub(super) fn ended_directly(&mut self, calls: u64) -> u64 {
        let calls = self.direct_calls + calls;
        self.direct_calls = calls % DIRECT_CALLS_PER_REEVALUATION;
        calls / DIRECT_CALLS_PER_REEVALUATION
    }

    /// The threshold in the last report.
    pub(super) fn last_threshold(&self) -> Option<usize> {
        self.last_threshold
    }

    pub(super) fn reported(&mut self, threshold: usize) {
        self.last_threshold = Some(threshold);
    }

    /// Counts a re-evaluation, and tells whether it is reported.
    pub(super) fn reevaluated(&mut self, now: Nanos, interval: Nanos) -> bool {
        self.reevaluations = (self.reevaluations + 1) % REEVALUATIONS_PER_REPORT;
        let due = self.reevaluations == 0 && self.last_report.is_none_or(|last| now - last >= interval);
        if due {
            self.last_report = Some(now);
        }
        due
    }
}

/// The periodic report.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) threshold_before: usize,
    pub(crate) threshold: usize,
    pub(crate) range: (usize, usize),
    pub(crate) reason: &'static str,
    pub(crate) direct_calls: usize,
    pub(crate) waiting: usize,
    pub(crate) workers_busy: usize,
    pub(crate) mean: Option<Nanos>,
    pub(crate) band: Option<(Nanos, Nanos)>,
    pub(crate) baseline: Option<Nanos>,
}
