//! Who gets in: new calls and waiters.

mod arrival;
mod counted;
mod ending;
mod figures;
mod hint;
mod jobs;
mod nested;
mod queries;
mod shadow;
mod wait;
mod waiters;

pub(crate) use self::jobs::{JobRoom, JobTurn};
pub(crate) use self::nested::Parent;
use super::admission::hint::Hints;
use super::admission::shadow::Shadow;
use super::call::Slot;
use super::ids::RouteId;
use super::patience::CallEvent;
use super::queue::{Queue, Waiter};
use super::traffic::Traffic;
use crate::config::{IssConfig, Rulebook};
use crate::types::{MILLISECOND, NEVER, Nanos};

/// While calls come, every route is brought up to date this often, and never more often than the second.
const SWEEP_EVERY: Nanos = 500 * MILLISECOND;
const SWEEP_AT_MOST_EVERY: Nanos = 50 * MILLISECOND;

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) traffic: Traffic,
    pub(super) queue: Queue,
    hints: Hints,
    shadow: Shadow,
    /// When new calls begin to be refused for a shutdown.
    drains_at: Nanos,
    is_forced: bool,
    sweep_at: Nanos,
    arrivals: u64,
    /// The nested calls that run. One can outlive its parent.
    nested: usize,
    /// The threads that have cells.
    threads: u32,
}

impl Engine {
    /// `epoch` is the wall clock at time zero.
    pub(crate) fn new(config: IssConfig, epoch: Nanos) -> Self {
        Self {
            traffic: Traffic::new(config, epoch),
            queue: Queue::default(),
            hints: Hints::new(epoch),
            shadow: Shadow::default(),
            drains_at: NEVER,
            is_forced: false,
            sweep_at: NEVER,
            arrivals: 0,
            nested: 0,
            threads: 1,
        }
    }

    /// Applies new settings, and gives their rules. Running calls keep their slots, and waiters their places and waits.
    pub(crate) fn configure(&mut self, config: IssConfig) -> Rulebook {
        self.queue.wake_all();
        self.note_activity();
        self.traffic.configure(config)
    }

    /// Applies sizes that are set from outside, in the same way.
    #[cfg(feature = "redis-1")]
    pub(crate) fn allot(&mut self, allotment: super::stated::Allotment) -> Rulebook {
        self.queue.wake_all();
        self.traffic.allot(allotment)
    }

    /// Is not ready from now on, and refuses new calls after `notice`.
    pub(crate) fn drain_after(&mut self, notice: Nanos) {
        self.drains_at = self.drains_at.min(self.now().saturating_add(notice)).min(NEVER - 1);
    }

    pub(crate) fn force_overload(&mut self, is_forced: bool) {
        self.is_forced = is_forced;
    }

    /// Does what the time calls for, short of answering waiters.
    #[inline]
    pub(crate) fn advance(&mut self) {
        let now = self.traffic.now;
        if now >= self.sweep_at {
            self.sweep_at = self.traffic.sweep().max(now.saturating_add(SWEEP_AT_MOST_EVERY));
            let limits = self.traffic.limits();
            self.queue.retain_lines(|line| limits.is_in_use(line));
            self.shadow.retain_lines(|id| limits.bottlenecks.get(Some(id)).is_some());
        }
        for line in self.queue.awake() {
            self.traffic.advance(self.traffic.limits().first_route(line).unwrap_or(RouteId::OVERFLOW));
        }
    }

    fn admit(&mut self, waiter: &Waiter, is_trial: bool) -> Slot {
        let Waiter { call, spec, arrived, .. } = waiter;
        self.nested += usize::from(spec.nesting().is_some());
        let slot = self.traffic.admit(spec, call.group, is_trial);
        Slot { arrived: *arrived, deadline: call.deadline.unwrap_or(NEVER), ..slot }
    }

    /// Tells the call's limits, unless it is too costly to be any backlog of theirs.
    fn tell(&mut self, waiter: &Waiter, event: CallEvent) {
        if !self.queue.is_out_of_reach(waiter.line, waiter.call.terms.slots()) {
            self.traffic.tell_patience(&waiter.spec, event);
        }
    }

    /// Notes that a call has been delayed for this long, which may be longer than a burst.
    fn delayed(&mut self, waiter: &Waiter, delay: Nanos) {
        if delay >= self.traffic.limits().burst(waiter.call.route) {
            self.tell(waiter, CallEvent::Overdue);
        }
    }

    /// Sees to it that a sweep follows.
    #[inline]
    pub(crate) fn note_activity(&mut self) {
        self.sweep_at = self.sweep_at.min(self.traffic.now.saturating_add(SWEEP_EVERY));
    }
}
