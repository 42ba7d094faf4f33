//! Lets a count of calls grow no faster than memory can be seen to bear it.
//!
//! After a rise, the count may grow in each round by as much as would take a part of the memory that is left,
//! had its growth caused that rise. A round in which it does grow, and memory holds still, doubles that window.

use crate::types::{MILLISECOND, Nanos};

/// The span in which a call is taken to have got its memory.
const ROUND: Nanos = 100 * MILLISECOND;
/// With more memory left than this share of the limit, one more call is always tried.
const ROOM_FOR_A_TRIAL: f64 = 0.07;
/// A round may take one part in this many of the memory that is left.
const PARTS: f64 = 3.0;

#[derive(Debug, Default)]
pub(super) struct SlowStart {
    latest: u64,
    /// The count's highest value: so far, when this round began, and when the last one did.
    highest: u64,
    settled: u64,
    earlier: u64,
    round_ends: Nanos,
    least_left: f64,
    /// Where the count stood before the latest rise, and whether the window was down to one call then.
    before_rise: u64,
    was_trying_one: bool,
    is_cause: bool,
    /// How far the limit may grow in a round. `None` while memory is far from its limit.
    window: Option<u64>,
}

impl SlowStart {
    pub(super) fn count(&mut self, now: Nanos, count: u64) {
        if count > self.highest && self.highest == self.settled {
            self.round_ends = now + ROUND;
        }
        self.latest = count;
        self.highest = self.highest.max(count);
    }

    pub(super) fn rise_begins(&mut self) {
        self.before_rise = self.earlier;
        self.was_trying_one = self.window.is_some_and(|window| window <= 1);
    }

    /// Whether the count has grown with the latest rise.
    pub(super) fn has_grown(&self) -> bool {
        self.highest > self.before_rise
    }

    /// Memory has risen by `rise` since it last held still, and `left` remains.
    pub(super) fn narrow(&mut self, rise: f64, left: f64, may_stop: bool) {
        if self.window.is_some() && self.has_grown() {
            let each = rise / (self.highest - self.before_rise) as f64;
            self.window = Some((left / PARTS / each) as u64);
            // Only a rise that follows a lone call shows that calls are the cause.
            self.is_cause = may_stop && self.was_trying_one;
        }
    }

    /// Notes the memory that is left, and ends the round if that is due.
    pub(super) fn advance(&mut self, now: Nanos, left: f64, is_rising: bool) {
        self.least_left = self.least_left.min(left);
        if now < self.round_ends {
            return;
        }
        if !is_rising {
            // A moment's high may have fallen between two readings.
            self.highest = self.settled.max(self.latest);
        }
        // Memory that holds still under fewer calls than before says nothing of more.
        if let Some(window) = self.window.filter(|_| !is_rising && self.latest >= self.settled) {
            let may_try_one = !self.is_cause || self.least_left > ROOM_FOR_A_TRIAL;
            self.window = Some(window.max(2 * (self.highest - self.settled)).max(may_try_one.into()));
        }
        self.least_left = left;
        self.earlier = self.settled;
        self.settled = self.highest;
        self.round_ends = now + ROUND;
    }

    pub(super) fn begin(&mut self) {
        self.window.get_or_insert(u64::MAX);
    }

    /// Memory is far from its limit, so it holds nothing of the count's earlier highs.
    pub(super) fn end(&mut self) {
        self.window = None;
        self.highest = self.latest;
        self.settled = self.settled.min(self.latest);
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.window == Some(0) && self.is_cause
    }

    /// How much the count may grow from `count`.
    pub(super) fn room(&self, count: u64) -> usize {
        let room = self.window.map(|window| self.settled.saturating_add(window).saturating_sub(count));
        room.and_then(|room| room.try_into().ok()).unwrap_or(usize::MAX)
    }
}
