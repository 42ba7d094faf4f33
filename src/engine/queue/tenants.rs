//! One priority's waiters, in a flow for each tenant, served fairly by time used.
//!
//! Each flow has a clock that runs while its calls do, and the flow with the earliest clock goes
//! next. A tenant that has never been served is a *stranger*. All strangers share one clock, so a
//! flood of invented names gets one tenant's share between them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use slab::Slab;

use crate::engine::call::Charge;
use crate::engine::ids::{RouteId, TenantId};
use crate::types::Nanos;

/// How many served tenants are remembered. One that is forgotten is a stranger again.
const REMEMBERED: usize = 4_096;
/// The calls that a flow's costliness covers.
const COST_MEMORY: f64 = 4.0;
/// A tenant that loses less than this share of what another does is not the flood.
const FLOODING: f64 = 0.1;
/// The flow of calls that name no tenant.
const ANONYMOUS: FlowId = 0;

pub(super) type FlowId = usize;
/// A waiter's route, and its number in the order of arrival.
pub(super) type Position = (RouteId, u64);

/// How much a call has to do with the flood that its line sheds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FloodPart {
    /// The call's tenant asks for far less than another does.
    Light,
    /// Calls like it are not being lost.
    Beside,
    /// The call's tenant is losing calls, and so is its route.
    Flood,
}

/// The time that a flow's lost calls would have used, as of a moment.
#[derive(Clone, Copy, Debug, Default)]
struct Losses {
    time: f64,
    at: Nanos,
}

impl Losses {
    fn at(self, now: Nanos, lately: Nanos) -> f64 {
        self.time * (1.0 - now.saturating_sub(self.at) as f64 / lately.max(1) as f64).max(0.0)
    }
}

#[derive(Debug, Default)]
struct Flow {
    tenant: Option<TenantId>,
    /// Each waiter's key.
    waiters: BTreeMap<Position, usize>,
    /// The tenant's routes by their clocks and oldest waiters. Both only grow, so an entry is corrected when it comes first.
    turns: BTreeSet<(u128, u64, RouteId)>,
    /// The number of the call that found the flow empty.
    since: u64,
    losses: Losses,
    clock: u128,
    /// Scales what a call is charged when it starts. The difference is settled when it ends.
    costliness: Option<f64>,
    charged_calls: usize,
    known: bool,
    served_lately: bool,
}

impl Flow {
    /// The number of a route's oldest waiter, in the order of arrival.
    fn oldest(&self, route: RouteId) -> Option<u64> {
        self.waiters.range((route, 0)..=(route, u64::MAX)).next().map(|((_, number), _)| *number)
    }
}

#[derive(Debug)]
pub(super) struct FairQueue {
    flows: Slab<Flow>,
    by_name: HashMap<TenantId, FlowId>,
    remembered: VecDeque<FlowId>,
    /// Known flows with waiters, by clock, and by length.
    turns: BTreeSet<(u128, FlowId)>,
    lengths: BTreeSet<(usize, FlowId)>,
    /// Strangers with waiters, by first arrival, and by length.
    stranger_turns: BTreeSet<(u64, FlowId)>,
    stranger_lengths: BTreeSet<(usize, FlowId)>,
    stranger_calls: usize,
    stranger_clock: u128,
    stranger_losses: Losses,
    /// The losses of the flow that loses most.
    most_losses: Losses,
    /// The clock of the flow served last. No flow saves up time from before it.
    clock: u128,
    len: usize,
}

impl Default for FairQueue {
    fn default() -> Self {
        Self {
            flows: Slab::from_iter([(ANONYMOUS, Flow { known: true, ..Flow::default() })]),
            by_name: HashMap::default(),
            remembered: VecDeque::new(),
            turns: BTreeSet::new(),
            lengths: BTreeSet::new(),
            stranger_turns: BTreeSet::new(),
            stranger_lengths: BTreeSet::new(),
            stranger_calls: 0,
            stranger_clock: 0,
            stranger_losses: Losses::default(),
            most_losses: Losses::default(),
            clock: 0,
            len: 0,
        }
    }
}

impl FairQueue {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn find(&self, tenant: Option<TenantId>) -> Option<FlowId> {
        tenant.map_or(Some(ANONYMOUS), |tenant| self.by_name.get(&tenant).copied())
    }

    /// Adds a waiter, and gives its flow. `is_regular` says that the tenant has been served before, here or elsewhere.
    pub(super) fn push(
        &mut self,
        tenant: Option<TenantId>,
        is_regular: bool,
        position: Position,
        key: usize,
    ) -> FlowId {
        let id = self.flow_for(tenant);
        let clock = self.clock;
        self.stranger_clock = self.stranger_clock.max(clock);
        self.edit(id, |flow| {
            if flow.waiters.is_empty() {
                flow.clock = flow.clock.max(clock);
                flow.since = position.1;
            }
            flow.waiters.insert(position, key);
            if flow.oldest(position.0) == Some(position.1) {
                flow.turns.insert((0, 0, position.0));
            }
        });
        if is_regular {
            self.remember(id);
        }
        id
    }

