//! One kind of call: its statistics, its running calls, and what holds it back by itself.

use std::sync::Arc;

use super::books::Books;
use super::cap::{Attempt, Cap};
use super::cursors::{CacheSettings, Cursors};
use super::latencies::{Answer, Ended, FIRST_CALLS, Latencies};
use super::pause::Pause;
use super::rates::Rates;
use super::timeouts::Timeouts;
use crate::config::{IssConfig, Policy, Pool, Rule};
use crate::engine::call::{Ending, Receipt, Slot};
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::notice::Cause;
use crate::mechanisms::Sums;
use crate::words::{Nanos, Outcome, SECOND};

/// A free route may hold this multiple of the calls that its throughput needs.
const HEADROOM: f64 = 3.0;
/// A route that has been late for this long, at no more than its calm throughput, has become slower.
const SLOWER_AFTER: Nanos = 10 * SECOND;
/// A free route learns from about one call in this long. Its rate alone asks for no longer a gap than the next.
const SAMPLE_EVERY: f64 = 100_000.0;
const LONGEST_GAP: f64 = 64.0;
const WATCHED_FOR: Nanos = SECOND;
/// A stall with no call still unanswered expires after this long.
const STALL_LASTS: Nanos = SECOND;

/// What a route's end of a call means for the rest of the engine.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Release {
    /// `false` if the call had been written off.
    pub(in crate::engine) counted: bool,
    pub(in crate::engine) cause: Option<Cause>,
    /// `None` if it had been written off, or the route has yet to be measured.
    pub(in crate::engine) answer: Option<Answer>,
}

#[derive(Debug)]
pub(in crate::engine) struct Route {
    pub(in crate::engine) books: Books,
    /// The entry that caps it or gives it a pool.
    pub(super) rule: Option<Arc<Rule>>,
    /// The slots that its running calls take besides one each.
    pub(in crate::engine) extra_slots: usize,
    cursors: Cursors,
    latencies: Latencies,
    rates: Rates,
    timeouts: Timeouts,
    cap: Cap,
    pause: Pause,
    /// The calls that it may hold before they count towards the brake.
    allowance: usize,
    /// The calls that it may hold since its last bottleneck let it. It follows the calls in flight down.
    tolerated: f64,
    last_on_time: Nanos,
    /// Since when it has had calls running, and answered none.
    silent_since: Nanos,
    /// Whether a caller has given up since the last answer.
    is_deserted: bool,
    bottleneck: Option<BottleneckId>,
    stalled_at: Option<Nanos>,
    /// Places left among the first calls.
    early_places: u32,
    successes: u64,
    /// Until when every call is a sample, since one was turned down and a cap needs each call's level.
    watched_until: Nanos,
    shedding_until: Nanos,
    is_succeeding: bool,
    /// The settings can leave pressure to the whole layer's cache, and fix the threshold.
    has_own_pressure: bool,
    adapts: bool,
}

impl Route {
    pub(super) fn new(now: Nanos, config: &IssConfig) -> Self {
        let mut this = Self {
            books: Books::new(now),
            rule: None,
            extra_slots: 0,
            cursors: Cursors::new(CacheSettings::for_route(config)),
            latencies: Latencies::default(),
            rates: Rates::new(now),
            timeouts: Timeouts::default(),
            cap: Cap::default(),
            pause: Pause::default(),
            allowance: 0,
            tolerated: 0.0,
            last_on_time: now,
            silent_since: now,
            is_deserted: false,
            bottleneck: None,
            stalled_at: None,
            early_places: FIRST_CALLS,
            successes: 0,
            watched_until: 0,
            shedding_until: 0,
            is_succeeding: false,
            has_own_pressure: false,
            adapts: false,
        };
        this.configure(config, true);
        this
    }

    /// `starts` says that `slow_start` applies afresh.
    pub(super) fn configure(&mut self, config: &IssConfig, starts: bool) {
        self.cursors.configure(CacheSettings::for_route(config));
        self.has_own_pressure = CacheSettings::for_layer(config).is_none();
        self.adapts = config.policy == Policy::Adaptive;
        if !self.adapts {
            (self.cap, self.stalled_at) = (Cap::default(), None);
        } else if starts || !config.slow_start {
            self.cap.start_slowly(config.slow_start);
        }
    }

    /// For the route that stands for many: no call's trouble may hold back the others.
    pub(super) fn never_restrict(&mut self) {
        (self.has_own_pressure, self.adapts, self.cap) = (false, false, Cap::default());
    }

    #[inline]
    pub(in crate::engine) fn latencies(&self) -> &Latencies {
        &self.latencies
    }

