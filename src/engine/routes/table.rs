//! The routes that are known, bounded in number, and their totals.

use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::counted::{CellBudget, CellState};
use super::naming::{self, Address, Parameters, Segment, Source};
use super::route::Route;
use super::stats::RouteStats;
use crate::config::IssConfig;
use crate::engine::ids::{BottleneckId, RouteId};
use crate::types::{NEVER, Nanos};

pub(crate) const MOST_ROUTES: usize = 1_280;

#[derive(Debug)]
struct RouteRecord {
    route: Route,
    /// The hash that leads requests to the route. Zero once none does.
    key: u64,
    host: u64,
    name: Arc<str>,
    /// A gRPC method's name as the client sent it, which it gets once the service has answered it.
    claimed_name: Option<Arc<str>>,
    last_used: Nanos,
    source: Source,
    cells: CellState,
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
    totals: RouteTotals,
    of_bottlenecks: HashMap<BottleneckId, RouteTotals>,
    /// The keys of the routes whose calls have come to need decisions, and whose cells have yet to close.
    closing: Vec<u64>,
}

impl Routes {
    pub(crate) fn new(config: &IssConfig) -> Self {
        let mut this = Self { closing: Vec::with_capacity(32), ..Self::default() };
        this.insert(0, 0, &Address { text: "other", ..Address::default() }, &Parameters::default(), config);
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

    /// The name by which other processes know the route.
    pub(super) fn shared_name(&self, id: RouteId) -> &Arc<str> {
        self.entry(id).claimed_name.as_ref().unwrap_or(self.name(id))
    }

    /// Gives a gRPC method its name, if the service has answered it as one. Tells whether the route's name is settled.
    #[inline]
    pub(super) fn settle_name(&mut self, id: RouteId, is_grpc: bool) -> bool {
        let entry = self.entry_mut(id);
        if let Some(name) = entry.claimed_name.take_if(|_| is_grpc) {
            entry.name = name;
        }
        entry.claimed_name.is_none()
    }

    pub(crate) fn stats_mut(&mut self, id: RouteId) -> &mut RouteStats {
        &mut self.entry_mut(id).route.stats
    }

    /// Notes that all which has been counted has been seen.
    pub(crate) fn mark_swept(&mut self) {
        for (_, entry) in &mut self.entries {
            entry.route.stats.swept = entry.route.stats.total;
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (RouteId, &Route)> {
        self.entries.iter().map(|(index, entry)| (RouteId(index as u16), &entry.route))
    }

    /// The mean latency of the calls that came before any trouble.
    pub(crate) fn calm_latency(&self) -> Option<Nanos> {
        let (need, rate) = self.iter().fold((0.0, 0.0), |sums, (_, route)| {
            (sums.0 + route.profile.calm_need(), sums.1 + route.rates().calm())
        });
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

    /// Notes whether the route is healthy, and has its cells closed if its calls have come to need decisions.
    #[inline]
    pub(crate) fn publish(&mut self, now: Nanos, id: RouteId) {
        let RouteRecord { route, key, source, cells, .. } = self.entry_mut(id);
        // Whether a path's word is a parameter is judged by its first successes, so those must be up to date.
        let is_judged = *source != Source::Path || route.latencies().is_well_known();
        let key = *key;
        if cells.set_open(key != 0 && is_judged && route.is_healthy(now)) {
            self.closing.push(key);
        }
    }

    /// The key of the next route whose cells are to close.
    #[inline]
    pub(crate) fn next_to_close(&mut self) -> Option<u64> {
        self.closing.pop()
    }

    /// The budget of the route that had this key, if it still has one.
    #[inline]
    pub(crate) fn budget(&self, id: RouteId, key: u64) -> Option<CellBudget> {
        let entry = Some(self.entry(id)).filter(|entry| entry.key == key)?;
        entry.cells.budget(|| entry.route.budget(), entry.route.rates().served())
    }

    /// The key of a route whose calls may be in cells, and whether all of those are due to be folded now.
    #[inline]
    pub(crate) fn take_fold(&mut self, now: Nanos, id: RouteId) -> Option<(u64, bool)> {
        let entry = self.entry_mut(id);
        Some((entry.key, entry.cells.take_fold(now)?))
    }

    /// Notes when a call that asked had a word that was folded into the route, or with `None` that it had none.
    pub(super) fn note_sample(&mut self, id: RouteId, at: Option<Nanos>) {
        self.entry_mut(id).cells.sampled = at;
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

    /// When a request last led to the route. `None` once none can.
    pub(super) fn last_used(&self, id: RouteId) -> Option<Nanos> {
        Some(self.entry(id)).filter(|entry| entry.key != 0).map(|entry| entry.last_used)
    }

    pub(super) fn is_full(&self) -> bool {
        self.entries.len() >= MOST_ROUTES
    }

    /// Adds a route, and gives the segments of its path too.
    pub(super) fn insert(
        &mut self,
        now: Nanos,
        key: u64,
        address: &Address<'_>,
        parameters: &Parameters,
        config: &IssConfig,
    ) -> (RouteId, Vec<Segment>) {
        let ((name, segments), host) = (address.describe(parameters), address.host_key());
        let mut route = Route::new(now, config);
        if let Some(until) = self.host_paused_until(now, host) {
            route.pause(now, until);
        }
        self.totals.count(&route, usize::wrapping_add);
        let as_named = || Address { source: Source::Named, ..*address }.describe(parameters).0.into();
        let index = self.entries.insert(RouteRecord {
            route,
            key,
            host,
            name: name.into(),
            claimed_name: (address.source == Source::Method).then(as_named),
            last_used: now,
            source: address.source,
            cells: CellState::new(now),
        });
        (RouteId(index as u16), segments)
    }

    /// Takes away the key that leads requests to a route, and has the route's cells closed.
    pub(super) fn take_key(&mut self, id: RouteId) -> u64 {
        let entry = self.entry_mut(id);
        let key = std::mem::take(&mut entry.key);
        if entry.cells.set_open(false) {
            self.closing.push(key);
        }
        key
    }

    pub(super) fn remove(&mut self, id: RouteId) {
        if let Some(entry) = self.entries.try_remove(id.0.into()) {
            self.totals.count(&entry.route, usize::wrapping_sub);
        }
    }

    /// Brings every route up to date, and says when time may next change one. `layer_limit` is stated for them all.
    pub(crate) fn sweep(&mut self, now: Nanos, layer_limit: Option<usize>) -> Nanos {
        let mut next = NEVER;
        for id in (0..self.entries.capacity()).map(|index| RouteId(index as u16)) {
            if self.entries.contains(id.0.into()) {
                next = next.min(self.edit(id, |route| route.sweep(now, layer_limit)));
                self.publish(now, id);
            }
        }
        next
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

    /// A hint covers a route that has never been called only if none of its host's is succeeding.
    fn host_paused_until(&self, now: Nanos, host: u64) -> Option<Nanos> {
        let of_host = self.entries.iter().filter(|(_, entry)| entry.host == host);
        let mut pushbacks = of_host.map(|(_, entry)| &entry.route.pushback);
        let until = pushbacks.clone().filter_map(|pushback| pushback.pause_ends(now)).max()?;
        pushbacks.all(|pushback| !pushback.is_succeeding()).then_some(until)
    }

    /// Every route's id, in a list that does not borrow the table.
    pub(crate) fn ids(&self) -> impl Iterator<Item = RouteId> + use<> {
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

    #[inline]
    fn entry_mut(&mut self, id: RouteId) -> &mut RouteRecord {
        let index = self.index(id);
        &mut self.entries[index]
    }
}
