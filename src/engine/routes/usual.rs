//! A route's usual latency, and whether its calls have become late.
//!
//! Latencies are averaged by their square roots. Unlike the mean that is not ruled by a few slow
//! calls, and unlike the median or the minimum it is not ruled by cache hits.

use crate::time::{Nanos, SECOND};

/// The calls that make a route measured.
pub(super) const FIRST_CALLS: u32 = 8;
const STAND_IN: f64 = 2.0;
/// The calls that the averages cover.
const MEMORY: f64 = 256.0;
/// A call that takes less than this share of the mean did no real work, as with a cache hit.
const TRIVIAL: f64 = 0.125;
/// A call is on time up to this multiple of what real work takes.
const ON_TIME: f64 = 1.3;
const MOSTLY_ON_TIME: f64 = 0.45;
/// Deviations above the usual, added up, that make a route late (a CUSUM), and the most that count.
const LATE: f64 = 8.0;
const MOST_LATENESS: f64 = 2.0 * LATE;
/// Each call counts this many deviations less, so that chance adds up to nothing.
const TOLERANCE: f64 = 0.5;
/// No one call counts for more deviations.
const OUTLIER: f64 = 3.0;
/// Even calls are still assumed to vary this much, as a relative deviation of their roots.
const LEAST_DEVIATION: f64 = 0.08;
/// A late route's usual latency follows this slowly, so that a creeping queue still shows.
const SLOW_FOLLOWING: f64 = 30.0 * SECOND as f64;
/// The calls that the present latency covers.
const PRESENT: f64 = 8.0;

/// A success, beside its route's usual latency.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Sample {
    /// The root of its latency over the usual one.
    pub(in crate::engine) root: f64,
    /// The usual variance of `root`.
    pub(in crate::engine) variance: f64,
    /// The route's usual latency, in nanoseconds.
    pub(in crate::engine) usual: f64,
    /// Its latency over the longest that is on time. `None` if it did no real work.
    pub(in crate::engine) lateness: Option<f64>,
    /// It was on time, and so are most of its route's calls.
    pub(in crate::engine) is_prompt: bool,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Usual {
    /// The means of the roots, of the latencies, and of the roots of real work.
    root: f64,
    mean: f64,
    work_root: f64,
    /// Below this a call did no real work. It rises slowly, so that quick calls still count when slow ones join.
    trivial: f64,
    seen: f64,
    work_seen: f64,
    lateness: f64,
    /// The mean root of the last few calls.
    present_root: f64,
    /// The share of the last few that were not on time.
    late_share: f64,
    last_sample: Nanos,
}

impl Usual {
    #[inline]
    pub(in crate::engine) fn is_measured(&self) -> bool {
        self.seen >= f64::from(FIRST_CALLS)
    }

    /// Whether a later call can stand in for the slower half of the first ones.
    /// On a shared processor that is overloaded from the start, those may never end.
    pub(super) fn can_stand_in(&self, latency: Nanos) -> bool {
        2.0 * self.seen >= f64::from(FIRST_CALLS) && latency as f64 > STAND_IN * self.mean
    }

    #[inline]
    pub(in crate::engine) fn latency(&self) -> Option<Nanos> {
        (self.seen > 0.0).then_some((self.root * self.root) as Nanos)
    }

    pub(in crate::engine) fn present_latency(&self) -> Option<Nanos> {
        (self.seen > 0.0).then_some((self.present_root * self.present_root) as Nanos)
    }

    #[inline]
    pub(in crate::engine) fn mean(&self) -> f64 {
        self.mean
    }

    /// How uneven calls are: near 1, unless a few of them take most of the time.
    pub(in crate::engine) fn spread(&self) -> f64 {
        if self.seen > 0.0 { self.mean / (self.root * self.root) } else { 1.0 }
    }

    pub(in crate::engine) fn is_late(&self) -> bool {
        self.lateness > LATE
    }

    #[inline]
    pub(super) fn is_work(&self, latency: Nanos) -> bool {
        latency as f64 >= self.trivial
    }

