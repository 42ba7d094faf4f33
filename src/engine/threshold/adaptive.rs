//! The self-tuning threshold. `docs/controller.md` has the state diagram.
//!
//! Latency alone cannot tell a service that is fuller from one that is slower. So the controller
//! keeps a *baseline*, the latency with no queue, and when in doubt it runs an experiment: it
//! lowers the threshold until throughput falls, and what latency is left is the baseline.

use super::cohort::Cohort;
use super::window::{Reading, Window};
use super::{Cause, Demand, Ended};
use crate::outcome::Outcome;
use crate::time::{Nanos, SECOND};

/// Under overload, latency is held at this multiple of the baseline: enough of a queue to keep
/// every worker busy though the baseline is a tenth off.
const GAIN: f64 = 1.35;
/// Below this multiple there is no queue to speak of.
const CLEAR: f64 = 1.12;
/// Above this multiple there is a queue, even by a baseline that was never checked.
const QUEUED: f64 = 1.7;
/// While nothing is held back, the threshold stands at this multiple of demand, plus `SLACK`.
const HEADROOM: f64 = 3.0;
/// Room for the chance peaks of a small load.
const SLACK: f64 = 16.0;
/// The largest step up. One step too many costs this multiple of the latency, once.
const MAX_RAISE: f64 = 3.0;
/// The largest step down, which a service that was only slower has to climb back.
const MAX_CUT: f64 = 4.0;
/// A probe has gone below capacity when throughput is down to this share.
const THROUGHPUT_LOST: f64 = 0.82;
/// Between probes the threshold falls no lower than this share of what the last one found.
/// So a stale baseline cannot strangle the service, nor one replica be squeezed out by the rest.
const TRIM_FLOOR: f64 = 0.8;
/// Probes are this many times their own length apart, so that they cost about 1% of throughput.
const PROBE_SPACING: f64 = 32.0;
/// A service with fewer calls than this in flight on average has shown nothing about itself.
const IDLE: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
enum State {
    /// No baseline yet. Later calls are compared with the first ones.
    Starting { seen: f64, running: f64 },
    /// Demand is below capacity, and the threshold stays out of its way.
    Open,
    /// Latency rose and the threshold was cut to fit the baseline. Did latency follow?
    Checking { power: f64 },
    /// Halving the threshold until throughput falls below `power`.
    Probing { power: f64 },
    /// Calls are held back though there is no queue, so the threshold rises in growing steps.
    Climbing { step: f64 },
    /// At capacity, holding latency at `GAIN` times the baseline.
    Holding { floor: f64, power: f64, since: Nanos, probe_at: Nanos },
    /// Calls time out. One prompt answer brings back the threshold `resume`.
    Stalled { resume: f64 },
}

#[derive(Debug)]
pub(super) struct Adaptive {
    state: State,
    limit: f64,
    bounds: Bounds,
    baseline: f64,
    /// The lowest baseline since the last probe, which bounds how far it may drift up.
    lowest: f64,
    /// The baseline that the last probe found.
    probed: f64,
    window: Window,
    cohort: Cohort,
    /// Recent successes and timeouts, which both fade.
    answered: f64,
    timed_out: f64,
    last_end: Nanos,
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

/// The next state and threshold, and why.
type Decision = (State, f64, Cause);

const STARTING: State = State::Starting { seen: 0.0, running: 0.0 };

impl Adaptive {
    pub(super) fn new(bounds: Bounds) -> Self {
        Self {
            state: STARTING,
            limit: bounds.start,
            bounds,
            baseline: 0.0,
            lowest: 0.0,
            probed: 0.0,
            window: Window::new(),
            cohort: Cohort::default(),
            answered: 0.0,
            timed_out: 0.0,
            last_end: 0,
        }
    }

    pub(super) fn rebound(&mut self, bounds: Bounds) {
        match self.state {
            State::Starting { .. } => self.limit = bounds.start,
            _ if bounds.passive => self.state = State::Open,
            _ => {}
        }
        self.limit = self.limit.clamp(bounds.min, bounds.max);
        self.bounds = bounds;
    }

    pub(super) fn threshold(&self) -> usize {
        self.limit.ceil() as usize
    }

    pub(super) fn baseline(&self) -> Option<Nanos> {
        (self.baseline > 0.0).then_some(self.baseline as Nanos)
    }

