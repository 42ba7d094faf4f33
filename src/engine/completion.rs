//! What the end of a call or job frees, and what it teaches.

use std::sync::Arc;

use super::threshold::{Demand, Ended};
use super::{Engine, JobId, Notice, Report, Slot};
use crate::class::{Priority, Tenant};
use crate::config::Policy;
use crate::event::CallRecord;
use crate::outcome::Outcome;
use crate::rejection::{Reason, Rejection};
use crate::time::{Nanos, nanos};

/// What a call's record says besides its times: group, priority and tenant.
pub(crate) type Subject = (Option<Arc<str>>, Priority, Option<Tenant>);

impl Engine {
    /// Ends a call, and tells whether it still counted. The caller dispatches afterwards.
    #[inline]
    pub(crate) fn finish(
        &mut self,
        slot: &Slot,
        outcome: Outcome,
        subject: impl FnOnce() -> Subject,
    ) -> bool {
        let (now, success) = (self.now, outcome == Outcome::Success);
        let latency = now - slot.started;
        let (running, before) = (self.slots_taken(), self.threshold.get());
        let usual = self.usual_latency().unwrap_or(latency);
        let counted = self.calls.release(now, slot.bucket, success.then_some(latency), usual);
        self.tally.ended[outcome as usize] += 1;
        if let Some(share) = slot.share {
            self.queue.settle(share, counted.then_some(latency));
        }
        if counted && success {
            self.time_since_arrival.record(now - slot.arrived);
            if self.service_time.record(latency).is_some() {
                self.threshold.group_closed();
            }
        }
        // At first only the quick calls have ended, so ordinary ones can be written off.
        if counted || self.threshold.is_starting() {
            let demand = self.demand(running, success);
            let cause =
                self.threshold.ended(now, &Ended { sequence: slot.sequence, latency, outcome }, demand);
            self.notices.extend(cause.map(Notice::Threshold));
        }
        if success {
            self.calls.observe(latency, usual);
        }
        if slot.recorded {
            self.record(slot.sequence, (slot.started - slot.arrived, latency), outcome, subject());
        }
        if self.cadence.ended(slot.share.is_none()) {
            self.reevaluate(before);
        }
        counted
    }

    /// Ends a call whose inner service was not ready in time. It counts as refused.
    pub(crate) fn give_up(&mut self, slot: &Slot, subject: impl FnOnce() -> Subject) -> Rejection {
        self.finish(slot, Outcome::Cancelled, subject);
        self.tally.ended[Outcome::Cancelled as usize] -= 1;
        self.refuse(Reason::WaitedTooLong)
    }

    /// Takes a server's hint, after the call that it refused has ended.
    pub(crate) fn pushed_back(&mut self, pause: Nanos, outgoing: bool) {
        // A handler's own `Retry-After` may be meant for one user, and must not stop the server.
        if outgoing || self.config.client {
            self.pause.begin(self.now, pause.min(nanos(self.config.max_pushback)), self.slots_taken());
        }
    }

    /// Ends a job, waiting or running.
    pub(crate) fn end_job(&mut self, job: JobId, completed: bool) {
        if self.jobs.end(self.now, job, completed) {
            self.reevaluate(self.threshold.get());
        }
    }

    #[inline]
    fn demand(&mut self, running: usize, success: bool) -> Demand {
        let held_back = self.turned_away || self.queue.len() > 0 && running >= self.threshold.get();
        self.turned_away &= !success;
        let never_defers =
            self.config.queue_capacity == 0 || self.config.max_wait.is_some_and(|wait| wait.is_zero());
        let shedding = if never_defers {
            self.hints.refused_lately(self.now)
        } else {
            self.queue.is_in_debt() && self.queue.is_shedding(self.now, &self.pace())
        };
        let arrivals = if success { std::mem::take(&mut self.arrivals) } else { 0 };
        Demand {
            arrivals,
            paused: self.pause.blocks(self.now, usize::MAX).is_some(),
            running,
            waiting: self.queue.len(),
            returning: self.calls.returning(),
            held_back,
            shedding,
            mean: self.service_time.mean_nanos(),
        }
    }

    pub(super) fn record(
        &mut self,
        sequence: u64,
        (wait_ns, service_ns): (Nanos, Nanos),
        outcome: Outcome,
        (group, priority, tenant): Subject,
    ) {
        let now = self.now;
        let record = CallRecord {
            position: 0,
            sequence,
            group,
            priority,
            tenant,
            wait_ns,
            service_ns,
            outcome,
            late: false,
        };
        self.log().ended(now, record);
    }

    pub(super) fn reevaluate(&mut self, threshold_before: usize) {
        let mean = self.service_time.mean_nanos();
        self.notices.extend(self.threshold.reevaluate(mean).map(Notice::Threshold));
        if !self.cadence.reevaluated(self.now, nanos(self.config.report_interval)) {
            return;
        }
        let range = (self.config.threshold_min, self.config.threshold_max);
        let (range, band) = match self.config.policy {
            Policy::Fixed(calls) => ((calls, calls), None),
            Policy::Band { low, high } => (range, Some((nanos(low), nanos(high)))),
            Policy::Adaptive => (range, None),
        };
        self.notices.push(Notice::Report(Report {
            threshold_before,
            threshold: self.threshold.get(),
            range,
            reason: self.threshold.cause().as_str(),
            direct_calls: self.calls.cursors(),
            waiting: self.queue.len() + self.jobs.waiting(),
            workers_busy: self.jobs.running(),
            mean,
            band,
            baseline: self.threshold.baseline(),
        }));
    }
}
