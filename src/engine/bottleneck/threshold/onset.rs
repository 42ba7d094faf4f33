//! How the calls that were running at the brake come back.
//!
//! An added delay returns them as closely as they went in. A queue spreads them out, but so does
//! a slower service with uneven calls. So this can speak against a queue, and never for one.

use crate::engine::bottleneck::scatter::Scatter;
use crate::engine::routes::Sample;
use crate::time::Nanos;

/// Fewer answers say nothing.
const FEWEST: f64 = 6.0;
/// A call that is less late may have begun before the trouble did.
const LATE: f64 = 2.0;
/// Calls came back in step if their ends are scattered by less than this multiple of their starts.
const IN_STEP: f64 = 1.15;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Onset {
    braked: Nanos,
    /// In the time since the brake.
    starts: Scatter,
    ends: Scatter,
}

impl Onset {
    pub(super) fn new(braked: Nanos) -> Self {
        Self { braked, ..Self::default() }
    }

    pub(super) fn add(&mut self, sample: &Sample, started: Nanos, ended: Nanos) {
        if started <= self.braked && sample.lateness.is_some_and(|lateness| lateness > LATE) {
            self.starts.add(started as f64 - self.braked as f64);
            // Less its usual latency, so that a mix of routes adds no scatter.
            self.ends.add(ended as f64 - self.braked as f64 - sample.usual);
        }
    }

    pub(super) fn is_in_step(&self) -> bool {
        self.ends.count() >= FEWEST && self.ends.deviation() < IN_STEP * self.starts.deviation()
    }
}
