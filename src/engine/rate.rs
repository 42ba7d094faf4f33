//! The one estimate of a rate. Its users differ only in what they count, and in how long they remember.

/// A moving mean of how much comes in a unit of time. By default nothing has ever come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    mean: f64,
    /// The time that the mean covers.
    covered: f64,
}

impl Default for Rate {
    fn default() -> Self {
        Self::over(f64::INFINITY, 0.0)
    }
}

impl Rate {
    /// A rate with no past, which its first span sets.
    pub(crate) const UNKNOWN: Self = Self::over(0.0, 0.0);

    /// A rate that has had this mean for the time `covered`.
    pub(crate) const fn over(covered: f64, mean: f64) -> Self {
        Self { mean, covered }
    }

    #[inline]
    pub(crate) fn mean(&self) -> f64 {
        self.mean
    }

    pub(crate) fn covered(&self) -> f64 {
        self.covered
    }

    /// Takes in what came during one `span`. The time before that weighs as much as `memory` at most.
    pub(crate) fn add(&mut self, amount: f64, span: f64, memory: f64) {
        self.covered = self.covered.min(memory) + span;
        self.mean += span / self.covered * (amount / span - self.mean);
    }
}
