//! Passes the start and the end of each call to the limits that are stated, to those that are found, and to the ledger.

use std::sync::Arc;

use super::backlog::{Backlog, Hearing};
use super::ledger::Ledger;
use super::sweeps::Sweeps;
use crate::engine::call::{Cursor, Ending, Grouping, Slot};
use crate::engine::controller::Controller;
use crate::engine::ids::{GroupId, LimitId, RouteId};
use crate::engine::limits::{ExternalLoad, Limits};
use crate::engine::notice::{Notice, Observation};
use crate::engine::patience::CallEvent;
use crate::engine::routes::{Address, Answer, Counted, Ended, Source};
use crate::engine::spec::{CallSpec, Role};
use crate::engine::stated::{Settings, StatedLimits};
use crate::types::{NEVER, Nanos, Outcome, Reason, SECOND, nanos};

/// A request's route and group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resolved {
    pub(crate) route: RouteId,
    pub(crate) key: u64,
    pub(crate) group: Grouping,
}

#[derive(Debug)]
pub(crate) struct Traffic {
    /// The latest time seen. Clocks are read before the lock is taken, so they can come out of order.
    now: Nanos,
    /// The wall clock at time zero.
    epoch: Nanos,
    pub(crate) stated: StatedLimits,
    pub(crate) controller: Controller,
    pub(crate) ledger: Ledger,
    pub(crate) sweeps: Sweeps,
    pub(crate) external: ExternalLoad,
    pub(crate) notices: Vec<Notice>,
    /// The numbers of the last direct call, and of the last slot that was asked for.
    sequence: u64,
    serial: u64,
    /// The nested calls that run. One can outlive its parent.
    nested: usize,
}

impl Traffic {
    pub(crate) fn new(settings: Arc<Settings>, epoch: Nanos) -> Self {
        let mut controller = Controller::new(&settings.config);
        controller.set_rules(0, &settings);
        Self {
            now: 0,
            epoch,
            controller,
            ledger: Ledger::new(&settings.config),
            stated: StatedLimits::new(settings),
            sweeps: Sweeps::default(),
            external: ExternalLoad::default(),
            notices: Vec::new(),
            sequence: 0,
            serial: 0,
            nested: 0,
        }
    }

    pub(crate) fn configure(&mut self, settings: Arc<Settings>) {
        self.sweeps.note_activity(self.now);
        self.controller.configure(self.now, self.stated.config(), &settings);
        self.ledger.configure(&settings.config);
        self.stated.configure(settings);
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.now
    }

