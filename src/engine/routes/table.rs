//! The routes that are known, bounded in number, and their totals.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::books::Books;
use super::folding::{self, Frequent};
use super::naming::{self, Address, Parameters, Segment, Source};
use super::route::Route;
use crate::config::{IssConfig, Rule, Rulebook};
use crate::engine::ids::RouteId;
use crate::engine::notice::Notice;
use crate::words::{NEVER, Nanos, SECOND};

pub(crate) const MOST_ROUTES: usize = 1_280;
/// Of those, the paths that a client has sent and that have yet to succeed.
const MOST_UNPROVEN: usize = 256;
const FORGOTTEN_AFTER: Nanos = 600 * SECOND;
/// The routes that are looked at for one to forget, when there is no room for another.
const CANDIDATES: usize = 16;

#[derive(Debug)]
struct Entry {
    route: Route,
    /// Zero once no request leads to it.
    key: u64,
    host: u64,
    name: Arc<str>,
    /// A gRPC method's name as the client sent it, which it gets once the service has answered it.
    claimed_name: Option<Arc<str>>,
    segments: Vec<Segment>,
    /// Among the values that were folded into it.
    frequent: Frequent,
    last_used: Nanos,
    waiters: usize,
    source: Source,
    /// Whether the next call may change its rule.
    may_adopt: bool,
    is_unproven: bool,
    /// What the runtime was last told.
    is_free: bool,
}

impl Entry {
    fn is_idle(&self) -> bool {
        self.route.in_flight() + self.route.written_off() + self.waiters == 0
            && self.route.bottleneck().is_none()
    }
}

/// Sums over all routes.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Totals {
    pub(in crate::engine) in_flight: usize,
    pub(in crate::engine) written_off: usize,
    pub(in crate::engine) allowance: usize,
    pub(in crate::engine) excess: usize,
    pub(in crate::engine) extra_slots: usize,
}

impl Totals {
    #[inline]
    fn count(&mut self, route: &Route, apply: fn(usize, usize) -> usize) {
        self.in_flight = apply(self.in_flight, route.in_flight());
        self.written_off = apply(self.written_off, route.written_off());
        self.allowance = apply(self.allowance, route.allowance());
        self.excess = apply(self.excess, route.excess());
        self.extra_slots = apply(self.extra_slots, route.extra_slots);
    }
}

#[derive(Debug)]
pub(in crate::engine) struct Routes {
    entries: Slab<Entry>,
    by_key: HashMap<u64, RouteId>,
    /// Oldest first.
    unproven: VecDeque<RouteId>,
    /// Where the search for a route to forget goes on.
    hand: usize,
    parameters: Arc<Parameters>,
    totals: Totals,
    /// The running calls of each entry that has a cap.
    capped: HashMap<u64, usize>,
    rules: HashMap<u64, Arc<Rule>>,
    notices: Vec<Notice>,
}

impl Routes {
    pub(in crate::engine) fn new(config: &IssConfig) -> Self {
        let mut this = Self {
            entries: Slab::new(),
            by_key: HashMap::default(),
            unproven: VecDeque::new(),
            hand: 0,
            parameters: Arc::default(),
            totals: Totals::default(),
            capped: HashMap::default(),
            rules: HashMap::default(),
            notices: Vec::new(),
        };
        this.insert(0, 0, &Address { text: "other", ..Address::default() }, config);
        this.edit(RouteId::OVERFLOW, Route::never_restrict);
        this
    }

    pub(in crate::engine) fn configure(&mut self, now: Nanos, config: &IssConfig, starts_slowly: bool) {
        for id in self.ids() {
            self.edit(id, |route| route.configure(config, starts_slowly));
            self.publish(now, id);
        }
        self.edit(RouteId::OVERFLOW, Route::never_restrict);
    }

    #[inline]
    pub(in crate::engine) fn totals(&self) -> Totals {
        self.totals
    }

    pub(in crate::engine) fn parameters(&self) -> &Arc<Parameters> {
        &self.parameters
    }

    #[inline]
    pub(in crate::engine) fn notices(&mut self) -> &mut Vec<Notice> {
        &mut self.notices
    }

    #[inline]
    pub(in crate::engine) fn get(&self, id: RouteId) -> &Route {
        &self.entry(id).route
    }

    pub(in crate::engine) fn name(&self, id: RouteId) -> &Arc<str> {
        &self.entry(id).name
    }

    /// The name again, unless it was guessed from what a client sent.
    pub(in crate::engine) fn label(&self, id: RouteId) -> Option<&Arc<str>> {
        let entry = self.entry(id);
        (entry.source != Source::Path && entry.claimed_name.is_none()).then_some(&entry.name)
    }