    /// Whether a call that did real work was on time, as most lately have been. Then it met no queue.
    #[inline]
    pub(super) fn is_prompt(&self, latency: Nanos) -> bool {
        self.late_share < MOSTLY_ON_TIME && self.is_work(latency) && latency as f64 <= self.on_time_bound()
    }

    #[inline]
    fn on_time_bound(&self) -> f64 {
        ON_TIME * self.work_root * self.work_root
    }

    /// The root of the present latency over the usual one.
    pub(in crate::engine) fn present_root(&self) -> f64 {
        self.present_root / self.root
    }

    pub(in crate::engine) fn sample(&self, latency: Nanos) -> Option<Sample> {
        (self.seen > 0.0).then(|| Sample {
            root: root(latency) / self.root,
            variance: self.variance(),
            usual: self.root * self.root,
            is_prompt: self.is_prompt(latency),
            lateness: self.is_work(latency).then(|| latency as f64 / self.on_time_bound()),
        })
    }

    /// Takes in a success. `is_calm` says that the route has no more calls in flight than it needs.
    #[inline]
    pub(super) fn observe(&mut self, now: Nanos, latency: Nanos, is_calm: bool) {
        let root = root(latency);
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_sample, now));
        self.present_root += (root - self.present_root) / PRESENT;
        if self.is_work(latency) {
            self.late_share +=
                (f64::from(u8::from(latency as f64 > self.on_time_bound())) - self.late_share) / PRESENT;
        }
        if root > self.root || self.lateness > 0.0 {
            let deviations = (root / self.root - 1.0) / self.variance().sqrt();
            self.lateness = (self.lateness + deviations.min(OUTLIER) - TOLERANCE).clamp(0.0, MOST_LATENESS);
        }
        match (is_calm, self.is_late()) {
            (true, false) => self.learn(latency),
            (true, true) => self.follow(latency, root, (elapsed as f64 / SLOW_FOLLOWING).min(1.0 / PRESENT)),
            (false, _) => {}
        }
        self.trivial = (self.trivial * (1.0 + elapsed as f64 / SLOW_FOLLOWING)).min(TRIVIAL * self.mean);
    }

    /// Takes in a call that met no queue.
    #[inline]
    pub(super) fn learn(&mut self, latency: Nanos) {
        self.seen = (self.seen + 1.0).min(MEMORY);
        self.follow(latency, root(latency), 1.0 / self.seen);
        if !self.is_measured() {
            self.present_root = self.root;
        }
    }

    /// Accepts the present latency as usual, as far as an experiment found the service `slower`.
    pub(in crate::engine) fn accept_change(&mut self, slower: f64) {
        let (least, most) = (slower.sqrt().min(1.0), slower.sqrt().max(1.0));
        if self.seen > 0.0 && least < most && (self.is_late() || least < 1.0) {
            let factor = self.present_root().clamp(least, most);
            (self.root, self.work_root) = (self.root * factor, self.work_root * factor);
            // So few calls stand behind the new value that the next ones correct it quickly.
            (self.mean, self.seen) = (self.mean * factor * factor, self.seen.min(PRESENT));
            (self.work_seen, self.lateness) = (self.seen, 0.0);
        }
    }

    #[inline]
    fn follow(&mut self, latency: Nanos, root: f64, weight: f64) {
        self.root += weight * (root - self.root);
        self.mean += weight * (latency.max(1) as f64 - self.mean);
        self.trivial = (TRIVIAL * self.mean).min(if self.seen < MEMORY { f64::MAX } else { self.trivial });
        if self.is_work(latency.max(1)) {
            self.work_seen = (self.work_seen + 1.0).min(MEMORY);
            let weight = if self.is_late() { weight } else { 1.0 / self.work_seen };
            self.work_root += weight * (root - self.work_root);
        }
    }

    /// With a margin for what few calls cannot show.
    #[inline]
    fn variance(&self) -> f64 {
        (self.spread() - 1.0).max(LEAST_DEVIATION * LEAST_DEVIATION) + 0.5 / self.seen.max(1.0)
    }
}

/// A paused clock gives calls of no length, which no ratio can be taken of.
#[inline]
fn root(latency: Nanos) -> f64 {
    (latency.max(1) as f64).sqrt()
}
