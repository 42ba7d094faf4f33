//! What a route learns as its calls begin and end.

use super::Route;
use crate::engine::call::{Ending, Receipt, Slot};
use crate::engine::ids::RouteId;
use crate::engine::notice::Cause;
use crate::engine::routes::cap::Attempt;
use crate::engine::routes::latencies::{Answer, Ended, FIRST_CALLS};
use crate::mechanisms::Sums;
use crate::words::{Nanos, Outcome, SECOND};

/// What a route's end of a call means for the rest of the engine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Release {
    /// `false` if the call had been written off.
    pub(crate) counted: bool,
    pub(crate) cause: Option<Cause>,
    /// `None` if it had been written off, or the route has yet to be measured.
    pub(crate) answer: Option<Answer>,
}

/// A route that has been late for this long, at no more than its calm throughput, has become slower.
const SLOWER_AFTER: Nanos = 10 * SECOND;
/// A free route learns from about one call in this long. Its rate alone asks for no longer a gap than the next.
const SAMPLE_EVERY: f64 = 100_000.0;
const LONGEST_GAP: f64 = 64.0;
const WATCHED_FOR: Nanos = SECOND;

impl Route {
    #[inline]
    pub(crate) fn admit(&mut self, now: Nanos, route: RouteId, calls: u32, trial: bool) -> Receipt {
        let (beside, is_early) = (self.in_flight() as u32, self.early_places > 0 && calls == 1);
        self.cap.admitted(beside, calls);
        self.early_places -= u32::from(is_early);
        if beside == 0 {
            self.silent_since = now;
        }
        Receipt { route, bucket: self.cursors.admit(now, calls as usize, trial), beside, is_early }
    }

    /// With `may_stall`, callers who all time out put it under pressure.
    #[inline]
    pub(crate) fn release(&mut self, now: Nanos, slot: &Slot, ending: &Ending, may_stall: bool) -> Release {
        let Slot { entry, arrived, started, .. } = slot;
        let (waited, latency) = (started - arrived, now.saturating_sub(*started));
        let (success, usual) = (ending.outcome == Outcome::Success, self.latencies.usual_nanos());
        let counted =
            self.cursors.release(now, entry.bucket, success.then_some(latency), usual.unwrap_or(latency));
        self.extra_slots = self.extra_slots.saturating_sub(slot.terms.extra_slots as usize);
        self.early_places += u32::from(entry.is_early && !success);
        self.books.total.answered += u64::from(ending.outcome != Outcome::Cancelled);
        if ending.is_fault() {
            self.books.failed(now);
        }
        let ended = match ending.outcome {
            Outcome::Success => Ended::Succeeded,
            Outcome::Cancelled if self.latencies.is_overdue(waited + latency) => Ended::GaveUp,
            Outcome::Overload if self.latencies.is_overdue(latency) => Ended::GaveUp,
            _ => Ended::Early,
        };
        if counted {
            self.rates.answered(self.share_of_a_call(ended, latency));
        }
        // A caller whose time went on waiting here says nothing about the service.
        let has_timed_out = ended == Ended::GaveUp && latency >= waited;
        let answer = self
            .latencies
            .answer(ended, latency)
            .filter(|_| counted)
            .map(|answer| Answer { slots: slot.terms.slots() as f64, ..answer });
        let cause = match ending.outcome {
            Outcome::Success => self.succeeded(now, entry, *started, counted),
            Outcome::Cancelled => {
                (has_timed_out && may_stall).then(|| self.timed_out(now, latency)).flatten()
            }
            _ => self.failed(&self.attempt(now, entry, *started), ending.is_refused),
        };
        self.is_deserted |= ended == Ended::GaveUp;
        Release { counted, cause, answer }
    }

    /// The calls to only count after each sample, by its rate. A shard adds more in a burst.
    pub(crate) fn sample_gap(&self, now: Nanos) -> u32 {
        let gap = (self.rates.served() * SAMPLE_EVERY).min(LONGEST_GAP) as u32;
        let applies = self.is_free(now) && self.latencies.is_measured() && now >= self.watched_until;
        // Of uneven length, so that no regular pattern of calls hides between the samples.
        if applies { gap.saturating_sub(now as u32 % 4) } else { 0 }
    }

