//! What a shard notes of its calls, until it hands them in to the engine.
//!
//! A *sample* is a call that the engine hears of by itself, and learns from. Every call of a quiet
//! route is one. A busy route's other calls in a batch make one *cohort*, which is only added up.

use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use crate::engine::{Address, Ending, Engine, Grouping, MOST_ROUTES, Parameters, Resolved, Slot, TenantId};
use crate::mechanisms::Sums;
use crate::words::{Nanos, Outcome};

/// Calls of one route that began in one batch, and hold their cursors in one bucket.
#[derive(Debug)]
struct Cohort {
    resolved: Resolved,
    started: Nanos,
    is_sample: bool,
    /// Its calls that run, and those that have succeeded in this batch.
    running: u32,
    successes: Sums,
    /// Set once the engine has heard of it.
    slot: Option<Slot>,
}

/// A call that has begun in a journal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Noted {
    pub(super) cohort: u32,
    pub(super) group: Grouping,
    pub(super) is_sample: bool,
}

/// What this shard knows of a route.
#[derive(Debug)]
struct Known {
    resolved: Resolved,
    /// The fewest calls between two samples, and those left until the next.
    gap: u32,
    unsampled: u32,
    /// The batch of its last call, and its calls and its cohort in that batch.
    batch: u64,
    calls: u32,
    cohort: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
enum Entry {
    Began { sample: u32 },
    Ended { sample: u32, at: Nanos, ending: Ending },
    Served(TenantId),
}

#[derive(Debug)]
pub(super) struct Journal {
    cohorts: Slab<Cohort>,
    /// The cohorts that have changed in this batch, but for samples.
    changed: Vec<u32>,
    entries: Vec<Entry>,
    batch: u64,
    last_tenant: Option<TenantId>,
    routes: HashMap<u64, Known>,
    parameters: Arc<Parameters>,
}

impl Known {
    /// A burst is denser than the route's rate says, so its samples thin out as the batch fills.
    #[inline]
    fn next_gap(&self) -> u32 {
        if self.gap == 0 { 0 } else { self.gap + self.calls / 2 }
    }
}

impl Cohort {
    fn new(resolved: Resolved, started: Nanos, is_sample: bool) -> Self {
        Self { resolved, started, is_sample, running: 1, successes: Sums::default(), slot: None }
    }

    fn has_changed(&self) -> bool {
        self.slot.is_none() || self.successes.count() > 0
    }

    fn slot_of(&self, started: Nanos) -> Option<Slot> {
        self.slot.map(|slot| slot.begun_at(started))
    }
}

impl Journal {
    /// With room for a batch of `len`.
    pub(super) fn new(len: usize) -> Self {
        Self {
            cohorts: Slab::with_capacity(len),
            changed: Vec::with_capacity(len),
            entries: Vec::with_capacity(2 * len),
            batch: 0,
            last_tenant: None,
            routes: HashMap::default(),
            parameters: Arc::default(),
        }
    }

    /// The steps that the engine will take for this batch.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len() + self.changed.len()
    }

    /// Lets the next calls of this route begin here.
    pub(super) fn learn(&mut self, resolved: Resolved) {
        if self.routes.len() >= MOST_ROUTES && !self.routes.contains_key(&resolved.key) {
            self.routes.clear();
        }
        if resolved.group != Grouping::Claimed {
            let known = Known { resolved, gap: 0, unsampled: 0, batch: self.batch, calls: 0, cohort: None };
            self.routes.entry(resolved.key).and_modify(|known| known.resolved = resolved).or_insert(known);
        }
    }

    /// Begins a call if its route is known and free.
    #[inline]
    pub(super) fn begin(
        &mut self,
        now: Nanos,
        address: &Address<'_>,
        is_free: impl FnOnce(&Resolved) -> bool,
    ) -> Option<Noted> {
        let known = self.routes.get_mut(&address.key(&self.parameters))?;
        if !is_free(&known.resolved) {
            return None;
        }
        if std::mem::replace(&mut known.batch, self.batch) != self.batch {
            (known.unsampled, known.calls, known.cohort) = (0, 0, None);
        }
        let is_sample = known.unsampled == 0;
        known.calls += 1;
        known.unsampled = if is_sample { known.next_gap() } else { known.unsampled - 1 };
        let group = known.resolved.group;
        if let Some(number) = known.cohort.filter(|_| !is_sample) {
            self.cohorts.get_mut(number as usize)?.running += 1;
            return Some(Noted { cohort: number, group, is_sample });
        }
        let number = self.cohorts.insert(Cohort::new(known.resolved, now, is_sample)) as u32;
        if is_sample {
            self.entries.push(Entry::Began { sample: number });
        } else {
            self.changed.push(*known.cohort.insert(number));
        }
        Some(Noted { cohort: number, group, is_sample })
    }

