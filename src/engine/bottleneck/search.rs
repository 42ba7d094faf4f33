//! The threshold until a queue is shown. It only rises, since a cut would starve a service that has none.

use super::reading::{Demand, FLAT, Reading, SURE, keep};

/// What a reading leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Stay,
    Double,
    /// More calls took longer, and got no more done than this many did.
    Flat(f64),
    /// The calls are late, and their callers leave.
    Deserted,
}

#[derive(Debug, Default)]
pub(super) struct Search {
    /// The latest reading at each level on the way up.
    lower: Vec<Reading>,
}

impl Search {
    /// The readings of more calls than this.
    pub(super) fn above(&self, calls: f64) -> impl Iterator<Item = Reading> {
        self.lower.iter().copied().filter(move |reading| reading.calls > calls)
    }

    pub(super) fn read(&mut self, threshold: f64, now: Reading, demand: &Demand) -> Step {
        if now.is_all_late() {
            if let Some(lower) = self.lower.iter().find(|lower| is_flat(lower, &now, demand.surges)) {
                return Step::Flat(lower.calls);
            } else if now.loses_callers() {
                return Step::Deserted;
            }
        }
        // A step that the waiters cannot fill would show only how the service drifts.
        let is_filled = demand.waiting as f64 >= 0.9 * now.calls || now.calls > threshold + 1.0;
        let doubles = if now.is_all_late() { now.binds && is_filled } else { now.is_reached };
        if !doubles && !demand.surges {
            self.lower.retain(|lower| now.ended - lower.ended < 2.0 * now.turnover);
        }
        if now.binds {
            self.lower.pop_if(|last| 1.2 * last.calls > now.calls);
            keep(&mut self.lower, now);
        }
        if doubles { Step::Double } else { Step::Stay }
    }
}

/// In a slower service the work lags the calls too, but its latency does not rise with them. Under a
/// surge that is not waited for, since a service that thrashes would not finish the calls that show it.
fn is_flat(lower: &Reading, now: &Reading, surges: bool) -> bool {
    let takes_longer = lower.taken > 0.0 && (now.taken / lower.taken).powi(2) > now.calls / lower.calls;
    let errors = if surges { 0.6 * SURE } else { SURE };
    (surges || now.binds && takes_longer) && now.follows(lower, errors).is_some_and(|power| power < FLAT)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKLOG: Demand = Demand { waiting: 1_000, surges: false, is_shed: false };

    fn last_step(readings: &[Reading], demand: Demand) -> Step {
        let mut search = Search::default();
        readings.iter().fold(Step::Stay, |_, reading| search.read(reading.calls, *reading, &demand))
    }

    #[test]
    fn it_doubles_while_the_work_follows_however_late_the_calls_are() {
        let slower = [32.0, 64.0, 128.0].map(|calls| Reading::steady(calls, calls / 20.0));
        let batching = [32.0, 64.0, 128.0].map(|calls: f64| Reading::steady(calls, calls.sqrt()));
        assert_eq!([last_step(&slower, BACKLOG), last_step(&batching, BACKLOG)], [Step::Double; 2]);
    }

    #[test]
    fn a_queue_shows_when_more_calls_get_no_more_done() {
        assert_eq!(
            last_step(&[Reading::steady(32.0, 8.0), Reading::steady(64.0, 8.0)], BACKLOG),
            Step::Flat(32.0)
        );
    }

    #[test]
    fn but_not_within_the_errors_nor_while_latency_stays_nor_while_many_calls_are_on_time() {
        let flat = Reading::steady(64.0, 8.0);
        for now in
            [Reading { error: 0.2, ..flat }, Reading { taken: 4.0, ..flat }, Reading { on_time: 0.5, ..flat }]
        {
            assert_eq!(last_step(&[Reading::steady(32.0, 8.0), now], BACKLOG), Step::Double);
        }
    }

    #[test]
    fn callers_who_leave_show_one_only_if_the_answers_are_late() {
        let deserted =
            |on_time| last_step(&[Reading { given_up: 0.5, on_time, ..Reading::steady(32.0, 8.0) }], BACKLOG);
        assert_eq!([deserted(0.0), deserted(0.9)], [Step::Deserted, Step::Double]);
    }

    #[test]
    fn a_slow_drift_shows_none_unless_demand_has_surged() {
        let at = |calls, seconds: f64| Reading { ended: seconds * 1e9, ..Reading::steady(calls, 8.0) };
        let drift = [at(32.0, 0.0), at(45.0, 1.0), at(64.0, 2.0)];
        assert_eq!(last_step(&drift, Demand::default()), Step::Stay);
        assert_eq!(last_step(&drift, Demand { surges: true, ..Demand::default() }), Step::Flat(32.0));
    }
}
