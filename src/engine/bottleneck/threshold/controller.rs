//! Turns successes into readings, gives each to the rules of the present state, and takes their step.

use super::experiment::{Experiment, ON_TIME};
use super::findings::{Findings, Proof};
use super::holding::Holding;
use super::probe::{next_probe, next_verification};
use super::step::{Load, Moment, NEAR, ROUGH, STEP, Step, is_near};
use super::window::{FEWEST, Position, Reading, Window};
use crate::engine::notice::Cause;
use crate::engine::routes::Sample;
use crate::time::Nanos;

/// The factor of the deepest cut that goes below the calm load.
const DEEPEST_CUT: f64 = 4.0;
/// How far the shown capacity follows an experiment that finds less.
const CAPACITY_FADES: f64 = 0.2;
/// A glance covers this many calls, or half the threshold if that is more.
const GLANCE: f64 = 32.0;
/// While calls are late for no known reason, each arrival opens this many slots of a rise.
const OPENED_PER_ARRIVAL: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
enum State {
    Experiment(Experiment),
    Holding(Holding),
}

#[derive(Debug)]
pub(crate) struct Controller {
    state: State,
    limit: f64,
    /// The slots of the latest rise that have yet to open. A backlog must not go in all at once.
    unopened: f64,
    decided_at: Nanos,
    findings: Findings,
    /// The calls in flight at which they were last late. On-time calls below it refute nothing.
    late_level: f64,
    /// The most that the service has done with a queue, lately.
    shown_capacity: f64,
    window: Window,
    /// The latest calls, at whatever level.
    glance: Window,
    is_overloaded: bool,
    /// Whether demand had leapt at the last decision.
    has_surged: bool,
    /// The reading before a cut that has yet to give its result, even if waiters have undone it.
    pending_cut: Option<Reading>,
}

impl Controller {
    /// `calm` is the calls in flight before the trouble.
    pub(crate) fn new(now: Nanos, limit: usize, calm: f64) -> Self {
        Self {
            state: State::Experiment(Experiment::default()),
            limit: limit.max(1) as f64,
            unopened: 0.0,
            decided_at: now,
            findings: Findings::new(now, calm),
            late_level: calm,
            shown_capacity: 0.0,
            window: Window::new(now),
            glance: Window::new(now),
            is_overloaded: true,
            has_surged: true,
            pending_cut: None,
        }
    }

    #[inline]
    pub(crate) fn threshold(&self) -> usize {
        self.open().round() as usize
    }

    pub(crate) fn proof(&self) -> Proof {
        self.findings.proof()
    }

    pub(crate) fn baseline(&self) -> f64 {
        self.findings.baseline()
    }

    /// When the evidence last lapsed.
    pub(crate) fn lapsed_at(&self) -> Nanos {
        self.findings.lapsed_at()
    }

    /// Whether a change of the service could have mimicked all that has been shown.
    pub(crate) fn is_tentative(&self) -> bool {
        self.proof() == Proof::Shown && !self.has_surged && self.findings.calm() > 0.0
    }

    pub(crate) fn is_holding(&self) -> bool {
        matches!(self.state, State::Holding(_))
    }

    pub(crate) fn is_cutting(&self) -> bool {
        self.cut_from().is_some()
    }

    pub(crate) fn tests_surge(&self) -> bool {
        self.cut_from().or(self.pending_cut).is_some_and(|before| self.findings.is_swamped(&before))
    }

    pub(crate) fn awaits_cut(&self) -> bool {
        self.pending_cut.is_some()
    }

    /// Whether calls come about as fast as they are served, or faster. If not, a backlog clears by itself.
    pub(crate) fn is_overloaded(&self) -> bool {
        self.is_overloaded
    }

    /// Forgets the evidence, and the readings that could bring it back.
    pub(crate) fn start_over(&mut self, now: Nanos) {
        self.findings.start_over(now);
        (self.state, self.decided_at) = (State::Experiment(Experiment::default()), now);
        (self.window, self.glance, self.pending_cut) = (Window::new(now), Window::new(now), None);
    }

