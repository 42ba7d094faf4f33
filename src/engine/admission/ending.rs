//! The end of a call: after it has run, or as a refusal.

use super::{Engine, hint};
use crate::engine::call::{Call, Ending, Slot};
use crate::engine::ids::{GroupId, LimitId, RouteId};
use crate::engine::spec::{CallSpec, Role};
use crate::types::{Nanos, Outcome, Reason, Rejection, SECOND};

impl Engine {
    /// Ends a call at the time `ended`, and gives its group.
    pub(crate) fn finish(&mut self, slot: &Slot, ending: &Ending, ended: Nanos) -> Option<GroupId> {
        let group = self.release(slot, ending, ended);
        if slot.spec.role == Role::Direct {
            self.traffic.ledger.ended(self.traffic.now, group, ending);
        }
        group
    }

    /// Ends a call whose inner service was not ready in time. It counts as refused, in the group that is given too.
    pub(crate) fn give_up(&mut self, slot: &Slot) -> (Rejection, Option<GroupId>) {
        let group = self.release(slot, &Outcome::Cancelled.into(), self.traffic.now);
        (self.refuse_in(slot.spec.route, group, Reason::WaitedTooLong), group)
    }

    /// Keeps a running call's place under a cap beyond its end, until `free_cap`.
    pub(crate) fn keep_cap(&mut self, cap: LimitId) {
        self.traffic.accounts.count_one(cap, 1);
    }

    pub(crate) fn free_cap(&mut self, cap: LimitId) {
        self.traffic.accounts.count_one(cap, -1);
        self.queue.wake(cap);
    }

    /// Counts a job that has run.
    pub(crate) fn job_ended(&mut self) {
        self.traffic.reevaluate(self.queue.len());
    }

    /// A refusal of a job, which may come back after `base`.
    pub(crate) fn reject_job(&mut self, reason: Reason, base: Option<Nanos>) -> Rejection {
        self.hints.rejection(self.traffic.limits().config, reason, base.unwrap_or(SECOND))
    }

    #[inline]
    fn release(&mut self, slot: &Slot, ending: &Ending, ended: Nanos) -> Option<GroupId> {
        // A call that began without asking has no serial number, and no account counts it.
        if slot.serial > 0 {
            self.traffic.accounts.bequeath(slot);
            self.nested -= usize::from(slot.is_nested());
            self.traffic.accounts.count(&slot.spec, slot.bottleneck, -1);
            self.wake_lines(&slot.spec);
            self.free_bequests(&slot.spec);
        }
        let (group, counted) = self.traffic.release(slot, ending, ended);
        if let Some(charge) = &slot.charge {
            self.queue.settle(charge, counted.then_some(ended.saturating_sub(slot.started)));
        }
        if slot.spec.role == Role::Direct {
            match slot.charge {
                Some(_) => self.traffic.reevaluate(self.queue.len()),
                None => self.traffic.ended_directly(1, self.queue.len()),
            }
        }
        self.note_activity();
        group
    }

    /// Frees the slots that ended parents have left to a nested call, if it was the last to need them.
    pub(super) fn free_bequests(&mut self, spec: &CallSpec) {
        let mut heir = *spec;
        while heir.nesting().is_some()
            && let Some(bequest) = self.traffic.accounts.lapsed_bequest(&heir)
        {
            self.traffic.accounts.count(&bequest, None, -1);
            self.wake_lines(&bequest);
            heir = bequest;
        }
    }

    fn wake_lines(&mut self, spec: &CallSpec) {
        if self.has_waiters() || self.queue.jobs.has_waiters() {
            for claim in spec.claims(None) {
                self.queue.wake(claim.limit);
            }
        }
    }

    pub(super) fn refuse(&mut self, call: &Call, reason: Reason) -> Rejection {
        let group = self.traffic.ledger.settle(call.group, None);
        self.refuse_in(call.route, group, reason)
    }

    /// Makes a refusal, and counts it.
    fn refuse_in(&mut self, route: RouteId, group: Option<GroupId>, reason: Reason) -> Rejection {
        self.note_activity();
        self.traffic.count_refused(route, group, reason);
        let limits = self.traffic.limits();
        let waiting = self.queue.len_of(limits.shared_limit(route).id).max(limits.routes.waiters(route));
        // The calls that have been turned away in the last second will be back too.
        let returning = self.traffic.ledger.failures().weight(limits.now).round() as usize;
        let backlog =
            hint::time_to_serve(waiting + returning, limits.mean_of(route), limits.threshold_of(route));
        let paused = limits.routes.get(route).paused_until(limits.now).map_or(0, |until| until - limits.now);
        let rejection = self.hints.rejection(limits.config, reason, backlog.max(paused));
        Rejection { route: Some(limits.routes.name(route).clone()), ..rejection }
    }
}
