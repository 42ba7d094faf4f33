//! One priority's waiters, in a flow for each tenant, served fairly by time used.
//!
//! Each flow has a clock that runs while its calls do, and the flow with the earliest clock goes
//! next. A tenant that has never been served is a *stranger*. All strangers share one clock, so a
//! flood of invented names gets one tenant's share between them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use slab::Slab;

use super::Waiter;
use crate::class::Tenant;
use crate::time::Nanos;

/// How many served tenants are remembered. One that is forgotten is a stranger again.
const REMEMBERED: usize = 4_096;
/// The flow of calls that name no tenant.
const ANONYMOUS: FlowId = 0;

pub(super) type FlowId = usize;

#[derive(Debug, Default)]
struct Flow {
    tenant: Option<Tenant>,
    /// By serial number, which is the order of arrival.
    waiters: BTreeMap<u64, Waiter>,
    clock: u128,
    /// What a call is charged when it starts. The difference is settled when it ends.
    cost: Option<Nanos>,
    charged_calls: usize,
    known: bool,
    served_lately: bool,
}

/// What a running call was charged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Charge {
    flow: FlowId,
    amount: Nanos,
    as_stranger: bool,
}

#[derive(Debug)]
pub(super) struct Tenants {
    flows: Slab<Flow>,
    by_name: HashMap<Tenant, FlowId>,
    remembered: VecDeque<FlowId>,
    /// Known flows with waiters, by clock, and by length.
    turns: BTreeSet<(u128, FlowId)>,
    lengths: BTreeSet<(usize, FlowId)>,
    /// Strangers with waiters, by first arrival, and by length.
    stranger_turns: BTreeSet<(u64, FlowId)>,
    stranger_lengths: BTreeSet<(usize, FlowId)>,
    stranger_calls: usize,
    stranger_clock: u128,
    /// The clock of the flow served last. No flow saves up time from before it.
    clock: u128,
    len: usize,
}

impl Default for Tenants {
    fn default() -> Self {
        Self {
            flows: Slab::from_iter([(ANONYMOUS, Flow { known: true, ..Flow::default() })]),
            by_name: HashMap::new(),
            remembered: VecDeque::new(),
            turns: BTreeSet::new(),
            lengths: BTreeSet::new(),
            stranger_turns: BTreeSet::new(),
            stranger_lengths: BTreeSet::new(),
            stranger_calls: 0,
            stranger_clock: 0,
            clock: 0,
            len: 0,
        }
    }
}

impl Tenants {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn find(&self, tenant: Option<&Tenant>) -> Option<FlowId> {
        tenant.map_or(Some(ANONYMOUS), |tenant| self.by_name.get(tenant).copied())
    }

    /// Notes that a tenant was served without waiting.
    pub(super) fn served_at_once(&mut self, tenant: &Tenant) {
        let id = self.flow_for(Some(tenant));
        self.edit(id, |flow| flow.served_lately = true);
        self.remember(id);
    }

    pub(super) fn push(&mut self, tenant: Option<&Tenant>, serial: u64, waiter: Waiter) -> FlowId {
        let id = self.flow_for(tenant);
        let clock = self.clock;
        self.stranger_clock = self.stranger_clock.max(clock);
        self.edit(id, |flow| {
            flow.clock = flow.clock.max(clock);
            flow.waiters.insert(serial, waiter)
        });
        id
    }

    pub(super) fn get(&self, id: FlowId, serial: u64) -> Option<&Waiter> {
        self.flows.get(id)?.waiters.get(&serial)
    }

    /// The newest or the oldest waiter of a flow, with its serial number.
    pub(super) fn end(&self, id: FlowId, newest: bool) -> Option<(u64, &Waiter)> {
        let waiters = &self.flows.get(id)?.waiters;
        let end = if newest { waiters.last_key_value() } else { waiters.first_key_value() };
        end.map(|(serial, waiter)| (*serial, waiter))
    }

    pub(super) fn remove(&mut self, id: FlowId, serial: u64) -> Option<Waiter> {
        let waiter = self.edit(id, |flow| flow.waiters.remove(&serial))?;
        self.forget_if_idle(id);
        waiter
    }

    /// The flow whose turn it is.
    pub(super) fn next(&self, newest_stranger: bool) -> Option<FlowId> {
        let stranger = if newest_stranger { self.stranger_turns.last() } else { self.stranger_turns.first() };
        match (self.turns.first(), stranger) {
            (Some((clock, id)), Some(_)) if *clock < self.stranger_clock => Some(*id),
            (_, Some((_, id))) => Some(*id),
            (known, None) => known.map(|(_, id)| *id),
        }
    }

    /// Takes a waiter out to run, and charges its flow. `usual` is the cost of an unknown call.
    pub(super) fn serve(&mut self, id: FlowId, serial: u64, usual: Nanos) -> Option<(Waiter, Charge)> {
        let stranger_clock = self.stranger_clock;
        let (waiter, charge, began) = self.edit(id, |flow| {
            let waiter = flow.waiters.remove(&serial)?;
            let charge =
                Charge { flow: id, amount: flow.cost.unwrap_or(usual).max(1), as_stranger: !flow.known };
            let began = if flow.known { flow.clock } else { stranger_clock };
            flow.clock = began + u128::from(charge.amount);
            (flow.charged_calls, flow.served_lately) = (flow.charged_calls + 1, true);
            Some((waiter, charge, began))
        })??;
        self.clock = self.clock.max(began);
        if charge.as_stranger {
            self.stranger_clock += u128::from(charge.amount);
            self.remember(id);
        }
        Some((waiter, charge))
    }

    /// Replaces a charge with the time used, if that is known.
    pub(super) fn settle(&mut self, charge: Charge, used: Option<Nanos>) {
        let used = used.unwrap_or(charge.amount).max(1);
        let corrected = |clock: u128| (clock + u128::from(used)).saturating_sub(charge.amount.into());
        self.edit(charge.flow, |flow| {
            flow.clock = corrected(flow.clock);
            flow.cost = Some(flow.cost.map_or(used, |cost| cost - cost / 4 + used / 4));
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

    /// How many times more the heaviest flow holds than flow `id` will with one more call.
    pub(super) fn lightness(&self, id: Option<FlowId>) -> usize {
        self.weight(self.heaviest()) / (self.weight(id) + 1)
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

    fn flow_for(&mut self, tenant: Option<&Tenant>) -> FlowId {
        self.find(tenant).unwrap_or_else(|| {
            let id = self.flows.insert(Flow { tenant: tenant.cloned(), ..Flow::default() });
            self.by_name.extend(tenant.map(|tenant| (tenant.clone(), id)));
            id
        })
    }

    /// Makes a flow known. The one forgotten for it is the first that was not served again lately.
    fn remember(&mut self, id: FlowId) {
        const SECOND_CHANCES: usize = 8;
        if self.is_known(Some(id)) {
            return;
        }
        self.edit(id, |flow| (flow.known, flow.served_lately) = (true, false));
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
        let Some(flow) = self.flows.get(id) else { return };
        let Some((first, _)) = flow.waiters.first_key_value() else { return };
        let len = flow.waiters.len();
        let count = |total: usize| if listed { total + len } else { total - len };
        self.len = count(self.len);
        if flow.known {
            list(&mut self.turns, (flow.clock, id), listed);
            list(&mut self.lengths, (len, id), listed);
        } else {
            self.stranger_calls = count(self.stranger_calls);
            list(&mut self.stranger_turns, (*first, id), listed);
            list(&mut self.stranger_lengths, (len, id), listed);
        }
    }
}