    pub(in crate::engine) fn books_mut(&mut self, id: RouteId) -> &mut Books {
        let index = self.index(id);
        &mut self.entries[index].route.books
    }

    /// Notes that all which has been counted has been seen.
    pub(in crate::engine) fn mark_swept(&mut self) {
        self.entries.iter_mut().for_each(|(_, entry)| entry.route.books.swept = entry.route.books.total);
    }

    #[inline]
    pub(in crate::engine) fn waiters(&self, id: RouteId) -> usize {
        self.entry(id).waiters
    }

    pub(in crate::engine) fn iter(&self) -> impl Iterator<Item = (RouteId, &Route)> {
        self.entries.iter().map(|(index, entry)| (RouteId(index as u16), &entry.route))
    }

    /// The mean latency of the calls that came before any trouble.
    pub(in crate::engine) fn calm_latency(&self) -> Option<Nanos> {
        let (need, rate) = self
            .iter()
            .fold((0.0, 0.0), |sums, (_, route)| (sums.0 + route.calm_need(), sums.1 + route.calm_rate()));
        (rate > 0.0).then(|| (need / rate) as Nanos)
    }

    /// Changes a route, and keeps the totals in step with it.
    #[inline]
    pub(in crate::engine) fn edit<T>(&mut self, id: RouteId, change: impl FnOnce(&mut Route) -> T) -> T {
        let index = self.index(id);
        let route = &mut self.entries[index].route;
        let mut count = |route: &Route, apply: fn(usize, usize) -> usize| {
            self.totals.count(route, apply);
            if let Some((key, _)) = route.stated_cap() {
                let running = self.capped.entry(key).or_default();
                *running = apply(*running, route.in_flight() + route.written_off());
            }
        };
        count(route, usize::wrapping_sub);
        let result = change(route);
        count(route, usize::wrapping_add);
        result
    }

    pub(in crate::engine) fn count_waiter(&mut self, id: RouteId, change: isize) {
        let index = self.index(id);
        self.entries[index].waiters = self.entries[index].waiters.saturating_add_signed(change);
    }

    /// Tells the runtime if the route's calls have come to need a decision, or no longer do.
    #[inline]
    pub(in crate::engine) fn publish(&mut self, now: Nanos, id: RouteId) {
        let index = self.index(id);
        let entry = &mut self.entries[index];
        let is_free = entry.key != 0 && entry.waiters == 0 && entry.route.is_free(now);
        if std::mem::replace(&mut entry.is_free, is_free) != is_free {
            self.notices.push(Notice::RouteFree(id, is_free.then_some(entry.key)));
        }
    }

    /// The route that had this key when a call began without asking. It may have been forgotten since.
    #[inline]
    pub(in crate::engine) fn confirm(&mut self, now: Nanos, id: RouteId, key: u64) -> RouteId {
        let Some(entry) = self.entries.get_mut(id.0.into()).filter(|entry| entry.key == key) else {
            return RouteId::OVERFLOW;
        };
        entry.last_used = now;
        id
    }

    /// Finds or makes the route of a request, and gives its key too.
    fn resolve(&mut self, now: Nanos, address: &Address<'_>, config: &IssConfig) -> (RouteId, u64) {
        let key = address.key(&self.parameters);
        if let Some(id) = self.by_key.get(&key).copied() {
            self.count_value(id, address);
            return (self.confirm(now, id, key), key);
        }
        let is_unproven = address.source != Source::Named;
        if is_unproven && self.unproven.len() >= MOST_UNPROVEN {
            self.forget_an_unproven_one();
        } else if self.entries.len() >= MOST_ROUTES {
            self.forget_the_least_used();
        }
        if is_unproven && self.unproven.len() >= MOST_UNPROVEN || self.entries.len() >= MOST_ROUTES {
            return (RouteId::OVERFLOW, key);
        }
        let id = self.insert(now, key, address, config);
        self.by_key.insert(key, id);
        self.unproven.extend(is_unproven.then_some(id));
        if let Some(until) = self.host_paused_until(now, address.host_key()) {
            self.edit(id, |route| route.pause(now, until));
        }
        (id, key)
    }

