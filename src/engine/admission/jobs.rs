//! The seam between jobs and the limits. The jobs' own schedule keeps their order.

use super::hint::Hints;
use crate::engine::call::{Call, Grouping, Slot};
use crate::engine::ids::{JobId, LimitId};
use crate::engine::queue::Queue;
use crate::engine::spec::{CallSpec, Role};
use crate::engine::traffic::Traffic;
use crate::types::{Nanos, Priority, Reason, Rejection, SECOND};

/// What jobs may take of the whole layer's threshold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JobRoom {
    pub(crate) threshold: usize,
    /// The highest priority among the calls that wait for it.
    pub(crate) waiting: Option<Priority>,
    /// Whether the layer's threshold and the ceiling leave room for one more job.
    pub(crate) has_slot: bool,
}

/// What a job's turn brings.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub(crate) enum JobTurn {
    /// The job stands for no request.
    Unlimited,
    Admitted(Slot),
    Waits,
}

/// All that jobs may ask of the limits.
pub(crate) struct JobGate<'a> {
    traffic: &'a mut Traffic,
    queue: &'a mut Queue,
    hints: &'a mut Hints,
}

impl<'a> JobGate<'a> {
    pub(super) fn new(traffic: &'a mut Traffic, queue: &'a mut Queue, hints: &'a mut Hints) -> Self {
        Self { traffic, queue, hints }
    }

    pub(crate) fn room(&self) -> JobRoom {
        let limits = self.traffic.limits();
        let top_rank = limits.common().into_iter().filter_map(|line| self.queue.top_rank(line)).max();
        JobRoom {
            threshold: limits.layer.threshold(),
            waiting: top_rank.and_then(Call::priority_of),
            has_slot: (!limits.layer.is_stated() || limits.slots_taken() < limits.layer.threshold())
                && limits.running() < limits.layer.ceiling(),
        }
    }

    /// Whether a new call would have to wait, so that a job may stand for it.
    #[cfg(feature = "respond-async")]
    pub(crate) fn would_defer(&self, call: &Call) -> bool {
        let limits = self.traffic.limits();
        let spec = limits.spec_of(call, Role::Direct);
        !limits.config.shadow && super::place::line_for(&spec, None, &limits, self.queue).is_some()
    }

    /// The refusal of a job, which may come back after `base`.
    pub(crate) fn reject(&mut self, reason: Reason, base: Option<Nanos>) -> Rejection {
        self.hints.rejection(self.traffic.stated.config(), reason, base.unwrap_or(SECOND))
    }

    /// Notes a job that stands for a call, and will take its limits. `key` is that of its
    /// route, which may have been forgotten during the upload.
    pub(crate) fn accept(&mut self, job: JobId, call: &Call, key: u64) {
        let route = self.traffic.controller.routes.confirm(self.traffic.now(), call.route, key);
        let spec = CallSpec { route, ..self.traffic.limits().spec_of(call, Role::Job) };
        self.traffic.arrived(route);
        self.traffic.count_waiter(&spec, 1);
        self.queue.jobs.push(job, spec, None);
    }

    /// A job whose limit now has room for it. Its line then sleeps until it has had its turn.
    pub(crate) fn next_unblocked(&mut self) -> Option<JobId> {
        let mut last = None;
        while let Some((line, job, spec)) = self.queue.jobs.awake_after(last) {
            let has_room = self.obstacle(&spec) != Some(line);
            if has_room || !self.traffic.limits().limit(line).is_polled {
                self.queue.jobs.rest(line);
            }
            if has_room {
                return Some(job);
            }
            last = Some(line);
        }
        None
    }

    /// Has a job take its limits, or wait in the line of one that is full.
    pub(crate) fn start(&mut self, job: JobId) -> JobTurn {
        let Some(spec) = self.queue.jobs.remove(job) else { return JobTurn::Unlimited };
        self.traffic.controller.restrain(self.traffic.now(), spec.route);
        if let Some(line) = self.obstacle(&spec) {
            self.traffic.held_back(spec.route, line);
            self.queue.jobs.push(job, spec, Some(line));
            return JobTurn::Waits;
        }
        let slot = self.traffic.admit(&spec, Grouping::None, self.traffic.limits().is_trial(&spec));
        self.traffic.count_waiter(&spec, -1);
        JobTurn::Admitted(slot)
    }

    /// Forgets a job that has been cancelled before its start.
    pub(crate) fn withdraw(&mut self, job: JobId) {
        if let Some(spec) = self.queue.jobs.remove(job) {
            self.traffic.count_waiter(&spec, -1);
        }
    }

    /// The limit that keeps such a job out. Jobs take at most half of one while calls wait for it.
    fn obstacle(&self, spec: &CallSpec) -> Option<LimitId> {
        let limits = self.traffic.limits();
        let mut needs = limits.needs(spec).filter(|_| !limits.config.shadow);
        let obstacle = needs.find(|(limit, claim)| {
            !limit.lets_in(*claim)
                || self.queue.is_occupied(limit.id)
                    && limits.accounts.jobs(limit.id) + limit.needed(*claim) > limit.size / 2
        });
        obstacle.map(|(limit, _)| limit.id)
    }
}
