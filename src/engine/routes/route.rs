//! One kind of call: its statistics, its running calls, and what holds it back by itself.

use super::cap::{Attempt, Cap};
use super::cursors::{CacheSettings, Cursors};
use super::pause::Pause;
use super::rates::Rates;
use super::timeouts::Timeouts;
use super::usual::{FIRST_CALLS, Usual};
use crate::config::{IssConfig, Policy};
use crate::engine::call::{Ending, RouteEntry, Slot};
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::notice::Cause;
use crate::outcome::Outcome;
use crate::statistics::{ServiceStatistics, Sums};
use crate::time::{MILLISECOND, Nanos, SECOND};

/// A free route may hold this multiple of the calls that its throughput needs.
const HEADROOM: f64 = 3.0;
/// A number of calls that was shown to meet no queue is allowed for this long.
const SHOWN_HARMLESS_FOR: Nanos = 30 * SECOND;
const PROMPT_FOR: Nanos = 5 * SECOND;
/// Before any call has been answered, a caller that leaves later than this has timed out.
const LATE_AT_FIRST: Nanos = 100 * MILLISECOND;
/// A free route learns from about one call in this long. Its rate alone asks for no longer a gap than the next.
const SAMPLE_EVERY: f64 = 100_000.0;
const LONGEST_GAP: f64 = 64.0;
const WATCHED_FOR: Nanos = SECOND;
/// A route is flooded in silence at this multiple of its calm demand, after this many latencies with no answer.
const FLOOD: f64 = 2.0;
const SILENT_LATENCIES: f64 = 4.0;
/// A stall with no call still unanswered expires after this long.
const STALL_LASTS: Nanos = SECOND;

/// What a route's end of a call means for the rest of the engine.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Release {
    /// `false` if the call had been written off.
    pub(in crate::engine) counted: bool,
    pub(in crate::engine) cause: Option<Cause>,
}

#[derive(Debug)]
pub(in crate::engine) struct Route {
    cursors: Cursors,
    usual: Usual,
    statistics: ServiceStatistics,
    rates: Rates,
    timeouts: Timeouts,
    cap: Cap,
    pause: Pause,
    /// The calls that it may hold before they count towards the brake.
    allowance: usize,
    harmless: (usize, Nanos),
    bottleneck: Option<BottleneckId>,
    stalled_at: Option<Nanos>,
    /// Places left among the first calls.
    early_places: u32,
    successes: u64,
    /// Until when every call is a sample, since one was turned down and a cap needs each call's level.
    watched_until: Nanos,
    refusals: u64,
    shedding_until: Nanos,
    is_succeeding: bool,
    /// The settings can leave pressure to the whole layer's cache, and fix the threshold.
    has_own_pressure: bool,
    adapts: bool,
}

