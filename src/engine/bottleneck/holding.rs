//! The threshold once a queue has been shown. It keeps latency a little above the *baseline*, the
//! latency with no queue, and finds that anew when it has changed.

use super::reading::{APART, Demand, FLAT, Reading, SURE, keep};
use crate::engine::notice::Cause;
use crate::types::SECOND;

/// The target latency, over the baseline, until calls are shed.
const LOOSE: f64 = 3.0;
/// The target once calls are shed is `TIGHT + SPARE / √threshold`. A small pool needs more spare
/// calls, and a replica that has lost its share to others wins it back.
const TIGHT: f64 = 1.15;
const SPARE: f64 = 1.2;
/// Beyond this multiple of the target, a cut goes the whole way at once, up to the next.
const FAR: f64 = 1.5;
const DEEPEST_CUT: f64 = 3.0;
/// Latencies within this factor are the same.
const SAME: f64 = 1.1;
/// A cut has confirmed the queue once calls take less than their longest time over this.
const SHORTER: f64 = 1.3;
/// The fewest readings between two probes.
const READINGS_PER_PROBE: u32 = 8;

#[derive(Debug)]
pub(super) struct Holding {
    /// The latency with no queue, over the usual latency.
    baseline: f64,
    has_shed: bool,
    /// The longest mean time of any reading so far. `None` once the queue is confirmed.
    unconfirmed: Option<f64>,
    phase: Phase,
    /// The latest readings, since the service last changed.
    earlier: Vec<Reading>,
    /// Whether the last reading was far above the target, or the threshold has just leapt.
    was_far: bool,
    since_probe: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// Back at the level below the one that showed the queue.
    Confirming,
    Steady,
    /// A cut has lost work. It has found this latency for this long.
    Doubting {
        latency: f64,
        span: f64,
    },
    /// Halved for one reading, from this threshold.
    Probing(f64),
}

impl Holding {
    /// Begins after the readings that showed a queue. `is_flat` says that a step up showed the queue, and the next reading is of the step back.
    pub(super) fn new(shown_by: Vec<Reading>, is_flat: bool) -> Self {
        let phase = if is_flat { Phase::Confirming } else { Phase::Steady };
        let unconfirmed =
            shown_by.iter().map(|reading| reading.mean_time).reduce(f64::max).filter(|_| is_flat);
        Self {
            baseline: 1.0,
            has_shed: false,
            unconfirmed,
            phase,
            earlier: shown_by,
            was_far: true,
            since_probe: 0,
        }
    }

    pub(super) fn baseline(&self) -> f64 {
        self.baseline
    }

    /// Whether a cut has shortened the calls, or their callers leave. Until then the service may only have been slowing down.
    pub(super) fn is_confirmed(&self) -> bool {
        self.unconfirmed.is_none()
    }

    /// The latency that the threshold aims at. A probe has no aim.
    pub(super) fn target(&self, threshold: f64) -> f64 {
        match self.phase {
            Phase::Probing(_) => f64::INFINITY,
            _ => self.baseline * if self.has_shed { TIGHT + SPARE / threshold.sqrt() } else { LOOSE },
        }
    }

    /// Drops the readings, since what was measured with other routes no longer holds.
    pub(super) fn forget(&mut self) {
        self.baseline = self.baseline.min(1.0);
        self.earlier.clear();
    }

    /// Restates what was measured, since the usual latencies have grown by this factor.
    pub(super) fn rescale(&mut self, factor: f64) {
        self.baseline = (self.baseline / factor).max(1.0);
        for reading in &mut self.earlier {
            reading.work *= factor;
            reading.taken /= factor;
        }
    }

    /// Halves a steady threshold, to measure the baseline.
    pub(super) fn probe(&mut self, threshold: f64, is_shed_elsewhere: bool) -> Option<f64> {
        let is_falling = self.earlier.iter().rev().take(3).any(|reading| reading.calls > 1.3 * threshold);
        // Among replicas only a probe can settle a doubt.
        let is_free =
            self.phase == Phase::Steady || is_shed_elsewhere && matches!(self.phase, Phase::Doubting { .. });
        let is_due = is_free && self.since_probe >= READINGS_PER_PROBE && !is_falling;
        is_due.then(|| self.halve(threshold, threshold))
    }

