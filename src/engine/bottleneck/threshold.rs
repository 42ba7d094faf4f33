//! How many calls may run at once, and whether a queue has been shown. It sees only readings.

use super::holding::Holding;
use super::reading::{Demand, Reading};
use super::search::{Search, SearchStep};
use crate::engine::notice::Cause;

#[derive(Debug)]
pub(super) struct Threshold {
    calls: f64,
    mode: Mode,
}

#[derive(Debug)]
enum Mode {
    Searching(Box<Search>),
    Holding(Holding),
}

impl Threshold {
    pub(super) fn new(calls: f64) -> Self {
        Self { calls, mode: Mode::Searching(Box::default()) }
    }

    /// The threshold in whole calls. It is mostly rounded up, since a call too few costs more than one too many.
    pub(super) fn calls(&self) -> usize {
        ((self.calls + 0.7) as usize).max(1)
    }

    pub(super) fn is_shown(&self) -> bool {
        matches!(self.mode, Mode::Holding(_))
    }

    pub(super) fn is_confirmed(&self) -> bool {
        matches!(&self.mode, Mode::Holding(holding) if holding.is_confirmed())
    }

    /// Whether the search is under way, and calls may wait for its next step.
    pub(super) fn is_undecided(&self) -> bool {
        matches!(&self.mode, Mode::Searching(search) if !search.has_tried)
    }

    pub(super) fn forbids_a_cut(&self) -> bool {
        matches!(&self.mode, Mode::Searching(search) if search.bypass.forbids_a_cut)
    }

    /// The latency with no queue, over the usual one.
    pub(super) fn baseline(&self) -> f64 {
        if let Mode::Holding(holding) = &self.mode { holding.baseline() } else { 1.0 }
    }

    /// The latency at which a reading decides least.
    pub(super) fn target(&self) -> f64 {
        if let Mode::Holding(holding) = &self.mode { holding.target(self.calls) } else { f64::INFINITY }
    }

    /// Makes room for the calls of a route that joins.
    pub(super) fn widen(&mut self, calls: usize) {
        match &mut self.mode {
            _ if calls as f64 <= self.calls / 10.0 => {}
            Mode::Holding(holding) => holding.forget(),
            Mode::Searching(search) => search.widen(),
        }
        self.calls += calls as f64;
    }

    /// Takes away the room of a route that leaves, beside the `others` that run. Tells whether that spoils the readings.
    pub(super) fn narrow(&mut self, calls: usize, others: usize) -> bool {
        let spoils = calls > others / 10;
        if spoils {
            self.forget(1.0);
        }
        // Room that was made for its calls says nothing about the others'.
        self.calls = (self.calls - calls as f64).min(if spoils { others as f64 } else { f64::MAX }).max(1.0);
        spoils
    }

    /// Drops or restates the readings, since the routes have changed, or their usual latencies by this factor.
    pub(super) fn forget(&mut self, factor: f64) {
        match &mut self.mode {
            Mode::Searching(search) => **search = Search::default(),
            Mode::Holding(holding) if factor > 1.0 => holding.rescale(factor),
            Mode::Holding(holding) => holding.forget(),
        }
    }

    /// Begins a probe if the threshold is ready for one, and tells whether it has.
    pub(super) fn probe(&mut self, is_shed_elsewhere: bool) -> bool {
        let Mode::Holding(holding) = &mut self.mode else { return false };
        let Some(calls) = holding.probe(self.calls, is_shed_elsewhere) else { return false };
        self.calls = calls.max(1.0);
        true
    }

