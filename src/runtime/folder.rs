//! When the engine takes in what the cells have counted: before a sweep, before it decides about a route, and when cells must close.

use super::stripe::{Fold, Stripes, room_in_stripe};
use crate::engine::{Engine, RouteId};
use crate::types::Nanos;

#[derive(Debug)]
pub(super) struct Folder {
    /// The calls that each stripe was last allowed.
    room: usize,
    last_sweep: Nanos,
    /// A list that each fold uses again, so that it allocates nothing.
    keys: Vec<u64>,
}

impl Default for Folder {
    fn default() -> Self {
        Self { room: 0, last_sweep: 0, keys: Vec::with_capacity(64) }
    }
}

impl Folder {
    /// Tells the engine of every call in a cell, and tells whether any has begun since the last sweep.
    pub(super) fn fold_all(&mut self, engine: &mut Engine, stripes: &Stripes) -> bool {
        let mut is_busy = false;
        for stripe in stripes.iter() {
            is_busy |= stripe.fold(engine, &mut self.keys, self.last_sweep);
        }
        is_busy
    }

    /// Moves the engine on. If it sweeps, every call is counted first. While calls come, the next sweep follows.
    pub(super) fn advance(&mut self, engine: &mut Engine, stripes: &Stripes) {
        if !engine.sweep_is_due() {
            return engine.advance();
        }
        let threads = stripes.iter().count();
        for stripe in stripes.iter() {
            stripe.share_with(threads);
        }
        let is_busy = self.fold_all(engine, stripes);
        self.last_sweep = engine.now();
        engine.advance();
        if is_busy {
            engine.traffic.sweeps.note_activity(self.last_sweep);
        }
        for stripe in stripes.iter() {
            stripe.renew(engine);
        }
    }

    /// Closes all cells if the layer has less room for them, or else those of one route. Returns `false` if none had to.
    pub(super) fn close_next(&mut self, engine: &mut Engine, stripes: &Stripes) -> bool {
        let room = room_in_stripe(engine);
        if std::mem::replace(&mut self.room, room) > room {
            self.fold_all(engine, stripes);
            return true;
        }
        let Some(key) = engine.traffic.controller.routes.next_to_close() else { return false };
        for stripe in stripes.iter() {
            stripe.fold_route(engine, key, Fold::All);
        }
        true
    }
}

/// Brings the engine up to date with a route's cells: this thread's, and the others' if they are due or `is_urgent`.
pub(super) fn fold_route(
    engine: &mut Engine,
    stripes: &Stripes,
    thread: usize,
    route: RouteId,
    fold: Fold,
    is_urgent: bool,
) {
    let now = engine.now();
    let Some((key, is_due)) = engine.traffic.controller.routes.take_fold(now, route) else { return };
    if is_due || is_urgent {
        for stripe in stripes.iter() {
            stripe.fold_route(engine, key, fold);
        }
    } else {
        stripes.get(thread).fold_route(engine, key, fold);
    }
}
