//! Who gets in: new calls and waiters.

mod arrival;
mod counted;
mod ending;
mod figures;
mod hint;
mod intake;
mod jobs;
mod nested;
mod shadow;
mod wait;
mod waiters;

pub(crate) use self::jobs::{JobRoom, JobTurn};
pub(crate) use self::nested::Parent;
use std::sync::Arc;

use self::hint::Hints;
use self::intake::Intake;
use self::shadow::Shadow;
use super::call::Slot;
use super::ids::{GroupId, RouteId};
use super::patience::CallEvent;
use super::queue::{KnownTenants, Queue, Waiter};
use super::spec::CallSpec;
use super::stated::Settings;
use super::traffic::Traffic;
use crate::config::IssConfig;
use crate::types::{MILLISECOND, NEVER, Nanos};

/// While calls come, every route is brought up to date this often, and never more often than the second.
const SWEEP_EVERY: Nanos = 500 * MILLISECOND;
const SWEEP_AT_MOST_EVERY: Nanos = 50 * MILLISECOND;

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) traffic: Traffic,
    pub(crate) intake: Intake,
    pub(super) queue: Queue,
    hints: Hints,
    shadow: Shadow,
    sweep_at: Nanos,
    arrivals: u64,
    /// The nested calls that run. One can outlive its parent.
    nested: usize,
    /// The threads that have cells.
    threads: u32,
}

impl Engine {
    /// An engine with no calls. `epoch` is the wall clock at time zero.
    pub(crate) fn new(settings: Arc<Settings>, epoch: Nanos) -> Self {
        Self {
            traffic: Traffic::new(settings, epoch),
            queue: Queue::default(),
            hints: Hints::new(epoch),
            shadow: Shadow::default(),
            intake: Intake::default(),
            sweep_at: NEVER,
            arrivals: 0,
            nested: 0,
            threads: 1,
        }
    }

    /// Applies new settings. Running calls keep their slots, and waiters their places and waits.
    pub(crate) fn configure(&mut self, settings: Arc<Settings>) {
        self.queue.wake_all();
        self.note_activity();
        self.traffic.configure(settings);
    }

    /// Applies settings that differ only in their allotment, as they may each second.
    #[cfg(feature = "redis-1")]
    pub(crate) fn resize(&mut self, settings: Arc<Settings>) {
        self.queue.wake_all();
        self.traffic.resize(settings);
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.traffic.now
    }

    #[inline]
    pub(crate) fn config(&self) -> &IssConfig {
        self.traffic.limits().config
    }

    pub(crate) fn group_name(&self, group: GroupId) -> Option<&Arc<str>> {
        self.traffic.ledger.group_name(group)
    }

    pub(crate) fn route_name(&self, route: RouteId) -> &Arc<str> {
        self.traffic.routes.name(route)
    }

    pub(crate) fn known_tenants(&self) -> &Arc<KnownTenants> {
        &self.queue.known_tenants
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.now() >= self.intake.drains_at()
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.queue.len() > 0
    }

    /// Whether no call runs or waits, and no job runs.
    pub(crate) fn is_idle(&self) -> bool {
        self.traffic.limits().running() + self.nested + self.queue.len() == 0
    }

    /// Until when the layer counts as overloaded, unless something changes.
    pub(crate) fn overloaded_until(&self) -> Nanos {
        let limits = self.traffic.limits();
        let is_shut = |line| {
            let spec =
                CallSpec { route: limits.first_route(line).unwrap_or_default(), ..CallSpec::default() };
            let limit = limits.limit(line);
            limit.shows_load && limits.wait_policy(&spec, &limit).may_be_refused()
        };
        let lasts = self.intake.is_forced || limits.under_pressure() || self.queue.awake().any(is_shut);
        if lasts { NEVER } else { self.traffic.ledger.shedding_until }
    }

    /// When the engine next needs the time.
    pub(crate) fn next_time(&self) -> Nanos {
        let limits = self.traffic.limits();
        let review = self.queue.first_review().map_or(NEVER, |(at, _)| at);
        let holds = self.queue.awake().map(|line| self.queue.next_change(line)).filter(|at| *at > limits.now);
        let changes = self.queue.awake().map(|line| limits.next_change(line));
        let drain = Some(self.intake.drains_at()).filter(|at| *at > limits.now);
        holds.chain(changes).chain(drain).fold(review.min(self.sweep_at), Nanos::min)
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
