//! The routes that are known, bounded in number, and their totals.

mod lookup;
mod upkeep;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::counted::CellBudget;
use super::folding::Frequent;
use super::naming::{self, Address, Parameters, Segment, Source};
use super::priors::Priors;
use super::route::Route;
use super::stats::RouteStats;
use crate::config::{IssConfig, Rule, Rulebook};
use crate::engine::ids::{BottleneckId, RouteId};
use crate::engine::notice::Notice;
use crate::snapshot::{Learned, LearnedRoute};
use crate::types::{MILLISECOND, Nanos, millis};

pub(crate) const MOST_ROUTES: usize = 1_280;
/// When the engine decides about a route, other threads' cells of it are at most this far behind.
const FOLD_EVERY: Nanos = 10 * MILLISECOND;

#[derive(Debug)]
struct RouteRecord {
    route: Route,
    /// The hash that leads requests to the route. Zero once none does.
    key: u64,
    host: u64,
    name: Arc<str>,
    /// A gRPC method's name as the client sent it, which it gets once the service has answered it.
    claimed_name: Option<Arc<str>>,
    segments: Vec<Segment>,
    /// The most frequent of the values that were folded into the route.
    frequent: Frequent,
    /// When a folded value was last counted.
    sampled: Option<Nanos>,
    last_used: Nanos,
    source: Source,
    /// Whether the next call may change the route's rule.
    may_adopt: bool,
    is_unproven: bool,
    /// Whether the route's calls may be in cells, and when all of those were last folded.
    is_counted: bool,
    folded: Nanos,
}

impl RouteRecord {
    fn is_idle(&self) -> bool {
        self.route.calls_inside() == 0 && self.route.bottleneck().is_none()
    }
}

/// Sums over all routes, or over those of a bottleneck.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RouteTotals {
    pub(crate) in_flight: usize,
    pub(crate) written_off: usize,
    pub(crate) allowance: usize,
    pub(crate) excess: usize,
    pub(crate) extra_slots: usize,
    pub(crate) extra_written_off: usize,
    pub(crate) waiters: usize,
}

