//! Whether a route is behind a bottleneck's queue.
//!
//! A pool delays all its calls by about the same time, and a shared processor by about the same
//! factor. So each call of a route is evidence for or against its having the members' delay, and
//! that adds up as a log-likelihood ratio. In doubt, members stay in and outsiders stay out.

use crate::engine::routes::Sample;

/// The calls that a bottleneck's delay covers.
const MEMORY: f64 = 24.0;
/// The score that settles the question either way, and the most that it can reach.
const SETTLED: f64 = 7.0;
const MOST: f64 = 20.0;
/// A long record of being apart outweighs a burst of the route's own queue.
const MOST_APART: f64 = 100.0;
/// A route that is this much slower than the members would not show their queue. So its score fades by
/// this much for each call while it is on time, and by a quarter as much after each return.
const UNSEEING: f64 = 3.0;
const FADING: f64 = 0.3;
/// No one call counts for more.
const MOST_PER_CALL: f64 = 2.0;
/// A smaller rise in the root of the latency could be an error in the usual one.
const LEAST_RISE: f64 = 0.08;
/// A slight queue of a route's own must not take it in and out for ever.
const LEAST_RISE_TO_RETURN: f64 = 0.45;
/// A route with this multiple of the members' delay has a cause of its own.
const UNLIKE: f64 = 2.0;

/// Calls whose lengths differ by more than this factor do not share a processor evenly.
const ONE_PROCESSOR: f64 = 32.0;
/// In deviations of a call, and in latencies of a queue.
const PLAINLY_LATE: f64 = 3.0;
/// A queue that adds this multiple of a latency leaves no call on time.
const LONG_QUEUE: f64 = 1.5;
/// One that adds this share shows in a route's present latency.
const PLAIN_QUEUE: f64 = 0.7;
/// A delay of this share of the members' latency can hide in their noise.
const UNSEEN: f64 = 0.2;

/// The members' latency over their usual one, lately.
#[derive(Debug, Default)]
pub(super) struct Delay {
    calls: f64,
    usual: f64,
    roots: f64,
    /// The weight of the calls that did real work, and their weighted latency.
    work: f64,
    work_latency: f64,
}

impl Delay {
    pub(super) fn add(&mut self, sample: &Sample) {
        let kept = 1.0 - 1.0 / MEMORY;
        self.calls = kept * self.calls + 1.0;
        self.usual = kept * self.usual + sample.usual;
        self.roots = kept * self.roots + sample.usual * sample.root;
        if sample.lateness.is_some() {
            self.work = kept * self.work + sample.usual;
            self.work_latency = kept * self.work_latency + (sample.usual * sample.root).powi(2);
        }
    }

    /// The members' usual latency, in nanoseconds.
    pub(super) fn usual(&self) -> Option<f64> {
        (self.calls > 0.0).then(|| self.usual / self.calls)
    }

    pub(super) fn present(&self) -> Option<f64> {
        (self.work > 0.0).then(|| self.work_latency / self.work)
    }

    /// The members' latency over their usual one, and at least 1.
    pub(super) fn factor(&self) -> f64 {
        if self.calls > 0.0 { (self.roots / self.usual).powi(2).max(1.0) } else { 1.0 }
    }

    /// The most that a latency of `usual` would be behind the queue.
    pub(super) fn longest(&self, usual: f64) -> f64 {
        (usual * self.factor()).max(usual + self.present().unwrap_or(0.0))
    }

    /// Whether one call is so late, and the queue so long, that it shows its route to be behind it.
    pub(super) fn explains(&self, sample: &Sample) -> bool {
        let is_long = self.expected(sample.usual).is_some_and(|(_, most)| most > PLAINLY_LATE);
        is_long && sample.root > 1.0 + PLAINLY_LATE * sample.variance.sqrt()
    }

    /// Whether a call was on time though the queue is long.
    pub(super) fn spares(&self, sample: &Sample) -> bool {
        sample.is_prompt && self.expected(sample.usual).is_some_and(|(least, _)| least > LONG_QUEUE)
    }

    /// Whether a route is on time, though the queue would make it plainly late. A route that is
    /// quicker than the members is the first to show that the queue has gone, so it cannot tell.
    pub(super) fn misses(&self, sample: &Sample, present_root: f64) -> bool {
        present_root < 1.0 + LEAST_RISE
            && self.usual().is_some_and(|usual| usual < sample.usual)
            && self.expected(sample.usual).is_some_and(|(least, _)| least > PLAIN_QUEUE)
    }

    /// The least and the most that the queue would add to a latency of `usual`, as a share of it.
    fn expected(&self, usual: f64) -> Option<(f64, f64)> {
        let by_factor = (self.roots / self.usual).powi(2) - 1.0;
        let slower_by = self.usual()? / usual;
        (self.calls > MEMORY / 6.0 && by_factor > 0.0).then_some((
            by_factor * slower_by.min(1.0).max(slower_by / ONE_PROCESSOR),
            (by_factor + UNSEEN) * slower_by.max(1.0),
        ))
    }
}

/// What one route's calls have said about one bottleneck.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Affinity {
    score: f64,
    /// It has been a member, and was shown not to belong.
    has_left: bool,
    returns: u8,
}

impl Affinity {
    /// `present_root` is the root of the route's present latency over its usual one.
    pub(super) fn observe(&mut self, delay: &Delay, sample: &Sample, present_root: f64) {
        let Some((least, most)) = delay.expected(sample.usual) else { return };
        let rise = (1.0 + least).sqrt() - 1.0;
        let own = present_root * present_root - 1.0;
        let evidence = if own > UNLIKE * (most + sample.variance.sqrt()) {
            -MOST_PER_CALL / 4.0
        } else if rise >= LEAST_RISE {
            let evidence = rise * (sample.root - 1.0 - rise / 2.0) / sample.variance;
            if self.has_left && rise < LEAST_RISE_TO_RETURN { evidence.min(0.0) } else { evidence }
        } else if present_root < 1.0 + LEAST_RISE && sample.usual > UNSEEING * delay.usual().unwrap_or(0.0) {
            -FADING * 0.25_f64.powi(self.returns.into())
        } else {
            0.0
        };
        self.score = (self.score + evidence.clamp(-MOST_PER_CALL, MOST_PER_CALL)).clamp(-MOST_APART, MOST);
    }

    /// Forgets the evidence against a member, which a changing delay makes worthless.
    pub(super) fn keep(&mut self) {
        self.score = self.score.max(SETTLED);
    }

    pub(super) fn left(&mut self) {
        self.has_left |= self.is_apart();
    }

    /// Tells whether it has been a member before.
    pub(super) fn joined(&mut self) -> bool {
        (self.score, self.returns) = (SETTLED, self.returns.saturating_add(self.has_left.into()));
        std::mem::take(&mut self.has_left)
    }

    pub(super) fn shares(&self) -> bool {
        self.score > SETTLED
    }

    pub(super) fn is_apart(&self) -> bool {
        self.score < -SETTLED
    }
}
