//! From a request to its route, which may be new, and the folding of paths that hold ids.

use std::sync::Arc;

use super::{MOST_ROUTES, RouteRecord, Routes};
use crate::config::IssConfig;
use crate::engine::ids::RouteId;
use crate::engine::routes::folding::{self, Frequent};
use crate::engine::routes::naming::{Address, Source};
use crate::engine::routes::route::Route;
use crate::types::Nanos;

/// The most routes for paths that a client has sent and that have yet to succeed.
const MOST_UNPROVEN: usize = 256;
/// While all of those are busy, there is room for this many routes that stand for paths with a common start.
const MOST_STAND_INS: usize = 16;
/// The start that a flood's paths share is found by comparing a path with this many of the latest.
const COMPARED: usize = 8;

impl Routes {
    /// Finds or makes the route of a request, and gives its key too.
    fn resolve(&mut self, now: Nanos, address: &Address<'_>, config: &IssConfig) -> (RouteId, u64) {
        let (id, key) = self.resolve_within(now, address, MOST_UNPROVEN, config);
        if id != RouteId::OVERFLOW || address.source != Source::Path {
            return (id, key);
        }
        // A flood of new paths may drown the service before enough succeed to show their parameter.
        let stand_in = Address { text: &self.stand_in_for(address), ..*address };
        self.resolve_within(now, &stand_in, MOST_UNPROVEN + MOST_STAND_INS, config)
    }

    /// The start that a path shares with the latest new paths, and then a parameter.
    fn stand_in_for(&self, address: &Address<'_>) -> String {
        let (_, own) = address.describe(&self.parameters);
        let shared_with = |id: &RouteId| {
            own.iter().zip(&self.entry(*id).segments).take_while(|(a, b)| a.through == b.through).count()
        };
        let shared = self.unproven.iter().rev().take(COMPARED).map(shared_with).max().unwrap_or(0);
        let start = address.text.split('/').filter(|segment| !segment.is_empty()).take(shared);
        Vec::from_iter(start.chain(["{}"])).join("/")
    }

    fn resolve_within(
        &mut self,
        now: Nanos,
        address: &Address<'_>,
        most_unproven: usize,
        config: &IssConfig,
    ) -> (RouteId, u64) {
        let key = address.key(&self.parameters);
        if let Some(id) = self.by_key.get(&key).copied() {
            self.count_value(now, id, address);
            return (self.confirm(now, id, key), key);
        }
        let is_unproven = address.source != Source::Named;
        if is_unproven && self.unproven.len() >= most_unproven {
            self.forget_an_unproven_one();
        } else if self.entries.len() >= MOST_ROUTES {
            self.forget_the_least_used();
        }
        if is_unproven && self.unproven.len() >= most_unproven || self.entries.len() >= MOST_ROUTES {
            return (RouteId::OVERFLOW, key);
        }
        let id = self.insert(now, key, address, config);
        self.by_key.insert(key, id);
        self.apply_prior(id);
        self.apply_shedding(id);
        if is_unproven {
            self.unproven.push_back(id);
        }
        if let Some(until) = self.host_paused_until(now, address.host_key()) {
            self.edit(id, |route| route.pause(now, until));
        }
        (id, key)
    }

    /// Finds or makes the route of a request that the rule with this key matches. All calls of a route have
    /// one rule, so those that a narrower pattern picks out get a route of their own, named by it.
    pub(crate) fn resolve_under(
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

    pub(super) fn insert(
        &mut self,
        now: Nanos,
        key: u64,
        address: &Address<'_>,
        config: &IssConfig,
    ) -> RouteId {
        let (name, segments) = address.describe(&self.parameters);
        let index = self.entries.insert(RouteRecord {
            route: Route::new(now, config),
            key,
            host: address.host_key(),
            name: name.into(),
            claimed_name: (address.source == Source::Method)
                .then(|| Address { source: Source::Named, ..*address }.describe(&self.parameters).0.into()),
            segments,
            frequent: Frequent::default(),
            sampled: None,
            last_used: now,
            source: address.source,
            may_adopt: true,
            is_unproven: address.source != Source::Named,
            is_counted: false,
            folded: now,
        });
        self.totals.count(&self.entries[index].route, usize::wrapping_add);
        RouteId(index as u16)
    }

    /// A hint covers a route that has never been called only if none of its host's is succeeding.
    fn host_paused_until(&self, now: Nanos, host: u64) -> Option<Nanos> {
        let routes =
            || self.entries.iter().filter(|(_, entry)| entry.host == host).map(|(_, entry)| &entry.route);
        routes()
            .filter_map(|route| route.pushback.pause_ends(now))
            .max()
            .filter(|_| !routes().any(|route| route.pushback.is_succeeding()))
    }

    /// Notes a success, which shows that the route is real, and may show a parameter in its path.
    #[inline]
    pub(crate) fn prove(&mut self, id: RouteId, is_grpc: bool) {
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

    /// Makes a place in the paths a parameter if its values show it to be one, and tells whether it did.
    fn fold(&mut self, depth: usize, before: u64) -> bool {
        let from_there = |entry: &RouteRecord| {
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
    fn count_value(&mut self, now: Nanos, id: RouteId, address: &Address<'_>) {
        let Some(entry) = self.entries.get_mut(id.0.into()) else { return };
        let may_be_folded = address.source == Source::Path && !self.parameters.is_empty();
        let value = may_be_folded.then(|| self.parameters.first_value(address)).flatten();
        entry.sampled = value.map(|_| now);
        if let Some((before, through)) = value.filter(|(_, through)| entry.frequent.count(*through)) {
            Arc::make_mut(&mut self.parameters).add(before, [through].into_iter());
        }
    }
}
