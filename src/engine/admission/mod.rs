//! Who gets in: new calls and waiters.

mod arrival;
mod ending;
mod figures;
mod hint;
mod questions;
mod shadow;
mod wait;
mod waiters;

pub(crate) use self::questions::JobRoom;
use super::admission::hint::Hints;
use super::admission::shadow::Shadow;
use super::call::Slot;
use super::gates::Entry;
use super::ids::{RouteId, TenantId};
use super::queue::{Queue, Waiter};
use super::traffic::Traffic;
use crate::config::IssConfig;
use crate::words::{MILLISECOND, NEVER, Nanos};

/// While calls come, every route is brought up to date this often, and never more often than the second.
const SWEEP_EVERY: Nanos = 500 * MILLISECOND;
const SWEEP_AT_MOST_EVERY: Nanos = 50 * MILLISECOND;

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) traffic: Traffic,
    pub(super) queue: Queue,
    hints: Hints,
    shadow: Shadow,
    is_draining: bool,
    is_forced: bool,
    sweep_at: Nanos,
}

impl Engine {
    /// `epoch` is the wall clock at time zero.
    pub(crate) fn new(config: IssConfig, epoch: Nanos) -> Self {
        Self {
            traffic: Traffic::new(config, epoch),
            queue: Queue::default(),
            hints: Hints::new(epoch),
            shadow: Shadow::default(),
            is_draining: false,
            is_forced: false,
            sweep_at: NEVER,
        }
    }

    /// Applies new settings. Running calls keep their slots, and waiters their places and waits.
    pub(crate) fn configure(&mut self, config: IssConfig) {
        self.traffic.configure(config);
        self.note_activity();
    }

    pub(crate) fn drain(&mut self) {
        self.is_draining = true;
    }

    pub(crate) fn force_overload(&mut self, is_forced: bool) {
        self.is_forced = is_forced;
    }

    /// Notes the tenant of a call that began without asking.
    pub(crate) fn served_at_once(&mut self, tenant: TenantId) {
        self.queue.served_at_once(tenant);
    }

    /// Follows a batch of such calls.
    pub(crate) fn handed_in(&mut self) {
        self.traffic.brake_if_due();
        self.note_activity();
    }

    /// Does what the time calls for, short of answering waiters.
    #[inline]
    pub(crate) fn advance(&mut self) {
        let now = self.traffic.now;
        if now >= self.sweep_at {
            self.sweep_at = self.traffic.sweep().max(now.saturating_add(SWEEP_AT_MOST_EVERY));
            let bottlenecks = self.traffic.gates().bottlenecks;
            self.queue.retain_lines(|id| bottlenecks.get(Some(id)).is_some());
            self.shadow.retain_lines(|id| bottlenecks.get(Some(id)).is_some());
        }
        for (line, ..) in self.queue.heads() {
            let gates = self.traffic.gates();
            let members =
                || gates.bottlenecks.get(line).into_iter().flat_map(|bottleneck| bottleneck.routes());
            let restricted =
                Vec::from_iter(members().skip(1).filter(|id| gates.routes.get(*id).is_restricted(now)));
            let first = members().next().unwrap_or(RouteId::OVERFLOW);
            restricted.into_iter().chain([first]).for_each(|id| self.traffic.advance(id));
        }
    }

    fn admit(&mut self, waiter: &Waiter, entry: Entry) -> Slot {
        let Waiter { call, arrived, .. } = *waiter;
        Slot {
            arrived,
            deadline: call.deadline.unwrap_or(NEVER),
            ..self.traffic.admit(call.party(), call.group, entry)
        }
    }

    #[inline]
    fn note_activity(&mut self) {
        self.sweep_at = self.sweep_at.min(self.traffic.now.saturating_add(SWEEP_EVERY));
    }
}