impl RouteTotals {
    #[inline]
    fn count(&mut self, route: &Route, apply: fn(usize, usize) -> usize) {
        self.in_flight = apply(self.in_flight, route.in_flight());
        self.written_off = apply(self.written_off, route.cursors().written_off());
        self.allowance = apply(self.allowance, route.allowance());
        self.excess = apply(self.excess, route.excess());
        self.extra_slots = apply(self.extra_slots, route.costs().held());
        self.extra_written_off = apply(self.extra_written_off, route.costs().written_off());
        self.waiters = apply(self.waiters, route.waiters);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Routes {
    entries: Slab<RouteRecord>,
    by_key: HashMap<u64, RouteId>,
    /// The routes that have had no success, the oldest first.
    unproven: VecDeque<RouteId>,
    /// Where the search for a route to forget goes on.
    hand: usize,
    parameters: Arc<Parameters>,
    totals: RouteTotals,
    of_bottlenecks: HashMap<BottleneckId, RouteTotals>,
    rules: HashMap<u64, Arc<Rule>>,
    priors: Priors,
    notices: Vec<Notice>,
}

impl Routes {
    pub(crate) fn new(config: &IssConfig) -> Self {
        let mut this = Self::default();
        this.insert(0, 0, &Address { text: "other", ..Address::default() }, config);
        this.edit(RouteId::OVERFLOW, Route::never_restrict);
        this
    }

    pub(crate) fn configure(&mut self, now: Nanos, config: &IssConfig, starts_slowly: bool) {
        for id in self.ids() {
            self.edit(id, |route| route.configure(config, starts_slowly));
            self.publish(now, id);
        }
        self.edit(RouteId::OVERFLOW, Route::never_restrict);
    }

    #[inline]
    pub(crate) fn totals(&self) -> RouteTotals {
        self.totals
    }

    #[inline]
    pub(crate) fn totals_of(&self, bottleneck: BottleneckId) -> RouteTotals {
        self.of_bottlenecks.get(&bottleneck).copied().unwrap_or_default()
    }

    /// Drops the sums of a bottleneck that has ended.
    pub(crate) fn forget_totals(&mut self, bottleneck: BottleneckId) {
        self.of_bottlenecks.remove(&bottleneck);
    }

    pub(crate) fn parameters(&self) -> &Arc<Parameters> {
        &self.parameters
    }

    #[inline]
    pub(crate) fn notices(&mut self) -> &mut Vec<Notice> {
        &mut self.notices
    }

    #[inline]
    pub(crate) fn get(&self, id: RouteId) -> &Route {
        &self.entry(id).route
    }

    pub(crate) fn name(&self, id: RouteId) -> &Arc<str> {
        &self.entry(id).name
    }

    /// The route's name for a metric, unless it was guessed from what a client sent.
    pub(crate) fn label(&self, id: RouteId) -> Option<&Arc<str>> {
        let entry = self.entry(id);
        (entry.source != Source::Path && entry.claimed_name.is_none()).then_some(&entry.name)
    }

    pub(crate) fn stats_mut(&mut self, id: RouteId) -> &mut RouteStats {
        let index = self.index(id);
        &mut self.entries[index].route.stats
    }

    /// Notes that all which has been counted has been seen.
    pub(crate) fn mark_swept(&mut self) {
        for (_, entry) in &mut self.entries {
            entry.route.stats.swept = entry.route.stats.total;
        }
    }

    #[inline]
    pub(crate) fn waiters(&self, id: RouteId) -> usize {
        self.get(id).waiters
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (RouteId, &Route)> {
        self.entries.iter().map(|(index, entry)| (RouteId(index as u16), &entry.route))
    }

    /// The mean latency of the calls that came before any trouble.
    pub(crate) fn calm_latency(&self) -> Option<Nanos> {
        let (need, rate) = self
            .iter()
            .fold((0.0, 0.0), |sums, (_, route)| (sums.0 + route.calm_need(), sums.1 + route.rates().calm()));
        (rate > 0.0).then(|| (need / rate) as Nanos)
    }

    /// Changes a route, and keeps the totals in step with it.
    #[inline]
    pub(crate) fn edit<T>(&mut self, id: RouteId, change: impl FnOnce(&mut Route) -> T) -> T {
        let index = self.index(id);
        let route = &mut self.entries[index].route;
        let mut count = |route: &Route, apply: fn(usize, usize) -> usize| {
            self.totals.count(route, apply);
            if let Some(bottleneck) = route.bottleneck() {
                self.of_bottlenecks.entry(bottleneck).or_default().count(route, apply);
            }
        };
        count(route, usize::wrapping_sub);
        let result = change(route);
        count(route, usize::wrapping_add);
        result
    }

    /// Notes whether the route is healthy, and tells the runtime if its calls have come to need decisions.
    #[inline]
    pub(crate) fn publish(&mut self, now: Nanos, id: RouteId) {
        let index = self.index(id);
        let entry = &mut self.entries[index];
        // Whether a path's word is a parameter is judged by its first successes, so those must be up to date.
        let is_judged = entry.source != Source::Path || entry.route.latencies().is_well_known();
        let is_counted = entry.key != 0 && is_judged && entry.route.is_healthy(now);
        if std::mem::replace(&mut entry.is_counted, is_counted) && !is_counted {
            self.notices.push(Notice::CloseCells(entry.key));
        }
    }

    /// The key of a route whose calls may be in cells.
    #[inline]
    pub(crate) fn counted_key(&self, id: RouteId) -> Option<u64> {
        Some(self.entry(id)).filter(|entry| entry.is_counted).map(|entry| entry.key)
    }

    /// The budget of the route that had this key, if it still has one.
    #[inline]
    pub(crate) fn budget(&self, id: RouteId, key: u64) -> Option<CellBudget> {
        let entry = Some(self.entry(id)).filter(|entry| entry.is_counted && entry.key == key)?;
        let budget = entry.route.budget();
        // Only calls that ask show which of the words that were folded into it are busy.
        let is_busy = entry.route.rates().served() * FOLD_EVERY as f64 > 1.0;
        let until =
            entry.sampled.map_or(budget.until, |at| if is_busy { at.saturating_add(FOLD_EVERY) } else { at });
        Some(CellBudget { until, ..budget })
    }

    /// Tells whether all of a route's cells are due to be folded, and notes that they are.
    pub(crate) fn take_fold(&mut self, now: Nanos, id: RouteId) -> bool {
        let index = self.index(id);
        let is_due = now.saturating_sub(self.entries[index].folded) >= FOLD_EVERY;
        if is_due {
            self.entries[index].folded = now;
        }
        is_due
    }

    /// The route that had this key when a call began without asking. It may have been forgotten since.
    #[inline]
    pub(crate) fn confirm(&mut self, now: Nanos, id: RouteId, key: u64) -> RouteId {
        let Some(entry) = self.entries.get_mut(id.0.into()).filter(|entry| entry.key == key) else {
            return RouteId::OVERFLOW;
        };
        entry.last_used = entry.last_used.max(now);
        id
    }

    /// Gives each route the new rule for its pattern. Its next call may bring another.
    pub(crate) fn set_rules(&mut self, now: Nanos, book: &Rulebook) {
        let binding = book.rules().iter().filter(|rule| rule.binds_routes());
        self.rules = binding.map(|rule| (rule.key, rule.clone())).collect();
        for id in self.ids() {
            self.set_rule(now, id, self.get(id).rule.as_ref().map(|rule| rule.key));
        }
        for (_, entry) in &mut self.entries {
            entry.may_adopt = true;
        }
    }

    fn set_rule(&mut self, now: Nanos, id: RouteId, key: Option<u64>) {
        let (index, rule) = (self.index(id), key.and_then(|key| self.rules.get(&key)).cloned());
        self.entries[index].may_adopt = false;
        self.edit(id, |route| route.rule = rule);
        self.publish(now, id);
    }

    /// What an entry for the route would match, if it has a path.
    pub(crate) fn pattern(&self, id: RouteId) -> Option<String> {
        let entry = self.entry(id);
        naming::pattern(&entry.name, entry.source)
    }

    /// Applies a server's hint to the route that got it, and to its host's routes that are not succeeding.
    pub(crate) fn pause(&mut self, now: Nanos, id: RouteId, until: Nanos) {
        let host = self.entry(id).host;
        let fails = |entry: &RouteRecord| entry.host == host && !entry.route.pushback.is_succeeding();
        for other in self.ids().filter(|other| id != RouteId::OVERFLOW && *other != RouteId::OVERFLOW) {
            if other == id || fails(self.entry(other)) {
                self.edit(other, |route| route.pause(now, until));
                self.publish(now, other);
            }
        }
    }

    /// What is known of the routes, for another process to start from.
    pub(crate) fn learned(&self) -> Learned {
        let own = self.entries.iter().filter_map(|(_, RouteRecord { name, route, key, .. })| {
            let usual =
                route.latencies().usual_nanos().filter(|_| *key != 0 && route.latencies().is_well_known())?;
            let calm_rate = route.stats.calm_demand()?;
            Some(LearnedRoute { name: name.clone(), usual_latency_ms: millis(usual), calm_rate })
        });
        self.priors.complete(own, MOST_ROUTES)
    }

    pub(crate) fn learn_from(&mut self, now: Nanos, learned: &Learned) {
        self.priors.learn_from(learned, MOST_ROUTES);
        for id in self.ids() {
            self.apply_prior(id);
            self.publish(now, id);
        }
    }

    #[cfg(feature = "redis-1")]
    pub(crate) fn hear_of_shedding(&mut self, now: Nanos, names: &[Arc<str>]) {
        self.priors.hear_of_shedding(now, names);
        for id in self.ids() {
            self.apply_shedding(id);
        }
    }

    fn apply_prior(&mut self, id: RouteId) {
        let entry = self.entry(id);
        if let Some((usual, rate)) = self.priors.get(entry.claimed_name.as_ref().unwrap_or(&entry.name)) {
            self.edit(id, |route| route.start_from(usual, rate));
        }
    }

    fn apply_shedding(&mut self, id: RouteId) {
        if let Some(until) = self.priors.shed_until(self.name(id)) {
            self.edit(id, |route| route.shed_elsewhere_until = until);
        }
    }

    fn ids(&self) -> impl Iterator<Item = RouteId> + use<> {
        Vec::from_iter(self.iter().map(|(id, _)| id)).into_iter()
    }

    /// An id outlives its route only by a fault, and the overflow route then stands in.
    #[inline]
    fn index(&self, id: RouteId) -> usize {
        if self.entries.contains(id.0.into()) { id.0.into() } else { RouteId::OVERFLOW.0.into() }
    }

    #[inline]
    fn entry(&self, id: RouteId) -> &RouteRecord {
        &self.entries[self.index(id)]
    }
}
