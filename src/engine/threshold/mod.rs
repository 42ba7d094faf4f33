//! How many calls may run at once.

mod adaptive;
mod band;
mod pushback;

use adaptive::{Adaptive, Bounds};
use band::Band;
use pushback::Pushback;

use crate::config::{IssConfig, Policy};
use crate::outcome::Outcome;
use crate::time::{Nanos, nanos};

/// With nothing known, a healthy service must not be held back.
const ADAPTIVE_START: usize = 10_000;
const BAND_START: usize = 20;

/// Declares each cause with its label in metrics and reports.
macro_rules! causes {
    ($($cause:ident = $label:literal,)*) => {
        /// Why the threshold is what it is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Cause {
            $($cause,)*
        }

        impl Cause {
            pub(crate) const LABELS: &[&str] = &[$($label,)*];
        }
    };
}

causes! {
    Configured = "configured",
    Starting = "starting",
    Headroom = "headroom",
    NoQueue = "no_queue",
    Queueing = "queueing",
    Probe = "probe",
    Baseline = "baseline",
    Holding = "holding",
    Timeouts = "timeouts",
    Recovered = "recovered",
    Pushback = "pushback",
    BelowBand = "below_band",
    InBand = "in_band",
    AboveBand = "above_band",
}

impl Cause {
    pub(crate) fn as_str(self) -> &'static str {
        Self::LABELS.get(self as usize).copied().unwrap_or_default()
    }
}

/// A call that has ended, and was not written off.
#[derive(Debug)]
pub(super) struct Ended {
    pub(super) sequence: u64,
    pub(super) latency: Nanos,
    pub(super) outcome: Outcome,
}

/// The load as a call ends.
#[derive(Debug)]
pub(super) struct Demand {
    /// Slots in use, that call's included.
    pub(super) running: usize,
    pub(super) waiting: usize,
    /// Written-off calls whose successors will take slots.
    pub(super) returning: usize,
    /// Calls that have arrived since the last success.
    pub(super) arrivals: u64,
    /// Whether calls wait for a slot, or one has found none since the last call ended.
    pub(super) held_back: bool,
    /// Whether calls are being refused for want of a slot.
    pub(super) shedding: bool,
    /// Whether a server's hint is in force.
    pub(super) paused: bool,
    pub(super) mean: Option<Nanos>,
}

#[derive(Debug)]
enum Rule {
    Fixed(usize),
    Band(Band),
    Adaptive(Box<Adaptive>, Pushback),
}

#[derive(Debug)]
pub(super) struct Threshold {
    value: usize,
    rule: Rule,
    cause: Cause,
    min: usize,
    max: usize,
}

impl Threshold {
    pub(super) fn new(config: &IssConfig, epoch: Nanos) -> Self {
        let mut this = Self { value: 0, rule: Rule::Fixed(0), cause: Cause::Configured, min: 0, max: 0 };
        this.configure(config, epoch);
        this
    }

    /// Applies settings, and keeps what has been learned if the rule is of the same kind.
    pub(super) fn configure(&mut self, config: &IssConfig, epoch: Nanos) {
        let (min, max) = (config.threshold_min, config.threshold_max);
        let start = |default: usize| config.threshold_start.unwrap_or(default).clamp(min, max);
        let passive = config.shadow;
        let bounds =
            Bounds { start: start(ADAPTIVE_START) as f64, min: min as f64, max: max as f64, passive, epoch };
        self.rule = match (config.policy, std::mem::replace(&mut self.rule, Rule::Fixed(0))) {
            (Policy::Fixed(calls), _) => Rule::Fixed(calls),
            (Policy::Band { low, high }, before) => {
                let threshold =
                    if let Rule::Band(band) = before { band.threshold } else { start(BAND_START) };
                let threshold = threshold.clamp(min, max);
                Rule::Band(Band { low: nanos(low), high: nanos(high), threshold, fresh_mean: false })
            }
            (Policy::Adaptive, Rule::Adaptive(mut adaptive, pushback)) => {
                adaptive.rebound(bounds);
                Rule::Adaptive(adaptive, pushback)
            }
            (Policy::Adaptive, _) => {
                Rule::Adaptive(Box::new(Adaptive::new(bounds)), Pushback::new(config.slow_start))
            }
        };
        (self.min, self.max) = (min, max);
        self.update(Cause::Configured);
    }

    #[inline]
    pub(super) fn get(&self) -> usize {
        self.value
    }

    pub(super) fn cause(&self) -> Cause {
        self.cause
    }

    #[inline]
    pub(super) fn is_fixed(&self) -> bool {
        matches!(self.rule, Rule::Fixed(_))
    }

    /// Whether the rule has yet to find a baseline.
    #[inline]
    pub(super) fn is_starting(&self) -> bool {
        matches!(&self.rule, Rule::Adaptive(adaptive, _) if adaptive.is_starting())
    }

    /// How uneven calls are, from 1 up, where the rule knows it.
    pub(super) fn spread(&self) -> f64 {
        if let Rule::Adaptive(adaptive, _) = &self.rule { adaptive.spread() } else { 1.0 }
    }

    /// The latency with no queue, where the rule knows it.
    #[inline]
    pub(super) fn baseline(&self) -> Option<Nanos> {
        if let Rule::Adaptive(adaptive, _) = &self.rule { adaptive.baseline() } else { None }
    }

    #[inline]
    pub(super) fn admitted(&mut self, now: Nanos, sequence: u64, running: usize) {
        if let Rule::Adaptive(adaptive, _) = &mut self.rule {
            adaptive.admitted(now, sequence, running);
        }
    }

    /// Learns from a call, and returns the cause if that led to a decision.
    #[inline]
    pub(super) fn ended(&mut self, now: Nanos, call: &Ended, mut demand: Demand) -> Option<Cause> {
        let Rule::Adaptive(adaptive, pushback) = &mut self.rule else { return None };
        // Calls that the cap holds back say nothing about the controller's own threshold.
        demand.held_back &= pushback.cap() > self.value;
        let decided = adaptive.ended(now, call, &demand);
        let capped = match call.outcome {
            // While a pause holds calls back, the cap is not being tried.
            Outcome::Success if demand.paused => false,
            Outcome::Success => pushback.served(adaptive.threshold()),
            Outcome::Overload => pushback.refused(demand.running.saturating_sub(1)),
            Outcome::Failure | Outcome::Cancelled => false,
        };
        let cause = if capped { Cause::Pushback } else { decided? };
        self.update(cause);
        Some(cause)
    }

    pub(super) fn group_closed(&mut self) {
        if let Rule::Band(band) = &mut self.rule {
            band.fresh_mean = true;
        }
    }

    pub(super) fn reevaluate(&mut self, mean: Option<Nanos>) -> Option<Cause> {
        let Rule::Band(band) = &mut self.rule else { return None };
        let cause = band.reevaluate(mean, self.min, self.max)?;
        self.update(cause);
        Some(cause)
    }

    fn update(&mut self, cause: Cause) {
        self.cause = cause;
        self.value = match &self.rule {
            Rule::Fixed(calls) => *calls,
            Rule::Band(band) => band.threshold,
            Rule::Adaptive(adaptive, pushback) => {
                adaptive.threshold().min(pushback.cap()).clamp(self.min, self.max)
            }
        };
    }
}
