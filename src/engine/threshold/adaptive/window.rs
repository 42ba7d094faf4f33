//! What the controller measures between two decisions.

use super::Demand;
use super::reading::{GROUP, Reading};
use crate::statistics::{Group, ServiceStatistics};
use crate::time::Nanos;

/// Enough samples to have met the slow calls of most mixes.
const SIZEABLE: f64 = 64.0;
/// The share of completions with a call held back at which the threshold counts as binding.
/// Twice that share of their time does as well, since a slot that is freed serves many cache hits.
const CROWDED: f64 = 0.15;
/// The variance to assume of calls that have not been seen yet.
const FIRST_NOISE: f64 = 0.25;

/// The samples since the last decision.
#[derive(Debug)]
pub(super) struct Window {
    statistics: ServiceStatistics,
    sums: Sums,
    opened: Nanos,
    /// Completions still to ignore, because they began under the previous threshold.
    settling: usize,
    /// Those that have been ignored since the restart.
    settled: usize,
    restarted: Nanos,
    /// The usual relative variance of one sample. A short window may have missed the rare slow call.
    noise: f64,
    /// The latency that `noise` goes with. Beside a longer one, the same spread counts for less.
    noise_latency: f64,
    /// What `noise` was when latency was last at the baseline.
    calm_noise: f64,
}

#[derive(Debug, Default)]
struct Sums {
    latency: Group,
    roots: f64,
    running: u64,
    /// The calls that ended while another was held back.
    held_back: Group,
    arrivals: u64,
    /// Calls that ended early with no success.
    unanswered: u64,
    /// Calls that took about as long as the baseline: neither a cache hit, nor slow, nor queued.
    on_time: u64,
    on_time_in_open_group: bool,
    groups_with_on_time: u64,
}

impl Window {
    pub(super) fn new() -> Self {
        Self {
            statistics: ServiceStatistics::new(1, GROUP),
            sums: Sums::default(),
            opened: 0,
            settling: 0,
            settled: 0,
            restarted: 0,
            noise: FIRST_NOISE,
            noise_latency: f64::INFINITY,
            calm_noise: FIRST_NOISE,
        }
    }

    /// Starts afresh, after `settling` more completions.
    pub(super) fn restart(&mut self, now: Nanos, settling: usize) {
        (self.restarted, self.settled) = (now, 0);
        self.statistics.discard_open_group();
        (self.sums, self.opened, self.settling) = (Sums::default(), now, settling);
    }

    /// How fast the calls from before the restart ended, per nanosecond. Zero if they were few.
    pub(super) fn settling_rate(&self) -> f64 {
        let span = self.opened.saturating_sub(self.restarted);
        if self.settled >= GROUP && span > 0 { self.settled as f64 / span as f64 } else { 0.0 }
    }

    /// Ends a window with no decision, but learns from it how uneven calls are.
    pub(super) fn abandon(&mut self, now: Nanos) {
        if self.sums.latency.count >= SIZEABLE as u64 {
            self.learn_noise(&self.read(now));
        }
        self.restart(now, 0);
    }

    /// Whether a call has been held back since the window opened.
    pub(super) fn has_held_back(&self) -> bool {
        self.sums.held_back.count > 0 || self.settling > 0
    }

    pub(super) fn add_unanswered(&mut self) {
        self.sums.unanswered += 1;
    }

    /// Adds a sample, and tells whether it closed a group.
    #[inline]
    pub(super) fn add(&mut self, now: Nanos, latency: Nanos, baseline: f64, demand: &Demand) -> bool {
        if self.settling > 0 {
            (self.settling, self.opened) = (self.settling - 1, now);
            self.settled += 1;
            return false;
        }
        // A paused clock gives calls of no length, which no ratio can be taken of.
        let latency = latency.max(1);
        self.sums.roots += (latency as f64).sqrt();
        let on_time = (0.4 * baseline..1.4 * baseline * self.spread().min(2.0)).contains(&(latency as f64));
        self.sums.on_time += u64::from(on_time);
        self.sums.on_time_in_open_group |= on_time;
        self.sums.running += demand.running as u64;
        self.sums.arrivals += demand.arrivals;
        if demand.held_back {
            self.sums.held_back.add(latency);
        }
        let Some(group) = self.statistics.record(latency) else { return false };
        self.sums.groups_with_on_time += u64::from(std::mem::take(&mut self.sums.on_time_in_open_group));
        self.sums.latency.count += group.count;
        self.sums.latency.sum += group.sum;
        true
    }

    /// Valid right after a group has closed.
    pub(super) fn read(&self, now: Nanos) -> Reading {
        let count = self.sums.latency.count as f64;
        let mean = self.sums.latency.mean().unwrap_or(1) as f64;
        let latency = (self.sums.roots / count).powi(2);
        // Squaring doubles a relative error, and so quadruples the variance.
        let variance = (4.0 * (mean / latency - 1.0)).max(1e-4);
        let assumed = variance.max(self.noise * (self.noise_latency / latency).min(1.0));
        let rate = count / now.saturating_sub(self.opened).max(1) as f64;
        let running = self.sums.running as f64 / count;
        let held_back = self.sums.held_back;
        let on_time_share = self.sums.on_time as f64 / count;
        let groups = count / GROUP as f64;
        Reading {
            count,
            latency,
            error: (assumed / count).sqrt(),
            running,
            occupancy: (rate * mean).min(running),
            rate,
            offered: rate * self.sums.arrivals as f64 / count,
            crowded: held_back.count as f64 > CROWDED * count
                || held_back.sum as f64 > 2.0 * CROWDED * count * mean,
            variance,
            ended_share: (count + self.sums.unanswered as f64) / self.sums.arrivals as f64,
            on_time_share,
            stays_on_time: groups >= 2.0
                && on_time_share > 0.3
                && self.sums.groups_with_on_time as f64 >= 0.75 * groups,
            round: running * (1.0 + assumed / 4.0),
        }
    }

    /// Whether calls are far more uneven than they were, which a queue does not cause.
    pub(super) fn is_new_mix(&self, reading: &Reading) -> bool {
        reading.variance > 1.5 * self.noise + 0.3
    }

    /// The same, against the last calm time. `noise` has followed any change since then.
    pub(super) fn is_more_uneven_than_calm(&self, reading: &Reading) -> bool {
        reading.variance > 1.5 * self.calm_noise + 0.5
    }

    pub(super) fn note_calm(&mut self) {
        self.calm_noise = self.noise;
    }

    /// The usual mean over the usual `latency`: near 1, unless a few calls take most of the time.
    pub(super) fn spread(&self) -> f64 {
        1.0 + self.noise / 4.0
    }

    /// The service has changed, so how uneven its calls were says little now.
    pub(super) fn forget_noise(&mut self, reading: &Reading) {
        self.noise = self.noise.min(2.0 * reading.variance + FIRST_NOISE);
    }

    pub(super) fn learn_noise(&mut self, reading: &Reading) {
        let weight = match reading.variance > self.noise {
            true if reading.count >= SIZEABLE => 0.5,
            _ if reading.is_precise() => 0.2,
            _ => return,
        };
        self.noise += weight * (reading.variance - self.noise);
        self.noise_latency = reading.latency;
    }
}