impl Route {
    pub(super) fn new(now: Nanos, config: &IssConfig) -> Self {
        let mut this = Self {
            cursors: Cursors::new(CacheSettings::for_route(config)),
            usual: Usual::default(),
            statistics: ServiceStatistics::new(config.statistics_groups, config.samples_per_group),
            rates: Rates::new(now),
            timeouts: Timeouts::default(),
            cap: Cap::default(),
            pause: Pause::default(),
            allowance: 0,
            harmless: (0, 0),
            bottleneck: None,
            stalled_at: None,
            early_places: FIRST_CALLS,
            successes: 0,
            watched_until: 0,
            refusals: 0,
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
    pub(in crate::engine) fn usual(&self) -> &Usual {
        &self.usual
    }

    #[inline]
    pub(in crate::engine) fn statistics(&self) -> &ServiceStatistics {
        &self.statistics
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

    pub(in crate::engine) fn successes(&self) -> u64 {
        self.successes
    }

    /// How long it is since a call that did real work succeeded.
    pub(in crate::engine) fn silence(&self, now: Nanos) -> Nanos {
        self.timeouts.silence(now)
    }

    /// How long its oldest running call has run, at least.
    pub(in crate::engine) fn oldest_age(&self, now: Nanos) -> Nanos {
        self.cursors.oldest_age(now)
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

    pub(in crate::engine) fn allowance_if_free(&self) -> usize {
        self.allowance
    }

    /// The calls that it holds beyond its allowance.
    #[inline]
    pub(in crate::engine) fn excess(&self) -> usize {
        if self.allowance() > 0 { self.in_flight().saturating_sub(self.allowance) } else { 0 }
    }

    /// The calls in flight that its successes would need with no queue, by Little's law.
    pub(in crate::engine) fn need(&self) -> f64 {
        self.rates.served() * self.usual.mean()
    }

    /// The same before any trouble.
    pub(in crate::engine) fn calm_need(&self) -> f64 {
        self.rates.calm() * self.usual.mean()
    }

    /// The same for its arrivals.
    pub(in crate::engine) fn demand(&self) -> f64 {
        self.rates.offered() * self.usual.mean()
    }

    /// Whether demand has leapt, and for long no call has been answered. Time before `since` does not count.
    pub(in crate::engine) fn is_flooded_in_silence(&self, now: Nanos, since: Nanos) -> bool {
        let (calm, silence) = (self.calm_need(), self.silence(now).min(now.saturating_sub(since)));
        calm > 0.0 && self.demand() > FLOOD * calm && silence as f64 > SILENT_LATENCIES * self.usual.mean()
    }

    /// Whether its calls can do without a decision.
    #[inline]
    pub(super) fn is_free(&self, now: Nanos) -> bool {
        self.successes > 0 && self.bottleneck.is_none() && !self.is_restricted(now)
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
        self.rates.arrived(calls);
    }

    /// Counts a refusal, which is a sign of overload `until` then.
    pub(in crate::engine) fn refused(&mut self, until: Nanos) {
        (self.refusals, self.shedding_until) = (self.refusals + 1, self.shedding_until.max(until));
    }

    pub(in crate::engine) fn refusals(&self) -> u64 {
        self.refusals
    }

    pub(in crate::engine) fn is_shedding(&self, now: Nanos) -> bool {
        now < self.shedding_until
    }

    /// Its arrivals a second.
    pub(in crate::engine) fn rate(&self, now: Nanos) -> f64 {
        let mut rates = self.rates.clone();
        rates.roll(now, self.usual.mean(), false);
        rates.offered() * SECOND as f64
    }

    pub(in crate::engine) fn held_a_call(&mut self) {
        self.cap.held_a_call();
    }

    pub(in crate::engine) fn join(&mut self, bottleneck: BottleneckId) {
        self.bottleneck = Some(bottleneck);
    }

    /// Leaves its bottleneck, which found the service `slower` by this factor, and `harmless` calls to meet no queue.
    pub(in crate::engine) fn leave(&mut self, now: Nanos, slower: f64, harmless: usize) {
        self.bottleneck = None;
        self.usual.accept_change(slower);
        self.harmless = (harmless, now.saturating_add(SHOWN_HARMLESS_FOR));
        self.fit_allowance(now);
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

    /// Keeps the rates current while no call succeeds.
    pub(super) fn sweep(&mut self, now: Nanos) {
        if self.rates.roll(now, self.usual.mean(), self.bottleneck.is_none()) {
            self.fit_allowance(now);
        }
    }

    #[inline]
    pub(in crate::engine) fn admit(
        &mut self,
        now: Nanos,
        route: RouteId,
        calls: u32,
        trial: bool,
    ) -> RouteEntry {
        let (beside, is_early) = (self.in_flight() as u32, self.early_places > 0 && calls == 1);
        self.cap.admitted(beside, calls);
        self.early_places -= u32::from(is_early);
        RouteEntry {
            route,
            bucket: self.cursors.admit(now, calls as usize, trial),
            beside,
            shared: 0,
            is_early,
        }
    }

    #[inline]
    pub(in crate::engine) fn release(&mut self, now: Nanos, slot: &Slot, ending: &Ending) -> Release {
        let Slot { entry, arrived, started, .. } = slot;
        let (started, waited) = (*started, started - arrived);
        let (latency, success) = (now.saturating_sub(started), ending.outcome == Outcome::Success);
        let usual = self.usual.latency().unwrap_or(latency);
        let counted = self.cursors.release(now, entry.bucket, success.then_some(latency), usual);
        self.early_places += u32::from(entry.is_early && !success);
        let cause = match ending.outcome {
            Outcome::Success => self.succeeded(now, entry, started, counted),
            // A caller whose time went on waiting here says nothing about the service.
            Outcome::Cancelled if waited > latency => None,
            Outcome::Cancelled => self.cancelled(now, latency),
            outcome => {
                self.is_succeeding = false;
                let may_be_load = self.adapts && (outcome == Outcome::Overload || ending.broken);
                if may_be_load {
                    self.watched_until = now.saturating_add(WATCHED_FOR);
                }
                let usual = self.usual.latency().map(|_| self.usual.mean() as Nanos);
                (may_be_load && self.cap.refused(&self.attempt(now, entry, started), usual))
                    .then_some(Cause::Pushback)
            }
        };
        Release { counted, cause }
    }

    /// The calls to only count after each sample, by its rate. A shard adds more in a burst.
    pub(in crate::engine) fn sample_gap(&self, now: Nanos) -> u32 {
        let gap = (self.rates.served() * SAMPLE_EVERY).min(LONGEST_GAP) as u32;
        let applies = self.is_free(now) && self.usual.is_measured() && now >= self.watched_until;
        // Of uneven length, so that no regular pattern of calls hides between the samples.
        if applies { gap.saturating_sub(now as u32 % 4) } else { 0 }
    }

    /// Counts successes that were no samples. Returns `false` if they had been written off.
    pub(in crate::engine) fn count_successes(
        &mut self,
        now: Nanos,
        entry: &RouteEntry,
        successes: Sums,
    ) -> bool {
        let calls = successes.count() as u32;
        let counted = self.cursors.release_unsampled(entry.bucket, calls as usize);
        self.successes += successes.count();
        self.cap.count_successes(calls);
        if successes.mean().is_some_and(|latency| self.usual.is_work(latency)) {
            self.timeouts.counted_answers(now);
        }
        if counted {
            self.statistics.record_many(successes);
            self.rates.succeeded(calls);
        }
        counted
    }

    #[inline]
    fn succeeded(&mut self, now: Nanos, entry: &RouteEntry, started: Nanos, counted: bool) -> Option<Cause> {
        let latency = now.saturating_sub(started);
        (self.successes, self.is_succeeding) = (self.successes + 1, true);
        self.pause.succeeded(started);
        self.cap.succeeded(&self.attempt(now, entry, started));
        if self.usual.is_work(latency) {
            self.timeouts.answered(now);
        }
        let was_measured = self.usual.is_measured();
        if counted {
            self.statistics.record(latency);
            self.rates.succeeded(1);
        }
        if was_measured && counted {
            self.usual.observe(now, latency, self.bottleneck.is_none() && self.excess() <= 1);
        } else if !was_measured
            && (entry.is_early || self.usual.can_stand_in(latency) || self.has_turned_over())
        {
            // The first calls to be admitted are a fair sample. The first to end are the quick ones.
            self.usual.learn(latency);
        }
        let begins = !was_measured && self.usual.is_measured();
        // Slow calls may pile up beside quick ones. While those stay on time, the pile is no queue.
        // Nor has a young route any throughput yet to judge it by.
        let is_young = self.successes < self.in_flight() as u64;
        let shown = if is_young { self.in_flight() } else { entry.beside as usize };
        let harmless = shown + shown / 4;
        if harmless > self.needed() && self.usual.is_prompt(latency) {
            let until = now.saturating_add(PROMPT_FOR.max(self.usual.mean() as Nanos));
            self.harmless =
                if harmless >= self.allowance || until - self.harmless.1.min(until) > PROMPT_FOR / 2 {
                    (harmless, until)
                } else {
                    self.harmless
                };
        }
        self.rates.roll(now, self.usual.mean(), self.bottleneck.is_none());
        self.fit_allowance(now);
        self.stalled_at
            .take()
            .map(|_| Cause::Recovered)
            .or((begins && self.adapts).then_some(Cause::Starting))
    }

    #[inline]
    fn attempt(&self, ended: Nanos, entry: &RouteEntry, started: Nanos) -> Attempt {
        Attempt { started, ended, level: entry.beside, running: self.in_flight() }
    }

    /// Whether so many calls have ended that one of the first must be stuck.
    fn has_turned_over(&self) -> bool {
        self.successes > 2 * (self.in_flight() as u64 + u64::from(FIRST_CALLS))
    }

    fn cancelled(&mut self, now: Nanos, latency: Nanos) -> Option<Cause> {
        let late = if self.successes > 0 { (2.0 * self.usual.mean()) as Nanos } else { LATE_AT_FIRST };
        // While more patient callers are still waiting, their cursors will tell.
        let counts = self.adapts && latency > late && self.cursors.oldest_age(now) / 2 < latency;
        // Trial calls that time out renew the stall, and say nothing new about the threshold.
        let stalls = counts && (self.stalled_at.is_some() || self.timeouts.timed_out(now));
        (stalls && self.stalled_at.replace(now).is_none()).then_some(Cause::Timeouts)
    }

    #[inline]
    fn needed(&self) -> usize {
        (HEADROOM * self.need()) as usize + 1
    }

    #[inline]
    fn fit_allowance(&mut self, now: Nanos) {
        let (harmless, until) = self.harmless;
        let applies = self.adapts && self.usual.is_measured();
        self.allowance = if applies { self.needed().max(if now < until { harmless } else { 0 }) } else { 0 };
    }
}
