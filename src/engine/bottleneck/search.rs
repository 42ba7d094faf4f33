//! The threshold until a queue is shown. It steps up, since a cut would starve a service that has none.

use super::bypass::Bypass;
use super::reading::{Demand, FLAT, Reading, SURE, keep};
use crate::types::MILLISECOND;

/// From calls that already take this long, and this many usual latencies, a step up would lose their callers.
const SLOW: (f64, f64) = (500.0 * MILLISECOND as f64, 3.0);
/// The quickest call shows a queue by itself once the calls have grown by this factor, and it takes this many usual latencies.
const GROWTH: f64 = 2.0;
const LONG_WAIT: f64 = 8.0;
/// A long queue makes all calls alike. Where the mean is this many times the quickest, that is only chance.
const ALIKE: f64 = 3.0;

/// What a reading leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SearchStep {
    Stay,
    Double,
    Halve,
    /// More calls took longer, and got no more done than this many did.
    Flat(f64),
    /// The calls are late, and their callers leave or their surge delays other routes or replicas.
    Queued,
}

#[derive(Debug, Default)]
pub(super) struct Search {
    /// The latest reading at each level on the way up.
    levels: Vec<Reading>,
    pub(super) bypass: Bypass,
    halved_from: Option<Reading>,
    /// The reading of the fewest calls in which all were delayed.
    first: Option<Reading>,
    /// Whether a step of slow calls has shown no queue. They have waited long enough for that one.
    pub(super) has_tried: bool,
    /// Whether the last step brought no more work, while some calls were far later than the rest.
    was_flat: bool,
    /// A share of the callers who may leave with no queue, since a cut has not kept them. It has a wide margin.
    lost_anyway: f64,
}

impl Search {
    /// Begins again after the reading that refuted a queue.
    pub(super) fn after(refuted_by: &Reading) -> Self {
        let lost_anyway = if refuted_by.keeps_callers() { 0.0 } else { refuted_by.given_up.midpoint(1.0) };
        Self { lost_anyway, ..Self::default() }
    }

    /// The calls of another route have joined, so that their number no longer compares.
    pub(super) fn widen(&mut self) {
        self.first = None;
    }

    /// The readings of more calls than this.
    pub(super) fn above(&self, calls: f64) -> impl Iterator<Item = Reading> {
        self.levels.iter().copied().filter(move |reading| reading.calls > calls)
    }

    pub(super) fn read(&mut self, threshold: f64, now: Reading, demand: &Demand) -> SearchStep {
        self.bypass.read(&now, demand);
        let forbids_a_cut = self.bypass.forbids_a_cut;
        let flat = match self.halved_from.take() {
            Some(higher) => {
                self.has_tried = true;
                is_flat(&now, &higher, true, true).then_some(now.calls)
            }
            // The work of slow calls lags for too long, and their readings are too rough, to be excused.
            None => (self.levels.iter())
                .find(|lower| is_flat(lower, &now, demand.surges, demand.surges && lower.turnover < SLOW.0))
                .map(|lower| lower.calls),
        };
        let flat = flat.or_else(|| {
            self.first
                .filter(|first| (demand.surges || demand.has_slowed_route) && waits_in_step(first, &now))
                .map(|first| first.calls)
        });
        if self.first.is_none_or(|first| now.calls < first.calls || !first.delays_all()) {
            self.first = Some(now);
        }
        let is_deserted = now.loses_callers_beyond(self.lost_anyway) && (now.is_all_late() || self.was_flat);
        let has_witness = demand.delays_a_bystander || demand.is_shed_elsewhere;
        let spills_over = has_witness && now.is_all_late() && now.latency() > SLOW.1;
        match flat {
            _ if forbids_a_cut => {}
            Some(calls) if now.is_all_late() => return SearchStep::Flat(calls),
            _ if is_deserted || spills_over => return SearchStep::Queued,
            _ => {}
        }
        let step = if forbids_a_cut && now.is_reached {
            SearchStep::Double
        } else {
            self.step(threshold, &now, demand)
        };
        if step == SearchStep::Stay && !demand.surges {
            self.levels.retain(|lower| now.ended - lower.ended < 2.0 * now.turnover);
        }
        if step == SearchStep::Halve {
            self.halved_from = Some(now);
        } else if now.binds {
            // A step after which calls take longer has not shown that, however rough its work is.
            let has_risen = |lower: &Reading| demand.surges && takes_longer(lower, &now);
            self.has_tried |=
                now.turnover > SLOW.0 && self.levels.first().is_some_and(|lower| !has_risen(lower));
            self.was_flat = flat.is_some() && now.spread.is_split();
            self.levels.pop_if(|last| 1.2 * last.calls > now.calls);
            keep(&mut self.levels, now);
        }
        step
    }

