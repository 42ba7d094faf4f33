//! What is kept to explain the engine. No decision depends on it.

mod advice;
mod decisions;
mod figures;
mod incidents;
mod open_incident;
mod part;
mod reporter;
mod senders;
mod snapshot;
mod trouble;

use decisions::Decisions;
use figures::Exporter;
use incidents::Incidents;
use reporter::{Reevaluation, Reporter};
pub(super) use snapshot::{load, load_report, snapshot};

use super::notice::Observation;
use super::traffic::Traffic;
use crate::types::{NEVER, Nanos, SECOND};

#[derive(Debug, Default)]
pub(super) struct Record {
    pub(super) decisions: Decisions,
    pub(super) incidents: Incidents,
    pub(super) exporter: Exporter,
    reporter: Reporter,
}

impl Record {
    /// Takes in the latest decisions, and tells of the bottlenecks that have just been shown, whose incidents begin now.
    #[inline]
    pub(super) fn follow(&mut self, traffic: &mut Traffic) {
        while let Some((cause, route)) = traffic.controller.take_decision() {
            self.decisions.decided(&traffic.limits(), cause, route);
            traffic.observe([Observation::Decided(cause)]);
        }
        if traffic.controller.take_news() {
            let shown = self.decisions.news(&traffic.limits());
            if !shown.is_empty() {
                traffic.observe(shown);
                self.catch_up(traffic);
            }
        }
    }

    /// Brings the incidents up to date, and tells of those that have ended for good.
    pub(super) fn catch_up(&mut self, traffic: &mut Traffic) {
        self.follow(traffic);
        let limits = traffic.limits();
        let ended = self.incidents.observe(&limits, &trouble::all(&limits));
        traffic.observe(ended);
    }

    /// Brings the incidents and the metrics up to date, and says when that is next due.
    pub(super) fn sweep(&mut self, traffic: &mut Traffic) -> Nanos {
        self.follow(traffic);
        let limits = traffic.limits();
        let troubles = trouble::all(&limits);
        let mut news = self.incidents.observe(&limits, &troubles);
        news.extend(
            self.exporter.figures(&limits, &troubles, traffic.ledger.shed()).map(Observation::Figures),
        );
        // An exporter may drop a gauge that is not set again, and an alert depends on that of pressure.
        let pressure = if limits.under_pressure() { limits.now.saturating_add(SECOND) } else { NEVER };
        traffic.observe(news);
        traffic.controller.routes.mark_swept();
        self.incidents.next_time(traffic.now()).min(pressure)
    }

    /// Counts re-evaluations of the threshold, and makes the report if one is due.
    pub(super) fn reevaluated(
        &mut self,
        traffic: &mut Traffic,
        times: u64,
        threshold_before: usize,
        waiting: usize,
    ) {
        self.follow(traffic);
        let (cause, mean) = (self.decisions.last_cause(), traffic.ledger.service_time().mean_nanos());
        let found = Reevaluation { times, threshold_before, cause, mean, waiting };
        let report = self.reporter.reevaluated(&traffic.limits(), found);
        traffic.observe(report.map(Observation::Report));
    }
}
