//! From a request to its route: which paths share one, which are made, and which are forgotten.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::folding::{self, Frequent};
use super::naming::{Address, Parameters, Segment, Source};
use super::priors::Priors;
use super::table::{MOST_ROUTES, Routes};
use crate::config::{IssConfig, Rule, Rulebook};
use crate::engine::ids::RouteId;
use crate::types::{Nanos, SECOND};

/// The most routes for paths that a client has sent and that have yet to succeed.
const MOST_UNPROVEN: usize = 256;
/// While all of those are busy, there is room for this many routes that stand for paths with a common start.
const MOST_STAND_INS: usize = 16;
/// The start that a flood's paths share is found by comparing a path with this many of the latest.
const COMPARED: usize = 8;
const FORGOTTEN_AFTER: Nanos = 600 * SECOND;
/// The routes that are looked at for one to forget, when there is no room for another.
const CANDIDATES: usize = 16;

/// What is kept of a route while requests lead to it.
#[derive(Debug, Default)]
struct Listing {
    segments: Vec<Segment>,
    /// The most frequent of the values that were folded into the route.
    frequent: Frequent,
    /// Whether a call has given the route its rule since the settings last changed.
    has_rule_settled: bool,
    is_unproven: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Directory {
    by_key: HashMap<u64, RouteId>,
    listings: HashMap<RouteId, Listing>,
    /// The routes that have had no success, the oldest first.
    unproven: VecDeque<RouteId>,
    /// Where the search for a route to forget goes on.
    hand: usize,
    parameters: Arc<Parameters>,
    rules: HashMap<u64, Arc<Rule>>,
    pub(crate) priors: Priors,
}

impl Directory {
    pub(crate) fn parameters(&self) -> &Arc<Parameters> {
        &self.parameters
    }

    /// Finds or makes the route of a request that the rule with this key matches, and gives the route's key too.
    /// All calls of a route have one rule, so those that a narrower pattern picks out get a route named by it.
    pub(crate) fn resolve(
        &mut self,
        now: Nanos,
        address: &Address<'_>,
        rule: Option<u64>,
        config: &IssConfig,
        routes: &mut Routes,
    ) -> (RouteId, u64) {
        let (mut id, mut key) = self.find_or_add(now, address, MOST_UNPROVEN, config, routes);
        // A flood of new paths may drown the service before enough succeed to show their parameter.
        if id == RouteId::OVERFLOW && address.source == Source::Path {
            let stand_in = Address { text: &self.stand_in_for(address), ..*address };
            (id, key) = self.find_or_add(now, &stand_in, MOST_UNPROVEN + MOST_STAND_INS, config, routes);
        }
        let rule = rule.and_then(|key| self.rules.get(&key)).cloned();
        let (wanted, own) = (rule.as_ref().map(|rule| rule.key), routes.get(id).rule_key());
        if wanted.is_none() && own.is_none() {
            return (id, key);
        }
        let is_settled = own.is_some() && self.listings.get(&id).is_some_and(|own| own.has_rule_settled);
        let may_adopt = !is_settled && rule.as_ref().is_none_or(|rule| rule.pattern.covers(routes.name(id)));
        if wanted != own && !may_adopt || id == RouteId::OVERFLOW {
            let text = rule.as_ref().map_or("other calls", |rule| &rule.pattern.path);
            let named = Address { source: Source::Named, text, is_group: false, ..*address };
            (id, key) = self.find_or_add(now, &named, MOST_UNPROVEN, config, routes);
        }
        // The overflow route has no listing, and takes no rule.
        if let Some(listing) = self.listings.get_mut(&id) {
            listing.has_rule_settled = true;
            routes.edit(id, |route| route.rule = rule);
            routes.publish(now, id);
        }
        (id, key)
    }

    /// Gives each route the new rule for its pattern. Its next call may bring another.
    pub(crate) fn set_rules(&mut self, now: Nanos, book: &Rulebook, routes: &mut Routes) {
        let binding = book.rules().iter().filter(|rule| rule.binds_routes());
        self.rules = binding.map(|rule| (rule.key, rule.clone())).collect();
        for id in routes.ids() {
            routes.edit(id, |route| {
                route.rule = route.rule_key().and_then(|key| self.rules.get(&key).cloned())
            });
            routes.publish(now, id);
        }
        for listing in self.listings.values_mut() {
            listing.has_rule_settled = false;
        }
    }

    /// Notes a success, which shows that the route is real, and may show a parameter in its path.
    #[inline]
    pub(crate) fn prove(&mut self, id: RouteId, is_grpc: bool, routes: &mut Routes) {
        // A fallback page answers any method that a client invents.
        if !routes.settle_name(id, is_grpc) || self.unproven.is_empty() {
            return;
        }
        let Some(listing) = self.listings.get_mut(&id).filter(|listing| listing.is_unproven) else { return };
        listing.is_unproven = false;
        self.unproven.retain(|other| *other != id);
        for (depth, segment) in listing.segments.clone().into_iter().enumerate() {
            if segment.word.is_some() && self.fold(depth, segment.before, routes) {
                break;
            }
        }
    }