    pub(super) fn read(&mut self, now: Reading, demand: &Demand) -> Cause {
        let (calls, cause) = match &mut self.mode {
            Mode::Holding(holding) => holding.read(self.calls, now, demand),
            Mode::Searching(search) => match search.read(self.calls, now, demand) {
                SearchStep::Stay => (self.calls, Cause::Holding),
                SearchStep::Double => (2.0 * now.calls.max(self.calls), Cause::NoQueue),
                SearchStep::Halve => (self.calls / 2.0, Cause::Probe),
                SearchStep::Flat(enough) => {
                    let readings = search.above(enough).chain([now]).collect();
                    self.mode = Mode::Holding(Holding::new(readings, true));
                    (enough, Cause::Queueing)
                }
                SearchStep::Queued => {
                    self.mode = Mode::Holding(Holding::new(vec![now], false));
                    (now.calls / 2.0, Cause::Queueing)
                }
            },
        };
        if cause == Cause::NoQueue && self.is_shown() {
            self.mode = Mode::Searching(Box::new(Search::after(&now)));
        }
        self.calls = calls.max(1.0);
        cause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAITING: Demand = Demand {
        waiting: 100_000,
        rate: 0.0,
        surges: false,
        delays_a_bystander: false,
        has_slowed_route: false,
        is_shed: false,
        is_shed_elsewhere: false,
    };
    const SHED: Demand = Demand { is_shed: true, ..WAITING };

    /// Takes readings of a pool whose calls take this multiple of their usual time. Gives the least threshold.
    fn run(
        threshold: &mut Threshold,
        readings: usize,
        (workers, slower): (f64, f64),
        demand: Demand,
    ) -> usize {
        let read = |_| {
            let calls = threshold.calls() as f64;
            threshold.read(Reading::steady(calls, calls.min(workers) / slower), &demand);
            threshold.calls()
        };
        (0..readings).map(read).min().unwrap()
    }

    fn shedding(workers: f64) -> Threshold {
        let mut threshold = Threshold::new(workers + 16.0);
        run(&mut threshold, 20, (workers, 1.0), SHED);
        threshold
    }

    #[test]
    fn it_never_falls_before_a_queue_is_shown() {
        let mut threshold = Threshold::new(20.0);
        assert_eq!(run(&mut threshold, 8, (1e9, 50.0), WAITING), 40);
        assert!(!threshold.is_shown());
    }

    #[test]
    fn a_queue_is_held_loosely_until_calls_are_shed_and_a_small_pool_keeps_more_spare_calls() {
        let mut threshold = Threshold::new(120.0);
        run(&mut threshold, 20, (100.0, 1.0), WAITING);
        assert!(threshold.is_shown() && (290..=310).contains(&threshold.calls()));
        assert_eq!([2.0, 100.0].map(|workers| shedding(workers).calls()), [4, 125]);
    }

    #[test]
    fn a_queue_is_refuted_if_the_step_back_loses_work() {
        let mut threshold = Threshold::new(32.0);
        let causes = [(32.0, 8.0), (64.0, 8.0), (32.0, 4.0)]
            .map(|(calls, work)| threshold.read(Reading::steady(calls, work), &WAITING));
        assert_eq!((causes[1], threshold.is_shown(), threshold.calls()), (Cause::Queueing, false, 128));
    }

    #[test]
    fn so_it_is_if_any_cut_does_before_one_has_shortened_the_calls() {
        let is_shown_after = |slower_at_last: f64| {
            let mut threshold = Threshold::new(32.0);
            for (calls, work) in [(32.0, 2.0), (64.0, 2.0), (60.0, 2.0), (12.0, 12.0 / slower_at_last)] {
                threshold.read(Reading::steady(calls, work), &WAITING);
            }
            threshold.is_shown()
        };
        assert_eq!([32.0, 12.0].map(is_shown_after), [false, true]);
    }

    #[test]
    fn a_cut_that_loses_work_finds_a_slower_service_and_only_after_a_second() {
        let mut threshold = shedding(40.0);
        run(&mut threshold, 4, (40.0, 6.0), SHED);
        assert_eq!(threshold.baseline(), 1.0);
        run(&mut threshold, 12, (40.0, 6.0), SHED);
        assert!(
            (threshold.baseline() - 6.0).abs() < 0.1 && (45..60).contains(&threshold.calls()),
            "{threshold:?}"
        );
    }

    #[test]
    fn beside_replicas_that_shed_only_a_probe_finds_a_slower_service() {
        let (mut threshold, demand) =
            (shedding(40.0), Demand { surges: true, is_shed_elsewhere: true, ..SHED });
        let least = run(&mut threshold, 40, (40.0, 4.0), demand);
        assert!(threshold.calls() <= least + 1 && least < 40 && threshold.probe(true), "{threshold:?}");
        run(&mut threshold, 12, (40.0, 4.0), demand);
        assert!((40..60).contains(&threshold.calls()), "{threshold:?}");
    }

    #[test]
    fn noise_around_the_far_mark_does_not_hide_the_work_that_a_cut_has_lost() {
        let mut threshold = shedding(24.0);
        let steps = [(35.0, 9.9), (14.7, 6.7), (11.7, 4.5)].map(|(calls, work)| {
            threshold.read(Reading { error: 0.08, ..Reading::steady(calls, work) }, &SHED);
            threshold.calls()
        });
        let cause = threshold.read(Reading { error: 0.08, ..Reading::steady(7.4, 3.0) }, &SHED);
        assert_eq!(cause, Cause::Probe, "after thresholds of {steps:?}");
    }

    #[test]
    fn a_cut_that_keeps_no_more_callers_is_withdrawn_unless_few_stay() {
        let after_a_cut = |given_up| {
            let mut threshold = Threshold::new(400.0);
            for calls in [400.0, 125.0] {
                threshold.read(Reading { given_up, ..Reading::steady(calls, 1.0) }, &SHED);
            }
            threshold.is_shown()
        };
        assert_eq!([0.5, 0.8].map(after_a_cut), [false, true]);
    }

    #[test]
    fn a_latency_that_falls_meanwhile_was_the_queue_of_other_replicas() {
        let mut threshold = shedding(40.0);
        for latency in [12.0, 12.0, 12.0, 4.0, 1.4, 1.4] {
            run(&mut threshold, 1, (1e9, latency), SHED);
        }
        assert_eq!(threshold.baseline(), 1.0);
    }

    #[test]
    fn a_probe_finds_a_service_that_has_become_quicker() {
        let mut threshold = shedding(40.0);
        run(&mut threshold, 10, (40.0, 0.25), Demand { is_shed: true, ..WAITING });
        let unqueued = |threshold: &mut Threshold| {
            let calls = threshold.calls() as f64;
            threshold.read(Reading { on_time: 0.0, ..Reading::steady(calls, calls.min(40.0) * 4.0) }, &SHED);
        };
        (0..10).for_each(|_| unqueued(&mut threshold));
        assert!(threshold.calls() > 150 && threshold.probe(false));
        (0..10).for_each(|_| unqueued(&mut threshold));
        assert!((50..65).contains(&threshold.calls()), "{threshold:?}");
    }

    #[test]
    fn a_route_that_leaves_takes_the_room_that_was_made_for_it() {
        let mut threshold = Threshold::new(400.0);
        assert!(threshold.narrow(100, 20) && threshold.calls() == 20);
    }

    #[test]
    fn a_probe_raises_a_baseline_that_is_too_low() {
        let mut threshold = shedding(40.0);
        assert!(threshold.probe(false));
        run(&mut threshold, 1, (40.0, 2.08), SHED);
        assert!((threshold.baseline() - 2.0).abs() < 0.01, "{threshold:?}");
    }

    #[test]
    fn a_probe_that_shortens_a_queue_raises_no_baseline() {
        let mut threshold = shedding(40.0);
        threshold.read(Reading::steady(53.0, 53.0 / 1.9), &SHED);
        assert!(threshold.probe(false));
        threshold.read(Reading::steady(22.0, 22.0 / 1.4), &SHED);
        assert_eq!(threshold.baseline(), 1.0);
    }

    #[test]
    fn a_probe_that_meets_a_recovery_leaves_room_for_the_work_that_it_saw() {
        let mut threshold = shedding(40.0);
        run(&mut threshold, 30, (40.0, 20.0), SHED);
        assert!(threshold.baseline() > 19.0 && threshold.probe(false));
        let halved = threshold.calls();
        assert!(run(&mut threshold, 1, (40.0, 1.0), SHED) > halved, "{threshold:?}");
    }

    #[test]
    fn it_doubles_when_the_queue_has_gone() {
        let mut threshold = shedding(8.0);
        run(&mut threshold, 5, (1e9, 1.0), SHED);
        assert!(threshold.calls() > 300);
    }
}
