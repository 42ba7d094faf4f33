//! The engine as the runtime sees it. Each method passes one event to the parts, in order.

use std::sync::Arc;

use super::admission::{Intake, JobGate, NestedCall, Parent, Shadow, WaitingRoom};
use super::call::{Arrival, Call, Ending, Slot};
use super::ids::{GroupId, LimitId, RouteId};
use super::notice::Notice;
use super::patience::CallEvent;
use super::queue::KnownTenants;
use super::record::{self, Record};
use super::routes::Counted;
use super::spec::Role;
use super::stated::Settings;
use super::traffic::{Resolved, Traffic};
use crate::config::IssConfig;
use crate::snapshot::{Levels, LoadReport, Snapshot};
use crate::types::{NEVER, Nanos, Outcome, Reason, Rejection, Tenant};

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) intake: Intake,
    pub(crate) traffic: Traffic,
    pub(super) room: WaitingRoom,
    shadow: Shadow,
    record: Record,
}

impl Engine {
    /// An engine with no calls. `epoch` is the wall clock at time zero.
    pub(crate) fn new(settings: Arc<Settings>, epoch: Nanos) -> Self {
        Self {
            intake: Intake::default(),
            traffic: Traffic::new(settings, epoch),
            room: WaitingRoom::new(epoch),
            shadow: Shadow::default(),
            record: Record::default(),
        }
    }

    /// Applies new settings. Running calls keep their slots, and waiters their places and waits.
    pub(crate) fn configure(&mut self, settings: Arc<Settings>) {
        self.room.queue.wake_all();
        self.traffic.configure(settings);
    }

    /// Applies settings that differ only in their allotment, as they may each second.
    #[cfg(feature = "redis-1")]
    pub(crate) fn resize(&mut self, settings: Arc<Settings>) {
        self.room.queue.wake_all();
        self.traffic.controller.set_rules(self.traffic.now(), &settings);
        self.traffic.stated.resize(settings);
    }

    /// Lets a new call in, gives it a place, or refuses it. `parent` is the call whose handler has made it.
    pub(crate) fn arrive(&mut self, call: &Call, parent: Option<&Parent>) -> Arrival {
        let Self { intake, traffic, room, shadow, .. } = self;
        let limits = traffic.limits();
        match parent.map(|parent| NestedCall::of(call, parent, &limits, &room.queue)) {
            None | Some(NestedCall::Independent) => {}
            Some(NestedCall::Covered) => return Arrival::Covered,
            Some(NestedCall::Needs(spec)) => {
                return match room.ask(&limits, call, spec) {
                    (waiter, true) => room.defer(traffic, waiter),
                    (waiter, false) => Arrival::Admitted(WaitingRoom::admit(traffic, &waiter, false)),
                };
            }
        }
        let (is_shadow, signal) = (limits.config.shadow, limits.bar(call));
        let own_refusal = if call.is_expired { Some(Reason::Deadline) } else { signal };
        if let Some(reason) = intake.refusal(limits.now).or(own_refusal.filter(|_| !is_shadow)) {
            traffic.controller.routes.stats_mut(call.route).total.arrived += 1;
            return Arrival::Refused(room.refuse(traffic, call, reason));
        }
        traffic.arrived(call.route);
        let limits = traffic.limits();
        let (waiter, is_held) = room.ask(&limits, call, limits.spec_of(call, Role::Direct));
        let work = limits.work_of(&waiter.spec);
        room.tell(traffic, &waiter, CallEvent::Arrived { work });
        if is_shadow {
            shadow.count(traffic, &waiter, is_held, signal);
            if is_held {
                room.held_back(traffic, &waiter);
            }
            Arrival::Admitted(WaitingRoom::admit(traffic, &waiter, false))
        } else if is_held {
            room.defer(traffic, waiter)
        } else {
            room.pass(traffic, &waiter)
        }
    }

    /// Notes whose call is about to arrive, for the incident that its route may be in.
    pub(crate) fn count_sender(&mut self, route: RouteId, tenant: &Tenant) {
        self.record.incidents.count_sender(route, tenant);
    }

    /// Gives one waiter a slot, another line, a refusal or a later review. Returns `false` if none needs any.
    #[inline]
    pub(crate) fn dispatch_one(&mut self) -> bool {
        self.room.dispatch_one(&mut self.traffic)
    }

    pub(crate) fn review_if_due(&mut self, key: usize) {
        if self.room.queue.is_due(self.now(), key) {
            self.room.review(&mut self.traffic, key);
        }
    }

    /// Ends the wait of a call that can wait no longer.
    pub(crate) fn cut_short(&mut self, key: usize) {
        self.room.cut_short(&mut self.traffic, key);
    }

    /// Removes a waiter whose caller has left, and gives its group.
    pub(crate) fn abandon(&mut self, key: usize) -> Option<GroupId> {
        self.room.abandon(&mut self.traffic, key)
    }

    /// Ends a call that ran, and gives its group.
    pub(crate) fn finish(&mut self, slot: &Slot, ending: &Ending) -> Option<GroupId> {
        let group = self.release(slot, ending);
        if slot.spec.role == Role::Direct {
            self.traffic.ledger.ended(self.traffic.now(), group, ending);
        }
        group
    }

    /// Ends a call whose inner service was not ready in time. It counts as refused, in the group that is given too.
    pub(crate) fn give_up(&mut self, slot: &Slot) -> (Rejection, Option<GroupId>) {
        let group = self.release(slot, &Outcome::Cancelled.into());
        (self.room.refuse_in(&mut self.traffic, slot.route(), group, Reason::WaitedTooLong), group)
    }

