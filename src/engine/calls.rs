//! Admitted calls as items of the cache's histogram: pressure, write-off and trial calls.

use super::horizon::Horizon;
use crate::cache::{BucketId, Histogram, Shape};
use crate::config::{CLASSIC_CACHE_CAPACITY, CLASSIC_CACHE_SPAN, IssConfig, Policy};
use crate::time::{NEVER, Nanos, SECOND, nanos};

/// A call is not given up on before this many others have ended around it, unless slots run out.
const OVERTAKERS: usize = 64;
/// A measured span is at least this: a service that is silent for less may only have paused.
const SHORTEST_SPAN: Nanos = 5 * SECOND;

/// Each running call holds a cursor on its bucket, and needs no storage of its own.
#[derive(Debug)]
pub(super) struct Calls {
    histogram: Histogram,
    cursors: usize,
    written_off: usize,
    /// Written-off calls of a kind that counts from now on, because the horizon has leapt.
    returning: usize,
    limits: Limits,
    any_success: Overtaking,
    /// Only these write calls off at the horizon. Cache hits overtake any queue, however short.
    usual_success: Overtaking,
    horizon: Horizon,
    next_trial: Nanos,
    settings: Settings,
}

/// When a call last succeeded, and the newest bucket that a recent success came from.
#[derive(Clone, Copy, Debug, Default)]
struct Overtaking(Option<(Nanos, BucketId)>);

impl Overtaking {
    #[inline]
    fn note(&mut self, now: Nanos, bucket: BucketId, beat: Nanos) {
        self.0 = Some((now, self.recent(now, beat).map_or(bucket, |newest| newest.max(bucket))));
    }

    #[inline]
    fn recent(self, now: Nanos, beat: Nanos) -> Option<BucketId> {
        self.0.filter(|(at, _)| now.saturating_sub(*at) <= beat).map(|(_, newest)| newest)
    }
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    capacity: Option<usize>,
    span: Option<Nanos>,
    buckets: usize,
    write_off: bool,
}

/// The settings, with what they leave open filled in from the horizon.
#[derive(Clone, Copy, Debug, Default)]
struct Limits {
    capacity: usize,
    span: Nanos,
    /// A measured capacity is the calls admitted in this time.
    horizon: Nanos,
    /// How recent a success must be to write calls off, and the time between two trials.
    beat: Nanos,
}

impl Settings {
    fn new(config: &IssConfig) -> Self {
        // A tight cache is only safe where a write-off relieves it and frees a slot.
        let measured = config.write_off && !matches!(config.policy, Policy::Fixed(_));
        Self {
            capacity: config.cache_capacity.or((!measured).then_some(CLASSIC_CACHE_CAPACITY)),
            span: config.cache_span.or((!measured).then_some(CLASSIC_CACHE_SPAN)).map(nanos),
            buckets: config.cache_buckets,
            write_off: config.write_off,
        }
    }
}

impl Calls {
    pub(super) fn new(config: &IssConfig) -> Self {
        let mut this = Self {
            histogram: Histogram::new(Shape::new(1, 0, 1)),
            cursors: 0,
            written_off: 0,
            returning: 0,
            limits: Limits::default(),
            any_success: Overtaking::default(),
            usual_success: Overtaking::default(),
            horizon: Horizon::default(),
            next_trial: 0,
            settings: Settings::new(config),
        };
        this.fit();
        this
    }

    pub(super) fn configure(&mut self, config: &IssConfig) {
        (self.settings, self.next_trial) = (Settings::new(config), 0);
        self.fit();
    }

    #[inline]
    pub(super) fn cursors(&self) -> usize {
        self.cursors
    }

    #[inline]
    pub(super) fn written_off(&self) -> usize {
        self.written_off
    }

    #[inline]
    pub(super) fn returning(&self) -> usize {
        self.returning
    }

    /// Whether the cache is full with a cursor in its oldest bucket, and no write-off is due.
    /// `no_slot` says that the threshold is reached.
    #[inline]
    pub(super) fn under_pressure(&self, now: Nanos, no_slot: bool) -> bool {
        // Leading buckets without a cursor are purged at once, so any oldest bucket holds one.
        self.is_full(now, no_slot) && !self.is_overtaken(now, self.any_success)
    }

    pub(super) fn trial_is_due(&self, now: Nanos) -> bool {
        self.settings.write_off && now >= self.next_trial
    }

