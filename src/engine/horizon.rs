//! How long an ordinary call can take.

use crate::time::{Nanos, SECOND};

/// The longest call is remembered for one to two epochs of at least this many calls.
const EPOCH_CALLS: u32 = 1_000;

/// Follows the longest recent success. A call far beyond it is a long poll, or is stuck.
#[derive(Debug, Default)]
pub(super) struct Horizon {
    longest: Option<Nanos>,
    longest_this_epoch: Nanos,
    epoch_began: Nanos,
    calls: u32,
}

impl Horizon {
    #[inline]
    pub(super) fn get(&self) -> Option<Nanos> {
        self.longest.map(|longest| longest.saturating_mul(2))
    }

    /// Takes in a success, written off or not, and tells whether the horizon moved.
    #[inline]
    pub(super) fn observe(&mut self, now: Nanos, latency: Nanos, usual: Nanos) -> bool {
        // Below this a rare slow call is likely to be real work, which has to keep counting.
        if latency > usual.saturating_mul(50).saturating_add(SECOND) {
            return false;
        }
        self.longest_this_epoch = self.longest_this_epoch.max(latency);
        self.calls = self.calls.saturating_add(1);
        let Some(longest) = self.longest.filter(|longest| latency <= *longest) else {
            self.longest = Some(latency);
            return true;
        };
        if self.calls < EPOCH_CALLS || now.saturating_sub(self.epoch_began) / 10 < longest {
            return false;
        }
        self.longest = Some(std::mem::take(&mut self.longest_this_epoch));
        (self.epoch_began, self.calls) = (now, 0);
        true
    }
}
