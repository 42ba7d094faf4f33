//! What holds a route back by itself: pressure, a pause or a cap.

use super::Route;
use crate::types::{NEVER, Nanos};

impl Route {
    /// Whether pressure, a pause or a cap applies to it.
    #[inline]
    pub(crate) fn is_restricted(&self, now: Nanos) -> bool {
        self.under_pressure(now) || self.pause.until(now).is_some() || self.cap.calls().is_some()
    }

    #[inline]
    pub(crate) fn under_pressure(&self, now: Nanos) -> bool {
        self.has_own_pressure && self.cursors.under_pressure(now)
    }

    pub(crate) fn trial_is_due(&self, now: Nanos) -> bool {
        self.cursors.trial_is_due(now)
    }

    /// When a server's hint stops holding back the next call.
    #[inline]
    pub(crate) fn paused_until(&self, now: Nanos) -> Option<Nanos> {
        self.pause.blocks(now, self.in_flight())
    }

    #[inline]
    pub(crate) fn cap(&self) -> Option<usize> {
        self.cap.calls()
    }

    pub(crate) fn cap_is_proven(&self) -> bool {
        self.cap.is_proven()
    }

    /// When time alone may next bring or lift a restriction.
    pub(crate) fn next_change(&self, now: Nanos) -> Nanos {
        // Even with no pressure of its own, a write-off makes room under a pause or a cap.
        self.cursors.next_change(now).min(self.cap.next_change()).min(self.pause.until(now).unwrap_or(NEVER))
    }

    pub(crate) fn held_a_call(&mut self) {
        self.cap.held_a_call();
    }

    pub(crate) fn pause(&mut self, now: Nanos, until: Nanos) {
        self.pause.begin(now, until, self.in_flight());
    }

    pub(crate) fn pause_ends(&self, now: Nanos) -> Option<Nanos> {
        self.pause.until(now)
    }

    /// Does what the time calls for.
    #[inline]
    pub(crate) fn advance(&mut self, now: Nanos, has_waiters: bool) {
        self.cursors.write_off(now, has_waiters || self.bottleneck.is_some() || self.excess() > 0);
        self.costs.write_off_before(self.cursors.oldest_bucket());
        self.cap.advance(now, has_waiters);
    }
}