    /// When time alone may next bring pressure or a trial.
    pub(super) fn next_change(&self, now: Nanos) -> Nanos {
        let Some(bucket) = self.histogram.oldest() else { return NEVER };
        let after = |age: Nanos| bucket.oldest.saturating_add(age).saturating_add(1);
        let moments = [after(self.limits.horizon), after(self.limits.span), self.next_trial];
        moments.into_iter().filter(|moment| *moment > now).min().unwrap_or(NEVER)
    }

    #[inline]
    pub(super) fn admit(&mut self, now: Nanos, trial: bool) -> BucketId {
        if trial {
            self.next_trial = now.saturating_add(self.limits.beat.max(1));
        }
        // A call can only overtake those in earlier buckets, and must not age with a stale one.
        let stale = self.settings.write_off
            && self
                .histogram
                .newest()
                .is_some_and(|last| now - last.oldest > self.histogram.shape.bucket_span);
        let bucket = self.histogram.add(now, trial || stale);
        self.histogram.pin(bucket);
        self.cursors += 1;
        bucket
    }

    /// Ends a call. `success` has its latency if it succeeded. Returns `false` if it had been written off.
    #[inline]
    pub(super) fn release(
        &mut self,
        now: Nanos,
        bucket: BucketId,
        success: Option<Nanos>,
        usual: Nanos,
    ) -> bool {
        if !self.histogram.unpin(bucket) {
            self.written_off = self.written_off.saturating_sub(1);
            self.returning = self.returning.saturating_sub(1);
            return false;
        }
        self.cursors = self.cursors.saturating_sub(1);
        if let Some(latency) = success
            && bucket > self.histogram.oldest_id()
        {
            self.any_success.note(now, bucket, self.limits.beat);
            if self.horizon.is_usual(latency, usual) {
                self.usual_success.note(now, bucket, self.limits.beat);
            }
        }
        self.purge();
        true
    }

    #[inline]
    pub(super) fn observe(&mut self, latency: Nanos, usual: Nanos) {
        if self.horizon.observe(latency, usual) {
            if latency / 2 > self.limits.horizon {
                self.returning = self.written_off;
            }
            self.fit();
        }
    }

    /// Writes off the overdue buckets that later calls have overtaken.
    #[inline]
    pub(super) fn write_off(&mut self, now: Nanos, no_slot: bool) {
        if self.is_overtaken(now, self.any_success) {
            self.write_off_overtaken(now, no_slot);
        }
    }

    fn write_off_overtaken(&mut self, now: Nanos, no_slot: bool) {
        while self.is_full(
            now,
            self.is_overtaken(now, self.usual_success)
                && (no_slot || self.histogram.len() - self.cursors >= OVERTAKERS),
        ) && self.is_overtaken(now, self.any_success)
            && let Some(bucket) = self.histogram.remove_oldest_bucket()
        {
            self.cursors -= bucket.cursors;
            self.written_off += bucket.cursors;
            self.purge();
        }
    }

    #[inline]
    fn is_full(&self, now: Nanos, by_horizon: bool) -> bool {
        self.histogram.oldest().is_some_and(|bucket| {
            let age = now.saturating_sub(bucket.oldest);
            self.histogram.len() >= self.limits.capacity
                || age > self.limits.span
                || by_horizon && age > self.limits.horizon
        })
    }

    #[inline]
    fn is_overtaken(&self, now: Nanos, by: Overtaking) -> bool {
        self.settings.write_off
            && by.recent(now, self.limits.beat).is_some_and(|newest| newest > self.histogram.oldest_id())
    }

    #[inline]
    fn purge(&mut self) {
        while self.histogram.oldest().is_some_and(|bucket| bucket.cursors == 0) {
            self.histogram.remove_oldest_bucket();
        }
    }

    fn fit(&mut self) {
        let Settings { capacity, span, buckets, .. } = self.settings;
        let measured = self.horizon.get();
        let silence = |shortest: Nanos| {
            let by_horizon = measured.map(|horizon| horizon.saturating_mul(4).max(shortest));
            span.or(by_horizon).unwrap_or(nanos(CLASSIC_CACHE_SPAN))
        };
        self.limits = Limits {
            capacity: capacity.unwrap_or(usize::MAX),
            span: silence(SHORTEST_SPAN),
            horizon: measured.filter(|_| capacity.is_none() && span.is_none()).unwrap_or(NEVER),
            beat: silence(SECOND) / buckets as Nanos,
        };
        self.histogram.shape =
            Shape::new(self.limits.capacity, self.limits.span.min(self.limits.horizon), buckets);
    }
}
