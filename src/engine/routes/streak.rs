//! A route's calls that have gone wrong in a row. Unlike a rate, that holds still on a quiet route.

use crate::types::{Nanos, SECOND};

/// A streak lasts for this many of its own gaps after its last call, within this range.
const GAPS: Nanos = 10;
const SHORTEST: Nanos = 10 * SECOND;
const LONGEST: Nanos = 600 * SECOND;
/// Fewer gaps than this say little of the next, which may then be this long.
const FEW: u64 = 16;
const UNSURE: Nanos = 60 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Streak {
    /// The calls that failed, and those whose callers gave up.
    pub(crate) failed: u64,
    pub(crate) given_up: u64,
    /// When the first of them began, and when the last one ended.
    pub(crate) since: Nanos,
    last_end: Nanos,
}

impl Streak {
    pub(super) fn add(&mut self, started: Nanos, now: Nanos, has_failed: bool) {
        if self.has_lapsed(now) {
            *self = Self { since: started, ..Self::default() };
        }
        self.failed += u64::from(has_failed);
        self.given_up += u64::from(!has_failed);
        self.last_end = now;
    }

    /// The streak, if it has several calls over at least `span`, and has not lapsed.
    pub(crate) fn lasting(self, now: Nanos, span: Nanos) -> Option<Self> {
        (self.calls() > 1 && self.span() >= span && !self.has_lapsed(now)).then_some(self)
    }

    pub(crate) fn calls(&self) -> u64 {
        self.failed + self.given_up
    }

    pub(crate) fn is_of_failures(&self) -> bool {
        self.failed >= self.given_up
    }

    fn span(&self) -> Nanos {
        self.last_end.saturating_sub(self.since)
    }

    fn has_lapsed(&self, now: Nanos) -> bool {
        let lasts = match self.calls() {
            0 => return true,
            // One call has no gap to go by.
            1 => LONGEST,
            calls => {
                let shortest = if calls < FEW { UNSURE } else { SHORTEST };
                (self.span() / (calls - 1)).saturating_mul(GAPS).clamp(shortest, LONGEST)
            }
        };
        now.saturating_sub(self.last_end) > lasts
    }
}
