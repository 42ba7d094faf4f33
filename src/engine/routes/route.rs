//! One kind of call. A route passes the start and the end of each call to its parts, and answers what takes several of them.

use std::sync::Arc;

use super::allowance::HEADROOM;
use super::cap::{Attempt, RefusalCap};
use super::costs::Costs;
use super::counted::{CellBudget, Counted};
use super::cursors::{CacheSettings, Cursors};
use super::latencies::{Answer, Ended, Latencies};
use super::placement::Placement;
use super::profile::{Occupancy, Profile};
use super::pushback::Pushback;
use super::rates::Rates;
use super::stats::RouteStats;
use crate::config::{IssConfig, Policy, Pool, Rule};
use crate::engine::call::{Cursor, Ending, Slot};
use crate::engine::ids::BottleneckId;
use crate::engine::notice::Cause;
use crate::types::{NEVER, Nanos, Outcome, SECOND};

/// A call this brief shows no trouble. The lock alone would make it late, and so keep it on the locked path.
const BRIEF: Nanos = 20_000;

#[derive(Debug)]
pub(crate) struct Route {
    /// The entry that gives the route a pool or a cap. Its calls carry those limits themselves.
    pub(crate) rule: Option<Arc<Rule>>,
    /// The route's calls and jobs that wait for any limit.
    pub(crate) waiters: usize,
    pub(crate) stats: RouteStats,
    pub(crate) profile: Profile,
    pub(crate) placement: Placement,
    pub(crate) pushback: Pushback,
    costs: Costs,
    cursors: Cursors,
    successes: u64,
    /// Until when it counts that the route's calls have been shed.
    shedding_until: Nanos,
    is_deserted: bool,
    /// Whether pressure is the route's own, and not that of the whole layer's cache.
    has_own_pressure: bool,
    /// Whether the route may be braked or capped, which a stated threshold rules out.
    adapts: bool,
}

/// What the end of a call means for the rest of the engine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Release {
    /// Whether the call still counted, and had not been written off.
    pub(crate) counted: bool,
    pub(crate) cause: Option<Cause>,
    /// The answer for the meter. `None` if the call had been written off, or the route has yet to be measured.
    pub(crate) answer: Option<Answer>,
}

impl Route {
    pub(crate) fn new(now: Nanos, config: &IssConfig) -> Self {
        let mut this = Self {
            rule: None,
            waiters: 0,
            stats: RouteStats::new(now),
            profile: Profile::new(now),
            placement: Placement::default(),
            pushback: Pushback::default(),
            costs: Costs::default(),
            cursors: Cursors::default(),
            successes: 0,
            shedding_until: 0,
            is_deserted: false,
            has_own_pressure: false,
            adapts: false,
        };
        this.configure(config, true);
        this
    }

    /// Applies settings. `starts` says that `slow_start` applies afresh.
    pub(crate) fn configure(&mut self, config: &IssConfig, starts: bool) {
        self.cursors.configure(CacheSettings::for_route(config));
        self.has_own_pressure = CacheSettings::for_layer(config).is_none();
        self.adapts = config.policy == Policy::Adaptive;
        if !self.adapts {
            self.pushback.cap = RefusalCap::default();
            self.cursors.pin_mut().lift();
        } else if starts || !config.slow_start {
            self.pushback.cap.start_slowly(config.slow_start);
        }
    }

    /// Makes this the route that stands for many, where no call's trouble may hold back the others.
    pub(crate) fn never_restrict(&mut self) {
        self.has_own_pressure = false;
        self.adapts = false;
        self.pushback.cap = RefusalCap::default();
    }

    #[inline]
    pub(crate) fn latencies(&self) -> &Latencies {
        &self.profile.latencies
    }

    pub(crate) fn rates(&self) -> &Rates {
        &self.profile.rates
    }

    #[inline]
    pub(crate) fn cursors(&self) -> &Cursors {
        &self.cursors
    }

    #[inline]
    pub(crate) fn costs(&self) -> &Costs {
        &self.costs
    }

    pub(crate) fn successes(&self) -> u64 {
        self.successes
    }

    #[inline]
    pub(crate) fn bottleneck(&self) -> Option<BottleneckId> {
        self.placement.bottleneck()
    }