    /// The routes that a flow has waiters for.
    pub(super) fn routes(&self, id: FlowId) -> impl Iterator<Item = RouteId> {
        let after = move |position: Position| Some(self.flows.get(id)?.waiters.range(position..).next()?.0.0);
        std::iter::successors(after((RouteId(0), 0)), move |route| after((*route, u64::MAX)))
    }

    /// The key of a flow's newest or oldest waiter for a route.
    pub(super) fn end(&self, id: FlowId, route: RouteId, newest: bool) -> Option<usize> {
        let mut waiters = self.flows.get(id)?.waiters.range((route, 0)..=(route, u64::MAX));
        if newest { waiters.next_back() } else { waiters.next() }.map(|(_, key)| *key)
    }

    /// The flow's route with the earliest `clock`, and among those with the oldest waiter.
    pub(super) fn route_in_turn(&mut self, id: FlowId, clock: impl Fn(RouteId) -> u128) -> Option<RouteId> {
        let flow = self.flows.get_mut(id)?;
        loop {
            let first @ (.., route) = *flow.turns.first()?;
            let present = flow.oldest(route).map(|oldest| (clock(route), oldest, route));
            if present == Some(first) {
                return Some(route);
            }
            flow.turns.pop_first();
            if let Some(present) = present {
                flow.turns.insert(present);
            }
        }
    }

    pub(super) fn remove(&mut self, id: FlowId, position: Position) {
        self.edit(id, |flow| flow.waiters.remove(&position));
        self.forget_if_idle(id);
    }

    /// Counts a lost call of `usual` length. Losses fade over the span `lately`.
    pub(super) fn lost(&mut self, now: Nanos, tenant: Option<TenantId>, usual: Nanos, lately: Nanos) {
        let flow = self.find(tenant).and_then(|id| self.flows.get_mut(id)).filter(|flow| flow.known);
        let (costliness, losses) =
            flow.map_or((None, &mut self.stranger_losses), |flow| (flow.costliness, &mut flow.losses));
        *losses = Losses {
            at: now,
            time: losses.at(now, lately) + usual.max(1) as f64 * costliness.unwrap_or(1.0),
        };
        if losses.time >= self.most_losses.at(now, lately) {
            self.most_losses = *losses;
        }
    }

    /// A tenant's part in a flood, by the time that its lost and waiting calls would have used. With no `usual` length
    /// of a call, costs cannot be told, and any known tenant that does not wait alone may be light.
    pub(super) fn part(
        &self,
        now: Nanos,
        id: Option<FlowId>,
        usual: Option<Nanos>,
        lately: Nanos,
    ) -> FloodPart {
        const COMPARED: usize = 4;
        let known = id.and_then(|id| self.flows.get(id)).filter(|flow| flow.known);
        let lost = known.map_or(self.stranger_losses, |flow| flow.losses).at(now, lately);
        let most_lost = self.most_losses.at(now, lately);
        let is_losing = lost > 0.0 && lost >= FLOODING * most_lost;
        let is_light = |usual: Nanos| {
            let work = |id: Option<FlowId>| self.weight(id) as f64 * id.map_or(1.0, |id| self.costliness(id));
            let longest = self.lengths.iter().rev().take(COMPARED).map(|(_, id)| Some(*id)).chain([None]);
            !is_losing && 2.0 * work(id) < longest.map(work).fold(most_lost / usual as f64, f64::max)
        };
        if known.is_some() && usual.map_or(self.waiting(id) < self.len, is_light) {
            FloodPart::Light
        } else if is_losing {
            FloodPart::Flood
        } else {
            FloodPart::Beside
        }
    }

    /// The flow whose turn it is.
    pub(super) fn in_turn(&self, newest_stranger: bool) -> Option<FlowId> {
        let stranger = if newest_stranger { self.stranger_turns.last() } else { self.stranger_turns.first() };
        let known =
            self.turns.first().filter(|(clock, _)| stranger.is_none() || *clock < self.stranger_clock);
        known.map(|(_, id)| *id).or(stranger.map(|(_, id)| *id))
    }

    /// Takes a waiter out to run, and charges its flow `amount`. Tells whether it was a stranger's.
    pub(super) fn serve(&mut self, id: FlowId, position: Position, amount: Nanos) -> bool {
        let (stranger_clock, as_stranger) = (self.stranger_clock, !self.is_known(Some(id)));
        let began = self.edit(id, |flow| {
            flow.waiters.remove(&position);
            let began = if as_stranger { stranger_clock } else { flow.clock };
            flow.clock = began + u128::from(amount);
            flow.charged_calls += 1;
            flow.served_lately = true;
            began
        });
        self.clock = self.clock.max(began.unwrap_or(0));
        if as_stranger {
            self.stranger_clock += u128::from(amount);
            self.remember(id);
        }
        as_stranger
    }

    /// How many times its routes' usual latency the flow's calls have taken lately.
    pub(super) fn costliness(&self, id: FlowId) -> f64 {
        self.flows.get(id).and_then(|flow| flow.costliness).unwrap_or(1.0)
    }

