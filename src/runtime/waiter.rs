//! A call's wait for a slot.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::local::{self, LocalArc};
use super::permit::Permit;
use super::scope::Side;
use super::shared::Shared;
use crate::engine::Slot;
use crate::telemetry::log;
use crate::types::{Outcome, Reason, Rejection};

/// A place in the queue. Dropping it gives up the place, or passes on a slot that came too late.
#[derive(Debug)]
pub(crate) struct WaitingCall {
    shared: LocalArc<Shared>,
    /// `None` once the answer has been taken.
    key: Option<usize>,
    route: Arc<str>,
    obstacle: Reason,
    side: Side,
}

impl WaitingCall {
    pub(super) fn new(
        shared: LocalArc<Shared>,
        key: usize,
        route: Arc<str>,
        obstacle: Reason,
        side: Side,
    ) -> Self {
        Self { shared, key: Some(key), route, obstacle, side }
    }

    fn permit(&self, key: usize, slot: &Slot) -> Permit {
        Permit::in_engine(&self.shared, local::thread(), key, slot, self.side)
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Ends the wait now, since there is no room for the call's body.
    pub(crate) fn cut_short(&self) {
        if let Some(key) = self.key {
            self.shared.update(|state| state.engine.cut_short(key));
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Rejection>> {
        let Some(key) = self.key else { return Poll::Pending };
        // Wakers are foreign code, so they are cloned before locking and dropped after unlocking.
        let (waker, unlocked) = (cx.waker().clone(), self.shared.unlocked());
        let (answer, _spare_wakers) = self.shared.update(|state| {
            let stale = state.calls.swap_waker(key, None);
            let answer = state.calls.take_answer(key).or_else(|| {
                // With no timer, nothing else may have noticed the time.
                state.settle(unlocked);
                state.engine.review_if_due(key);
                state.read_notices(unlocked);
                state.calls.take_answer(key)
            });
            if answer.is_some() {
                return (answer, [stale, Some(waker)]);
            }
            state.depend_on_timer();
            (None, [stale, state.calls.swap_waker(key, Some(waker))])
        });
        let Some(answer) = answer else { return Poll::Pending };
        self.key = None;
        if let Ok(slot) = &answer {
            log::wait(self.shared.name(), &self.route, self.obstacle, slot.started - slot.arrived);
        }
        Poll::Ready(answer.map(|slot| self.permit(key, &slot)))
    }
}

impl Drop for WaitingCall {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let (answer, _stale_waker) = self.shared.update(|state| {
            let stale = state.calls.swap_waker(key, None);
            let answer = state.calls.take_answer(key).ok_or_else(|| {
                state.calls.close(key);
                state.engine.abandon(key)
            });
            (answer, stale)
        });
        match answer {
            Ok(Ok(slot)) => drop(self.permit(key, &slot)),
            Ok(Err(_)) => {}
            Err(group) => self.shared.unlocked().telemetry.ended(group, Outcome::Cancelled, None, None),
        }
    }
}
