//! A rolling mean over groups of samples.

use std::collections::VecDeque;
use std::time::Duration;

use crate::types::{Nanos, nanos};

/// The mean of the most recent calls, kept in groups so that a sample costs next to nothing.
///
/// Samples go into the open group. A full group is closed, and pushes the oldest one out. The
/// default is 5 groups of 20: the last 100 calls.
///
/// ```
/// use std::time::Duration;
/// use tower_iss::ServiceStatistics;
///
/// let mut statistics = ServiceStatistics::new(2, 3);
/// statistics.add(Duration::from_millis(10));
/// statistics.add(Duration::from_millis(20));
/// assert_eq!(statistics.mean(), None);
/// statistics.add(Duration::from_millis(30));
/// assert_eq!(statistics.mean(), Some(Duration::from_millis(20)));
/// ```
#[derive(Clone, Debug)]
pub struct ServiceStatistics {
    open: Sums,
    samples_per_group: u64,
    mean: Option<Nanos>,
    groups: usize,
    closed: VecDeque<Sums>,
    total: Sums,
}

impl ServiceStatistics {
    /// Statistics over `groups` groups of `samples_per_group` samples. Zero counts as one.
    pub fn new(groups: usize, samples_per_group: usize) -> Self {
        // Room for any usual number of groups, so that adding a sample never allocates.
        const RESERVED: usize = 1_024;
        Self {
            open: Sums::default(),
            samples_per_group: samples_per_group.max(1) as u64,
            mean: None,
            groups: groups.max(1),
            closed: VecDeque::with_capacity(groups.clamp(1, RESERVED)),
            total: Sums::default(),
        }
    }

    /// Adds a sample, and tells whether it closed a group. A sample is capped at 584 years.
    pub fn add(&mut self, sample: Duration) -> bool {
        self.record(nanos(sample))
    }

    /// The mean of the closed groups, or `None` before the first one closes.
    pub fn mean(&self) -> Option<Duration> {
        self.mean.map(Duration::from_nanos)
    }

    #[inline]
    pub(crate) fn mean_nanos(&self) -> Option<Nanos> {
        self.mean
    }

    /// The mean, or until there is one, that of the open group.
    #[inline]
    pub(crate) fn estimate(&self) -> Option<Nanos> {
        self.mean.or_else(|| self.open.mean())
    }

    /// The closed groups and the open one, so that the first sample already counts.
    #[inline]
    pub(crate) fn recent(&self) -> Sums {
        let mut all = self.total;
        all.merge(self.open);
        all
    }

    #[inline]
    pub(crate) fn record(&mut self, sample: Nanos) -> bool {
        self.open.add(sample);
        let is_full = self.open.count >= self.samples_per_group;
        if is_full {
            self.close_group();
        }
        is_full
    }

    /// Takes in many samples at once, as if each group of them had their mean and variance. Tells whether
    /// that closed a group.
    pub(crate) fn record_many(&mut self, mut samples: Sums) -> bool {
        let mut has_closed = false;
        // Earlier ones would be pushed out again at once.
        samples.split_off(
            samples.count.saturating_sub((self.groups as u64 + 1).saturating_mul(self.samples_per_group)),
        );
        while self.open.count + samples.count >= self.samples_per_group {
            self.open.merge(samples.split_off(self.samples_per_group - self.open.count));
            self.close_group();
            has_closed = true;
        }
        self.open.merge(samples);
        has_closed
    }

    fn close_group(&mut self) {
        if self.closed.len() >= self.groups
            && let Some(oldest) = self.closed.pop_front()
        {
            self.total.count -= oldest.count;
            self.total.sum -= oldest.sum;
            self.total.squares = self.total.squares.wrapping_sub(oldest.squares);
        }
        let group = std::mem::take(&mut self.open);
        self.closed.push_back(group);
        self.total.merge(group);
        self.mean = self.total.mean();
    }
}

impl Default for ServiceStatistics {
    fn default() -> Self {
        Self::new(5, 20)
    }
}

/// The sums of some samples.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sums {
    count: u64,
    sum: u128,
    /// The sum of squares wraps, and so is exact again once a sample of many years has gone.
    squares: u128,
}

impl Sums {
    #[inline]
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub(crate) fn add(&mut self, sample: Nanos) {
        self.merge(Self { count: 1, sum: sample.into(), squares: u128::from(sample).pow(2) });
    }

    #[inline]
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares = self.squares.wrapping_add(other.squares);
    }

    /// Takes out this many of its samples, with their share of the sums.
    fn split_off(&mut self, count: u64) -> Self {
        let share = |all: u128| all.checked_div(self.count.into()).map_or(0, |each| each * u128::from(count));
        let part = Self { count, sum: share(self.sum), squares: share(self.squares) };
        *self = Self {
            count: self.count - count,
            sum: self.sum - part.sum,
            squares: self.squares - part.squares,
        };
        part
    }

    /// The variance over the square of the mean.
    #[inline]
    pub(crate) fn relative_variance(&self) -> f64 {
        (self.squares as f64 * self.count as f64 / (self.sum as f64).powi(2) - 1.0).max(0.0)
    }

    #[inline]
    pub(crate) fn mean(&self) -> Option<Nanos> {
        match Nanos::try_from(self.sum) {
            Ok(sum) => sum.checked_div(self.count),
            Err(_) => self.sum.checked_div(self.count.into()).map(|mean| mean as Nanos),
        }
    }
}
