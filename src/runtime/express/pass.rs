//! The right to run in a lane. All but a quick success turn it into a permit.

use std::sync::Arc;

use tokio::time::Instant;

use super::lane::{LANES, own_index};
use crate::outcome::Outcome;
use crate::runtime::{Labels, Permit, Shared};

/// Two words, so that it moves in registers.
#[derive(Debug)]
pub(crate) struct Pass {
    shared: Arc<Shared>,
    /// `LANES` once the call has left its lane.
    lane: usize,
}

impl Shared {
    /// A pass for a call with no class, if this thread's lane can take it.
    #[inline(always)]
    pub(crate) fn express_pass(self: &Arc<Self>) -> Option<Pass> {
        if self.express.is_open() { self.pass_for(own_index(), Instant::now()) } else { None }
    }

    #[inline(always)]
    pub(in crate::runtime) fn pass_for(self: &Arc<Self>, index: usize, now: Instant) -> Option<Pass> {
        let lane = self.express.lanes.get(index)?;
        (lane.enter(now) || self.lend(index, now) && lane.enter(now))
            .then(|| Pass { shared: self.clone(), lane: index })
    }
}

impl Pass {
    /// Runs foreign code. If that panics, the call has failed and its slot is free.
    #[inline]
    pub(crate) fn run<T>(&mut self, step: impl FnOnce() -> T) -> T {
        struct FailOnUnwind<'a>(&'a mut Pass);

        impl Drop for FailOnUnwind<'_> {
            fn drop(&mut self) {
                self.0.end(Outcome::Failure);
            }
        }

        let guard = FailOnUnwind(self);
        let result = step();
        std::mem::forget(guard);
        result
    }

    #[inline(always)]
    pub(crate) fn succeed(&mut self) {
        self.succeed_at(Instant::now());
    }

    #[inline(always)]
    pub(in crate::runtime) fn succeed_at(&mut self, now: Instant) {
        let Some(lane) = self.shared.express.lanes.get(self.lane) else { return };
        let Some((latency, batch_is_due)) = lane.leave(now) else { return self.end(Outcome::Success) };
        self.lane = LANES;
        if batch_is_due {
            self.shared.check_in(lane);
        }
        self.shared.telemetry.ended(Outcome::Success, Some(0), Some(latency));
    }

    /// Leaves the lane, to go on as an ordinary call.
    #[cold]
    pub(crate) fn take_permit(&mut self) -> Option<Permit> {
        let lane = self.shared.express.lanes.get(std::mem::replace(&mut self.lane, LANES))?;
        // Taking the lock recalls the lanes, which leaves a slot in this one.
        self.shared.update(|_| ());
        lane.take_slot().map(|slot| Permit::new(self.shared.clone(), slot, Labels::default()))
    }

    #[cold]
    fn end(&mut self, outcome: Outcome) {
        if let Some(mut permit) = self.take_permit() {
            permit.set_outcome(outcome);
        }
    }
}

impl Drop for Pass {
    #[inline]
    fn drop(&mut self) {
        if self.lane != LANES {
            self.end(Outcome::Cancelled);
        }
    }
}