    /// Moves the time on. Every other method acts at that time.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Nanos) {
        self.now = self.now.max(now);
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits<'_> {
        Limits {
            now: self.now,
            epoch: self.epoch,
            config: self.stated.config(),
            layer: &self.stated.layer,
            accounts: &self.stated.accounts,
            patiences: &self.stated.patiences,
            signals: &self.stated.signals,
            routes: &self.controller.routes,
            bottlenecks: &self.controller.bottlenecks,
            external: self.external,
            begun: self.sequence,
            service_time: self.ledger.service_time().estimate(),
        }
    }

    /// Takes in how near its limit the process's memory is, or with `None` that it is no longer watched.
    /// `counted` calls run in cells.
    #[cfg(feature = "memory")]
    pub(crate) fn read_memory(&mut self, level: Option<f64>, counted: usize) {
        let mut load = self.limits().load();
        load.running += counted;
        self.stated.signals.read_memory(self.now, level, load);
    }

    /// Whether no call or job runs.
    pub(crate) fn is_idle(&self) -> bool {
        self.limits().running() + self.nested == 0
    }

    pub(crate) fn observe(&mut self, observations: impl IntoIterator<Item = Observation>) {
        self.notices.extend(observations.into_iter().map(Notice::Observed));
    }

    /// Finds a request's route and group. `rule` is the key of the entry that matches the request.
    pub(crate) fn resolve(&mut self, address: &Address<'_>, rule: Option<u64>) -> Resolved {
        let Controller { directory, routes, .. } = &mut self.controller;
        let (route, key) = directory.resolve(self.now, address, rule, self.stated.config(), routes);
        let group = match address.source {
            _ if !address.is_group => Grouping::None,
            Source::Named => Grouping::Known(self.ledger.group(address.text)),
            _ => self.ledger.claim(address.text),
        };
        Resolved { route, key, group }
    }

    /// Does what the time calls for on a route, and in the whole layer's cache.
    pub(crate) fn advance(&mut self, id: RouteId) {
        let is_full = self.limits().limit(LimitId::Layer).free() == 0;
        self.controller.routes.edit(id, |route| route.advance(self.now, route.waiters > 0 || is_full));
        self.stated.layer.write_off(self.now, is_full);
    }

    /// Brings every route and limit up to date, and says when time may next change one.
    pub(crate) fn sweep(&mut self) -> Nanos {
        let routes = self.controller.sweep_routes(self.now, self.stated.layer.stated_bound());
        self.stated.patiences.sweep(self.now);
        if self.controller.bottlenecks.is_empty() {
            self.ledger.set_calm_time(self.controller.routes.calm_latency());
        }
        let bottlenecks = self.controller.sweep_bottlenecks(self.now);
        routes.min(bottlenecks).min(self.limits().next_change(LimitId::Cache))
    }

    /// Notes a call that asks to run, and brings what could hold it back up to date.
    pub(crate) fn arrived(&mut self, id: RouteId) {
        self.sweeps.note_activity(self.now);
        self.advance(id);
        self.controller.arrived(self.now, id);
    }

    /// Notes that this limit keeps a call of the route out.
    pub(crate) fn held_back(&mut self, id: RouteId, by: LimitId) {
        let shows_load = self.limits().limit(by).shows_load;
        // A bottleneck keeps its patience itself.
        if !matches!(by, LimitId::Bottleneck(_)) {
            self.stated.patiences.watch(self.now, by, !shows_load);
        }
        if shows_load {
            self.controller.held_back(self.now, id);
        }
    }

    /// Counts a call that begins to wait, with a `change` of 1, or ceases to, with -1.
    pub(crate) fn count_waiter(&mut self, spec: &CallSpec, change: isize) {
        let routes = &mut self.controller.routes;
        routes.edit(spec.route, |route| route.waiters = route.waiters.saturating_add_signed(change));
        routes.publish(self.now, spec.route);
        self.stated.accounts.count_waiter(spec, change);
    }

    /// Tells the patience of each of a call's limits. Jobs and nested calls are never shed, and are no backlog.
    pub(crate) fn tell_patience(&mut self, spec: &CallSpec, event: CallEvent) {
        let bottleneck = self.controller.routes.get(spec.route).bottleneck();
        if spec.role != Role::Direct || bottleneck.is_none() && self.stated.patiences.is_empty() {
            return;
        }
        let mut backlog = Backlog::new(spec, event);
        for claim in spec.claims(bottleneck) {
            let Some(Hearing { event, latency, may_shed, may_stall }) = backlog.next(&self.limits(), claim)
            else {
                continue;
            };
            let patience = match claim.limit {
                LimitId::Bottleneck(id) => {
                    self.controller.bottlenecks.get_mut(Some(id)).map(|own| own.patience_mut())
                }
                stated => self.stated.patiences.get_mut(stated),
            };
            if let Some(patience) = patience
                && !(may_stall && patience.excuses_a_stall(self.now, event, latency))
            {
                patience.hear(self.now, event, latency, may_shed);
            }
        }
    }

    /// Takes all of a call's limits at once.
    pub(crate) fn admit(&mut self, spec: &CallSpec, group: Grouping, is_trial: bool) -> Slot {
        let (now, id) = (self.now, spec.route);
        let bottleneck = self.controller.routes.get(id).bottleneck();
        let is_overloaded = self.limits().is_overloaded(id);
        self.stated.accounts.count(spec, bottleneck, 1);
        self.serial += 1;
        let cursor = match spec.role {
            Role::Nested(_) => None,
            _ => Some(self.controller.admit(now, id, spec.terms.extra_slots, is_trial)),
        };
        self.nested += usize::from(cursor.is_none());
        let slot = self.begin(now, spec, group, cursor, 1, is_trial);
        self.stated.signals.note_running(self.limits().running());
        // This call may have filled the cache, and no timer would tell.
        self.stated.layer.write_off(now, false);
        Slot { serial: self.serial, bottleneck, is_overloaded, ..slot }
    }

    /// Takes over calls that have begun in a cell, the last of them at `started`. They share the slot.
    pub(crate) fn adopt(&mut self, resolved: &Resolved, started: Nanos, calls: u32) -> Slot {
        let route = self.controller.routes.confirm(started, resolved.route, resolved.key);
        let cursor = self.controller.routes.edit(route, |route| {
            route.arrived(calls);
            route.admit(started, calls, 0, false)
        });
        self.begin(
            started,
            &CallSpec { route, ..CallSpec::default() },
            resolved.group,
            Some(cursor),
            calls,
            false,
        )
    }

    /// Numbers calls that their route has let in, and makes their slot.
    #[inline]
    fn begin(
        &mut self,
        started: Nanos,
        spec: &CallSpec,
        group: Grouping,
        cursor: Option<Cursor>,
        calls: u32,
        is_trial: bool,
    ) -> Slot {
        let mut layer_bucket = None;
        if spec.role == Role::Direct {
            self.sequence += u64::from(calls);
            layer_bucket = self.stated.layer.admit(started, calls, is_trial);
        }
        Slot {
            sequence: self.sequence,
            serial: 0,
            arrived: started,
            started,
            deadline: NEVER,
            group,
            spec: *spec,
            bottleneck: None,
            cursor,
            layer_bucket,
            is_overloaded: false,
            charge: None,
        }
    }

    /// Frees all of a call's limits. Gives its group, and tells whether it still counted and had not been written off.
    #[inline]
    pub(crate) fn release(&mut self, slot: &Slot, ending: &Ending) -> (Option<GroupId>, bool) {
        // A call in a cell may have read the clock after this one's end did.
        self.set_time(slot.started);
        self.sweeps.note_activity(self.now);
        self.stated.accounts.release(slot);
        let Some(cursor) = &slot.cursor else {
            self.nested -= 1;
            return (None, true);
        };
        let (now, id, latency) = (self.now, slot.route(), self.now - slot.started);
        let success = ending.outcome == Outcome::Success;
        let release = self.controller.release(now, slot, cursor, ending);
        let counted = slot.layer_bucket.map_or(release.counted, |bucket| {
            let usual = self.ledger.service_time().estimate().unwrap_or(latency);
            self.stated.layer.release(now, bucket, success.then_some(latency), usual)
        });
        let is_proven = slot.group == Grouping::Claimed && success && ending.is_grpc;
        let group = self.ledger.settle(slot.group, is_proven.then(|| &**self.controller.routes.name(id)));
        // Jobs have statistics of their own.
        if success && slot.spec.role == Role::Direct {
            self.ledger.took(now - slot.arrived);
            if counted && self.ledger.timed(group, slot.started - slot.arrived, latency) {
                self.stated.layer.group_closed();
            }
        }
        if !self.controller.bottlenecks.is_empty() || !self.stated.patiences.is_empty() {
            self.answered(slot, release.answer);
        }
        let pause = ending.pause.map(|pause| pause.min(nanos(self.stated.config().max_pushback)));
        self.controller.follow_up(now, id, release.cause, pause);
        (group, counted)
    }

    /// Lets the end of a call teach patience, and the bottlenecks.
    fn answered(&mut self, slot: &Slot, answer: Option<Answer>) {
        let (id, work) = (slot.route(), self.limits().work_of(&slot.spec));
        let has_given_up = answer.is_some_and(|answer| answer.ended == Ended::GaveUp);
        self.tell_patience(
            &slot.spec,
            if has_given_up { CallEvent::GaveUp } else { CallEvent::Answered { work } },
        );
        if let Some(answer) = answer.filter(|_| !self.controller.bottlenecks.is_empty()) {
            let delay = (self.now - slot.arrived).saturating_sub(self.limits().usual_of(id).unwrap_or(0));
            if delay >= self.limits().burst(id) {
                self.tell_patience(&slot.spec, CallEvent::Overdue);
            }
            self.controller.answered(self.now, self.epoch.wrapping_add(self.now), id, &answer);
        }
    }

    /// Takes in the successes that a cell has counted.
    pub(crate) fn fold(&mut self, resolved: &Resolved, counted: &Counted) {
        let (Counted { successes, last_end, .. }, routes) = (*counted, &mut self.controller.routes);
        let id = routes.confirm(last_end, resolved.route, resolved.key);
        routes.edit(id, |route| route.fold(self.now, counted));
        routes.publish(self.now, id);
        self.sequence += successes.count();
        self.stated.layer.count_successes(
            last_end,
            successes,
            self.ledger.service_time().estimate().unwrap_or(0),
        );
        let group = self.ledger.settle(resolved.group, None);
        if self.ledger.succeeded(group, successes) {
            self.stated.layer.group_closed();
        }
    }

    pub(crate) fn count_refused(&mut self, id: RouteId, group: Option<GroupId>, reason: Reason) {
        self.sweeps.note_activity(self.now);
        // A client's own deadline, or a drain, is no sign of overload.
        let is_shed = !matches!(reason, Reason::Deadline | Reason::Draining);
        let until = if is_shed { self.now.saturating_add(SECOND) } else { 0 };
        self.controller.routes.edit(id, |route| route.refused(until));
        if is_shed && reason != Reason::Forced {
            self.ledger.shedding_until = until;
            self.controller.routes.stats_mut(id).note_refusal(self.now, reason);
        }
        self.ledger.rejected(self.now, group, reason);
        self.observe([Observation::Rejected(reason, group)]);
    }
}