    /// Gives each route the new rule for its pattern. Its next call may bring another.
    pub(in crate::engine) fn set_rules(&mut self, now: Nanos, book: &Rulebook) {
        let binding = book.rules().iter().filter(|rule| rule.binds_routes());
        self.rules = binding.map(|rule| (rule.key, rule.clone())).collect();
        for id in self.ids() {
            self.set_rule(now, id, self.get(id).rule.as_ref().map(|rule| rule.key));
        }
        self.entries.iter_mut().for_each(|(_, entry)| entry.may_adopt = true);
        self.capped.retain(|key, _| self.rules.contains_key(key));
    }

    /// The same as `resolve`, for a request that the rule with this key matches. All calls of a route have
    /// one rule, so those that a narrower pattern picks out get a route of their own, named by it.
    pub(in crate::engine) fn resolve_under(
        &mut self,
        now: Nanos,
        address: &Address<'_>,
        rule: Option<u64>,
        config: &IssConfig,
    ) -> (RouteId, u64) {
        let (mut id, mut key) = self.resolve(now, address, config);
        let (rule, entry) = (rule.and_then(|key| self.rules.get(&key)).cloned(), self.entry(id));
        let (wanted, own) =
            (rule.as_ref().map(|rule| rule.key), entry.route.rule.as_ref().map(|rule| rule.key));
        if wanted.is_none() && own.is_none() {
            return (id, key);
        }
        let may_adopt = (entry.may_adopt || own.is_none())
            && rule.as_ref().is_none_or(|rule| rule.pattern.covers(&entry.name));
        if wanted != own && !may_adopt || id == RouteId::OVERFLOW {
            let text = rule.as_ref().map_or("other calls", |rule| &rule.pattern.path);
            (id, key) = self.resolve(
                now,
                &Address { source: Source::Named, text, is_group: false, ..*address },
                config,
            );
        }
        self.set_rule(now, id, wanted.filter(|_| id != RouteId::OVERFLOW));
        (id, key)
    }

    fn set_rule(&mut self, now: Nanos, id: RouteId, key: Option<u64>) {
        let (index, rule) = (self.index(id), key.and_then(|key| self.rules.get(&key)).cloned());
        self.entries[index].may_adopt = false;
        self.edit(id, |route| route.rule = rule);
        self.publish(now, id);
    }

    /// The key of the route's entry, if as many of its calls run as it allows.
    pub(in crate::engine) fn full_cap(&self, id: RouteId) -> Option<u64> {
        let (key, cap) = self.get(id).stated_cap()?;
        self.capped.get(&key).is_some_and(|running| *running >= cap).then_some(key)
    }

    /// What an entry for the route would match, if it has a path.
    pub(in crate::engine) fn pattern(&self, id: RouteId) -> Option<String> {
        let entry = self.entry(id);
        naming::pattern(&entry.name, entry.source)
    }

    /// Notes a success, which shows that the route is real, and may show a parameter in its path.
    #[inline]
    pub(in crate::engine) fn prove(&mut self, id: RouteId, is_grpc: bool) {
        let index = self.index(id);
        let entry = &mut self.entries[index];
        if let Some(name) = entry.claimed_name.take_if(|_| is_grpc) {
            entry.name = name;
        }
        // A fallback page answers any method that a client invents.
        if entry.claimed_name.is_none() && std::mem::take(&mut entry.is_unproven) {
            self.unproven.retain(|other| *other != id);
            for (depth, segment) in self.entries[index].segments.clone().into_iter().enumerate() {
                if segment.word.is_some() && self.fold(depth, segment.before) {
                    break;
                }
            }
        }
    }

    /// Applies a server's hint to the route that got it, and to its host's routes that are not succeeding.
    pub(in crate::engine) fn pause(&mut self, now: Nanos, id: RouteId, until: Nanos) {
        let host = self.entry(id).host;
        let fails = |entry: &Entry| entry.host == host && !entry.route.is_succeeding();
        for other in self.ids().filter(|other| id != RouteId::OVERFLOW && *other != RouteId::OVERFLOW) {
            if other == id || fails(self.entry(other)) {
                self.edit(other, |route| route.pause(now, until));
                self.publish(now, other);
            }
        }
    }

