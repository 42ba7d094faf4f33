//! `Climbing` and `Holding`: finding the service's capacity from below, and staying at it.

use super::{
    Adaptive, CLEAR, Cause, Decision, Demand, GAIN, MAX_RAISE, PLAIN, QUEUED, Reading, SLACK, State,
};
use crate::time::{Nanos, SECOND};

/// The share of the way to the target that one window moves the threshold, which averages noise.
const TRIM: f64 = 0.3;
/// Trimming stops where it would cost this much of the best throughput. So a stale baseline cannot
/// strangle the service, nor one replica be squeezed out by the rest.
const TRIM_FLOOR: f64 = 0.9;
/// Windows at that floor, with latency well above the target, before the baseline is checked.
const PINNED_WINDOWS: u8 = 3;
/// Probes are about this many precise windows apart, so that they cost under 1% of throughput.
const PROBE_SPACING: f64 = 14.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Climb {
    /// The factor of the next step.
    pub(super) step: f64,
    /// The last threshold that formed no queue.
    pub(super) clear: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Hold {
    /// Throughput, as `Reading::power` gives it: the recent average, and the best of those.
    pub(super) power: f64,
    pub(super) best: f64,
    /// Windows in a row with latency above the target.
    above: u8,
    since: Nanos,
    probe_at: Nanos,
}

impl Hold {
    /// A burst is no time to experiment: it may yet be served whole.
    #[inline]
    pub(super) fn probe_is_due(&self, now: Nanos, baseline: f64, demand: &Demand) -> bool {
        let outlasts_a_burst = || (now - self.since) as f64 > (100.0 * baseline).max(3.0 * SECOND as f64);
        now >= self.probe_at && (demand.shedding || demand.held_back && outlasts_a_burst())
    }
}

impl Adaptive {
    pub(super) fn climb(
        &mut self,
        now: Nanos,
        reading: &Reading,
        Climb { step, clear }: Climb,
        demand: &Demand,
    ) -> Option<Decision> {
        let ratio = reading.latency / self.baseline.latency;
        let plain =
            reading.above(QUEUED * self.baseline.latency) > PLAIN || reading.is_rough() && ratio < CLEAR;
        if !plain && !reading.is_precise() {
            None
        } else if !reading.crowded {
            Some((State::Open, self.limit, Cause::Headroom))
        } else if ratio < CLEAR {
            Some(self.step_up(reading, step, demand))
        } else {
            let limit = (self.limit * (self.target() / reading.latency).clamp(1.0 / step, 1.1)).max(clear);
            Some((State::Holding(self.begin_hold(now, reading, limit)), limit, Cause::Holding))
        }
    }

    pub(super) fn hold(
        &mut self,
        now: Nanos,
        reading: &Reading,
        mut hold: Hold,
        demand: &Demand,
    ) -> Option<Decision> {
        let target = self.target();
        if reading.crowded && reading.is_plainly_above(QUEUED * target) {
            return Some(self.back_off(reading));
        }
        if !(reading.is_precise() || reading.is_rough() && reading.above(target) < -3.0) {
            return None;
        }
        if !reading.crowded && !demand.shedding {
            return Some((State::Open, self.limit, Cause::Headroom));
        }
        if reading.crowded && reading.latency < CLEAR * self.baseline.latency {
            return Some(self.step_up(reading, GAIN, demand));
        }
        if demand.shedding {
            self.shed_rate = reading.offered;
        }
        let trimmed = self.limit * (target / reading.latency).powf(TRIM);
        hold.above = if reading.latency > target { hold.above.saturating_add(1) } else { 0 };
        let floor = (self.floor_share(hold.above) * hold.best * reading.latency - 0.5).min(self.limit);
        let far_above = reading.latency > 1.2 * target.max(QUEUED * self.baseline.latency);
        if hold.above >= PINNED_WINDOWS && trimmed < floor && far_above {
            return Some(self.begin_check_from_steady(reading));
        }
        hold.power += TRIM * (reading.power() - hold.power);
        // Slowly, since a replica gains for a moment whenever the others back off.
        hold.best += 0.05 * (hold.power - hold.best).max(0.0);
        if now >= hold.probe_at {
            hold.probe_at = self.next_probe(now, reading);
        }
        Some((
            State::Holding(hold),
            if reading.crowded { trimmed.max(floor) } else { self.limit },
            Cause::Holding,
        ))
    }

    pub(super) fn begin_hold(&self, now: Nanos, reading: &Reading, limit: f64) -> Hold {
        let power = reading.power().max(limit / reading.latency.max(GAIN * self.baseline.latency));
        Hold { power, best: power, above: 0, since: now, probe_at: self.next_probe(now, reading) }
    }

    /// A probe that explains the latency also explains a loss of throughput.
    pub(super) fn resume_hold(&self, now: Nanos, reading: &Reading, hold: &Hold) -> Hold {
        let best = if self.baseline.is_in_doubt() { hold.best } else { hold.power };
        Hold { best, above: 0, probe_at: self.next_probe(now, reading), ..*hold }
    }

    /// The floor gives way while latency stays high, since the bests of replicas add up to more
    /// than their backend has. But once a probe has doubted the baseline, it holds.
    fn floor_share(&self, above: u8) -> f64 {
        if self.baseline.is_in_doubt() { 1.0 } else { (TRIM_FLOOR - 0.03 * f64::from(above)).max(0.6) }
    }

    /// The latency to hold. Uneven calls need a longer queue to keep the workers busy, and so does
    /// a small threshold, which also evens out the shares of replicas.
    pub(super) fn target(&self) -> f64 {
        self.baseline.latency * (1.0 + 0.25 * self.spread().min(1.6) + 0.7 / self.limit)
    }

    /// The threshold after a step up, which need not go far beyond the calls that are here.
    pub(super) fn raised(&self, step: f64, demand: &Demand) -> f64 {
        let present = (demand.running + demand.waiting) as f64;
        (self.limit.ceil() * step).min(2.0 * present + SLACK).max(self.limit)
    }

    pub(super) fn step_up(&mut self, reading: &Reading, step: f64, demand: &Demand) -> Decision {
        self.baseline.seen_again();
        // Right after a step up the quick calls end first, so only a settled window can lower it.
        if reading.is_rough() && reading.above(0.8 * self.baseline.latency) < -PLAIN && reading.is_settled() {
            self.baseline.lower(reading.latency_at_most());
        }
        let climb = Climb { step: (step * step).min(MAX_RAISE), clear: self.limit.min(reading.running) };
        (State::Climbing(climb), self.raised(step, demand), Cause::NoQueue)
    }

    /// Probes fall on a wall-clock grid of powers of four. Replicas that share a backend then back
    /// off together, which is the only way for any of them to see it without a queue.
    fn next_probe(&self, now: Nanos, reading: &Reading) -> Nanos {
        let spacing = (PROBE_SPACING * reading.duration()).max(SECOND as f64 / 2.0);
        let spacing = match (self.baseline.is_confirmed(), self.baseline.is_in_doubt()) {
            (false, _) => spacing / 4.0,
            (true, false) => spacing,
            // Replicas with a longer period than this one's are sure to join in.
            (true, true) => spacing * 4.0,
        };
        let period: Nanos = 1 << (2 * (spacing.log2() / 2.0).round() as u32).min(50);
        let earliest = now.saturating_add(period / 16);
        earliest.saturating_add(period - earliest.wrapping_add(self.bounds.epoch) % period)
    }
}