    #[inline]
    pub(super) fn admitted(&mut self, now: Nanos, sequence: u64, running: usize) {
        if let State::Starting { .. } = self.state {
            // Calls from before a lull say nothing about the traffic that ends it.
            if running == 0 && now.saturating_sub(self.last_end) as f64 * IDLE > self.baseline {
                (self.state, self.cohort) = (STARTING, Cohort::default());
                self.window.restart(now, 0);
            }
            self.cohort.admitted(now, sequence);
        }
    }

    #[inline]
    pub(super) fn ended(&mut self, now: Nanos, call: &Ended, demand: &Demand) -> Option<Cause> {
        let success = call.outcome == Outcome::Success;
        if let State::Starting { .. } = self.state {
            self.cohort.ended(call.sequence, success.then_some(call.latency));
            if success && self.baseline == 0.0 {
                self.baseline = call.latency.max(1) as f64;
            }
            self.last_end = now;
        }
        let decision = if success { self.succeeded(now, call, demand) } else { self.failed(call, demand) }?;
        Some(self.apply(now, decision, demand))
    }

    /// A call that ends late without an answer has timed out. An early one says nothing.
    fn failed(&mut self, call: &Ended, demand: &Demand) -> Option<Decision> {
        let late = match demand.mean {
            Some(mean) => (2.0 * self.baseline).max(0.8 * mean as f64),
            None => SECOND as f64 / 10.0,
        };
        if (call.latency as f64) <= late {
            return None;
        }
        self.timed_out += 1.0;
        let in_use = self.limit.min(demand.running as f64 + self.timed_out);
        if self.timed_out < self.answered.max(in_use / 2.0).max(4.0) {
            return None;
        }
        let resume = if let State::Stalled { resume } = self.state { resume } else { in_use / 2.0 };
        Some((State::Stalled { resume }, in_use / MAX_CUT, Cause::Timeouts))
    }

    #[inline]
    fn succeeded(&mut self, now: Nanos, call: &Ended, demand: &Demand) -> Option<Decision> {
        // Both counts cover about the last eight answers, or the last round of calls.
        let fade = 1.0 - 1.0 / (demand.running as f64 + 8.0);
        (self.answered, self.timed_out) = (self.answered * fade + 1.0, self.timed_out * fade);
        match self.state {
            State::Stalled { resume } if (call.latency as f64) < 2.0 * self.baseline => {
                return Some((State::Open, resume.max(self.limit), Cause::Recovered));
            }
            State::Holding { power, since, probe_at, .. }
                if now >= probe_at && self.is_standing(now, since, demand) =>
            {
                return Some(self.halve(power));
            }
            // The calm calls in the window would hide the onset of overload.
            State::Open if demand.held_back && !self.window.has_held_back() => self.window.restart(now, 0),
            _ => {}
        }
        if !self.window.add(now, call.latency, demand.running, demand.held_back) {
            return None;
        }
        self.decide(now, &self.window.read(now), demand)
    }

    /// A burst is no time to experiment: it may yet be served whole.
    fn is_standing(&self, now: Nanos, since: Nanos, demand: &Demand) -> bool {
        demand.shedding || demand.held_back && (now - since) as f64 > (100.0 * self.baseline).max(3e9)
    }

    fn decide(&mut self, now: Nanos, reading: &Reading, demand: &Demand) -> Option<Decision> {
        let decision = match self.state {
            State::Starting { seen, running } => self.start(now, reading, seen, running),
            State::Open => self.stay_open(reading, demand),
            State::Checking { power } => self.check(now, reading, power),
            State::Probing { power } => self.probe(now, reading, power),
            State::Climbing { step } => self.climb(now, reading, step, demand),
            State::Holding { .. } => self.hold(now, reading, demand),
            State::Stalled { .. } => Some(self.halve(reading.power())),
        };
        if decision.is_some() && reading.is_precise() {
            self.window.learn_noise(reading);
        }
        decision
    }

