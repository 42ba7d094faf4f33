//! A way round the lock, for as long as calls are answered at their first poll.
//!
//! For such calls the lock would be most of the cost, and the engine has nothing to decide. So each
//! thread is lent one slot, in a lane of its own, and hands in its timings in batches. Ordinary
//! calls run beside the lanes while there are slots to spare. Whatever else takes the lock first
//! recalls the lanes, so nobody sees the engine behind the facts.
//!
//! The engine's lock is always taken before a lane's.

mod lane;
mod pass;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lane::{LANES, Lane};
pub(crate) use pass::Pass;
use tokio::time::Instant;

use super::Shared;
use super::state::State;
use crate::engine::Engine;
use crate::time::Nanos;

/// A longer call gains nothing from a lane, and may be one that holds its thread.
const QUICK: Nanos = 20_000;
/// Quick calls in a row that open the lanes, so that a mixed load never pays for recalls.
const OPEN_AFTER: u32 = 256;
/// The same after a recall, which bounds the cost of being recalled again and again.
const REOPEN_AFTER: u32 = 32;

#[derive(Debug)]
pub(super) struct Express {
    /// A hint. Only a lane that has been lent a slot lets a call in.
    open: AtomicBool,
    lanes: Box<[Lane]>,
}

/// The engine's side of the lanes, under its lock.
#[derive(Debug)]
pub(super) struct Loans {
    open: bool,
    /// A bit for each lane that has a slot.
    lent: u64,
    quick_calls_due: u32,
}

impl Default for Loans {
    fn default() -> Self {
        Self { open: false, lent: 0, quick_calls_due: OPEN_AFTER }
    }
}

impl Loans {
    fn leave(&self, spare: usize, engine: &Engine) -> bool {
        self.lent.count_ones() as usize + spare <= engine.express_room()
    }
}

impl Express {
    pub(super) fn new(origin: Instant) -> Self {
        Self { open: AtomicBool::new(false), lanes: (0..LANES).map(|_| Lane::new(origin)).collect() }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    /// Closes the lanes, and tells the engine of every call that has run or still runs in them.
    #[inline]
    pub(super) fn recall(&self, state: &mut State) {
        if state.loans.open {
            self.close(&mut state.loans, &mut state.engine);
        }
    }

    /// Recalls the lanes unless their slots, and `spare` more, are still to be had.
    #[inline]
    pub(super) fn keep_spare(&self, state: &mut State, spare: usize) {
        if state.loans.lent != 0 && !state.loans.leave(spare, &state.engine) {
            self.close(&mut state.loans, &mut state.engine);
        }
    }

    #[inline(never)]
    fn close(&self, loans: &mut Loans, engine: &mut Engine) {
        self.open.store(false, Relaxed);
        while let Some(lane) = self.lanes.get(loans.lent.trailing_zeros() as usize) {
            lane.recall(engine);
            loans.lent &= loans.lent - 1;
        }
        (loans.open, loans.quick_calls_due) = (false, REOPEN_AFTER);
    }
}

impl Shared {
    /// Counts an ordinary call that has ended. `latency` is set for a success at its first poll.
    #[inline]
    pub(super) fn consider_express(&self, state: &mut State, latency: Option<Nanos>) {
        // A call of no length means a paused clock, and tests want each step to show at once.
        if latency.is_none_or(|latency| latency == 0) || self.cpu.is_suspicious() {
            self.express.recall(state);
            state.loans.quick_calls_due = OPEN_AFTER;
        } else if state.loans.open {
            self.express.keep_spare(state, 0);
        } else if state.loans.quick_calls_due > 0 {
            state.loans.quick_calls_due -= 1;
        } else if state.watchers.parked.is_empty() && !self.reports_load() && state.engine.express_room() > 0
        {
            state.loans.open = true;
            self.express.open.store(true, Relaxed);
        }
    }

    /// Lends a slot to a lane, if the lanes are open and one is to spare.
    #[cold]
    fn lend(&self, index: usize, now: Instant) -> bool {
        let mut state = self.lock_beside_lanes();
        let State { loans, engine, .. } = &mut *state;
        let has_room = loans.open && loans.leave(1, engine);
        if let Some(lane) = self.express.lanes.get(index).filter(|_| has_room) {
            lane.lend(now);
            loans.lent |= 1 << index;
        }
        has_room
    }

    /// Takes in a lane's batch, and leaves the lanes open unless that has lowered the threshold.
    #[inline(never)]
    fn check_in(&self, lane: &Lane) {
        let mut state = self.lock_beside_lanes();
        lane.hand_in(&mut state.engine);
        self.express.keep_spare(&mut state, 0);
        self.follow_up(state);
    }
}