    #[inline]
    pub(super) fn serve(&mut self, tenant: TenantId) {
        if self.last_tenant.replace(tenant) != Some(tenant) {
            self.entries.push(Entry::Served(tenant));
        }
    }

    /// Ends a call, and tells whether its route is still free.
    #[inline]
    pub(super) fn end(
        &mut self,
        number: u32,
        (started, now): (Nanos, Nanos),
        ending: Ending,
        is_free: impl FnOnce(&Resolved) -> bool,
    ) -> bool {
        let Some(cohort) = self.cohorts.get_mut(number as usize) else { return false };
        let is_free = is_free(&cohort.resolved);
        if cohort.is_sample || ending.outcome != Outcome::Success || !is_free {
            let ended =
                self.single_out(number, started).map(|sample| Entry::Ended { sample, at: now, ending });
            self.entries.extend(ended);
        } else {
            if !cohort.has_changed() {
                self.changed.push(number);
            }
            cohort.running -= 1;
            cohort.successes.add(now.saturating_sub(started));
        }
        is_free
    }

    /// The slot of a call that has been handed in.
    pub(super) fn slot(&self, number: u32, started: Nanos) -> Option<Slot> {
        self.cohorts.get(number as usize)?.slot_of(started)
    }

    /// The same, and the call is no longer the journal's to end.
    pub(super) fn take(&mut self, number: u32, started: Nanos) -> Option<Slot> {
        let sample = self.single_out(number, started)?;
        self.cohorts.try_remove(sample as usize)?.slot
    }

    /// Tells the engine of the batch, and begins the next.
    pub(super) fn hand_in(&mut self, engine: &mut Engine) {
        if self.len() > 0 {
            // Cohorts first, so that each sample finds the calls in flight that were beside it.
            self.hand_in_cohorts(engine);
            self.hand_in_entries(engine);
            engine.handed_in();
            (self.batch, self.last_tenant) = (self.batch + 1, None);
        }
        if !Arc::ptr_eq(&self.parameters, engine.parameters()) {
            self.parameters = engine.parameters().clone();
        }
    }

    /// Makes a sample of a call, unless it is one.
    #[inline(never)]
    fn single_out(&mut self, number: u32, started: Nanos) -> Option<u32> {
        let cohort = self.cohorts.get_mut(number as usize)?;
        if cohort.is_sample {
            return Some(number);
        }
        cohort.running -= 1;
        let (slot, resolved) = (cohort.slot_of(started), cohort.resolved);
        if cohort.running == 0 && !cohort.has_changed() {
            self.cohorts.try_remove(number as usize);
        }
        let sample = self.cohorts.insert(Cohort { slot, ..Cohort::new(resolved, started, true) }) as u32;
        self.entries.extend(slot.is_none().then_some(Entry::Began { sample }));
        Some(sample)
    }

    fn hand_in_cohorts(&mut self, engine: &mut Engine) {
        for number in &self.changed {
            let Some(cohort) = self.cohorts.get_mut(*number as usize) else { continue };
            let calls = cohort.running + cohort.successes.count() as u32;
            if cohort.slot.is_none() && calls > 0 {
                cohort.slot = Some(engine.traffic.admit_free(&cohort.resolved, cohort.started, calls));
            }
        }
        for number in self.changed.drain(..) {
            let Some(cohort) = self.cohorts.get_mut(number as usize) else { continue };
            let successes = std::mem::take(&mut cohort.successes);
            cohort.slot.filter(|_| successes.count() > 0).inspect(|slot| engine.succeeded(slot, successes));
            if cohort.running == 0 {
                self.cohorts.try_remove(number as usize);
            }
        }
    }

    fn hand_in_entries(&mut self, engine: &mut Engine) {
        for entry in self.entries.drain(..) {
            match entry {
                Entry::Began { sample } => {
                    let Some(sample) = self.cohorts.get_mut(sample as usize) else { continue };
                    sample.slot = Some(engine.traffic.admit_free(&sample.resolved, sample.started, 1));
                }
                Entry::Ended { sample, at, ending } => {
                    let Some(Cohort { slot: Some(slot), resolved, .. }) =
                        self.cohorts.try_remove(sample as usize)
                    else {
                        continue;
                    };
                    engine.finish(&slot, &ending, at);
                    let gap = engine.sample_gap(resolved.route);
                    self.routes.get_mut(&resolved.key).into_iter().for_each(|known| known.gap = gap);
                }
                Entry::Served(tenant) => engine.served_at_once(tenant),
            }
        }
    }
}
