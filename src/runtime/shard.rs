//! One thread's calls of free routes, which need no decision, only counting.
//!
//! They are noted in a journal, and handed in to the engine in batches. The engine's lock is always
//! taken before a shard's.

use std::sync::{Arc, OnceLock};

use slab::Slab;

use super::cpu::CpuWatch;
use super::switches::Switches;
use super::sync::{Mutex, lock};
use crate::engine::{Address, Engine, Grouping, MOST_ROUTES, Parameters, Resolved, Slot, TenantId};
use crate::hash::HashMap;
use crate::local::THREADS;
use crate::outcome::Outcome;
use crate::time::{MILLISECOND, Nanos};

/// A batch is due this long after the last one, or with this many entries.
const BATCH_SPAN: Nanos = MILLISECOND;
const BATCH: usize = 256;
/// While another thread has the engine, a batch may grow to this many.
const LARGEST_BATCH: usize = 4 * BATCH;
/// A shard's running calls grow by no more than this before the engine hears of them.
const MOST_GROWTH: usize = 16;
/// So all shards together have at most this many calls that the engine does not know.
pub(super) const MOST_UNKNOWN: usize = THREADS * MOST_GROWTH;

/// How soon a shard must hand in its batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Due {
    NotYet,
    /// If the engine is free.
    Soon,
    Now,
}

#[derive(Debug)]
pub(super) struct Shards(Box<[OnceLock<Box<Shard>>; THREADS]>);

impl Shards {
    pub(super) fn new() -> Self {
        Self(Box::new([const { OnceLock::new() }; THREADS]))
    }

    #[inline]
    pub(super) fn get(&self, thread: usize) -> &Shard {
        self.0[thread % THREADS].get_or_init(Box::default)
    }

    /// Tells the engine of every call, and sends each shard's next call to it too.
    pub(super) fn collect(&self, engine: &mut Engine) {
        for shard in self.0.iter().filter_map(OnceLock::get) {
            let mut journal = lock(&shard.journal);
            journal.hand_in(engine);
            journal.due = 0;
        }
    }
}

#[derive(Debug, Default)]
#[repr(align(128))] // No two threads write to one pair of cache lines.
pub(super) struct Shard {
    journal: Mutex<Journal>,
    cpu: CpuWatch,
}

#[derive(Debug)]
struct Journal {
    running: Slab<Running>,
    /// By the same numbers, once the engine has heard of each call.
    slots: Vec<Option<Slot>>,
    entries: Vec<Entry>,
    /// Calls begun less calls ended, since the last batch.
    growth: isize,
    due: Nanos,
    routes: HashMap<u64, Resolved>,
    parameters: Arc<Parameters>,
}

#[derive(Debug)]
struct Running {
    resolved: Resolved,
    tenant: Option<TenantId>,
    started: Nanos,
}

#[derive(Clone, Copy, Debug)]
enum Entry {
    Began { call: u32 },
    Ended { call: u32, at: Nanos, outcome: Outcome },
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            running: Slab::with_capacity(BATCH),
            slots: vec![None; BATCH],
            entries: Vec::with_capacity(BATCH + MOST_GROWTH),
            growth: 0,
            due: 0,
            routes: HashMap::default(),
            parameters: Arc::default(),
        }
    }
}

impl Shard {
    #[inline]
    pub(super) fn cpu(&self) -> &CpuWatch {
        &self.cpu
    }

    /// Begins a call if it needs no decision, and gives its number in this shard, and its group.
    #[inline]
    pub(super) fn begin(
        &self,
        now: Nanos,
        address: &Address<'_>,
        tenant: Option<TenantId>,
        switches: &Switches,
    ) -> Option<(u32, Grouping)> {
        let journal = &mut *lock(&self.journal);
        if now >= journal.due
            || journal.growth >= MOST_GROWTH as isize
            || journal.entries.len() >= LARGEST_BATCH
        {
            return None;
        }
        let resolved = *journal
            .routes
            .get(&address.key(&journal.parameters))
            .filter(|resolved| switches.is_free(resolved))?;
        let call = journal.running.insert(Running { resolved, tenant, started: now }) as u32;
        journal.entries.push(Entry::Began { call });
        journal.growth += 1;
        Some((call, resolved.group))
    }

    /// Ends such a call.
    #[inline]
    pub(super) fn end(&self, now: Nanos, call: u32, outcome: Outcome, switches: &Switches) -> Due {
        let journal = &mut *lock(&self.journal);
        journal.entries.push(Entry::Ended { call, at: now, outcome });
        journal.growth -= 1;
        // A call of no length means a paused clock, and a test wants each step to show at once.
        let can_wait = |running: &Running| switches.is_free(&running.resolved) && now > running.started;
        if now >= journal.due || !journal.running.get(call as usize).is_some_and(can_wait) {
            Due::Now
        } else if journal.entries.len() >= BATCH {
            Due::Soon
        } else {
            Due::NotYet
        }
    }

    /// Such a call's slot.
    pub(super) fn slot(&self, engine: &mut Engine, call: u32) -> Option<Slot> {
        let mut journal = lock(&self.journal);
        journal.hand_in(engine);
        *journal.slots.get(call as usize)?
    }

    /// Takes such a call out, to end it under the engine's lock.
    pub(super) fn take(&self, engine: &mut Engine, call: u32) -> Option<Slot> {
        let mut journal = lock(&self.journal);
        journal.hand_in(engine);
        journal.running.try_remove(call as usize)?;
        *journal.slots.get(call as usize)?
    }

    /// Hands in the batch, and begins the next.
    pub(super) fn hand_in(&self, engine: &mut Engine) {
        lock(&self.journal).hand_in(engine);
    }

    /// Lets the next calls of this route begin here, while it is free.
    pub(super) fn learn(&self, resolved: Resolved) {
        let routes = &mut lock(&self.journal).routes;
        if routes.len() >= MOST_ROUTES && !routes.contains_key(&resolved.key) {
            routes.clear();
        }
        if resolved.group != Grouping::Claimed {
            routes.insert(resolved.key, resolved);
        }
    }
}

impl Journal {
    fn hand_in(&mut self, engine: &mut Engine) {
        for entry in &self.entries {
            match *entry {
                Entry::Began { call } => {
                    if self.slots.len() <= call as usize {
                        self.slots.resize(call as usize + 1, None);
                    }
                    if let (Some(running), Some(slot)) =
                        (self.running.get(call as usize), self.slots.get_mut(call as usize))
                    {
                        *slot = Some(engine.began(&running.resolved, running.tenant, running.started));
                    }
                }
                Entry::Ended { call, at, outcome } => {
                    if let (Some(_), Some(Some(slot))) =
                        (self.running.try_remove(call as usize), self.slots.get(call as usize))
                    {
                        engine.ended(slot, outcome, at);
                    }
                }
            }
        }
        if !self.entries.is_empty() {
            engine.handed_in();
        }
        self.entries.clear();
        let view = engine.view();
        (self.growth, self.due) = (0, view.now().saturating_add(BATCH_SPAN));
        if !Arc::ptr_eq(&self.parameters, view.parameters()) {
            self.parameters = view.parameters().clone();
        }
    }
}
