//! What is kept to explain the engine. No decision depends on it.

mod advice;
mod decisions;
mod figures;
mod incidents;
mod open_incident;
mod part;
mod senders;
mod trouble;

use decisions::Decisions;
use figures::Exporter;
use incidents::Incidents;
pub(super) use trouble::describe;

use super::limits::Limits;
use super::notice::Observation;
use crate::types::Nanos;

#[derive(Debug, Default)]
pub(super) struct Record {
    pub(super) decisions: Decisions,
    pub(super) incidents: Incidents,
    pub(super) exporter: Exporter,
}

impl Record {
    /// Tells of the bottlenecks that have just been shown, whose incidents begin now.
    pub(super) fn announce(&mut self, limits: &Limits<'_>) -> Vec<Observation> {
        let mut news = self.decisions.news(limits);
        if !news.is_empty() {
            news.extend(self.catch_up(limits));
        }
        news
    }

    /// Brings the incidents up to date, and tells of those that have ended for good.
    pub(super) fn catch_up(&mut self, limits: &Limits<'_>) -> Vec<Observation> {
        self.incidents.observe(limits, &trouble::all(limits))
    }

    /// Brings the incidents and the metrics up to date, given all refusals so far. Says when that is next due.
    pub(super) fn sweep(&mut self, limits: &Limits<'_>, refused: u64) -> (Vec<Observation>, Nanos) {
        let troubles = trouble::all(limits);
        let mut news = self.incidents.observe(limits, &troubles);
        if let Some(figures) = self.exporter.figures(limits, &troubles, refused) {
            news.push(Observation::Figures(figures));
        }
        (news, self.incidents.next_time(limits.now))
    }
}