    /// The next threshold. With the cause `NoQueue`, the queue has been refuted.
    pub(super) fn read(&mut self, threshold: f64, now: Reading, demand: &Demand) -> (f64, Cause) {
        self.since_probe = self.since_probe.saturating_add(1);
        if (demand.is_shed || demand.is_shed_elsewhere) && !std::mem::replace(&mut self.has_shed, true) {
            self.baseline = 1.0;
        }
        let phase = std::mem::replace(&mut self.phase, Phase::Steady);
        if let Phase::Probing(before) = phase {
            return self.end_probe(threshold, before, &now);
        }
        // However slow the calls are, they have met no queue.
        if now.is_mostly_on_time() && now.latency() > 2.0 {
            self.baseline = self.baseline.max(now.latency() / SAME);
            self.since_probe = 0;
        }
        let excess = now.latency() / self.target(threshold);
        // The service has changed, so what it did before no longer compares.
        let has_leapt = |last: &Reading| now.latency() > now.margin() * last.latency_at_most();
        let was_far = std::mem::replace(&mut self.was_far, excess > FAR);
        if excess > FAR && !was_far && self.earlier.last().is_some_and(has_leapt) {
            self.earlier.clear();
        }
        // Under a surge other replicas may keep the queue long, and if few callers stay the cut may be too shallow.
        if (!demand.surges && now.keeps_many_callers() || threshold <= 1.0) && self.is_futile(&now) {
            return (2.0 * self.most(&now, |reading| reading.calls), Cause::NoQueue);
        }
        let still_stands = |longest: &f64| now.keeps_callers() && *longest <= SHORTER * now.mean_time;
        self.unconfirmed = self.unconfirmed.filter(still_stands).map(|longest| longest.max(now.mean_time));
        let was_first_cut = phase == Phase::Confirming && !self.has_shed;
        // Under a surge a queue is shown on less evidence, and so it takes less to doubt it.
        let errors = if was_first_cut && demand.surges { SURE / 3.0 } else { SURE };
        if self.has_lost_work(threshold, &now, errors) {
            if (was_first_cut || !self.is_confirmed()) && !demand.surges {
                return (2.0 * self.most(&now, |reading| reading.calls), Cause::NoQueue);
            }
            if (excess >= 1.0 || was_first_cut)
                && let Some(next) = self.doubt(phase, threshold, &now, demand)
            {
                return next;
            }
        }
        if excess < 1.0 {
            (self.raise(threshold, excess, &now), Cause::Holding)
        } else {
            (self.cut(threshold, excess, now), Cause::Queueing)
        }
    }

    fn raise(&mut self, threshold: f64, excess: f64, now: &Reading) -> f64 {
        keep(&mut self.earlier, *now);
        self.baseline = self.baseline.min(now.latency_at_most().max(1.0));
        let has_no_queue = now.latency() < 0.99 * SAME * self.baseline;
        match now.binds {
            true if has_no_queue => 2.0 * threshold,
            true => threshold / excess.sqrt(),
            false => threshold,
        }
    }

    fn cut(&mut self, threshold: f64, excess: f64, now: Reading) -> f64 {
        let is_far = excess > FAR;
        let factor = if is_far { excess.min(DEEPEST_CUT) } else { excess.sqrt() };
        // Where calls go in past the threshold, an earlier cut has yet to take effect.
        let from =
            if is_far && now.calls > threshold + 1.0 { now.calls } else { threshold.min(now.calls + 1.0) };
        keep(&mut self.earlier, now);
        (from / factor).min(threshold)
    }