    /// Replaces a charge with the time used, if that is known.
    pub(super) fn settle(&mut self, charge: &Charge, used: Option<Nanos>) {
        let used = used.map_or(charge.amount, |used| (used as f64 * charge.scale) as Nanos).max(1);
        let corrected = |clock: u128| (clock + u128::from(used)).saturating_sub(charge.amount.into());
        self.edit(charge.flow, |flow| {
            flow.clock = corrected(flow.clock);
            let (before, latest) =
                (flow.costliness.unwrap_or(1.0), used as f64 / charge.scale / charge.usual as f64);
            flow.costliness = Some(before + (latest - before) / COST_MEMORY);
            flow.charged_calls = flow.charged_calls.saturating_sub(1);
        });
        if charge.as_stranger {
            self.stranger_clock = corrected(self.stranger_clock);
        }
        self.forget_if_idle(charge.flow);
    }

    /// The flow that holds most of the queue, with all strangers counted as one.
    pub(super) fn heaviest(&self) -> Option<FlowId> {
        let known = self.lengths.last().filter(|(len, _)| *len >= self.stranger_calls);
        known.or(self.stranger_lengths.last()).map(|(_, id)| *id)
    }

    /// The flow that should give up a place to a new call of flow `id`, if any holds more.
    pub(super) fn heavier_than(&self, id: Option<FlowId>) -> Option<FlowId> {
        let heaviest = self.heaviest()?;
        let heavier = if self.is_known(Some(heaviest)) || self.is_known(id) {
            self.weight(Some(heaviest)) > self.weight(id) + 1
        } else {
            self.waiting(Some(heaviest)) > self.waiting(id) + 1
        };
        heavier.then_some(heaviest)
    }

    fn is_known(&self, id: Option<FlowId>) -> bool {
        id.and_then(|id| self.flows.get(id)).is_some_and(|flow| flow.known)
    }

    pub(super) fn waiting(&self, id: Option<FlowId>) -> usize {
        id.and_then(|id| self.flows.get(id)).map_or(0, |flow| flow.waiters.len())
    }

    fn weight(&self, id: Option<FlowId>) -> usize {
        if self.is_known(id) { self.waiting(id) } else { self.stranger_calls }
    }

    fn flow_for(&mut self, tenant: Option<TenantId>) -> FlowId {
        self.find(tenant).unwrap_or_else(|| {
            let id = self.flows.insert(Flow { tenant, ..Flow::default() });
            if let Some(tenant) = tenant {
                self.by_name.insert(tenant, id);
            }
            id
        })
    }

    /// Makes a flow known. The one forgotten for it is the first that was not served again lately.
    fn remember(&mut self, id: FlowId) {
        const SECOND_CHANCES: usize = 8;
        if self.is_known(Some(id)) {
            return;
        }
        self.edit(id, |flow| {
            flow.known = true;
            flow.served_lately = false;
        });
        let mut spared = 0;
        while self.remembered.len() >= REMEMBERED
            && let Some(oldest) = self.remembered.pop_front()
        {
            let spare = spared < SECOND_CHANCES;
            self.edit(oldest, |flow| flow.known = std::mem::take(&mut flow.served_lately) && spare);
            if self.is_known(Some(oldest)) {
                self.remembered.push_back(oldest);
                spared += 1;
            }
            self.forget_if_idle(oldest);
        }
        self.remembered.push_back(id);
    }

    fn forget_if_idle(&mut self, id: FlowId) {
        // An emptied map keeps its first node, which thousands of remembered tenants would add up.
        if let Some(flow) = self.flows.get_mut(id).filter(|flow| id != ANONYMOUS && flow.waiters.is_empty()) {
            flow.waiters = BTreeMap::new();
            flow.turns = BTreeSet::new();
        }
        let idle = |flow: &Flow| !flow.known && flow.waiters.is_empty() && flow.charged_calls == 0;
        if self.flows.get(id).is_some_and(idle)
            && let Some(tenant) = self.flows.try_remove(id).and_then(|flow| flow.tenant)
        {
            self.by_name.remove(&tenant);
        }
    }

    /// Changes a flow, and keeps every index and count in step with it.
    fn edit<T>(&mut self, id: FlowId, change: impl FnOnce(&mut Flow) -> T) -> Option<T> {
        self.index(id, false);
        let result = self.flows.get_mut(id).map(change);
        self.index(id, true);
        result
    }

    fn index(&mut self, id: FlowId, listed: bool) {
        fn list<K: Ord>(set: &mut BTreeSet<K>, key: K, listed: bool) -> bool {
            if listed { set.insert(key) } else { set.remove(&key) }
        }
        let Some(flow) = self.flows.get(id).filter(|flow| !flow.waiters.is_empty()) else { return };
        let len = flow.waiters.len();
        let count = |total: usize| if listed { total + len } else { total - len };
        self.len = count(self.len);
        if flow.known {
            list(&mut self.turns, (flow.clock, id), listed);
            list(&mut self.lengths, (len, id), listed);
        } else {
            self.stranger_calls = count(self.stranger_calls);
            list(&mut self.stranger_turns, (flow.since, id), listed);
            list(&mut self.stranger_lengths, (len, id), listed);
        }
    }
}
