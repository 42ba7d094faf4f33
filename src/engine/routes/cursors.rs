//! Running calls as cursors in the cache's histogram: pressure, write-off and trial calls.

use super::cutoff::Cutoff;
use super::timeout_pin::TimeoutPin;
use crate::config::{CLASSIC_CACHE_CAPACITY, CLASSIC_CACHE_SPAN, IssConfig, Policy};
use crate::mechanisms::{BucketId, Histogram, Shape, Sums};
use crate::types::{MILLISECOND, NEVER, Nanos, SECOND, nanos};

/// A call is not given up on before this many others have ended around it, unless slots run out.
const OVERTAKERS: usize = 64;
/// A smaller cache could fill many times over between two folds of the cells.
const LEAST_COUNTED: usize = 1_024;
/// A measured span is this many slow-call cutoffs.
const CUTOFFS_IN_A_SPAN: Nanos = 4;
/// The shortest measured span. A service that is silent for less may only have paused.
const SHORTEST_SPAN: Nanos = 5 * SECOND;
/// Measured trials are at most this far apart, so that a service which is back is soon found. On a
/// slow route that many would be a flood, so there it is this share of the cutoff, about half a call.
const LONGEST_TRIAL_GAP: Nanos = 400 * MILLISECOND;
const TRIALS_IN_A_CUTOFF: Nanos = 8;

/// A cache in which each running call holds a cursor on its bucket, and needs no storage of its own. It must be configured first.
#[derive(Debug, Default)]
pub(crate) struct Cursors {
    histogram: Histogram,
    held: usize,
    written_off: usize,
    settings: CacheSettings,
    bounds: Bounds,
    any_success: Overtaking,
    /// The successes of usual length, which alone write calls off at the cutoff. Cache hits overtake any queue, however short.
    usual_success: Overtaking,
    cutoff: Cutoff,
    pin: TimeoutPin,
    next_trial: Nanos,
}

/// When a call last succeeded, and the newest bucket that a recent success came from.
#[derive(Clone, Copy, Debug, Default)]
struct Overtaking(Option<(Nanos, BucketId)>);

impl Overtaking {
    #[inline]
    fn note(&mut self, now: Nanos, bucket: BucketId, lately: Nanos) {
        self.0 = Some((
            self.0.map_or(now, |(at, _)| at.max(now)),
            self.recent(now, lately).map_or(bucket, |newest| newest.max(bucket)),
        ));
    }

    #[inline]
    fn recent(self, now: Nanos, lately: Nanos) -> Option<BucketId> {
        self.0.filter(|(at, _)| now.saturating_sub(*at) <= lately).map(|(_, newest)| newest)
    }
}

/// A cache's settings. What is `None` follows the measured latency.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CacheSettings {
    capacity: Option<usize>,
    span: Option<Nanos>,
    buckets: usize,
    write_off: bool,
}

impl CacheSettings {
    pub(crate) fn for_route(config: &IssConfig) -> Self {
        Self { capacity: None, span: None, buckets: config.cache_buckets, write_off: config.write_off }
    }

    /// One cache for all routes, if the settings state its size or need the classic one.
    pub(crate) fn for_layer(config: &IssConfig) -> Option<Self> {
        // A tight cache is only safe where a write-off relieves it and frees a slot.
        let classic = !config.write_off || matches!(config.policy, Policy::Fixed(_));
        let capacity = config.cache_capacity.or(classic.then_some(CLASSIC_CACHE_CAPACITY));
        let span = config.cache_span.or(classic.then_some(CLASSIC_CACHE_SPAN)).map(nanos);
        (capacity.is_some() || span.is_some()).then(|| Self { capacity, span, ..Self::for_route(config) })
    }
}

/// The settings, with what they leave open filled in.
#[derive(Clone, Copy, Debug, Default)]
struct Bounds {
    capacity: usize,
    span: Nanos,
    cutoff: Nanos,
    /// How recent a success must be to write calls off.
    lately: Nanos,
    trial_gap: Nanos,
}