    fn start(&mut self, now: Nanos, reading: &Reading, seen: f64, before: f64) -> Option<Decision> {
        if reading.count < seen / 2.0 {
            return None;
        }
        let (first, calls) = self.cohort.latency(now).unwrap_or((reading.latency, reading.count));
        self.rebase(first);
        let doubt = (1.0 + reading.count / calls).sqrt();
        if reading.above(QUEUED * first) > 2.0 * doubt && reading.running > SLACK / 2.0 {
            return Some(self.back_off(reading));
        }
        let growing = reading.running > before + 0.1 * reading.count;
        if reading.is_precise() && !growing && reading.occupancy >= IDLE {
            self.rebase(reading.latency);
            return Some((State::Open, self.roomy(reading), Cause::Headroom));
        }
        let state = State::Starting { seen: (seen + reading.count).min(1e4), running: reading.running };
        if reading.crowded {
            return Some((state, self.limit * MAX_RAISE, Cause::NoQueue));
        }
        Some((state, self.limit, Cause::Starting))
    }

    fn stay_open(&mut self, reading: &Reading, demand: &Demand) -> Option<Decision> {
        let precise = reading.is_precise();
        if reading.crowded {
            let excess = reading.above(QUEUED * self.baseline);
            if excess > 2.5 || precise && excess > 0.0 {
                return Some(self.back_off(reading));
            }
            let clear = reading.latency < CLEAR * self.baseline;
            let raised = self.raised(if clear { MAX_RAISE } else { GAIN }, demand);
            let plain = excess < -2.5 && reading.count >= reading.running / 2.0;
            return (precise || plain).then_some((State::Open, raised, Cause::NoQueue));
        }
        if !precise {
            return None;
        }
        if reading.occupancy < IDLE && reading.running < 2.0 {
            self.cohort = Cohort::default();
            return Some((STARTING, self.bounds.start.max(self.limit), Cause::Starting));
        }
        // Down quickly, up slowly and not far: a slowly growing queue must not pass for the norm.
        let ratio = reading.latency / self.baseline;
        self.baseline *= if ratio < 1.0 { ratio.powf(0.2) } else { ratio.min(1.1).powf(0.2) };
        self.lowest = self.lowest.min(self.baseline);
        self.baseline = self.baseline.min(1.3 * self.lowest);
        Some((State::Open, self.roomy(reading).clamp(0.9 * self.limit, 1.5 * self.limit), Cause::Headroom))
    }

    fn check(&mut self, now: Nanos, reading: &Reading, power: f64) -> Option<Decision> {
        let excess = reading.above(QUEUED * self.baseline);
        if excess < -2.5 || reading.is_precise() && excess < 0.0 {
            return Some(self.start_holding(now, reading, self.limit, Cause::Holding));
        }
        self.probe(now, reading, power)
    }

    fn probe(&mut self, now: Nanos, reading: &Reading, best: f64) -> Option<Decision> {
        let kept = reading.power() / best;
        let plainly_queued = reading.above(2.0 * QUEUED * self.baseline) > 2.5 && kept > 0.9;
        if !reading.is_precise() && !plainly_queued {
            return None;
        }
        if !reading.crowded {
            return Some((State::Open, 2.0 * self.limit, Cause::Headroom));
        }
        if kept > THROUGHPUT_LOST && self.limit > self.bounds.min {
            return Some(self.halve(best.max(reading.power())));
        }
        self.rebase(reading.latency);
        self.probed = self.baseline;
        let capacity = best.max(reading.power()) * self.baseline;
        Some(self.start_holding(now, reading, GAIN * capacity, Cause::Baseline))
    }

    fn climb(&mut self, now: Nanos, reading: &Reading, step: f64, demand: &Demand) -> Option<Decision> {
        if reading.above(QUEUED * self.baseline) < 2.5 && !reading.is_precise() {
            return None;
        }
        let ratio = reading.latency / self.baseline;
        if !reading.crowded {
            return Some((State::Open, self.limit, Cause::Headroom));
        }
        if ratio < CLEAR {
            return Some(self.step_up(reading, step, demand));
        }
        let limit = self.limit * (GAIN / ratio).clamp(1.0 / step, 1.1);
        Some(self.start_holding(now, reading, limit, Cause::Holding))
    }

