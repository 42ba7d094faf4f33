//! What the controller measures between two decisions.

use super::{Demand, PLAIN, VAGUE};
use crate::statistics::{Group, ServiceStatistics};
use crate::time::Nanos;

/// The controller looks at its window this often. Fewer samples say nothing.
const GROUP: usize = 8;
/// Enough samples to have met the slow calls of most mixes.
const SIZEABLE: f64 = 64.0;
/// A window is precise once its latency is known to this relative error.
const PRECISION: f64 = 0.05;
/// A rough reading, from a quarter of the samples, is enough where waiting costs throughput.
const ROUGH: f64 = 0.1;
/// The noisiest window still ends.
const MOST_SAMPLES: f64 = 4_000.0;
/// The share of completions with a call held back at which the threshold counts as binding.
/// Twice that share of their time does as well, since a slot that is freed serves many cache hits.
const CROWDED: f64 = 0.15;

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
}

#[derive(Debug, Default)]
struct Sums {
    latency: Group,
    roots: f64,
    running: u64,
    /// The calls that ended while another was held back.
    held_back: Group,
    arrivals: u64,
}

/// A window, summed up. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) count: f64,
    /// The square of the mean square root. Unlike the mean it is not ruled by a few slow calls,
    /// and unlike the median or the minimum it is not ruled by cache hits.
    pub(super) latency: f64,
    /// The relative standard error of `latency`.
    pub(super) error: f64,
    /// Slots in use.
    pub(super) running: f64,
    /// Slots used by the sampled calls, by Little's law. It lags `running` while a queue grows.
    pub(super) occupancy: f64,
    /// Completions per nanosecond.
    pub(super) rate: f64,
    /// Arrivals per nanosecond, refused ones too.
    pub(super) offered: f64,
    pub(super) crowded: bool,
    variance: f64,
    /// The calls that end while the slots turn over once. Quick ones do so many times.
    round: f64,
}

impl Reading {
    /// Whether the window has seen enough calls, and about one latency of time.
    pub(super) fn is_precise(&self) -> bool {
        (self.error <= PRECISION && !self.is_blind() || self.count >= MOST_SAMPLES)
            && self.count >= self.round
    }

    pub(super) fn is_rough(&self) -> bool {
        (self.error <= ROUGH && !self.is_blind() || self.count >= MOST_SAMPLES / 4.0)
            && self.count >= self.round
    }

    /// Whether the calls that ended are only those that pass the rest, as cache hits pass a queue.
    pub(super) fn is_blind(&self) -> bool {
        self.occupancy < (self.running - 2.0) / 4.0
    }

    /// By how many standard errors the latency exceeds `level`.
    pub(super) fn above(&self, level: f64) -> f64 {
        (self.latency / level).ln() / self.error
    }

    /// Whether the latency exceeds `level` so clearly that a cut need not wait for precision.
    pub(super) fn is_plainly_above(&self, level: f64) -> bool {
        self.above(level) > PLAIN * (self.error / VAGUE).max(1.0)
    }

    /// Throughput, up to a factor. It stays the same while the threshold only changes a queue.
    pub(super) fn power(&self) -> f64 {
        self.running / self.latency
    }

    /// Whether the calls that ended account for the slots in use.
    pub(super) fn is_settled(&self) -> bool {
        self.occupancy > 0.8 * self.running
    }

    /// About how long settling and a precise window take.
    pub(super) fn duration(&self) -> f64 {
        let samples = (self.count * (self.error / PRECISION).powi(2)).min(MOST_SAMPLES);
        (samples.max(self.running).max(GROUP as f64) + 2.0 * self.running) / self.rate
    }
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
            noise: 0.25,
            noise_latency: f64::INFINITY,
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

    /// Adds a sample, and tells whether it closed a group.
    #[inline]
    pub(super) fn add(&mut self, now: Nanos, latency: Nanos, demand: &Demand) -> bool {
        if self.settling > 0 {
            (self.settling, self.opened) = (self.settling - 1, now);
            self.settled += 1;
            return false;
        }
        // A paused clock gives calls of no length, which no ratio can be taken of.
        let latency = latency.max(1);
        self.sums.roots += (latency as f64).sqrt();
        self.sums.running += demand.running as u64;
        self.sums.arrivals += demand.arrivals;
        if demand.held_back {
            self.sums.held_back.add(latency);
        }
        let Some(group) = self.statistics.record(latency) else { return false };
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
            round: running * (1.0 + assumed / 4.0),
        }
    }

    /// Whether calls are far more uneven than they were, which a queue does not cause.
    pub(super) fn is_new_mix(&self, reading: &Reading) -> bool {
        reading.variance > 1.5 * self.noise + 0.3
    }

    /// The usual mean over the usual `latency`: near 1, unless a few calls take most of the time.
    pub(super) fn spread(&self) -> f64 {
        1.0 + self.noise / 4.0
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
