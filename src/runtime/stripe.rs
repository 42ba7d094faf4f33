//! The healthy path: calls that need no decision are only counted, in a cell for each route and thread.
//!
//! Each thread's cells are its *stripe*. The engine folds their sums in twice a second, and whenever it
//! decides about their route. The layer's lock is always taken before a stripe's.
//!
//! Cells keep instants, since turning one into the engine's time costs as much as reading the clock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use slab::Slab;
use tokio::time::Instant;

use super::clock::Clock;
use super::cpu::CpuWatch;
use super::local::THREADS;
use super::sync::{AtomicUsize, Mutex, lock};
use crate::engine::{Address, CellBudget, Counted, Engine, GroupId, Grouping, Parameters, Resolved, Slot};
use crate::types::{Nanos, SECOND};

/// A cell is dropped when no call has begun in it for this long.
const IDLE: Nanos = 10 * SECOND;

#[derive(Debug)]
pub(super) struct Stripes {
    by_thread: Box<[OnceLock<Box<Stripe>>; THREADS]>,
    clock: Clock,
}

impl Stripes {
    pub(super) fn new(clock: Clock) -> Self {
        Self { by_thread: Box::new([const { OnceLock::new() }; THREADS]), clock }
    }

    #[inline]
    pub(super) fn get(&self, thread: usize) -> &Stripe {
        self.by_thread[thread % THREADS].get_or_init(|| Stripe::new(self.clock))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stripe> {
        self.by_thread.iter().filter_map(|stripe| stripe.get().map(Box::as_ref))
    }

    /// The running calls that the engine has not heard of. It locks nothing.
    pub(super) fn running(&self) -> usize {
        self.iter().map(|stripe| stripe.running.load(Relaxed)).sum()
    }
}

#[derive(Debug)]
#[repr(align(128))] // No two threads write to one pair of cache lines.
pub(super) struct Stripe {
    cells: Mutex<Cells>,
    /// The calls in all the stripe's open cells. It is written under their lock.
    running: AtomicUsize,
    cpu: CpuWatch,
}

#[derive(Debug)]
struct Cells {
    clock: Clock,
    all: Slab<Cell>,
    /// The open cells, by their routes' keys.
    open: HashMap<u64, usize>,
    /// Calls may begin here until this time, and up to this many.
    until: Instant,
    room: usize,
    /// The threads that share each route's budget.
    threads: u32,
    parameters: Arc<Parameters>,
}

#[derive(Debug)]
struct Cell {
    route: Resolved,
    cell_ref: CellRef,
    budget: CellBudget,
    running: u32,
    /// The end of the budget, if it has one.
    until: Option<Instant>,
    last_start: Instant,
    last_end: Instant,
    counted: Counted,
    /// The slot that the running calls share, once the cell is closed and the engine has taken them over.
    slot: Option<Slot>,
}

/// Where a call that has begun in a cell is counted.
#[derive(Clone, Copy, Debug)]
pub(super) struct CellRef {
    index: u32,
    pub(super) group: Option<GroupId>,
}

/// How much of a cell the engine takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fold {
    /// The calls that have ended.
    Ended,
    /// The running ones too, which then end under the layer's lock.
    All,
}

impl Stripe {
    fn new(clock: Clock) -> Box<Self> {
        let (all, open, parameters) = Default::default();
        let cells =
            Mutex::new(Cells { clock, all, open, until: clock.origin(), room: 0, threads: 1, parameters });
        Box::new(Self { cells, running: AtomicUsize::new(0), cpu: CpuWatch::default() })
    }

    #[inline]
    pub(super) fn cpu(&self) -> &CpuWatch {
        &self.cpu
    }

    /// Begins a call if it needs no decision.
    #[inline]
    pub(super) fn begin(&self, now: Instant, address: &Address<'_>) -> Option<CellRef> {
        let cells = &mut *lock(&self.cells);
        let running = self.running.load(Relaxed);
        if now >= cells.until || running >= cells.room {
            return None;
        }
        let index = *cells.open.get(&address.key(&cells.parameters))?;
        let cell = cells
            .all
            .get_mut(index)
            .filter(|cell| cell.running < cell.budget.calls && cell.until.is_none_or(|until| now < until))?;
        cell.running += 1;
        cell.last_start = now;
        self.running.store(running + 1, Relaxed);
        Some(cell.cell_ref)
    }

    /// Counts a call's success. Returns `false` if it is late or its cell has closed, and it must end under the lock.
    #[inline(always)]
    pub(super) fn succeed(&self, cell_ref: CellRef, latency: Nanos, now: Instant) -> bool {
        let cells = &mut *lock(&self.cells);
        let is_on_time = |cell: &&mut Cell| cell.slot.is_none() && latency <= cell.budget.latency;
        let Some(cell) = cells.all.get_mut(cell_ref.index as usize).filter(is_on_time) else { return false };
        cell.running -= 1;
        cell.counted.add(latency, cell.running);
        cell.last_end = now;
        self.running.store(self.running.load(Relaxed) - 1, Relaxed);
        true
    }

    /// Takes a call out of its cell, to end it under the layer's lock.
    pub(super) fn take(&self, engine: &mut Engine, cell_ref: CellRef, started: Instant) -> Option<Slot> {
        let (cells, index) = (&mut *lock(&self.cells), cell_ref.index as usize);
        let started = cells.clock.time_of(started);
        let cell = cells.all.get_mut(index)?;
        cell.running -= 1;
        let Some(slot) = cell.slot else {
            cell.fold(engine, cells.clock);
            self.running.store(self.running.load(Relaxed) - 1, Relaxed);
            return Some(engine.traffic.adopt(&cell.route, started, 1));
        };
        if cell.running == 0 {
            cells.all.try_remove(index);
        }
        Some(slot.begun_at(started))
    }