    fn hold(&mut self, now: Nanos, reading: &Reading, demand: &Demand) -> Option<Decision> {
        let State::Holding { floor, power, since, probe_at } = self.state else { return None };
        // A threshold of 2 over one worker doubles latency, and there is no finer step.
        let target = GAIN * self.baseline * (1.0 + 0.5 / self.limit.ceil());
        if reading.crowded && reading.above(1.6 * target) > 2.5 {
            return Some(self.back_off(reading));
        }
        if !reading.is_precise() {
            return None;
        }
        if !reading.crowded && !demand.shedding {
            return Some((State::Open, self.limit, Cause::Headroom));
        }
        if reading.crowded && reading.latency < CLEAR * self.baseline {
            return Some(self.step_up(reading, GAIN, demand));
        }
        let trim = (GAIN * self.baseline / reading.latency).powf(0.3);
        let limit = if reading.crowded { (self.limit * trim).max(floor) } else { self.limit };
        let probe_at = if now >= probe_at { self.next_probe(now, reading) } else { probe_at };
        let power = power + 0.3 * (reading.power() - power);
        Some((State::Holding { floor, power, since, probe_at }, limit, Cause::Holding))
    }

    /// Cuts to what the service could do at the baseline's latency, by Little's law.
    fn back_off(&self, reading: &Reading) -> Decision {
        let power = reading.occupancy / reading.latency;
        let fitting = GAIN * power * self.baseline;
        if self.bounds.passive {
            return (State::Open, fitting, Cause::Queueing);
        }
        let in_use = self.limit.min(reading.running);
        (State::Checking { power }, fitting.clamp(in_use / MAX_CUT, 0.7 * in_use), Cause::Queueing)
    }

    fn halve(&self, power: f64) -> Decision {
        (State::Probing { power }, (self.limit / 2.0).round(), Cause::Probe)
    }

    fn step_up(&mut self, reading: &Reading, step: f64, demand: &Demand) -> Decision {
        self.baseline = self.baseline.min(reading.latency * (1.0 + reading.error));
        self.lowest = self.lowest.min(self.baseline);
        (State::Climbing { step: (step * step).min(MAX_RAISE) }, self.raised(step, demand), Cause::NoQueue)
    }

    fn start_holding(&self, now: Nanos, reading: &Reading, limit: f64, cause: Cause) -> Decision {
        let power = reading.power().max(limit / (GAIN * self.baseline));
        let probe_at = self.next_probe(now, reading);
        (State::Holding { floor: TRIM_FLOOR * limit, power, since: now, probe_at }, limit, cause)
    }

    /// Probes fall on a wall-clock grid of powers of two. Replicas that share a backend then back
    /// off together, which is the only way for any of them to see it without a queue.
    fn next_probe(&self, now: Nanos, reading: &Reading) -> Nanos {
        let confirmed = (self.baseline / self.probed).ln().abs() < 0.15;
        let spacing = (PROBE_SPACING * reading.duration()).max(SECOND as f64 / 2.0);
        let period = if confirmed { spacing } else { spacing / 16.0 };
        let period: Nanos = 1 << (period.log2().ceil() as u32).min(50);
        let earliest = now.saturating_add(period / 4);
        earliest.saturating_add(period - earliest.wrapping_add(self.bounds.epoch) % period)
    }

    /// A threshold that the load in `reading` would not come near.
    fn roomy(&self, reading: &Reading) -> f64 {
        let unqueued = reading.occupancy * (self.baseline / reading.latency).min(1.0);
        let unsampled = reading.running - reading.occupancy;
        HEADROOM * unqueued + unsampled + SLACK
    }

    /// The threshold after a step up, which need not go far beyond the calls that are here.
    fn raised(&self, step: f64, demand: &Demand) -> f64 {
        let present = (demand.running + demand.waiting) as f64;
        (self.limit.ceil() * step).min(2.0 * present + SLACK).max(self.limit)
    }

    fn rebase(&mut self, latency: f64) {
        (self.baseline, self.lowest) = (latency, latency);
    }

    fn apply(&mut self, now: Nanos, (state, limit, cause): Decision, demand: &Demand) -> Cause {
        let limit = limit.max(self.bounds.min).min(self.bounds.max);
        let admitted = (limit.ceil() as usize).min(demand.running + demand.waiting);
        let disturbed = admitted.abs_diff(demand.running) * 5 > demand.running;
        self.window.restart(now, if disturbed { demand.running.max(admitted) } else { 0 });
        self.state = if self.bounds.passive && cause == Cause::Timeouts { State::Open } else { state };
        self.limit = limit;
        if cause == Cause::Timeouts {
            (self.answered, self.timed_out) = (0.0, 0.0);
        }
        cause
    }
}