    /// Its running calls, but for those written off.
    #[inline]
    pub(in crate::engine) fn in_flight(&self) -> usize {
        self.cursors.held()
    }

    #[inline]
    pub(in crate::engine) fn written_off(&self) -> usize {
        self.cursors.written_off()
    }

    /// The slots that its calls take of a threshold that is found.
    #[inline]
    pub(in crate::engine) fn slots(&self) -> usize {
        if self.in_flight() > 0 { self.in_flight() + self.extra_slots } else { 0 }
    }

    /// The same of a limit that is stated, where a written-off call keeps its own.
    pub(in crate::engine) fn stated_slots(&self) -> usize {
        self.in_flight() + self.written_off() + self.extra_slots
    }

    pub(in crate::engine) fn pool(&self) -> Option<&Pool> {
        self.rule.as_ref()?.pool.as_ref()
    }

    /// Its entry's key and `max_in_flight`.
    #[inline]
    pub(in crate::engine) fn stated_cap(&self) -> Option<(u64, usize)> {
        self.rule.as_ref().and_then(|rule| Some((rule.key, rule.max_in_flight?)))
    }

    pub(in crate::engine) fn successes(&self) -> u64 {
        self.successes
    }

    /// How long it has had calls running, and answered none.
    pub(in crate::engine) fn silence(&self, now: Nanos) -> Nanos {
        if self.in_flight() > 0 { now.saturating_sub(self.silent_since) } else { 0 }
    }

    /// The same, if an operator should know.
    pub(in crate::engine) fn stuck_for(&self, now: Nanos) -> Option<Nanos> {
        let least = if self.in_flight() >= 10 { 2 * SECOND } else { 10 * SECOND };
        Some(self.silence(now)).filter(|silence| *silence > least.max(10 * self.latencies.usual() as Nanos))
    }

    /// Whether a caller has given up since the last answer.
    pub(in crate::engine) fn is_deserted(&self) -> bool {
        self.is_deserted
    }

    pub(in crate::engine) fn deserted(&mut self) {
        self.is_deserted = true;
    }

    pub(super) fn is_succeeding(&self) -> bool {
        self.is_succeeding
    }

    #[inline]
    pub(in crate::engine) fn bottleneck(&self) -> Option<BottleneckId> {
        self.bottleneck
    }

    /// The calls that a free route may hold. Zero for any other, and until it is measured.
    #[inline]
    pub(in crate::engine) fn allowance(&self) -> usize {
        if self.bottleneck.is_none() { self.allowance } else { 0 }
    }

    /// The calls that it holds beyond its allowance.
    #[inline]
    pub(in crate::engine) fn excess(&self) -> usize {
        if self.allowance() > 0 { self.in_flight().saturating_sub(self.allowance) } else { 0 }
    }

    /// The calls in flight that its answers would need with no queue, by Little's law.
    pub(in crate::engine) fn need(&self) -> f64 {
        self.rates.served() * self.latencies.usual()
    }

    /// Whether it holds far more calls than that. Those that have ended are then only the quick ones.
    pub(in crate::engine) fn piles_up(&self) -> bool {
        self.in_flight() as f64 > HEADROOM * (self.need() + 1.0)
    }

    /// What it needed before any trouble.
    pub(in crate::engine) fn calm_need(&self) -> f64 {
        self.rates.calm() * self.latencies.usual()
    }

    /// Its answers in a nanosecond, then.
    pub(in crate::engine) fn calm_rate(&self) -> f64 {
        self.rates.calm()
    }

    /// Its answers in a nanosecond, lately.
    pub(in crate::engine) fn answer_rate(&self) -> f64 {
        self.rates.served()
    }

    /// The calls in flight that its arrivals would need with no queue, by Little's law.
    pub(in crate::engine) fn demand(&self) -> f64 {
        self.rates.offered() * self.latencies.usual()
    }

    /// Whether its calls can do without a decision.
    #[inline]
    pub(super) fn is_free(&self, now: Nanos) -> bool {
        self.successes > 0 && self.bottleneck.is_none() && self.rule.is_none() && !self.is_restricted(now)
    }

    /// Whether pressure, a pause or a cap applies to it.
    #[inline]
    pub(in crate::engine) fn is_restricted(&self, now: Nanos) -> bool {
        self.under_pressure(now) || self.pause.until(now).is_some() || self.cap.calls().is_some()
    }

    #[inline]
    pub(in crate::engine) fn under_pressure(&self, now: Nanos) -> bool {
        let stalled = |at: Nanos| self.in_flight() > 0 || now < at.saturating_add(STALL_LASTS);
        self.has_own_pressure && (self.stalled_at.is_some_and(stalled) || self.cursors.under_pressure(now))
    }