    pub(crate) fn arrived(&mut self, usual: f64) {
        self.unopened = (self.unopened - OPENED_PER_ARRIVAL).max(0.0);
        self.window.arrived(usual);
        self.glance.arrived(usual);
    }

    /// Makes room for a route that joins, or takes back that of one that leaves.
    pub(crate) fn resize(&mut self, slots: f64, calm: f64) {
        // A newcomer's calls were in the queue before a cut too, so it is cut like the others.
        let kept = self.cut_from().filter(|_| slots > 0.0).map_or(1.0, |before| self.limit / before.level);
        let limit = (self.limit + slots * kept.min(1.0)).max(self.limit / DEEPEST_CUT).max(1.0);
        let factor = limit / std::mem::replace(&mut self.limit, limit);
        self.unopened *= factor.min(1.0);
        self.findings.add_calm(calm);
        if let State::Experiment(experiment) = &mut self.state {
            experiment.scale(factor);
        }
    }

    /// A call went in for want of proof, which is a step up too. If nothing was answered while it
    /// waited, there is nothing to learn from holding the others.
    pub(crate) fn forced(&mut self, in_flight: usize, is_silent: bool) {
        if self.findings.has_queue() {
            return;
        }
        let open = self.open().max(in_flight as f64);
        self.limit = self.limit.max(in_flight as f64 * if is_silent { STEP } else { 1.0 });
        self.unopened = self.limit - open;
        if let State::Experiment(experiment) = &mut self.state {
            experiment
                .cut_from()
                .filter(|before| self.limit > before.level)
                .inspect(|before| experiment.raised(before));
            if is_silent {
                experiment.skip_cut();
            }
        }
    }

    /// No call is answered in time, so latency cannot be measured.
    pub(crate) fn stalled(&mut self, now: Nanos) {
        let calm = self.findings.calm();
        *self = Self {
            limit: (self.limit / DEEPEST_CUT).min(calm.max(FEWEST)).max(1.0),
            ..Self::new(now, 1, calm)
        };
        self.findings.show(Proof::Shown);
    }

    /// Learns from a success, and returns the cause if that led to a decision.
    pub(crate) fn succeeded(&mut self, sample: &Sample, load: &Load) -> Option<Cause> {
        let Load { now, level, weight, in_flight, .. } = *load;
        let position =
            Position { level, at_end: in_flight as f64, weight, is_fresh: load.started >= self.decided_at };
        self.window.add(sample, self.baseline(), &position);
        self.glance.add(sample, self.baseline(), &position);
        self.findings.succeeded(sample, load.started, now);
        if sample.is_prompt && load.vouches_for > 0.0 {
            self.unopened = 0.0;
            if !self.findings.has_queue() && !self.is_cutting() {
                self.limit = self.limit.max(level + load.vouches_for);
            }
        }
        if let Some((step, reading)) = self.at_a_glance(load) {
            return Some(self.take(step, &Moment { reading: &reading, load, limit: self.limit }));
        }
        let reading = self.window.read(now, self.baseline())?;
        let moment = Moment { reading: &reading, load, limit: self.limit };
        let step = match &mut self.state {
            State::Experiment(experiment) => experiment.decide(&moment, &mut self.findings, self.late_level),
            State::Holding(holding) => holding.decide(&moment, &mut self.findings),
        };
        if step.is_some() || self.is_spent(sample, &moment) {
            if let (State::Experiment(experiment), None) = (&mut self.state, step) {
                experiment.record(&reading, self.findings.has_queue());
            }
            (self.window, self.is_overloaded) = (Window::new(now), !reading.is_clearing());
        }
        Some(self.take(step?, &moment))
    }

