//! The self-tuning threshold. `docs/controller.md` has the state diagram.
//!
//! Latency alone cannot tell a service that is fuller from one that is slower. So the controller
//! keeps a *baseline*, the latency with no queue, and when in doubt it runs an experiment: it
//! lowers the threshold, and sees whether latency falls or throughput does.

mod baseline;
mod check;
mod cohort;
mod hold;
mod open;
mod probe;
mod reading;
mod stall;
mod start;
#[cfg(test)]
mod tests;
mod window;

use baseline::Baseline;
use check::Check;
use cohort::Cohort;
use hold::{Climb, Hold};
use open::room_for_returning;
use probe::Probe;
use reading::Reading;
use stall::Timeouts;
use start::Start;
use window::Window;

use super::{Cause, Demand, Ended};
use crate::outcome::Outcome;
use crate::time::Nanos;

/// The threshold aims at this multiple of the service's capacity: enough of a queue to keep every
/// worker busy though the estimate is a tenth off.
const GAIN: f64 = 1.35;
/// Below this multiple of the baseline there is no queue to speak of.
const CLEAR: f64 = 1.12;
/// Above this multiple there is a queue, or the baseline is wrong.
const QUEUED: f64 = 1.7;
/// A difference of this many standard errors is acted on before its window is precise.
const PLAIN: f64 = 2.5;
/// A reading with a larger error is no ground for a cut, however high it is.
const VAGUE: f64 = 0.2;
/// Room for the chance peaks of a small load.
const SLACK: f64 = 16.0;
/// The largest step up. One step too many costs this multiple of the latency, once.
const MAX_RAISE: f64 = 3.0;
/// The largest step down, which a service that was only slower has to climb back.
const MAX_CUT: f64 = 4.0;
/// A service with fewer calls than this in flight on average has shown nothing about itself.
const IDLE: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
enum State {
    /// No baseline yet. Later calls are compared with the first ones.
    Starting(Start),
    /// Demand is below capacity, and the threshold stays out of its way.
    Open,
    /// Latency rose, and the threshold was cut to see whether latency follows.
    Checking(Check),
    /// Calls are held back though there is no queue, so the threshold rises in growing steps.
    Climbing(Climb),
    /// At capacity, keeping a short queue in the service.
    Holding(Hold),
    /// Measuring the baseline again, by halving the threshold until throughput falls.
    Probing(Probe),
    /// Calls time out. One prompt answer brings back the threshold `resume`.
    Stalled { resume: f64 },
}

/// The next state and threshold, and why.
type Decision = (State, f64, Cause);

#[derive(Debug)]
pub(super) struct Adaptive {
    state: State,
    limit: f64,
    timeouts: Timeouts,
    window: Window,
    baseline: Baseline,
    /// Whether calls have been shed since demand was last below capacity.
    incident: bool,
    /// Arrivals per nanosecond when calls were last shed. Zero once that no longer matters.
    shed_rate: f64,
    bounds: Bounds,
    last_end: Nanos,
    cohort: Cohort,
}

/// What the settings and the clock give the controller.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub(super) start: f64,
    pub(super) min: f64,
    pub(super) max: f64,
    /// In shadow mode the threshold has no effect, so no experiment can be run.
    pub(super) passive: bool,
    /// The wall clock at time zero.
    pub(super) epoch: Nanos,
}

impl Adaptive {
    pub(super) fn new(bounds: Bounds) -> Self {
        Self {
            state: State::Starting(Start::default()),
            limit: bounds.start,
            timeouts: Timeouts::default(),
            window: Window::new(),
            baseline: Baseline::default(),
            incident: false,
            shed_rate: 0.0,
            bounds,
            last_end: 0,
            cohort: Cohort::default(),
        }
    }

    pub(super) fn rebound(&mut self, bounds: Bounds) {
        match self.state {
            State::Starting(_) => self.limit = bounds.start,
            _ if bounds.passive => self.state = State::Open,
            _ => {}
        }
        self.limit = self.limit.clamp(bounds.min, bounds.max);
        self.bounds = bounds;
    }

    pub(super) fn threshold(&self) -> usize {
        self.limit.ceil() as usize
    }

    pub(super) fn spread(&self) -> f64 {
        self.window.spread()
    }

    #[inline]
    pub(super) fn baseline(&self) -> Option<Nanos> {
        (self.baseline.latency > 0.0).then_some(self.baseline.latency as Nanos)
    }

    #[inline]
    pub(super) fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting(_))
    }

    #[inline]
    pub(super) fn ended(&mut self, now: Nanos, call: &Ended, demand: &Demand) -> Option<Cause> {
        let success = call.outcome == Outcome::Success;
        if self.is_starting() {
            self.ended_while_starting(now, call.sequence, success.then_some(call.latency));
        }
        let decision = if success { self.succeeded(now, call, demand) } else { self.failed(call, demand) }?;
        Some(self.apply(now, decision, demand))
    }

    #[inline]
    fn succeeded(&mut self, now: Nanos, call: &Ended, demand: &Demand) -> Option<Decision> {
        self.timeouts.answered(demand.running);
        match &self.state {
            State::Stalled { resume } if self.is_prompt(call.latency) => {
                return Some((State::Open, resume.max(self.limit), Cause::Recovered));
            }
            State::Holding(hold) if hold.probe_is_due(now, self.baseline.latency, demand) => {
                return Some(self.begin_probe(hold));
            }
            State::Open if self.lacks_room_for_returning(demand) => {
                return Some((State::Open, self.limit + room_for_returning(demand), Cause::Headroom));
            }
            // The calm calls in the window would hide the onset of overload.
            State::Open if demand.held_back && !self.window.has_held_back() => self.window.abandon(now),
            _ => {}
        }
        self.window.add(now, call.latency, self.baseline.latency, demand).then(|| self.decide(now, demand))?
    }

    fn decide(&mut self, now: Nanos, demand: &Demand) -> Option<Decision> {
        let reading = &self.window.read(now);
        let decision = match self.state {
            State::Starting(start) => self.start(now, reading, start),
            State::Open => self.stay_open(now, reading, demand),
            State::Checking(check) => self.check(now, reading, check, demand),
            State::Climbing(climb) => self.climb(now, reading, climb, demand),
            State::Holding(hold) => self.hold(now, reading, hold, demand),
            State::Probing(probe) => self.probe(now, reading, probe),
            State::Stalled { .. } => Some(self.begin_check_from_steady(reading)),
        }?;
        let restricts = !matches!(self.state, State::Open | State::Starting(_));
        if restricts && reading.is_rough() && self.window.is_new_mix(reading) {
            self.baseline.distrust();
        }
        self.window.learn_noise(reading);
        if reading.is_rough() && reading.agrees_with(self.baseline.latency) {
            self.window.note_calm();
        }
        Some(decision)
    }

    fn apply(&mut self, now: Nanos, (state, limit, cause): Decision, demand: &Demand) -> Cause {
        let limit = limit.max(self.bounds.min).min(self.bounds.max);
        // After a step of more than a fifth, one round of calls still shows the old threshold.
        let admitted = (limit.ceil() as usize).min(demand.running + demand.waiting);
        let disturbed = admitted.abs_diff(demand.running) * 5 > demand.running;
        let round = (demand.running.max(admitted) as f64 * self.spread().sqrt()) as usize;
        self.window.restart(now, if disturbed { round } else { demand.running.saturating_sub(admitted) });
        self.incident = match state {
            State::Open => false,
            State::Holding(_) => demand.shedding,
            _ => self.incident,
        };
        (self.state, self.limit) = (state, limit);
        cause
    }
}