    pub(in crate::engine) fn trial_is_due(&self, now: Nanos) -> bool {
        self.cursors.trial_is_due(now)
    }

    /// When a server's hint stops holding back the next call.
    #[inline]
    pub(in crate::engine) fn paused_until(&self, now: Nanos) -> Option<Nanos> {
        self.pause.blocks(now, self.in_flight())
    }

    #[inline]
    pub(in crate::engine) fn cap(&self) -> Option<usize> {
        self.cap.calls()
    }

    pub(in crate::engine) fn cap_is_proven(&self) -> bool {
        self.cap.is_proven()
    }

    /// When time alone may next bring or lift a restriction.
    pub(in crate::engine) fn next_change(&self, now: Nanos) -> Nanos {
        // Even with no pressure of its own, a write-off makes room under a pause or a cap.
        let cursors = self.cursors.next_change(now);
        let stall = self.stalled_at.map(|at| at.saturating_add(STALL_LASTS)).filter(|at| *at > now);
        [stall, self.pause.until(now)]
            .into_iter()
            .flatten()
            .fold(cursors.min(self.cap.next_change()), Nanos::min)
    }

    #[inline]
    pub(in crate::engine) fn arrived(&mut self, calls: u32) {
        self.books.total.arrived += u64::from(calls);
        self.rates.arrived(calls);
    }

    /// Counts a refusal, which is a sign of overload `until` then.
    pub(in crate::engine) fn refused(&mut self, until: Nanos) {
        self.books.total.refused += 1;
        self.shedding_until = self.shedding_until.max(until);
    }

    pub(in crate::engine) fn is_shedding(&self, now: Nanos) -> bool {
        now < self.shedding_until
    }

    pub(in crate::engine) fn held_a_call(&mut self) {
        self.cap.held_a_call();
    }

    pub(in crate::engine) fn join(&mut self, bottleneck: BottleneckId) {
        self.bottleneck = Some(bottleneck);
    }

    /// Its `waiters` are about to run, which must not brake it again.
    pub(in crate::engine) fn leave(&mut self, waiters: usize) {
        (self.bottleneck, self.tolerated) = (None, (2 * self.in_flight() + waiters) as f64);
        self.fit_allowance();
    }

    pub(super) fn pause(&mut self, now: Nanos, until: Nanos) {
        self.pause.begin(now, until, self.in_flight());
    }

    pub(in crate::engine) fn pause_ends(&self, now: Nanos) -> Option<Nanos> {
        self.pause.until(now)
    }

    /// Does what the time calls for.
    #[inline]
    pub(in crate::engine) fn advance(&mut self, now: Nanos, has_waiters: bool) {
        self.cursors.write_off(now, has_waiters || self.bottleneck.is_some() || self.excess() > 0);
        self.cap.advance(now, has_waiters);
        if self.stalled_at.is_some() && !self.under_pressure(now) {
            self.stalled_at = None;
        }
    }

    /// Keeps the rates current.
    #[inline]
    pub(super) fn sweep(&mut self, now: Nanos) {
        let is_calm = self.bottleneck.is_none() && !self.latencies.is_late();
        if self.rates.roll(now, self.latencies.usual(), is_calm) {
            self.tolerated = self.tolerated.min((2.0 * self.in_flight() as f64).max(0.98 * self.tolerated));
        }
        self.fit_allowance();
    }

    #[inline]
    pub(in crate::engine) fn admit(
        &mut self,
        now: Nanos,
        route: RouteId,
        calls: u32,
        trial: bool,
    ) -> Receipt {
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
    pub(in crate::engine) fn release(
        &mut self,
        now: Nanos,
        slot: &Slot,
        ending: &Ending,
        may_stall: bool,
    ) -> Release {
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
    pub(in crate::engine) fn sample_gap(&self, now: Nanos) -> u32 {
        let gap = (self.rates.served() * SAMPLE_EVERY).min(LONGEST_GAP) as u32;
        let applies = self.is_free(now) && self.latencies.is_measured() && now >= self.watched_until;
        // Of uneven length, so that no regular pattern of calls hides between the samples.
        if applies { gap.saturating_sub(now as u32 % 4) } else { 0 }
    }

    /// Counts successes that were no samples. Returns `false` if they had been written off.
    pub(in crate::engine) fn count_successes(
        &mut self,
        now: Nanos,
        entry: &Receipt,
        successes: Sums,
    ) -> bool {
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

    #[inline]
    fn fit_allowance(&mut self) {
        let needed = HEADROOM * self.need();
        let applies = self.adapts && self.latencies.is_measured();
        self.allowance = if applies { needed.max(self.tolerated) as usize + 1 } else { 0 };
    }
}
