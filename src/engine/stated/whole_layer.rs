//! What the settings state for the whole layer: a threshold or its range, the ceiling, and a cache.

use crate::config::{IssConfig, Policy};
use crate::engine::notice::Cause;
use crate::engine::routes::{CacheSettings, Cursors};
use crate::mechanisms::{BucketId, Sums};
use crate::types::{Nanos, nanos};

/// What is reported as the threshold while nothing is known.
const ADAPTIVE_START: usize = 10_000;
const BAND_START: usize = 20;
const DIRECT_CALLS_PER_REEVALUATION: u64 = 20;
/// What a load report takes a layer to bear whose threshold is not stated. Only overload shows the truth.
const NOMINAL: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct WholeLayer {
    policy: Policy,
    min: usize,
    max: usize,
    ceiling: usize,
    /// The threshold that applies until the first mean.
    start: Option<usize>,
    band_threshold: usize,
    /// The calls that have ended without a wait since the last re-evaluation.
    direct_calls: u64,
    /// Whether a group has closed since the band's last step, so that one mean is acted on once.
    has_fresh_mean: bool,
    has_mean: bool,
    cache: Option<Cursors>,
    /// Whether the whole layer's cache applies. It is kept once made, since running calls hold its cursors.
    cache_applies: bool,
    /// Whether `max` is below the default. The default only bounds the calls, whatever they cost.
    has_stated_max: bool,
}

impl WholeLayer {
    /// Applies settings. A band that stays a band keeps its threshold.
    pub(crate) fn configure(&mut self, config: &IssConfig) {
        if !matches!(self.policy, Policy::Band { .. }) {
            self.band_threshold = config.threshold_start.unwrap_or(BAND_START);
        }
        self.policy = config.policy;
        self.start = config.threshold_start;
        self.ceiling = config.ceiling;
        self.min = config.threshold_min;
        self.max = config.threshold_max;
        self.has_fresh_mean = false;
        self.has_stated_max = self.max < IssConfig::default().threshold_max;
        self.band_threshold = self.band_threshold.clamp(self.min, self.max);
        let settings = CacheSettings::for_layer(config);
        self.cache_applies = settings.is_some();
        if let Some(settings) = settings {
            self.cache.get_or_insert_default().configure(settings);
        }
    }

    /// The calls and jobs that may run at once, whatever the bottlenecks allow.
    #[inline]
    pub(crate) fn threshold(&self) -> usize {
        match self.policy {
            Policy::Fixed(calls) => calls,
            Policy::Band { .. } => self.band_threshold,
            Policy::Adaptive => self.start.filter(|_| !self.has_mean).unwrap_or(self.max),
        }
    }

    /// The threshold to report, given the one that the routes add up to once any is measured.
    pub(crate) fn reported(&self, found: Option<usize>) -> usize {
        match self.policy {
            Policy::Adaptive => {
                found.or(self.start).unwrap_or(ADAPTIVE_START).max(self.min).min(self.threshold())
            }
            _ => self.threshold(),
        }
    }

    /// The calls that a balancer is told the layer can bear.
    pub(crate) fn nominal(&self) -> usize {
        if self.policy == Policy::Adaptive { NOMINAL.min(self.max) } else { self.threshold() }
    }

    /// The most calls that the settings let run, if they say.
    pub(crate) fn stated_bound(&self) -> Option<usize> {
        if let Policy::Fixed(calls) = self.policy {
            Some(calls)
        } else {
            self.has_stated_max.then_some(self.max)
        }
    }

    /// The calls in flight below which no bottleneck holds any back.
    #[inline]
    pub(crate) fn least(&self) -> usize {
        if self.min > 1 { self.min } else { 0 }
    }

    #[inline]
    pub(crate) fn ceiling(&self) -> usize {
        self.ceiling
    }

    #[inline]
    pub(crate) fn is_fixed(&self) -> bool {
        matches!(self.policy, Policy::Fixed(_))
    }

    /// The calls that may go in without asking. Under a threshold that is not found, each one counts.
    pub(crate) fn room_unasked(&self, now: Nanos) -> usize {
        if self.policy == Policy::Adaptive {
            self.cache().map_or(usize::MAX, |cache| cache.room(now))
        } else {
            0
        }
    }

    /// Whether the whole layer has a threshold or a cache of its own.
    #[inline]
    pub(crate) fn is_literal(&self) -> bool {
        self.policy != Policy::Adaptive || self.cache_applies
    }

    /// Whether the layer's threshold is one that the settings state, or step.
    #[inline]
    pub(crate) fn is_stated(&self) -> bool {
        self.policy != Policy::Adaptive || self.has_stated_max || self.threshold() < self.max
    }

    #[inline]
    pub(crate) fn cache(&self) -> Option<&Cursors> {
        self.cache.as_ref().filter(|_| self.cache_applies)
    }

    /// Gives calls a cursor in the layer's cache, if it has one.
    #[inline]
    pub(crate) fn admit(&mut self, now: Nanos, calls: u32, is_trial: bool) -> Option<BucketId> {
        Some(self.cache_mut()?.admit(now, calls as usize, is_trial))
    }

    /// Ends a call that holds a cursor. `success` has its latency if it succeeded. Returns `false` if it had been written off.
    pub(crate) fn release(
        &mut self,
        now: Nanos,
        bucket: BucketId,
        success: Option<Nanos>,
        usual: Nanos,
    ) -> bool {
        let Some(cache) = &mut self.cache else { return true };
        let counted = cache.release(now, bucket, success, usual);
        cache.write_off(now, false);
        counted
    }

    /// Takes in successes that have held no cursor. The last ended `at` this time.
    pub(crate) fn count_successes(&mut self, at: Nanos, successes: Sums, usual: Nanos) {
        if let Some(cache) = self.cache_mut() {
            cache.count_successes(at, successes, usual);
            cache.write_off(at, false);
        }
    }

    /// Writes off the overdue calls in the layer's cache. `short_of_slots` makes it sooner.
    #[inline]
    pub(crate) fn write_off(&mut self, now: Nanos, short_of_slots: bool) {
        if let Some(cache) = self.cache_mut() {
            cache.write_off(now, short_of_slots);
        }
    }

    #[inline]
    fn cache_mut(&mut self) -> Option<&mut Cursors> {
        self.cache.as_mut().filter(|_| self.cache_applies)
    }

    #[inline]
    pub(crate) fn group_closed(&mut self) {
        self.has_fresh_mean = true;
        self.has_mean = true;
    }

    /// Counts calls that have ended without a wait, and gives the re-evaluations that are due.
    #[inline]
    pub(crate) fn ended_directly(&mut self, calls: u64) -> u64 {
        let calls = self.direct_calls + calls;
        self.direct_calls = calls % DIRECT_CALLS_PER_REEVALUATION;
        calls / DIRECT_CALLS_PER_REEVALUATION
    }

    /// The classic step: by one, to keep the mean inside the band.
    pub(crate) fn reevaluate(&mut self, mean: Option<Nanos>) -> Option<Cause> {
        let Policy::Band { low, high } = self.policy else { return None };
        let mean = mean.filter(|_| std::mem::take(&mut self.has_fresh_mean))?;
        let (threshold, cause) = if mean < nanos(low) {
            (self.band_threshold.saturating_add(1), Cause::BelowBand)
        } else if mean > nanos(high) {
            (self.band_threshold.saturating_sub(1), Cause::AboveBand)
        } else {
            (self.band_threshold, Cause::InBand)
        };
        self.band_threshold = threshold.clamp(self.min, self.max);
        Some(cause)
    }
}