    /// A step that cannot wait for a whole reading, and the latest calls, which are its ground.
    fn at_a_glance(&mut self, load: &Load) -> Option<(Step, Reading)> {
        let reading = self.glance.glance(load.now, self.baseline())?;
        if self.glance.samples() >= GLANCE.max(self.limit / 2.0) {
            self.glance = Window::new(load.now);
        }
        let (moment, calm) = (Moment { reading: &reading, load, limit: self.limit }, self.findings.calm());
        match &self.state {
            State::Experiment(experiment) => experiment.is_flooded(&moment, &self.findings).then(|| {
                (
                    Step::Cut(Cause::Probe),
                    Reading { level: reading.level.max(reading.level_at_end), ..reading },
                )
            }),
            // Others may have squeezed it below its calm load, where readings come too slowly to climb by.
            State::Holding(_) => {
                let has_ended = self.has_surged && self.findings.is_calm(&reading);
                (has_ended && self.limit < calm && reading.on_time_share >= ON_TIME)
                    .then_some((Step::Set(STEP * calm, Cause::NoQueue), reading))
            }
        }
    }

    /// Whether the window should end with no decision, since its calls show another threshold.
    fn is_spent(&self, sample: &Sample, moment: &Moment<'_>) -> bool {
        let Moment { reading, load, .. } = *moment;
        let has_drifted = sample.lateness.is_some() && !is_near(self.window.latest_level(), reading.level)
            || load.in_flight as f64 > NEAR * reading.level_at_end;
        has_drifted && reading.calls >= FEWEST
            || !moment.is_at_threshold() && reading.is_within(ROUGH) && reading.calls >= reading.level / 4.0
    }

    fn take(&mut self, step: Step, moment: &Moment<'_>) -> Cause {
        let Moment { reading, load, .. } = *moment;
        let mut experiment =
            if let State::Experiment(experiment) = self.state { experiment } else { Experiment::default() };
        let (limit, cause) = match step {
            Step::Cut(cause) => {
                experiment.cut(reading);
                self.findings.cut_from(reading);
                (self.state, self.late_level) =
                    (State::Experiment(experiment), reading.level.min(STEP * self.limit));
                (self.cut(moment), cause)
            }
            Step::Raise => {
                experiment.raised(reading);
                self.state = State::Experiment(experiment);
                (moment.raised(STEP), Cause::NoQueue)
            }
            Step::Hold { limit, is_unsure, cause } => {
                let capacity = limit / self.findings.target(moment);
                self.shown_capacity =
                    capacity.max(self.shown_capacity + CAPACITY_FADES * (capacity - self.shown_capacity));
                let probe_at = next_probe(reading, load.time_of_day, is_unsure);
                self.state = State::Holding(Holding::new(
                    self.shown_capacity,
                    (next_verification(load.latency, load.time_of_day), probe_at),
                ));
                (limit, cause)
            }
            Step::Set(limit, cause) => (limit, cause),
        };
        self.pending_cut = self.cut_from();
        self.has_surged = self.findings.is_surge(reading);
        let is_late = reading.on_time_share < ON_TIME || reading.latency > STEP;
        let is_paced = is_late && !self.findings.has_queue() && !load.is_passive;
        let open = self.open().max(load.in_flight as f64);
        self.unopened = if is_paced { (limit - open).max(0.0) } else { 0.0 };
        (self.limit, self.decided_at) = (limit.max(1.0), load.now);
        (self.window, self.glance) = (Window::new(load.now), Window::new(load.now));
        cause
    }

    /// What the service could do at the target, by Little's law, and at least a step below the reading.
    fn cut(&self, moment: &Moment<'_>) -> f64 {
        let (level, calm) = (moment.reading.level, self.findings.calm());
        // With no surge the service may only be slower, and few slots would take long to show that.
        let fewest = if calm == 0.0 || self.findings.is_surge(moment.reading) { 0.0 } else { FEWEST };
        let may_reach_calm = calm.max(fewest) >= 1.0 && self.proof() == Proof::Shown;
        let deepest = (level / DEEPEST_CUT).min(if may_reach_calm { calm } else { level }).max(fewest);
        (moment.reading.capacity() * self.findings.target(moment))
            .max(deepest)
            .min(level / STEP)
            .min(self.limit)
            .round()
    }

    #[inline]
    fn open(&self) -> f64 {
        self.limit - self.unopened
    }

    fn cut_from(&self) -> Option<Reading> {
        if let State::Experiment(experiment) = &self.state { experiment.cut_from() } else { None }
    }
}
