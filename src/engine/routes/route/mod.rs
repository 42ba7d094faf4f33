//! One kind of call: its statistics, its running calls, and what holds it back by itself.

mod calls;
mod counted;
mod load;
mod restrictions;

use std::sync::Arc;

pub(crate) use self::counted::{CellBudget, Counted};
pub(crate) use self::load::SURGE;
use super::cap::RefusalCap;
use super::costs::Costs;
use super::cursors::{CacheSettings, Cursors};
use super::latencies::{FIRST_CALLS, Latencies};
use super::pause::Pause;
use super::rates::Rates;
use super::stats::RouteStats;
use crate::config::{IssConfig, Policy, Pool, Rule};
use crate::engine::ids::BottleneckId;
use crate::types::{Nanos, SECOND};

#[derive(Debug, Default)]
pub(crate) struct Route {
    pub(crate) stats: RouteStats,
    /// The entry that gives it a pool or a cap. Its calls carry those limits themselves.
    pub(crate) rule: Option<Arc<Rule>>,
    /// The calls and jobs that wait for any limit.
    pub(crate) waiters: usize,
    costs: Costs,
    cursors: Cursors,
    latencies: Latencies,
    rates: Rates,
    cap: RefusalCap,
    pause: Pause,
    /// The calls that the route may hold before they count towards the brake.
    allowance: usize,
    /// The calls that the route may hold since its last bottleneck let it. This follows the calls in flight down.
    tolerated: f64,
    last_on_time: Nanos,
    /// The route's usual latency before its bottleneck found it to have become slow.
    was_usual: Option<f64>,
    /// Until when it counts that another replica sheds this route.
    pub(super) shed_elsewhere_until: Nanos,
    /// Whether a caller has given up since the last answer.
    is_deserted: bool,
    /// The longest that a caller has stayed before giving up, during this trouble.
    longest_stay: Option<Nanos>,
    bottleneck: Option<BottleneckId>,
    left: Option<BottleneckId>,
    /// Whether the route was put out of a bottleneck for answering nothing, and has answered nothing since.
    is_expelled: bool,
    /// Places left among the first calls.
    early_places: u32,
    successes: u64,
    /// The calls that did their work.
    worked: u64,
    /// Until when every call takes the lock, since one was turned down and a cap needs each call's level.
    watched_until: Nanos,
    shedding_until: Nanos,
    is_succeeding: bool,
    /// The settings can leave pressure to the whole layer's cache, and fix the threshold.
    has_own_pressure: bool,
    adapts: bool,
}

impl Route {
    pub(crate) fn new(now: Nanos, config: &IssConfig) -> Self {
        let (stats, rates) = (RouteStats::new(now), Rates::new(now));
        let mut this = Self { stats, rates, last_on_time: now, early_places: FIRST_CALLS, ..Self::default() };
        this.configure(config, true);
        this
    }

    /// `starts` says that `slow_start` applies afresh.
    pub(crate) fn configure(&mut self, config: &IssConfig, starts: bool) {
        self.cursors.configure(CacheSettings::for_route(config));
        self.has_own_pressure = CacheSettings::for_layer(config).is_none();
        self.adapts = config.policy == Policy::Adaptive;
        if !self.adapts {
            self.cap = RefusalCap::default();
            self.cursors.pin_mut().lift();
        } else if starts || !config.slow_start {
            self.cap.start_slowly(config.slow_start);
        }
        self.fit_allowance();
    }

    /// For the route that stands for many: no call's trouble may hold back the others.
    pub(crate) fn never_restrict(&mut self) {
        self.has_own_pressure = false;
        self.adapts = false;
        self.cap = RefusalCap::default();
        self.fit_allowance();
    }

    #[inline]
    pub(crate) fn latencies(&self) -> &Latencies {
        &self.latencies
    }

    pub(crate) fn pool(&self) -> Option<&Pool> {
        self.rule.as_ref()?.pool.as_ref()
    }

    /// The smaller of its entry's cap and its pool's size.
    pub(super) fn stated_limit(&self) -> Option<usize> {
        let rule = self.rule.as_ref()?;
        rule.max_in_flight.into_iter().chain(self.pool().and_then(|pool| pool.size)).min()
    }

    /// Whether nothing holds its calls back, but for chance. A pool with a size is always a bottleneck.
    pub(super) fn is_calm(&self) -> bool {
        let has_size = self.pool().is_some_and(|pool| pool.size.is_some());
        (self.bottleneck.is_none() || has_size) && self.waiters <= self.stated_limit().unwrap_or(0)
    }

    pub(crate) fn successes(&self) -> u64 {
        self.successes
    }

    /// How long the route has had calls running, and answered none.
    pub(crate) fn silence(&self, now: Nanos) -> Nanos {
        self.cursors.silence(now)
    }

    /// How long the route has answered none of its calls, if an operator should know.
    pub(crate) fn stuck_for(&self, now: Nanos) -> Option<Nanos> {
        let least = if self.in_flight() >= 10 { 2 * SECOND } else { 10 * SECOND };
        let is_long = |silence: &Nanos| *silence > least.max(10 * self.latencies.usual() as Nanos);
        Some(self.silence(now)).filter(is_long).max(self.stats.timing_out_for(now))
    }

    /// Whether a caller has given up since the last answer.
    pub(crate) fn is_deserted(&self) -> bool {
        self.is_deserted
    }

    pub(crate) fn longest_stay(&self) -> Option<Nanos> {
        self.longest_stay
    }

    pub(crate) fn deserted(&mut self, after: Nanos) {
        self.is_deserted = true;
        self.longest_stay = self.longest_stay.max(self.bottleneck.and(Some(after)));
    }

    pub(crate) fn is_succeeding(&self) -> bool {
        self.is_succeeding
    }

    #[inline]
    pub(crate) fn bottleneck(&self) -> Option<BottleneckId> {
        self.bottleneck
    }

    /// Whether this is the last bottleneck that the route was freed from.
    pub(crate) fn has_left(&self, id: BottleneckId) -> bool {
        self.left == Some(id)
    }

    #[inline]
    pub(crate) fn arrived(&mut self, calls: u32) {
        self.stats.total.arrived += u64::from(calls);
        self.rates.arrived(calls);
    }

    /// Counts a refusal, which is a sign of overload `until` then.
    pub(crate) fn refused(&mut self, until: Nanos) {
        self.stats.total.refused += 1;
        self.shedding_until = self.shedding_until.max(until);
    }

    pub(crate) fn is_shedding(&self, now: Nanos) -> bool {
        now < self.shedding_until
    }

    pub(crate) fn join(&mut self, bottleneck: BottleneckId) {
        self.bottleneck = Some(bottleneck);
    }

    pub(crate) fn expel(&mut self) {
        self.is_expelled = true;
    }

    /// Whether the route needs a bottleneck of its own, even if it has a pool.
    pub(crate) fn stands_apart(&self, now: Nanos) -> bool {
        self.is_expelled || self.is_restricted(now)
    }

    /// Frees the route from its bottleneck. Its waiters are about to run, which must not brake it again.
    pub(crate) fn leave(&mut self) {
        self.left = self.bottleneck.take();
        self.tolerated = (2 * self.in_flight() + self.waiters) as f64;
        self.longest_stay = None;
        self.is_expelled = false;
        self.was_usual = None;
        self.fit_allowance();
    }
}