    pub(super) fn rule_key(&self) -> Option<u64> {
        self.rule.as_ref().map(|rule| rule.key)
    }

    pub(crate) fn pool(&self) -> Option<&Pool> {
        self.rule.as_ref()?.pool.as_ref()
    }

    /// The smaller of the route's entry's cap and its pool's size.
    fn stated_limit(&self) -> Option<usize> {
        self.rule.as_ref()?.max_in_flight.into_iter().chain(self.pool_size()).min()
    }

    fn pool_size(&self) -> Option<usize> {
        self.pool()?.size
    }

    /// The route's running calls, but for those written off.
    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        self.cursors.held()
    }

    /// The slots that the route's calls take of a threshold that is found.
    #[inline]
    pub(crate) fn slots(&self) -> usize {
        self.in_flight() + self.costs.held()
    }

    /// The route's calls that wait or run, written off or not.
    pub(crate) fn calls_inside(&self) -> usize {
        self.in_flight() + self.cursors.written_off() + self.waiters
    }

    /// Whether the route has no call and no bottleneck, and so may be forgotten.
    pub(super) fn is_idle(&self) -> bool {
        self.calls_inside() == 0 && self.bottleneck().is_none()
    }

    /// The slots of all the route's running calls, written off or not.
    pub(crate) fn all_slots(&self) -> usize {
        self.slots() + self.cursors.written_off() + self.costs.written_off()
    }

    /// The calls that a free route may hold. Zero for any other route.
    #[inline]
    pub(crate) fn allowance(&self) -> usize {
        if self.adapts && self.bottleneck().is_none() { self.profile.allowance() } else { 0 }
    }

    /// The calls that the route holds beyond its allowance.
    #[inline]
    pub(crate) fn excess(&self) -> usize {
        if self.allowance() > 0 { self.in_flight().saturating_sub(self.allowance()) } else { 0 }
    }

    /// Whether the route holds far more calls than it needs. Those that have ended are then only the quick ones.
    pub(crate) fn piles_up(&self) -> bool {
        self.in_flight() as f64 > HEADROOM * (self.profile.need() + 1.0)
    }

    /// Whether nothing holds the route's calls back, but for chance. A pool with a size is always a bottleneck.
    fn is_calm(&self) -> bool {
        (self.bottleneck().is_none() || self.pool_size().is_some())
            && self.waiters <= self.stated_limit().unwrap_or(0)
    }

    /// Whether the route's calls can do without a decision. Trouble is seen call by call.
    #[inline]
    pub(crate) fn is_healthy(&self, now: Nanos) -> bool {
        self.successes > 0
            && self.waiters == 0
            && self.bottleneck().is_none()
            && self.rule.is_none()
            && self.latencies().is_measured()
            && (!self.latencies().is_late() || self.latencies().present() < Some(BRIEF))
            && !self.pushback.is_watching(now)
            && !self.is_restricted(now)
    }

    /// What a healthy route's cells may do.
    pub(crate) fn budget(&self) -> CellBudget {
        let calls = self.allowance().saturating_sub(self.in_flight()).try_into().unwrap_or(u32::MAX);
        CellBudget { calls, latency: self.latencies().overdue_after().max(BRIEF), until: NEVER }
    }

    /// Whether pressure, a pause or a cap applies to the route.
    #[inline]
    pub(crate) fn is_restricted(&self, now: Nanos) -> bool {
        self.under_pressure(now) || self.pushback.applies(now)
    }

    /// Whether the route needs a bottleneck of its own, even if it has a pool.
    pub(crate) fn stands_apart(&self, now: Nanos) -> bool {
        self.placement.is_expelled() || self.is_restricted(now)
    }

    #[inline]
    pub(crate) fn under_pressure(&self, now: Nanos) -> bool {
        self.has_own_pressure && self.cursors.under_pressure(now)
    }

    /// When a server's hint stops holding back the route's next call.
    #[inline]
    pub(crate) fn paused_until(&self, now: Nanos) -> Option<Nanos> {
        self.pushback.blocks_until(now, self.in_flight())
    }

    /// When time alone may next bring or lift a restriction.
    pub(crate) fn next_change(&self, now: Nanos) -> Nanos {
        // Even with no pressure of its own, a write-off makes room under a pause or a cap.
        self.cursors.next_change(now).min(self.pushback.next_change(now))
    }

    /// How long the route has answered none of its calls, if an operator should know.
    pub(crate) fn stuck_for(&self, now: Nanos) -> Option<Nanos> {
        let least = if self.in_flight() >= 10 { 2 * SECOND } else { 10 * SECOND };
        let is_long = |silence: &Nanos| *silence > least.max(10 * self.latencies().usual() as Nanos);
        Some(self.cursors.silence(now)).filter(is_long).max(self.stats.timing_out_for(now))
    }

    /// Whether a caller has given up since the route's last answer.
    pub(crate) fn is_deserted(&self) -> bool {
        self.is_deserted
    }

    pub(crate) fn is_shedding(&self, now: Nanos) -> bool {
        now < self.shedding_until
    }

    #[inline]
    pub(crate) fn arrived(&mut self, calls: u32) {
        self.stats.total.arrived += u64::from(calls);
        self.profile.rates.arrived(calls);
    }

    /// Counts a refusal, which is a sign of overload `until` then.
    pub(crate) fn refused(&mut self, until: Nanos) {
        self.stats.total.refused += 1;
        self.shedding_until = self.shedding_until.max(until);
    }

    /// Notes a caller who gave up after this long.
    pub(crate) fn deserted(&mut self, after: Nanos) {
        self.is_deserted = true;
        self.placement.caller_left(after);
    }

    /// Begins one call that takes `extra_slots` besides its first, or several that began in a cell.
    #[inline]
    pub(crate) fn admit(&mut self, now: Nanos, calls: u32, extra_slots: u32, is_trial: bool) -> Cursor {
        let first_level = self.in_flight() as u32;
        for level in first_level..first_level + calls {
            self.pushback.cap.admitted(level);
        }
        let bucket = self.cursors.admit(now, calls as usize, is_trial);
        if extra_slots > 0 {
            self.costs.admit(bucket, extra_slots as usize);
        }
        let is_early = calls == 1 && self.profile.take_early_place();
        Cursor { bucket, level: first_level + calls - 1, is_early }
    }

    /// Ends a call. With `may_pin`, one that was given up counts towards pressure.
    #[inline]
    pub(crate) fn release(
        &mut self,
        now: Nanos,
        slot: &Slot,
        cursor: &Cursor,
        ending: &Ending,
        may_pin: bool,
    ) -> Release {
        let Slot { arrived, started, spec, .. } = *slot;
        let (waited, latency) = (started - arrived, now.saturating_sub(started));
        if ending.outcome == Outcome::Cancelled {
            self.profile.latencies.left_after(waited + latency);
        }
        let ended = self.latencies().judge(ending, waited, latency);
        // A slow 500 may be a dependency's timeout, and shows no more than a quick one that a hang is over.
        let is_answered = ended == Ended::Worked && !ending.is_fault();
        let usual = self.latencies().usual_nanos().unwrap_or(latency);
        let counted = self.cursors.release(now, cursor.bucket, is_answered.then_some(latency), usual);
        if spec.terms.extra_slots > 0 {
            self.costs.release(cursor.bucket, spec.terms.extra_slots as usize);
        }
        self.stats.ended(started, now, ending, ended);
        let answer = self.latencies().answer(ended, waited, latency).filter(|_| counted);
        let answer = answer.map(|answer| Answer { slots: spec.terms.slots() as f64, ..answer });
        let attempt = Attempt { started, ended: now, level: cursor.level, running: self.in_flight() };
        let mut cause = self.hear_pushback(&attempt, ending).then_some(Cause::Pushback);
        let was_measured = self.latencies().is_measured();
        self.profile.learn(now, cursor, (ended, latency), counted, self.occupancy());
        if self.adapts && !was_measured && self.latencies().is_measured() {
            cause = Some(Cause::Starting);
        } else if ended == Ended::GaveUp {
            self.deserted(waited + latency);
        }
        // A caller whose time went on waiting here says nothing about the service.
        let has_timed_out =
            ended == Ended::GaveUp && ending.outcome == Outcome::Cancelled && latency >= waited;
        if has_timed_out && may_pin && self.adapts && self.cursors.given_up(now, started, usual) {
            cause = Some(Cause::Timeouts);
        } else if is_answered && self.answered(now, latency) {
            cause = Some(Cause::Recovered);
        }
        Release { counted, cause, answer }
    }

    /// Learns from a cell's successes what it would have from each of them.
    pub(crate) fn fold(&mut self, now: Nanos, &Counted { successes, concurrency, last_end }: &Counted) {
        let calls = successes.count();
        let calls_u32 = u32::try_from(calls).unwrap_or(u32::MAX);
        self.arrived(calls_u32);
        self.stats.succeeded_many(calls);
        self.successes += calls;
        self.is_deserted = false;
        self.pushback.succeeded_many((self.in_flight() as u64 + concurrency / calls) as u32, calls_u32);
        self.cursors.count_successes(last_end, successes, self.latencies().usual() as Nanos);
        self.profile.learn_many(now, successes, last_end, self.occupancy());
        self.advance(last_end, false);
        self.profile.roll(now, self.occupancy());
    }

    /// Writes off the calls that are overdue, and tries a higher cap if that is due.
    #[inline]
    pub(crate) fn advance(&mut self, now: Nanos, has_waiters: bool) {
        self.cursors.write_off(now, has_waiters || self.bottleneck().is_some() || self.excess() > 0);
        self.costs.write_off_before(self.cursors.oldest_bucket());
        self.pushback.cap.advance(now, has_waiters);
    }

    /// Does all that the time calls for, and says when it may next change the route. `layer_limit` is stated for all routes.
    pub(super) fn sweep(&mut self, now: Nanos, layer_limit: Option<usize>) -> Nanos {
        self.advance(now, self.waiters > 0);
        self.profile.roll(now, self.occupancy());
        self.stats.roll(now, self.is_calm());
        self.stats.note_limit(now, self.stated_limit().into_iter().chain(layer_limit).min());
        self.next_change(now)
    }

    pub(super) fn pause(&mut self, now: Nanos, until: Nanos) {
        self.pushback.pause(now, until, self.in_flight());
    }

    /// Frees the route from its bottleneck. Its waiters are about to run, which must not brake it again.
    pub(crate) fn leave(&mut self) {
        self.placement.leave();
        self.profile.tolerate(2 * self.in_flight() + self.waiters);
    }

    /// Replaces the usual latency with one that the route's bottleneck has found.
    pub(crate) fn revise(&mut self, usual: f64) {
        if usual > self.latencies().usual() {
            self.placement.slowed_from(self.latencies().usual());
        }
        self.profile.latencies.revise(usual);
    }

    /// Takes in the server's answer, and tells whether that set or lowered the cap.
    #[inline]
    fn hear_pushback(&mut self, call: &Attempt, ending: &Ending) -> bool {
        match ending.outcome {
            Outcome::Success => {
                self.successes += 1;
                self.pushback.succeeded(call);
                false
            }
            Outcome::Cancelled => false,
            _ => self.pushback.failed(call, self.adapts && ending.is_refused, self.latencies().usual_nanos()),
        }
    }

    /// Takes in a sign that the route does not hang, and tells whether that lifts a pin.
    #[inline]
    fn answered(&mut self, now: Nanos, latency: Nanos) -> bool {
        let is_work = 8.0 * latency as f64 >= self.latencies().usual();
        if is_work {
            self.is_deserted = false;
            self.placement.set_expelled(false);
        }
        self.cursors.pin_mut().answered(now, is_work)
    }

    #[inline]
    fn occupancy(&self) -> Occupancy {
        let (in_flight, is_free) = (self.in_flight(), self.bottleneck().is_none());
        // A prior that is too low makes the allowance so too.
        let holds_few = self.excess() <= 1 || self.latencies().has_prior();
        let is_within_pool = self.pool_size().is_some_and(|size| in_flight < size);
        let is_unhindered = is_free || is_within_pool && self.waiters == 0;
        Occupancy { in_flight, is_unhindered, has_room: is_free && holds_few || is_within_pool }
    }
}
