//! A costly call whose turn has come, and that does not fit yet.
//!
//! It holds its line while slots come free. If they stop short of what it needs, it steps aside with
//! all that are as costly, and tries again later. So it is not starved, and idles no slot for long.

use std::collections::BTreeSet;

use crate::types::{NEVER, Nanos};

/// Cheaper calls pass for this many times as long as the line was held.
const PASSING: Nanos = 8;

#[derive(Clone, Copy, Debug)]
struct Hold {
    key: usize,
    until: Nanos,
    /// The free slots when the hold began, or was last renewed.
    free: usize,
}

#[derive(Debug, Default)]
pub(super) struct Costly {
    hold: Option<Hold>,
    /// The most slots that the last hold could gather, if those were too few.
    reach: Option<usize>,
    /// The waiters that need more, the cheapest first: the slots, the number and the key of each.
    aside: BTreeSet<(usize, u64, usize)>,
    retry_at: Nanos,
}

impl Costly {
    pub(super) fn holder(&self) -> Option<usize> {
        self.hold.map(|hold| hold.key)
    }

    pub(super) fn len(&self) -> usize {
        self.aside.len()
    }

    pub(super) fn is_out_of_reach(&self, slots: usize) -> bool {
        self.reach.is_some_and(|reach| slots > reach)
    }

    /// When a hold ends, or the next begins.
    pub(super) fn next_change(&self) -> Nanos {
        self.hold.map_or(if self.aside.is_empty() { NEVER } else { self.retry_at }, |hold| hold.until)
    }

    /// Lets a waiter hold the line, for `span` at a time. Returns `false` if it must step aside.
    pub(super) fn hold(&mut self, now: Nanos, key: usize, slots: usize, free: usize, span: Nanos) -> bool {
        match self.hold.filter(|hold| hold.key == key) {
            Some(hold) if now < hold.until => return true,
            Some(hold) if free <= hold.free => {
                self.hold = None;
                self.reach = Some(free);
                self.retry_at = now.saturating_add(span.saturating_mul(PASSING));
                return false;
            }
            None if self.is_out_of_reach(slots) => return false,
            _ => {}
        }
        self.hold =
            Some(Hold { key, until: now.saturating_add(span), free: free.max(self.reach.unwrap_or(0)) });
        true
    }

    pub(super) fn step_aside(&mut self, waiter: (usize, u64, usize)) {
        self.aside.insert(waiter);
    }

    /// The key of a waiter that is to return to the line now. `fits` tells whether so many slots are free.
    pub(super) fn recall(&mut self, now: Nanos, span: Nanos, fits: impl Fn(usize) -> bool) -> Option<usize> {
        let &(slots, _, key) = self.aside.first()?;
        if let Some(reach) = self.reach {
            if self.hold.is_some() || now < self.retry_at && !fits(slots) {
                return None;
            }
            self.hold = Some(Hold { key, until: now.saturating_add(span), free: reach });
        }
        self.aside.pop_first();
        Some(key)
    }

    /// Notes that a call of this many slots has found room.
    pub(super) fn served(&mut self, slots: usize) {
        self.reach.take_if(|reach| slots > *reach);
    }

    pub(super) fn remove(&mut self, waiter: (usize, u64, usize)) {
        self.hold.take_if(|hold| hold.key == waiter.2);
        self.aside.remove(&waiter);
    }
}