    /// Brings every route up to date, forgets the unused ones, and says when time may next change one.
    pub(in crate::engine) fn sweep(&mut self, now: Nanos) -> Nanos {
        let mut next = NEVER;
        for index in 0..self.entries.capacity() {
            let (id, Some(entry)) = (RouteId(index as u16), self.entries.get(index)) else { continue };
            let is_unused = entry.key == 0 || now.saturating_sub(entry.last_used) > FORGOTTEN_AFTER;
            if is_unused && entry.is_idle() && id != RouteId::OVERFLOW {
                self.forget(id);
                continue;
            }
            let has_waiters = entry.waiters > 0;
            self.edit(id, |route| {
                route.advance(now, has_waiters);
                route.sweep(now);
                route.books.roll(
                    now,
                    route.bottleneck().is_none() && !has_waiters && now >= route.books.troubled_until,
                );
                next = next.min(route.next_change(now));
            });
            self.publish(now, id);
        }
        next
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
    fn entry(&self, id: RouteId) -> &Entry {
        &self.entries[self.index(id)]
    }

    fn insert(&mut self, now: Nanos, key: u64, address: &Address<'_>, config: &IssConfig) -> RouteId {
        let (name, segments) = address.describe(&self.parameters);
        RouteId(self.entries.insert(Entry {
            route: Route::new(now, config),
            key,
            host: address.host_key(),
            name: name.into(),
            claimed_name:
                (address.source == Source::Method).then(|| {
                    Address { source: Source::Named, ..*address }.describe(&self.parameters).0.into()
                }),
            segments,
            frequent: Frequent::default(),
            last_used: now,
            waiters: 0,
            source: address.source,
            may_adopt: true,
            is_unproven: address.source != Source::Named,
            is_free: false,
        }) as u16)
    }

    /// A hint covers a route that has never been called only if none of its host's is succeeding.
    fn host_paused_until(&self, now: Nanos, host: u64) -> Option<Nanos> {
        let routes =
            || self.entries.iter().filter(|(_, entry)| entry.host == host).map(|(_, entry)| &entry.route);
        routes()
            .filter_map(|route| route.pause_ends(now))
            .max()
            .filter(|_| !routes().any(Route::is_succeeding))
    }

    /// Makes a place in the paths a parameter if its values show it to be one, and tells whether it did.
    fn fold(&mut self, depth: usize, before: u64) -> bool {
        let from_there = |entry: &Entry| {
            entry.segments.get(depth).filter(|segment| segment.before == before && entry.key != 0).copied()
        };
        let proven =
            self.entries.iter().filter(|(_, entry)| !entry.is_unproven && from_there(entry).is_some());
        let paths = proven
            .map(|(_, entry)| (entry.segments.get(depth..).unwrap_or_default(), entry.route.successes()));
        let Some(kept) = folding::judge(paths) else { return false };
        for id in self.ids() {
            if from_there(self.entry(id))
                .is_some_and(|segment| segment.word.is_some() && !kept.contains(&segment.through))
            {
                self.retire(id);
            }
        }
        Arc::make_mut(&mut self.parameters).add(before, kept.into_iter());
        true
    }

    /// Gives a folded value that has become busy a route of its own, from its next call.
    fn count_value(&mut self, id: RouteId, address: &Address<'_>) {
        if address.source == Source::Path
            && !self.parameters.is_empty()
            && let Some((before, through)) = self.parameters.first_value(address)
            && self.entries.get_mut(id.0.into()).is_some_and(|entry| entry.frequent.count(through))
        {
            Arc::make_mut(&mut self.parameters).add(before, [through].into_iter());
        }
    }

    fn forget_an_unproven_one(&mut self) {
        let idle = self.unproven.iter().find(|id| self.entry(**id).is_idle());
        idle.copied().into_iter().for_each(|id| self.forget(id));
    }

    fn forget_the_least_used(&mut self) {
        let indices = (self.hand..self.hand + CANDIDATES).map(|index| 1 + index % (MOST_ROUTES - 1));
        let idle = indices
            .filter_map(|index| Some((self.entries.get(index).filter(|entry| entry.is_idle())?, index)));
        let least_used =
            idle.min_by_key(|(entry, _)| (entry.key != 0, entry.last_used)).map(|(_, index)| index);
        least_used.into_iter().for_each(|index| self.forget(RouteId(index as u16)));
        self.hand = (self.hand + CANDIDATES) % MOST_ROUTES;
    }

    /// Leads no more requests to a route. Its calls run on.
    fn retire(&mut self, id: RouteId) {
        let index = self.index(id);
        let entry = &mut self.entries[index];
        self.by_key.remove(&std::mem::take(&mut entry.key));
        if std::mem::take(&mut entry.is_free) {
            self.notices.push(Notice::RouteFree(id, None));
        }
        if std::mem::take(&mut entry.is_unproven)
            && let Some(place) = self.unproven.iter().position(|other| *other == id)
        {
            self.unproven.remove(place);
        }
    }

    fn forget(&mut self, id: RouteId) {
        self.retire(id);
        if let Some(entry) = self.entries.try_remove(id.0.into()) {
            self.totals.count(&entry.route, usize::wrapping_sub);
        }
    }
}