    /// Whether the last step seems to have brought little more work, though it has shown no queue.
    fn is_unclear(&self, now: &Reading) -> bool {
        self.levels
            .iter()
            .rev()
            .find_map(|lower| now.follows(lower, 0.0))
            .is_some_and(|power| power < 2.0 * FLAT)
    }

    fn step(&self, threshold: f64, now: &Reading, demand: &Demand) -> SearchStep {
        let (is_overrun, is_slow) =
            (now.calls > threshold + 1.0, now.turnover > SLOW.0 && now.latency() > SLOW.1);
        match now.is_all_late() {
            false if now.is_reached => SearchStep::Double,
            true if now.binds
                && is_slow
                && demand.surges
                && !is_overrun
                && self.levels.is_empty()
                && !self.has_tried =>
            {
                SearchStep::Halve
            }
            // Another reading costs less than a step into a queue that is already long.
            true if demand.surges && !is_overrun && now.latency() > LONG_WAIT && self.is_unclear(now) => {
                SearchStep::Stay
            }
            // A step that the waiters cannot fill would show only how the service drifts.
            true if now.binds && (is_overrun || demand.waiting as f64 >= 0.9 * now.calls) => {
                SearchStep::Double
            }
            _ => SearchStep::Stay,
        }
    }
}

/// Whether more calls got no more done. In a slower service the work lags the calls too, but its latency does not rise with them. That is
/// excused under a surge, since a service that thrashes would not finish the calls that show it.
fn is_flat(lower: &Reading, now: &Reading, surges: bool, is_excused: bool) -> bool {
    let errors = if surges { 0.6 * SURE } else { SURE };
    (is_excused || now.binds && takes_longer(lower, now))
        && now.follows(lower, errors).is_some_and(|power| power < FLAT)
}

/// Whether even the quickest call has come to take far longer, in step with the calls in flight. Unlike
/// the work, that does not depend on which kinds of call happened to end.
fn waits_in_step(lower: &Reading, now: &Reading) -> bool {
    let growth = now.calls / lower.calls;
    lower.delays_all()
        && growth > GROWTH
        && now.least > LONG_WAIT.max(now.taken / ALIKE)
        && now.least_rise(lower) > growth.powf(1.0 - FLAT)
}

