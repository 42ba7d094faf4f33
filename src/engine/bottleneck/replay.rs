//! The pace at which overdue waiters go in.
//!
//! After a long hold they are all overdue at once. Let in together, they could make a healthy
//! service thrash. So they go in as they came, only somewhat faster.

use crate::time::{Nanos, TIMER_LAG};

/// The share of their spacing that is kept.
const SPACING: (Nanos, Nanos) = (2, 3);

/// When a waiter last went in behind the pace, and when it had arrived.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Replay {
    admitted: Nanos,
    arrived: Nanos,
}

impl Replay {
    /// The soonest that a call may go in past the threshold.
    pub(super) fn turn(self, arrived: Nanos) -> Nanos {
        let spaced = |time: Nanos| time / SPACING.1 * SPACING.0;
        self.admitted.saturating_add(spaced(arrived)).saturating_sub(spaced(self.arrived))
    }

    pub(super) fn admitted(&mut self, now: Nanos, arrived: Nanos) {
        if now > self.turn(arrived).saturating_add(TIMER_LAG) {
            *self = Self { admitted: now, arrived };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{MILLISECOND, SECOND};

    #[test]
    fn a_backlog_goes_in_half_as_fast_again_as_it_came() {
        let mut replay = Replay::default();
        // The first waiter to be looked at need not be the oldest.
        replay.admitted(33 * SECOND, 32 * SECOND);
        replay.admitted(33 * SECOND, 30 * SECOND);
        assert_eq!([30, 33, 39].map(|arrived| replay.turn(arrived * SECOND) / SECOND), [33, 35, 39]);
        replay.admitted(35 * SECOND + MILLISECOND, 33 * SECOND);
        assert_eq!(replay.turn(39 * SECOND), 39 * SECOND);
    }
}
