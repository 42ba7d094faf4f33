//! The end of a call: after it has run, or as a refusal.

use super::Engine;
use crate::engine::call::{Call, Ending, Refusal, Slot};
use crate::engine::ids::{GroupId, RouteId};
use crate::mechanisms::Sums;
use crate::words::{Nanos, Outcome, Reason, Rejection, SECOND};

impl Engine {
    /// Ends a call at the time `ended`, and gives its group.
    pub(crate) fn finish(&mut self, slot: &Slot, ending: &Ending, ended: Nanos) -> Option<GroupId> {
        let group = self.release(slot, ending, ended);
        self.traffic.ledger.ended(group, ending);
        group
    }

    /// Ends successes of a free route, which teach nothing.
    pub(crate) fn succeeded(&mut self, slot: &Slot, successes: Sums) {
        self.traffic.count_successes(slot, successes, self.queue.len());
    }

    /// Ends a call whose inner service was not ready in time. It counts as refused.
    pub(crate) fn give_up(&mut self, slot: &Slot) -> Refusal {
        let group = self.release(slot, &Outcome::Cancelled.into(), self.traffic.now);
        self.refuse_in(slot.entry.route, group, Reason::WaitedTooLong)
    }

    /// Counts a job that has run.
    pub(crate) fn job_ended(&mut self) {
        self.traffic.reevaluate_if_due(false, self.queue.len());
    }

    /// A refusal of a job, which may come back after `base`.
    pub(crate) fn reject_job(&mut self, reason: Reason, base: Option<Nanos>) -> Rejection {
        self.hints.rejection(self.traffic.gates().config, reason, base.unwrap_or(SECOND))
    }

    #[inline]
    fn release(&mut self, slot: &Slot, ending: &Ending, ended: Nanos) -> Option<GroupId> {
        let (group, counted) = self.traffic.release(slot, ending, ended);
        if let Some(charge) = &slot.charge {
            self.queue.settle(charge, counted.then_some(ended.saturating_sub(slot.started)));
        }
        self.traffic.reevaluate_if_due(slot.charge.is_none(), self.queue.len());
        self.note_activity();
        group
    }

    pub(super) fn refuse(&mut self, call: &Call, reason: Reason) -> Refusal {
        let group = self.traffic.ledger.settle(call.group, None);
        self.refuse_in(call.route, group, reason)
    }

    /// Makes a refusal, and counts it.
    fn refuse_in(&mut self, route: RouteId, group: Option<GroupId>, reason: Reason) -> Refusal {
        self.note_activity();
        self.traffic.count_refused(route, group, reason);
        let gates = self.traffic.gates();
        let waiting = self.queue.len_of(gates.routes.get(route).bottleneck());
        let backlog = self.hints.backlog(gates.now, gates.mean_of(route), waiting, gates.threshold_of(route));
        let paused = gates.routes.get(route).paused_until(gates.now).map_or(0, |until| until - gates.now);
        let rejection = self.hints.rejection(gates.config, reason, backlog.max(paused));
        Refusal { rejection: Rejection { route: Some(gates.routes.name(route).clone()), ..rejection }, group }
    }
}
