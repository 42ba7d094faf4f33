//! The classic threshold: one step at a time, to keep the mean inside a band.

use super::Cause;
use crate::time::Nanos;

#[derive(Debug)]
pub(super) struct Band {
    pub(super) low: Nanos,
    pub(super) high: Nanos,
    pub(super) threshold: usize,
    /// Set when a group closes and cleared by a step, so that one mean is acted on once.
    pub(super) fresh_mean: bool,
}

impl Band {
    pub(super) fn reevaluate(&mut self, mean: Option<Nanos>, min: usize, max: usize) -> Option<Cause> {
        let mean = mean.filter(|_| std::mem::take(&mut self.fresh_mean))?;
        let (threshold, cause) = if mean < self.low {
            (self.threshold.saturating_add(1), Cause::BelowBand)
        } else if mean > self.high {
            (self.threshold.saturating_sub(1), Cause::AboveBand)
        } else {
            (self.threshold, Cause::InBand)
        };
        self.threshold = threshold.clamp(min, max);
        Some(cause)
    }
}