    /// Lets the next calls of a route begin here, if the engine gives it a budget.
    pub(super) fn open(&self, engine: &mut Engine, route: Resolved) {
        let cells = &mut *lock(&self.cells);
        cells.renew(engine);
        if route.group != Grouping::Claimed && !cells.open.contains_key(&route.key) {
            cells.open(engine, route, engine.now());
        }
    }

    /// Tells the engine of the calls of the route with this key, and renews or ends its budget.
    pub(super) fn fold_route(&self, engine: &mut Engine, key: u64, fold: Fold) {
        self.fold_cell(&mut lock(&self.cells), engine, key, fold);
    }

    /// Tells the engine of every call here, and says whether any has begun since `since`.
    pub(super) fn fold(&self, engine: &mut Engine, keys: &mut Vec<u64>, since: Nanos) -> bool {
        let cells = &mut *lock(&self.cells);
        keys.extend(cells.open.keys());
        // The map's order is random, and a simulation must run the same way each time.
        keys.sort_unstable_by_key(|key| {
            cells.open.get(key).and_then(|index| cells.all.get(*index)).map(|cell| cell.route.route)
        });
        let is_busy = cells.all.iter().any(|(_, cell)| cells.clock.time_of(cell.last_start) >= since);
        for key in keys.drain(..) {
            self.fold_cell(cells, engine, key, Fold::All);
        }
        cells.renew(engine);
        is_busy
    }

    /// Says how many threads have cells.
    pub(super) fn share_with(&self, threads: usize) {
        lock(&self.cells).threads = threads as u32;
    }

    /// Copies what the engine says of the whole layer.
    pub(super) fn renew(&self, engine: &Engine) {
        lock(&self.cells).renew(engine);
    }

    fn fold_cell(&self, cells: &mut Cells, engine: &mut Engine, key: u64, fold: Fold) {
        let Some(index) = cells.open.get(&key).copied() else { return };
        let Some(cell) = cells.all.get_mut(index) else { return };
        let (route, last_start) = (cell.route, cells.clock.time_of(cell.last_start));
        cell.fold(engine, cells.clock);
        let is_in_use = engine.now().saturating_sub(last_start) < IDLE;
        let budget = budget_of(engine, &route, cells.threads).filter(|_| is_in_use);
        match budget {
            Some(budget) if cell.running == 0 || fold == Fold::Ended => {
                cell.budget = budget;
                cell.until = cells.clock.instant_of(budget.until);
                return;
            }
            _ if cell.running > 0 => {
                cell.slot = Some(engine.traffic.adopt(&route, last_start, cell.running));
                self.running.store(self.running.load(Relaxed) - cell.running as usize, Relaxed);
            }
            _ => drop(cells.all.try_remove(index)),
        }
        cells.open.remove(&key);
        if is_in_use {
            cells.open(engine, route, last_start);
        }
    }
}

/// The calls that each thread may begin without asking.
pub(super) fn room_in_stripe(engine: &Engine) -> usize {
    let is_open = engine.intake.refusal(engine.now()).is_none();
    if is_open { engine.traffic.limits().room_in_cells(THREADS) } else { 0 }
}

/// What a route's cell may do, on one of so many threads. `None` if its calls need decisions.
fn budget_of(engine: &Engine, route: &Resolved, threads: u32) -> Option<CellBudget> {
    let own = engine.traffic.controller.routes.budget(route.route, route.key)?;
    // Each thread has its share, and one more call for chance.
    Some(CellBudget { calls: if own.calls > 0 { own.calls / threads + 1 } else { 0 }, ..own })
}

impl Cell {
    /// Hands the engine the successes that have been counted.
    fn fold(&mut self, engine: &mut Engine, clock: Clock) {
        let last_end = clock.time_of(self.last_end);
        engine.fold(&self.route, Counted { last_end, ..std::mem::take(&mut self.counted) });
    }
}

impl Cells {
    fn open(&mut self, engine: &Engine, route: Resolved, last_start: Nanos) {
        let Some(budget) = budget_of(engine, &route, self.threads) else { return };
        let group = if let Grouping::Known(group) = route.group { Some(group) } else { None };
        let cell_ref = CellRef { index: self.all.vacant_key() as u32, group };
        let last_start = self.clock.instant_of(last_start).unwrap_or(self.until);
        let cell = Cell {
            route,
            cell_ref,
            budget,
            running: 0,
            until: self.clock.instant_of(budget.until),
            last_start,
            last_end: last_start,
            counted: Counted::default(),
            slot: None,
        };
        self.open.insert(route.key, self.all.insert(cell));
    }

    /// Copies what the engine says of the whole layer.
    fn renew(&mut self, engine: &Engine) {
        let until = engine.traffic.sweeps.cover_until(engine.now()).min(engine.intake.drains_at());
        self.until = self.clock.instant_of(until).unwrap_or(self.until);
        self.room = room_in_stripe(engine);
        let parameters = engine.traffic.controller.directory.parameters();
        if !Arc::ptr_eq(&self.parameters, parameters) {
            self.parameters = parameters.clone();
        }
    }
}