    /// Whether about as many of the callers stay as before a cut, which then only loses answers.
    fn is_futile(&self, now: &Reading) -> bool {
        let was_no_worse = |higher: &Reading| {
            let gain = (1.0 - now.given_up) / (1.0 - higher.given_up);
            higher.loses_callers_beyond(0.0) && higher.calls > APART * now.calls && (gain - 1.0).abs() < 0.4
        };
        now.binds && !now.keeps_callers() && now.given_up < 0.95 && self.earlier.iter().any(was_no_worse)
    }

    /// Whether a cut has lost work and no callers. It has then gone below the queue, to the service's own latency.
    fn has_lost_work(&self, threshold: f64, now: &Reading, errors: f64) -> bool {
        let did_more = |higher: &Reading| higher.follows(now, -errors).is_some_and(|power| power > FLAT);
        now.binds && now.keeps_callers() && (threshold <= 1.0 || self.earlier.iter().any(did_more))
    }

    /// Takes a higher baseline once it has stood for a while. If it falls meanwhile, it was other replicas' queue.
    fn doubt(
        &mut self,
        phase: Phase,
        threshold: f64,
        now: &Reading,
        demand: &Demand,
    ) -> Option<(f64, Cause)> {
        let (latency, span) = match phase {
            Phase::Doubting { latency, span } => (latency, span + now.span),
            _ => (now.latency(), now.span),
        };
        // Under a surge, each doubling of the baseline is that much less likely.
        let seconds = if demand.surges { (now.latency() / self.baseline).log2().max(1.0) } else { 1.0 };
        if SAME * now.latency_at_most() <= latency {
            self.earlier.clear();
            None
        } else if self.has_shed && span < seconds * SECOND as f64 {
            self.phase = Phase::Doubting { latency, span };
            Some((threshold, Cause::Probe))
        } else if demand.is_shed_elsewhere {
            // Replicas that each aimed above the others' queue would lengthen it without end. So the
            // target only meets the latency, and the rest is left to the probe that they make together.
            self.baseline *= now.latency() / self.target(threshold);
            self.earlier = vec![*now];
            Some((threshold, Cause::Baseline))
        } else {
            let work = self.most(now, |reading| reading.work);
            self.baseline = now.latency();
            // Far beyond the levels that have been read, a wrong baseline would cost callers.
            let known = self.most(now, |reading| reading.calls).max(FAR * threshold);
            Some((known.min(self.target(threshold) * work), Cause::Baseline))
        }
    }

    /// A probe goes on for as long as it finds a lower baseline, and calls are still late.
    fn end_probe(&mut self, threshold: f64, before: f64, now: &Reading) -> (f64, Cause) {
        // Just after a cut, the calls in flight understate the latency, and those that end overstate it.
        let (latency, margin) = ((now.latency() * now.taken).sqrt(), now.margin());
        let had_no_queue = self.earlier.last().is_some_and(|last| SAME * latency > last.latency());
        // Too low a baseline costs work, so it rises on less evidence than it falls on.
        let at_least = if had_no_queue { latency / margin.sqrt() } else { 0.0 };
        let found = self.baseline.max(at_least).min(latency * margin);
        let change = if found > 0.0 { found / self.baseline } else { 1.0 };
        self.baseline *= change;
        // A service that has recovered is quicker, and still needs the calls for the work that it did.
        let back_to = (before * change).max(before.min(self.target(threshold) * now.work));
        if change * SAME * SAME < 1.0 && threshold > 1.0 && now.is_all_late() {
            (self.halve(threshold, back_to), Cause::Probe)
        } else {
            (back_to, Cause::Holding)
        }
    }

    fn halve(&mut self, threshold: f64, back_to: f64) -> f64 {
        self.phase = Phase::Probing(back_to);
        self.since_probe = 0;
        self.was_far = true;
        (threshold / 2.0).floor()
    }

    fn most(&self, now: &Reading, of: fn(&Reading) -> f64) -> f64 {
        self.earlier.iter().map(of).fold(of(now), f64::max)
    }
}