/// Whether the latency has risen by more than the root of the calls in flight.
fn takes_longer(lower: &Reading, now: &Reading) -> bool {
    lower.taken > 0.0 && now.mean_rise(lower).powi(2) > now.calls / lower.calls
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKLOG: Demand = Demand {
        waiting: 1_000,
        rate: 0.0,
        surges: false,
        delays_a_bystander: false,
        has_slowed_route: false,
        is_shed: false,
        is_shed_elsewhere: false,
    };

    fn last_step(readings: &[Reading], demand: Demand) -> SearchStep {
        let mut search = Search::default();
        readings.iter().fold(SearchStep::Stay, |_, reading| search.read(reading.calls, *reading, &demand))
    }

    #[test]
    fn it_doubles_while_the_work_follows_however_late_the_calls_are() {
        let slower = [32.0, 64.0, 128.0].map(|calls| Reading::steady(calls, calls / 20.0));
        let batching = [32.0, 64.0, 128.0].map(|calls: f64| Reading::steady(calls, calls.sqrt()));
        assert_eq!([last_step(&slower, BACKLOG), last_step(&batching, BACKLOG)], [SearchStep::Double; 2]);
    }

    #[test]
    fn a_queue_shows_when_more_calls_get_no_more_done() {
        assert_eq!(
            last_step(&[Reading::steady(32.0, 8.0), Reading::steady(64.0, 8.0)], BACKLOG),
            SearchStep::Flat(32.0)
        );
    }

    #[test]
    fn but_not_within_the_errors_nor_while_latency_stays_nor_while_many_calls_are_on_time() {
        let flat = Reading::steady(64.0, 8.0);
        for now in
            [Reading { error: 0.2, ..flat }, Reading { taken: 4.0, ..flat }, Reading { on_time: 0.5, ..flat }]
        {
            assert_eq!(last_step(&[Reading::steady(32.0, 8.0), now], BACKLOG), SearchStep::Double);
        }
    }

    #[test]
    fn nor_if_only_the_mix_of_routes_makes_the_calls_look_later() {
        let lower = Reading { least: 4.0, least_time: 8e7, ..Reading::steady(32.0, 8.0) };
        let demand = Demand { has_slowed_route: true, ..BACKLOG };
        let steps = [8e7, 2.4e8].map(|time| {
            let now =
                Reading { least: 12.0, least_time: time, mean_time: time, ..Reading::steady(96.0, 8.0) };
            last_step(&[lower, now], demand)
        });
        assert_eq!(steps, [SearchStep::Double, SearchStep::Flat(32.0)]);
    }

    #[test]
    fn callers_who_leave_show_one_only_if_the_answers_are_late() {
        let deserted =
            |on_time| last_step(&[Reading { given_up: 0.5, on_time, ..Reading::steady(32.0, 8.0) }], BACKLOG);
        assert_eq!([deserted(0.0), deserted(0.9)], [SearchStep::Queued, SearchStep::Double]);
    }

    #[test]
    fn a_surge_that_delays_a_bystander_shows_one_at_once() {
        let first_step = |delays_a_bystander| {
            last_step(&[Reading::steady(32.0, 8.0)], Demand { surges: true, delays_a_bystander, ..BACKLOG })
        };
        assert_eq!([true, false].map(first_step), [SearchStep::Queued, SearchStep::Double]);
    }

    #[test]
    fn so_does_one_that_another_replica_sheds_unless_the_calls_here_are_prompt() {
        let demand = Demand { surges: true, is_shed_elsewhere: true, ..BACKLOG };
        let steps = [8.0, 30.0].map(|work| last_step(&[Reading::steady(32.0, work)], demand));
        assert_eq!(steps, [SearchStep::Queued, SearchStep::Double]);
    }

    #[test]
    fn from_slow_calls_in_a_surge_the_first_step_is_down() {
        let slow = Reading { turnover: 2e9, ..Reading::steady(32.0, 2.0) };
        let surge = Demand { surges: true, ..BACKLOG };
        assert_eq!(
            [last_step(&[slow], BACKLOG), last_step(&[slow], surge)],
            [SearchStep::Double, SearchStep::Halve]
        );
        assert_eq!(last_step(&[slow, Reading::steady(16.0, 2.0)], surge), SearchStep::Flat(16.0));
    }

    #[test]
    fn a_slow_drift_shows_none_unless_demand_has_surged() {
        let at = |calls, seconds: f64| Reading { ended: seconds * 1e9, ..Reading::steady(calls, 8.0) };
        let drift = [at(32.0, 0.0), at(45.0, 1.0), at(64.0, 2.0)];
        assert_eq!(last_step(&drift, Demand::default()), SearchStep::Stay);
        assert_eq!(last_step(&drift, Demand { surges: true, ..Demand::default() }), SearchStep::Flat(32.0));
    }
}
