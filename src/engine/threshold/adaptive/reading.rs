//! What a window of calls says, and how sure that is.

use super::{PLAIN, VAGUE};

/// The controller looks at its window this often. Fewer samples say nothing.
pub(super) const GROUP: usize = 8;
/// A window is precise once its latency is known to this relative error.
const PRECISION: f64 = 0.05;
/// A rough reading, from a quarter of the samples, is enough where waiting costs throughput.
const ROUGH: f64 = 0.1;
/// The noisiest window still ends.
const MOST_SAMPLES: f64 = 4_000.0;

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
    /// The relative variance of one sample.
    pub(super) variance: f64,
    /// The calls that ended, but for timeouts, over those that arrived.
    pub(super) ended_share: f64,
    /// The share of calls that took about as long as the baseline.
    pub(super) on_time_share: f64,
    /// Whether such calls ended all through the window, and not only before a queue formed.
    pub(super) stays_on_time: bool,
    /// The calls that end while the slots turn over once. Quick ones do so many times.
    pub(super) round: f64,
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
        self.occupancy < (self.running - 2.0) / 4.0 && self.on_time_share <= 0.25
    }

    /// The latency with its error added.
    pub(super) fn latency_at_most(&self) -> f64 {
        self.latency * (1.0 + self.error)
    }

    /// By how many standard errors the latency exceeds `level`.
    pub(super) fn above(&self, level: f64) -> f64 {
        (self.latency / level).ln() / self.error
    }

    pub(super) fn agrees_with(&self, level: f64) -> bool {
        self.above(level).abs() < 2.0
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