impl Cursors {
    pub(crate) fn configure(&mut self, settings: CacheSettings) {
        self.settings = settings;
        self.next_trial = 0;
        self.fit();
    }

    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.held
    }

    #[inline]
    pub(crate) fn written_off(&self) -> usize {
        self.written_off
    }

    /// How long the oldest bucket has been held with no answer to any call. Every hang is judged by it.
    pub(crate) fn silence(&self, now: Nanos) -> Nanos {
        let since = self.histogram.oldest().map(|bucket| self.pin.unanswered_since(bucket.oldest));
        now.saturating_sub(since.unwrap_or(now))
    }

    #[inline]
    pub(super) fn oldest_bucket(&self) -> BucketId {
        self.histogram.oldest_id()
    }

    pub(super) fn pin_mut(&mut self) -> &mut TimeoutPin {
        &mut self.pin
    }

    /// Lets a call that was given up pin the oldest bucket. Tells whether that brings pressure.
    pub(super) fn given_up(&mut self, now: Nanos, started: Nanos, usual: Nanos) -> bool {
        let was_pinned = self.pin.holds(now, self.held);
        // While more patient callers are still waiting, their cursors will tell.
        let age = self.histogram.oldest().map_or(0, |bucket| now.saturating_sub(bucket.newest));
        if age / 2 < now.saturating_sub(started) {
            self.pin.given_up(now, started, started.saturating_add(usual.saturating_mul(4)), SHORTEST_SPAN);
        }
        !was_pinned && self.pin.holds(now, self.held)
    }

    /// Whether the oldest bucket is pinned, or holds a cursor of a full cache and no write-off is due.
    #[inline]
    pub(crate) fn under_pressure(&self, now: Nanos) -> bool {
        // Leading buckets without a cursor are purged at once, so any oldest bucket holds one.
        self.is_full(now, self.bounds.span) && !self.is_overtaken(now, self.any_success)
            || self.pin.holds(now, self.held)
    }

    /// How many calls may run that the cache hears of only later.
    pub(crate) fn room(&self, now: Nanos) -> usize {
        if self.under_pressure(now) || self.bounds.capacity < LEAST_COUNTED {
            0
        } else {
            self.bounds.capacity
        }
    }

    pub(crate) fn trial_is_due(&self, now: Nanos) -> bool {
        self.settings.write_off && now >= self.next_trial
    }

    /// When time alone may next bring pressure, a write-off or a trial.
    pub(crate) fn next_change(&self, now: Nanos) -> Nanos {
        let after = |age: Nanos| {
            self.histogram
                .oldest()
                .map_or(NEVER, |bucket| bucket.oldest.saturating_add(age).saturating_add(1))
        };
        let write_off =
            if self.is_overtaken(now, self.usual_success) { after(self.bounds.cutoff) } else { NEVER };
        [after(self.bounds.span), write_off, self.next_trial, self.pin.expires()]
            .into_iter()
            .filter(|at| *at > now)
            .min()
            .unwrap_or(NEVER)
    }

    #[inline]
    pub(crate) fn admit(&mut self, now: Nanos, calls: usize, trial: bool) -> BucketId {
        if trial {
            self.next_trial = now.saturating_add(self.bounds.trial_gap.max(1));
        }
        // A call can only overtake those in earlier buckets, and must not age with a stale one.
        let stale = self.settings.write_off
            && self
                .histogram
                .newest()
                .is_some_and(|last| now.saturating_sub(last.oldest) > self.histogram.shape.bucket_span);
        let bucket = self.histogram.add(now, calls, trial || stale);
        self.histogram.pin(bucket, calls);
        self.held += calls;
        bucket
    }

    /// Ends a call. `success` has its latency if it succeeded. Returns `false` if it had been written off.
    #[inline]
    pub(crate) fn release(
        &mut self,
        now: Nanos,
        bucket: BucketId,
        success: Option<Nanos>,
        usual: Nanos,
    ) -> bool {
        let counted = self.unpin(bucket, 1);
        if let Some(latency) = success {
            self.note_overtaking(now, bucket, latency, usual);
            if self.cutoff.observe(latency, usual, !counted) {
                self.fit();
            }
        }
        self.purge();
        counted
    }

    /// Takes in successes that have held no cursor. The last ended `at` this time.
    pub(crate) fn count_successes(&mut self, at: Nanos, successes: Sums, usual: Nanos) {
        let (calls, mean) = (successes.count(), successes.mean().unwrap_or(0));
        if self.held > 0 {
            let bucket = self.admit(at.saturating_sub(mean), calls as usize, false);
            self.unpin(bucket, calls as usize);
            self.note_overtaking(at, bucket, mean, usual);
        }
        self.pin.count_answers(at, calls);
        if self.cutoff.observe_many(successes) {
            self.fit();
        }
    }

    #[inline]
    fn note_overtaking(&mut self, now: Nanos, bucket: BucketId, latency: Nanos, usual: Nanos) {
        if bucket > self.histogram.oldest_id() {
            self.any_success.note(now, bucket, self.bounds.lately);
            if self.cutoff.is_usual(latency, usual) {
                self.usual_success.note(now, bucket, self.bounds.lately);
            }
        }
    }

    /// Writes off the overdue buckets that later calls have overtaken. `short_of_slots` makes it sooner.
    #[inline]
    pub(crate) fn write_off(&mut self, now: Nanos, short_of_slots: bool) {
        if !self.pin.holds(now, self.held) {
            self.pin.lift();
        }
        while self.is_overtaken(now, self.any_success) {
            let by_cutoff = self.is_overtaken(now, self.usual_success)
                && (short_of_slots || self.histogram.len() - self.held >= OVERTAKERS);
            let age = if by_cutoff { self.bounds.cutoff.min(self.bounds.span) } else { self.bounds.span };
            let Some(bucket) =
                self.is_full(now, age).then(|| self.histogram.remove_oldest_bucket()).flatten()
            else {
                return;
            };
            self.held -= bucket.cursors;
            self.written_off += bucket.cursors;
            self.purge();
        }
    }

    #[inline]
    fn unpin(&mut self, bucket: BucketId, calls: usize) -> bool {
        let counted = self.histogram.unpin(bucket, calls);
        let count = if counted { &mut self.held } else { &mut self.written_off };
        *count = count.saturating_sub(calls);
        counted
    }

    #[inline]
    fn is_full(&self, now: Nanos, age: Nanos) -> bool {
        self.histogram.oldest().is_some_and(|bucket| {
            self.histogram.len() >= self.bounds.capacity || now.saturating_sub(bucket.oldest) > age
        })
    }

    #[inline]
    fn is_overtaken(&self, now: Nanos, by: Overtaking) -> bool {
        self.settings.write_off
            && by.recent(now, self.bounds.lately).is_some_and(|newest| newest > self.histogram.oldest_id())
    }

    #[inline]
    fn purge(&mut self) {
        while self.histogram.oldest().is_some_and(|bucket| bucket.cursors == 0) {
            self.histogram.remove_oldest_bucket();
        }
    }

    fn fit(&mut self) {
        let CacheSettings { capacity, span, buckets, .. } = self.settings;
        let cutoff = self.cutoff.get();
        let span_of_at_least = |shortest: Nanos| {
            let measured = cutoff.map(|cutoff| cutoff.saturating_mul(CUTOFFS_IN_A_SPAN).max(shortest));
            span.or(measured).unwrap_or(nanos(CLASSIC_CACHE_SPAN))
        };
        let lately = span_of_at_least(SECOND) / buckets as Nanos;
        let longest_gap = LONGEST_TRIAL_GAP.max(cutoff.unwrap_or(0) / TRIALS_IN_A_CUTOFF);
        self.bounds = Bounds {
            capacity: capacity.unwrap_or(usize::MAX),
            span: span_of_at_least(SHORTEST_SPAN),
            cutoff: cutoff.filter(|_| capacity.is_none() && span.is_none()).unwrap_or(NEVER),
            lately,
            trial_gap: if span.is_some() { lately } else { lately.min(longest_gap) },
        };
        self.histogram.shape =
            Shape::new(self.bounds.capacity, self.bounds.span.min(self.bounds.cutoff), buckets);
    }
}