    /// Forgets the routes that no request leads to, or has led to for a long time.
    pub(crate) fn forget_unused(&mut self, now: Nanos, routes: &mut Routes) {
        let is_unused = |id: &RouteId| {
            *id != RouteId::OVERFLOW
                && routes.get(*id).is_idle()
                && routes.last_used(*id).is_none_or(|at| now.saturating_sub(at) > FORGOTTEN_AFTER)
        };
        for id in Vec::from_iter(routes.iter().map(|(id, _)| id).filter(is_unused)) {
            self.forget(id, routes);
        }
    }

    fn find_or_add(
        &mut self,
        now: Nanos,
        address: &Address<'_>,
        most_unproven: usize,
        config: &IssConfig,
        routes: &mut Routes,
    ) -> (RouteId, u64) {
        let key = address.key(&self.parameters);
        if let Some(id) = self.by_key.get(&key).copied() {
            self.count_value(now, id, address, routes);
            return (routes.confirm(now, id, key), key);
        }
        let is_unproven = address.source != Source::Named;
        let victim = if is_unproven && self.unproven.len() >= most_unproven {
            self.unproven.iter().copied().find(|id| routes.get(*id).is_idle())
        } else {
            self.least_used_if_full(routes)
        };
        if let Some(id) = victim {
            self.forget(id, routes);
        }
        if is_unproven && self.unproven.len() >= most_unproven || routes.is_full() {
            return (RouteId::OVERFLOW, key);
        }
        let (id, segments) = routes.insert(now, key, address, &self.parameters, config);
        self.by_key.insert(key, id);
        self.listings.insert(id, Listing { segments, is_unproven, ..Listing::default() });
        self.priors.apply(id, routes);
        if is_unproven {
            self.unproven.push_back(id);
        }
        (id, key)
    }

    /// The start that a path shares with the latest new paths, and then a parameter.
    fn stand_in_for(&self, address: &Address<'_>) -> String {
        let (_, own) = address.describe(&self.parameters);
        let shared_with = |other: &Listing| {
            own.iter().zip(&other.segments).take_while(|(a, b)| a.through == b.through).count()
        };
        let latest = self.unproven.iter().rev().take(COMPARED).filter_map(|id| self.listings.get(id));
        let shared = latest.map(shared_with).max().unwrap_or(0);
        let start = address.text.split('/').filter(|segment| !segment.is_empty()).take(shared);
        Vec::from_iter(start.chain(["{}"])).join("/")
    }

    /// Makes a place in the paths a parameter if its values show it to be one, and tells whether it did.
    fn fold(&mut self, depth: usize, before: u64, routes: &mut Routes) -> bool {
        let through_here = || {
            routes.iter().filter_map(|(id, route)| {
                let listing = self.listings.get(&id)?;
                let rest = listing.segments.get(depth..)?;
                let first = rest.first().filter(|first| first.before == before && first.word.is_some())?;
                Some((id, first.through, (!listing.is_unproven).then(|| (rest, route.successes()))))
            })
        };
        let Some(kept) = folding::judge(through_here().filter_map(|(.., proven)| proven)) else {
            return false;
        };
        let folded = through_here().filter(|(_, value, _)| !kept.contains(value)).map(|(id, ..)| id);
        for id in Vec::from_iter(folded) {
            self.retire(id, routes);
        }
        Arc::make_mut(&mut self.parameters).add(before, kept.into_iter());
        true
    }

    /// Gives a folded value that has become busy a route of its own, from its next call.
    fn count_value(&mut self, now: Nanos, id: RouteId, address: &Address<'_>, routes: &mut Routes) {
        let may_be_folded = address.source == Source::Path && !self.parameters.is_empty();
        let value = may_be_folded.then(|| self.parameters.first_value(address)).flatten();
        routes.note_sample(id, value.map(|_| now));
        if let Some((before, through)) = value
            && self.listings.get_mut(&id).is_some_and(|listing| listing.frequent.count(through))
        {
            Arc::make_mut(&mut self.parameters).add(before, [through].into_iter());
        }
    }

    fn least_used_if_full(&mut self, routes: &Routes) -> Option<RouteId> {
        if !routes.is_full() {
            return None;
        }
        let places = (self.hand..self.hand + CANDIDATES).map(|place| 1 + place % (MOST_ROUTES - 1));
        self.hand = (self.hand + CANDIDATES) % MOST_ROUTES;
        let idle = places.map(|place| RouteId(place as u16)).filter(|id| routes.get(*id).is_idle());
        idle.min_by_key(|id| routes.last_used(*id))
    }

    /// Leads no more requests to a route. Its calls run on.
    fn retire(&mut self, id: RouteId, routes: &mut Routes) {
        self.by_key.remove(&routes.take_key(id));
        if self.listings.remove(&id).is_some_and(|listing| listing.is_unproven) {
            self.unproven.retain(|other| *other != id);
        }
    }

    fn forget(&mut self, id: RouteId, routes: &mut Routes) {
        self.retire(id, routes);
        routes.remove(id);
    }
}