    /// Counts successes that were no samples. Returns `false` if they had been written off.
    pub(crate) fn count_successes(&mut self, now: Nanos, entry: &Receipt, successes: Sums) -> bool {
        let calls = successes.count() as u32;
        let counted = self.cursors.release_unsampled(entry.bucket, calls as usize);
        self.successes += successes.count();
        self.books.total.answered += successes.count();
        self.cap.count_successes(calls);
        if successes.mean().is_some_and(|latency| self.is_work(latency)) {
            (self.silent_since, self.is_deserted) = (now, false);
            self.timeouts.counted_answers(now);
        }
        if counted {
            self.latencies.observe_many(successes);
            self.rates.answered(calls.into());
        }
        counted
    }

    #[inline]
    fn succeeded(&mut self, now: Nanos, entry: &Receipt, started: Nanos, counted: bool) -> Option<Cause> {
        let (latency, was_measured) = (now.saturating_sub(started), self.latencies.is_measured());
        (self.successes, self.is_succeeding) = (self.successes + 1, true);
        self.pause.succeeded(started);
        self.cap.succeeded(&self.attempt(now, entry, started));
        if self.is_work(latency) {
            (self.silent_since, self.is_deserted) = (now, false);
            self.timeouts.answered(now);
        }
        if counted {
            self.latencies.observe(latency);
        }
        if !self.latencies.is_late() {
            self.last_on_time = now;
        }
        // The first calls to be admitted are a fair sample. The first to end are the quick ones.
        let is_usual = if was_measured {
            counted && self.has_no_queue(now)
        } else {
            entry.is_early || self.has_turned_over()
        };
        if is_usual {
            self.latencies.learn(latency);
        }
        self.sweep(now);
        let begins = self.adapts && !was_measured && self.latencies.is_measured();
        self.stalled_at.take().map(|_| Cause::Recovered).or(begins.then_some(Cause::Starting))
    }

    /// What a call counts for in the route's throughput. A handler may take as long as it likes to fail.
    #[inline]
    fn share_of_a_call(&self, ended: Ended, latency: Nanos) -> f64 {
        if ended == Ended::Early && self.latencies.is_measured() {
            latency as f64 / self.latencies.usual()
        } else {
            1.0
        }
    }

    /// What is learned during trouble is not usual.
    #[inline]
    fn has_no_queue(&self, now: Nanos) -> bool {
        let is_slower = || {
            now.saturating_sub(self.last_on_time) > SLOWER_AFTER
                && self.rates.served() < 1.25 * self.rates.calm()
        };
        let is_within_pool =
            self.pool().and_then(|pool| pool.size).is_some_and(|size| self.in_flight() < size);
        (self.bottleneck.is_none() && self.excess() <= 1 || is_within_pool)
            && (!self.latencies.is_late() || !self.latencies.is_well_known() || is_slower())
    }

    /// Whether a success did real work, unlike a cache hit.
    #[inline]
    fn is_work(&self, latency: Nanos) -> bool {
        8.0 * latency as f64 >= self.latencies.usual()
    }

    fn failed(&mut self, call: &Attempt, is_refused: bool) -> Option<Cause> {
        self.is_succeeding = false;
        if !(self.adapts && is_refused) {
            return None;
        }
        self.watched_until = call.ended.saturating_add(WATCHED_FOR);
        self.cap.refused(call, self.latencies.usual_nanos()).then_some(Cause::Pushback)
    }

    #[inline]
    fn attempt(&self, ended: Nanos, entry: &Receipt, started: Nanos) -> Attempt {
        Attempt { started, ended, level: entry.beside, running: self.in_flight() }
    }

    /// Whether so many calls have ended that one of the first must be stuck.
    fn has_turned_over(&self) -> bool {
        self.successes > 2 * (self.in_flight() as u64 + u64::from(FIRST_CALLS))
    }

    fn timed_out(&mut self, now: Nanos, latency: Nanos) -> Option<Cause> {
        // While more patient callers are still waiting, their cursors will tell.
        let counts = self.adapts && self.cursors.oldest_age(now) / 2 < latency;
        // Trial calls that time out renew the stall.
        let stalls = counts && (self.stalled_at.is_some() || self.timeouts.timed_out(now));
        (stalls && self.stalled_at.replace(now).is_none()).then_some(Cause::Timeouts)
    }
}
