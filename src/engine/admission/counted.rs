//! The engine's side of the healthy path: which calls may be only counted, and what it takes from their sums.

use std::sync::Arc;

use super::{Engine, SWEEP_EVERY};
use crate::engine::call::Slot;
use crate::engine::ids::RouteId;
use crate::engine::routes::{CellBudget, Counted, Parameters};
use crate::engine::stated::CallCounts;
use crate::engine::traffic::Resolved;
use crate::types::{Nanos, Priority};

/// The most calls that run on one thread without the engine's knowledge.
const MOST_COUNTED: usize = 512;

impl Engine {
    pub(crate) fn parameters(&self) -> &Arc<Parameters> {
        self.traffic.routes.parameters()
    }

    /// The calls that each of so many threads may begin without asking. Between them they can pass no limit.
    pub(crate) fn room_for_counted(&self, threads: usize) -> usize {
        let limits = self.traffic.limits();
        let limit = limits.layer.threshold().min(limits.layer.ceiling());
        let each = (limits.layer.room_unasked(limits.now).min(limit / 2) / threads).min(MOST_COUNTED);
        let load = CallCounts {
            running: limits.running() + each * threads,
            begun: limits.begun + (each * threads) as u64,
        };
        let is_free = self.intake.refusal(limits.now).is_none()
            && !limits.external.needs_every_call
            && load.running <= limit
            && limits.signals.room(limits.now, load) > 0
            && limits.signals.bar(limits.now, load, Priority::Low).is_none();
        if is_free { each } else { 0 }
    }

    /// Calls may be only counted until then. A later one has to ask, so that a sweep follows even with no timer.
    pub(crate) fn counts_until(&self) -> Nanos {
        let is_soon = self.sweep_at <= self.now().saturating_add(SWEEP_EVERY);
        if is_soon { self.sweep_at.saturating_add(SWEEP_EVERY).min(self.intake.drains_at()) } else { 0 }
    }

    /// Whether the next `advance` sweeps, and so needs every cell to have been folded.
    pub(crate) fn sweep_is_due(&self) -> bool {
        self.traffic.now >= self.sweep_at
    }

    /// What the route's cell on one thread may do. `None` if its calls need decisions.
    pub(crate) fn budget(&self, route: &Resolved) -> Option<CellBudget> {
        let own = self.traffic.routes.budget(route.route, route.key)?;
        // Each thread has its share, and one more call for chance.
        let calls = if own.calls > 0 { own.calls / self.threads + 1 } else { 0 };
        Some(CellBudget { calls, ..own })
    }

    /// The key of a route whose calls may be in cells.
    pub(crate) fn counted_key(&self, route: RouteId) -> Option<u64> {
        self.traffic.routes.counted_key(route)
    }

    /// Tells whether every thread's cell of a route is due to be folded, and notes that they are.
    pub(crate) fn take_fold_of(&mut self, route: RouteId) -> bool {
        self.traffic.routes.take_fold(self.traffic.now, route)
    }

    pub(crate) fn set_threads(&mut self, threads: usize) {
        self.threads = threads.max(1) as u32;
    }

    /// Takes in the successes that a cell has counted.
    pub(crate) fn fold(&mut self, route: &Resolved, counted: Counted) {
        if counted.successes.count() > 0 {
            self.traffic.fold(route, &counted, self.queue.len());
        }
    }

    /// Takes over calls that have begun in a cell, the last of them at `started`. They share the slot.
    pub(crate) fn adopt(&mut self, route: &Resolved, started: Nanos, calls: u32) -> Slot {
        self.traffic.adopt(route, started, calls)
    }
}
