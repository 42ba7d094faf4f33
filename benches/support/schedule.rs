//! Things that are due at a time, and workers that slow down when they are crowded.

use std::collections::BTreeMap;

/// By a non-negative time, whose bits sort as the number does, and a tie-breaker.
pub(crate) struct Schedule<T> {
    due: BTreeMap<(u64, u64), T>,
    serial: u64,
}

impl<T> Default for Schedule<T> {
    fn default() -> Self {
        Self { due: BTreeMap::new(), serial: 0 }
    }
}

impl<T> Schedule<T> {
    pub(crate) fn len(&self) -> usize {
        self.due.len()
    }

    pub(crate) fn add(&mut self, time: f64, item: T) {
        self.serial += 1;
        self.due.insert((time.to_bits(), self.serial), item);
    }

    pub(crate) fn earliest(&self) -> f64 {
        self.due.keys().next().map_or(f64::INFINITY, |key| f64::from_bits(key.0))
    }

    pub(crate) fn pop_due(&mut self, until: f64) -> Option<T> {
        (self.earliest() <= until + 1e-9).then(|| self.due.pop_first().unwrap().1)
    }
}

/// With `thrash`, all jobs share the workers, and each multiple of them beyond the first costs that
/// share of speed. Without, the jobs that run do so at full speed.
pub(crate) fn speed(jobs: usize, workers: usize, thrash: Option<f64>) -> f64 {
    let crowding = (jobs as f64 / workers.max(1) as f64).max(1.0);
    thrash.map_or(1.0, |thrash| 1.0 / crowding / (1.0 + thrash * (crowding - 1.0)))
}