    #[inline]
    fn release(&mut self, slot: &Slot, ending: &Ending) -> Option<GroupId> {
        let (group, counted) = self.traffic.release(slot, ending);
        let used = counted.then_some(self.now() - slot.started);
        self.room.released(&mut self.traffic, slot, used);
        match (slot.spec.role, slot.charge) {
            (Role::Direct, None) => self.ended_directly(1),
            (Role::Direct, Some(_)) => self.reevaluate(1),
            _ => {}
        }
        group
    }

    /// Takes in the successes that a cell has counted.
    pub(crate) fn fold(&mut self, route: &Resolved, counted: Counted) {
        if counted.successes.count() > 0 {
            self.traffic.fold(route, &counted);
            self.ended_directly(counted.successes.count());
        }
    }

    #[inline]
    fn ended_directly(&mut self, calls: u64) {
        let due = self.traffic.stated.layer.ended_directly(calls);
        if due > 0 {
            self.reevaluate(due);
        }
    }

    /// Steps a band's threshold, and counts that so many `times` towards the next report.
    pub(crate) fn reevaluate(&mut self, times: u64) {
        let traffic = &mut self.traffic;
        let before = traffic.stated.layer.threshold();
        if let Some(cause) = traffic.stated.layer.reevaluate(traffic.ledger.service_time().mean_nanos()) {
            traffic.controller.decided(cause, None);
        }
        self.record.reevaluated(traffic, times, before, self.room.queue.len());
    }

    /// Frees a place under a cap, which a call has kept beyond its end.
    pub(crate) fn free_cap(&mut self, cap: LimitId) {
        self.traffic.stated.accounts.count_one(cap, -1);
        self.room.queue.wake(cap);
    }

    pub(crate) fn jobs(&mut self) -> JobGate<'_> {
        self.room.jobs(&mut self.traffic)
    }

    /// Whether the next `advance` sweeps, and so needs every cell to have been folded.
    #[inline]
    pub(crate) fn sweep_is_due(&self) -> bool {
        self.now() >= self.traffic.sweeps.next()
    }

    /// Does what the time calls for, short of answering waiters.
    #[inline]
    pub(crate) fn advance(&mut self) {
        if self.sweep_is_due() {
            let next_change = self.traffic.sweep().min(self.record.sweep(&mut self.traffic));
            self.traffic.sweeps.done(self.traffic.now(), next_change);
            let limits = self.traffic.limits();
            self.room.queue.retain_lines(|line| limits.is_in_use(line));
            self.shadow.retain_lines(|id| limits.bottlenecks.get(Some(id)).is_some());
        }
        for line in self.room.queue.awake() {
            self.traffic.advance(self.traffic.limits().first_route(line).unwrap_or(RouteId::OVERFLOW));
        }
    }

    /// When the engine next needs the time.
    pub(crate) fn next_time(&self) -> Nanos {
        let (limits, queue) = (self.traffic.limits(), &self.room.queue);
        let review = queue.first_review().map_or(NEVER, |(at, _)| at);
        let holds = queue.awake().map(|line| queue.next_change(line)).filter(|at| *at > limits.now);
        let changes = queue.awake().map(|line| limits.next_change(line));
        let drain = Some(self.intake.drains_at()).filter(|at| *at > limits.now);
        holds.chain(changes).chain(drain).fold(review.min(self.traffic.sweeps.next()), Nanos::min)
    }

    /// What has been decided besides the direct answers, for the runtime to take out and pass on.
    #[inline]
    pub(crate) fn notices(&mut self) -> &mut Vec<Notice> {
        self.record.follow(&mut self.traffic);
        &mut self.traffic.notices
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.traffic.now()
    }

    #[inline]
    pub(crate) fn config(&self) -> &IssConfig {
        self.traffic.stated.config()
    }

    pub(crate) fn known_tenants(&self) -> &Arc<KnownTenants> {
        &self.room.queue.known_tenants
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.now() >= self.intake.drains_at()
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.room.queue.len() > 0
    }

    /// Whether no call runs or waits, and no job runs.
    pub(crate) fn is_idle(&self) -> bool {
        self.traffic.is_idle() && !self.has_waiters()
    }

    /// Until when the layer counts as overloaded, unless something changes.
    pub(crate) fn overloaded_until(&self) -> Nanos {
        let limits = self.traffic.limits();
        let is_shut = self.room.queue.awake().any(|line| limits.is_shut(line));
        let lasts = self.intake.is_forced || limits.under_pressure() || is_shut;
        if lasts { NEVER } else { self.traffic.ledger.shedding_until }
    }

    /// The layer's gauges, without the jobs' figures.
    pub(crate) fn levels(&self) -> Levels {
        let levels = self.traffic.limits().levels(self.room.queue.len());
        Levels { saturation: self.record.exporter.saturation(), ..levels }
    }

    /// The ORCA report. `counted` calls run in cells, besides those that the engine knows of.
    pub(crate) fn load_report(&self, counted: usize) -> LoadReport {
        record::load_report(&self.traffic, self.levels(), counted)
    }

    /// The load, for a balancer that picks the lower of two. `counted` calls run in cells.
    pub(crate) fn load(&self, counted: usize) -> f64 {
        if self.intake.is_ready() {
            record::load(&self.traffic, self.levels(), counted)
        } else {
            f64::INFINITY
        }
    }

    /// All that the engine knows, without the jobs' figures. What time alone has brought shows too.
    pub(crate) fn snapshot(&mut self) -> Snapshot {
        self.traffic.controller.find_pressure(self.traffic.now());
        self.record.catch_up(&mut self.traffic);
        record::snapshot(&self.traffic, &self.record.incidents, &self.record.decisions, self.levels())
    }
}
