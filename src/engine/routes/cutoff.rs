//! The slow-call cutoff: how long an ordinary call can take.

use crate::mechanisms::Sums;
use crate::types::{Nanos, SECOND};

/// With a step halfway up to each longer call, this leaves about one call in 200 above the mark.
const DECAY: f64 = 0.999;
/// Long enough to outlast the moments in which only the quick calls of a mix end.
const MEMORY: f64 = 1_024.0;
/// Up to a second more than this many usual latencies, a slow call is likely to be real work.
const LONG_POLL: Nanos = 50;
/// A call of this share of the mean is of usual length.
const USUAL_SHARE: f64 = 0.875;
/// The cutoff moves when the slow end has left this range around it.
const STEADY: std::ops::RangeInclusive<f64> = 0.8..=1.1;

/// Follows the slow end of recent successes. A call far beyond it is a long poll, or is stuck.
#[derive(Debug, Default)]
pub(super) struct Cutoff {
    slow_end: f64,
    /// The mean latency of about the last `MEMORY` successes, and how many there have been.
    mean: f64,
    seen: f64,
    /// The slow end when the cutoff last moved.
    published: f64,
}

impl Cutoff {
    #[inline]
    pub(super) fn get(&self) -> Option<Nanos> {
        (self.published > 0.0).then_some((2.0 * self.published) as Nanos)
    }

    /// Whether a call took about as long as most or longer, and so was no cache hit or the like.
    #[inline]
    pub(super) fn is_usual(&self, latency: Nanos, unqueued: Nanos) -> bool {
        latency as f64 >= USUAL_SHARE * self.mean.min(unqueued as f64)
    }

    /// Takes in a success, and tells whether the cutoff moved.
    #[inline]
    pub(super) fn observe(&mut self, latency: Nanos, usual: Nanos, written_off: bool) -> bool {
        if written_off && latency > usual.saturating_mul(LONG_POLL).saturating_add(SECOND) {
            return false;
        }
        self.seen = (self.seen + 1.0).min(MEMORY);
        self.mean += (latency as f64 - self.mean) / self.seen;
        if !self.is_usual(latency, usual) {
            return false;
        }
        self.follow(latency as f64, DECAY)
    }

    /// Takes in successes that were on time and only added up, and tells whether the cutoff moved.
    pub(super) fn observe_many(&mut self, successes: Sums) -> bool {
        let (calls, mean) = (successes.count() as f64, successes.mean().unwrap_or(0) as f64);
        self.seen = (self.seen + calls).min(MEMORY);
        self.mean += (mean - self.mean) * (calls / self.seen).min(1.0);
        // About half of them were of usual length, and the slowest two deviations above the mean.
        self.follow(mean * (1.0 + 2.0 * successes.relative_variance().sqrt()), DECAY.powf(calls / 2.0))
    }

    #[inline]
    fn follow(&mut self, latency: f64, decay: f64) -> bool {
        let latency = latency.max(1.0);
        self.slow_end = match self.slow_end {
            0.0 => latency,
            mark if latency > mark => (mark * latency).sqrt(),
            mark => (mark * decay).max(latency),
        };
        let moved =
            self.slow_end > STEADY.end() * self.published || self.slow_end < STEADY.start() * self.published;
        if moved {
            self.published = self.slow_end;
        }
        moved
    }
}
