//! One thread's calls of free routes, which need no decision, only counting.
//!
//! They are noted in a journal, and handed in to the engine in batches. The engine's lock is always
//! taken before a shard's.

use std::sync::OnceLock;

use super::cpu::CpuWatch;
use super::journal::{Journal, Noted};
use super::local::THREADS;
use super::switches::Switches;
use super::sync::{Mutex, lock};
use crate::engine::{Address, Ending, Engine, Resolved, Slot, TenantId};
use crate::words::{MILLISECOND, Nanos};

/// A batch is due this long after the last one, or when the engine would take this many steps for it.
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
            let mut batch = lock(&shard.batch);
            batch.hand_in(engine);
            batch.due = 0;
        }
    }
}

#[derive(Debug, Default)]
#[repr(align(128))] // No two threads write to one pair of cache lines.
pub(super) struct Shard {
    batch: Mutex<Batch>,
    cpu: CpuWatch,
}

#[derive(Debug)]
struct Batch {
    journal: Journal,
    /// Calls begun less calls ended.
    growth: isize,
    due: Nanos,
}

impl Default for Batch {
    fn default() -> Self {
        Self { journal: Journal::new(BATCH), growth: 0, due: 0 }
    }
}

impl Batch {
    fn hand_in(&mut self, engine: &mut Engine) -> &mut Journal {
        self.journal.hand_in(engine);
        (self.growth, self.due) = (0, engine.now().saturating_add(BATCH_SPAN));
        &mut self.journal
    }
}

impl Shard {
    #[inline]
    pub(super) fn cpu(&self) -> &CpuWatch {
        &self.cpu
    }

    /// Begins a call if it needs no decision.
    #[inline]
    pub(super) fn begin(
        &self,
        now: Nanos,
        address: &Address<'_>,
        tenant: Option<TenantId>,
        switches: &Switches,
    ) -> Option<Noted> {
        let Batch { journal, growth, due } = &mut *lock(&self.batch);
        if now >= *due || *growth >= MOST_GROWTH as isize || journal.len() >= LARGEST_BATCH {
            return None;
        }
        let begun = journal.begin(now, address, |route| switches.is_free(route))?;
        tenant.inspect(|tenant| journal.serve(*tenant));
        *growth += 1;
        Some(begun)
    }

    /// Ends such a call, which ran from `started` until `now`.
    #[inline]
    pub(super) fn end(
        &self,
        cohort: u32,
        (started, now): (Nanos, Nanos),
        ending: Ending,
        switches: &Switches,
    ) -> Due {
        let Batch { journal, growth, due } = &mut *lock(&self.batch);
        let is_free = journal.end(cohort, (started, now), ending, |route| switches.is_free(route));
        *growth -= 1;
        // A call of no length means a paused clock, and a test wants each step to show at once.
        if now >= *due || !is_free || now <= started {
            Due::Now
        } else if journal.len() >= BATCH {
            Due::Soon
        } else {
            Due::NotYet
        }
    }

    /// Such a call's slot.
    pub(super) fn slot(&self, engine: &mut Engine, cohort: u32, started: Nanos) -> Option<Slot> {
        lock(&self.batch).hand_in(engine).slot(cohort, started)
    }

    /// Takes such a call out, to end it under the engine's lock.
    pub(super) fn take(&self, engine: &mut Engine, cohort: u32, started: Nanos) -> Option<Slot> {
        lock(&self.batch).hand_in(engine).take(cohort, started)
    }

    /// Hands in the batch, and begins the next.
    pub(super) fn hand_in(&self, engine: &mut Engine) {
        lock(&self.batch).hand_in(engine);
    }

    /// Lets the next calls of this route begin here, while it is free.
    pub(super) fn learn(&self, resolved: Resolved) {
        lock(&self.batch).journal.learn(resolved);
    }
}
