//! The calls that run: what each takes when it begins, and frees and teaches when it ends.

use super::bottleneck::{Bottlenecks, SLACK};
use super::call::{Ending, Grouping, Party, Slot, Terms};
use super::caps::{CapId, Caps};
use super::gates::{Beside, Entry, Gates};
use super::ids::{GroupId, RouteId};
use super::ledger::Ledger;
use super::limits::Limits;
use super::notice::{Cause, Notice};
use super::patience::News;
use super::record::Record;
use super::report::{Cadence, Report};
use super::routes::{Address, Answer, Books, Ended, Routes, Source};
use super::signals::Signals;
use crate::config::{IssConfig, Policy, Rulebook};
use crate::mechanisms::Sums;
use crate::words::{NEVER, Nanos, Outcome, Reason, SECOND, Tenant, nanos};

/// A request's route and group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resolved {
    pub(crate) route: RouteId,
    pub(crate) key: u64,
    pub(crate) group: Grouping,
}

#[derive(Debug)]
pub(super) struct Traffic {
    /// The latest time seen. Clocks are read before the lock is taken, so they can come out of order.
    now: Nanos,
    /// The wall clock at time zero.
    epoch: Nanos,
    config: IssConfig,
    limits: Limits,
    caps: Caps,
    signals: Signals,
    routes: Routes,
    bottlenecks: Bottlenecks,
    ledger: Ledger,
    beside: Beside,
    cadence: Cadence,
    sequence: u64,
    cause: Cause,
    record: Record,
    /// Until when the last refusal counts as a sign of overload.
    shedding_until: Nanos,
}

/// A macro, so that it borrows only the fields that it reads.
macro_rules! gates {
    ($traffic:ident) => {
        Gates {
            now: $traffic.now,
            epoch: $traffic.epoch,
            config: &$traffic.config,
            limits: &$traffic.limits,
            caps: &$traffic.caps,
            signals: &$traffic.signals,
            routes: &$traffic.routes,
            bottlenecks: &$traffic.bottlenecks,
            beside: $traffic.beside,
            service_time: $traffic.ledger.service_time().estimate(),
        }
    };
}

impl Traffic {
    pub(super) fn new(config: IssConfig, epoch: Nanos) -> Self {
        let mut this = Self {
            now: 0,
            epoch,
            limits: Limits::new(&config),
            caps: Caps::default(),
            signals: Signals::default(),
            routes: Routes::new(&config),
            bottlenecks: Bottlenecks::default(),
            ledger: Ledger::new(&config),
            beside: Beside::default(),
            cadence: Cadence::default(),
            sequence: 0,
            cause: Cause::Configured,
            record: Record::default(),
            shedding_until: 0,
            config,
        };
        this.state_terms();
        this
    }

    /// Applies what the settings state about routes, pools and tenants.
    fn state_terms(&mut self) {
        self.caps.configure(&self.config);
        self.routes.set_rules(self.now, &Rulebook::new(&self.config));
        self.bottlenecks.regather(self.now, &mut self.routes);
    }

    pub(super) fn signals_mut(&mut self) -> &mut Signals {
        &mut self.signals
    }

    #[inline]
    pub(super) fn gates(&self) -> Gates<'_> {
        gates!(self)
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        self.now
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(super) fn record(&self) -> &Record {
        &self.record
    }

    pub(super) fn count_sender(&mut self, id: RouteId, tenant: &Tenant) {
        self.record.incidents.count_sender(id, tenant);
    }

    pub(super) fn books_mut(&mut self, id: RouteId) -> &mut Books {
        self.routes.books_mut(id)
    }

    pub(super) fn shedding_until(&self) -> Nanos {
        self.shedding_until
    }

    pub(super) fn cause(&self) -> Cause {
        self.cause
    }

    #[inline]
    pub(super) fn notices(&mut self) -> &mut Vec<Notice> {
        self.routes.notices()
    }

    #[inline]
    pub(super) fn set_time(&mut self, now: Nanos) {
        self.now = self.now.max(now);
    }

    #[inline]
    pub(super) fn set_beside(&mut self, beside: Beside) {
        self.beside = beside;
    }

    /// Applies new settings. What has been learned is kept while the threshold stays adaptive.
    pub(super) fn configure(&mut self, config: IssConfig) {
        if config.policy != self.config.policy || config.shadow != self.config.shadow {
            self.bottlenecks.end_all(self.now, &mut self.routes);
        }
        self.limits.configure(&config);
        self.ledger.configure(&config);
        self.routes.configure(self.now, &config, !self.config.slow_start);
        self.config = config;
        self.state_terms();
        self.decided(Cause::Configured, None);
    }

    pub(super) fn resolve(&mut self, address: &Address<'_>, rule: Option<u64>) -> Resolved {
        let (route, key) = self.routes.resolve_under(self.now, address, rule, &self.config);
        let group = match address.source {
            _ if !address.is_group => Grouping::None,
            Source::Named => Grouping::Known(self.ledger.group(address.text)),
            _ => self.ledger.claim(address.text),
        };
        Resolved { route, key, group }
    }

    /// Notes a call that asks to run, and brings what could hold it back up to date.
    pub(super) fn arrived(&mut self, party: Party) {
        let id = party.route;
        self.advance(id);
        self.routes.edit(id, |route| route.arrived(1));
        self.restrict(id);
        self.brake_if_due();
        self.bottlenecks.place(self.now, id, &mut self.routes);
        self.bottlenecks.expel_hung(self.now, self.routes.get(id).bottleneck(), &mut self.routes);
        self.tell_patience(party, News::Arrived { work: self.gates().work_of(party) });
    }

    /// Notes that a call has been delayed for this long, which may be longer than a burst.
    pub(super) fn delayed(&mut self, party: Party, delay: Nanos) {
        if delay >= self.gates().burst(party.route) {
            self.tell_patience(party, News::Overdue);
        }
    }

    /// Notes a waiter whose caller gave up.
    pub(super) fn deserted(&mut self, id: RouteId) {
        self.routes.edit(id, |route| route.deserted());
    }

    /// Tells the patience of the route's bottleneck, and that of each stated limit.
    pub(super) fn tell_patience(&mut self, party: Party, news: News) {
        // A stated limit refuses at the stated wait, so that only a loss ends its patience.
        let moves_stated = !matches!(news, News::Overdue) || self.gates().stated_wait(party).is_none();
        let (now, route) = (self.now, self.routes.get(party.route));
        let caps = [
            route.stated_cap().map(|(key, _)| CapId::Entry(key)),
            self.caps.counted(party.tenant).map(CapId::Tenant),
        ];
        for cap in caps.into_iter().flatten().filter(|_| moves_stated) {
            self.caps.hear(now, cap, news, self.gates().usual_of(party.route).unwrap_or(0));
        }
        // The calls that a cap keeps out are no backlog of what lies behind it.
        if !matches!(news, News::Answered { .. }) && self.gates().full_cap(party).is_some() {
            return;
        }
        if let Some(own) = self.bottlenecks.get_mut(route.bottleneck()) {
            let (latency, has_queue) =
                (own.usual_latency(), own.has_queue() || own.size().is_some() || route.cap_is_proven());
            if moves_stated || route.cap().is_none() && own.size().is_none() {
                own.patience_mut().hear(now, news, latency, has_queue);
            }
        }
        if moves_stated && (self.limits.is_stated() || self.beside.listener_presses) {
            let (latency, is_full) =
                (self.gates().service_time.unwrap_or(0), self.gates().layer_entry().is_err());
            self.limits.patience_mut().hear(now, news, latency, is_full);
        }
    }

    pub(super) fn held_back(&mut self, party: Party) {
        let id = party.route;
        if let Some(cap) = self.gates().full_cap(party) {
            self.caps.watch(self.now, cap);
            return self.tell_patience(party, News::Held);
        }
        self.routes.edit(id, |route| route.held_a_call());
        self.tell_patience(party, News::Held);
        let bottleneck = self.bottlenecks.get_mut(self.routes.get(id).bottleneck());
        bottleneck.into_iter().for_each(|bottleneck| bottleneck.held_a_call(self.now));
    }

    pub(super) fn count_waiter(&mut self, id: RouteId, change: isize) {
        self.routes.count_waiter(id, change);
        self.routes.publish(self.now, id);
    }

    /// Does what the time calls for on a route, and in the whole layer's cache.
    pub(super) fn advance(&mut self, id: RouteId) {
        let (now, is_full) = (self.now, !self.gates().has_slot());
        let has_waiters = self.routes.waiters(id) > 0 || is_full;
        self.routes.edit(id, |route| route.advance(now, has_waiters));
        self.limits.cache_mut(false).into_iter().for_each(|cache| cache.write_off(now, is_full));
    }

    /// Gives a route that is under pressure, a pause or a cap a line of its own.
    pub(super) fn restrict(&mut self, id: RouteId) {
        if self.routes.get(id).is_restricted(self.now) {
            self.bottlenecks.isolate(self.now, id, &mut self.routes);
            self.announce();
        }
    }

    #[inline]
    pub(super) fn brake_if_due(&mut self) {
        if self.routes.totals().excess >= SLACK {
            self.bottlenecks.brake(self.now, &mut self.routes);
            self.pass_on_causes();
        }
    }

    pub(super) fn admit(&mut self, party: Party, group: Grouping, entry: Entry) -> Slot {
        let (now, id, is_trial, tenant) =
            (self.now, party.route, entry == Entry::Trial, self.caps.counted(party.tenant));
        tenant.inspect(|tenant| self.caps.count(*tenant, 1));
        let is_overloaded = self.gates().is_overloaded(id);
        self.sequence += 1;
        let entry = self.routes.edit(id, |route| {
            route.extra_slots += party.terms.extra_slots as usize;
            route.admit(now, id, 1, is_trial)
        });
        if let Some(bottleneck) = self.bottlenecks.get_mut(self.routes.get(id).bottleneck()) {
            bottleneck.count_calls(now, &self.routes);
        }
        Slot {
            sequence: self.sequence,
            arrived: now,
            started: now,
            deadline: NEVER,
            group,
            entry,
            tenant,
            terms: party.terms,
            layer_bucket: self.limits.cache_mut(false).map(|cache| {
                let bucket = cache.admit(now, 1, is_trial);
                // This call may have filled it, and no timer would tell.
                cache.write_off(now, false);
                bucket
            }),
            charge: None,
            is_overloaded,
        }
    }

    /// Counts calls that began at `started` without asking, as those of a free route may.
    pub(super) fn admit_free(&mut self, resolved: &Resolved, started: Nanos, calls: u32) -> Slot {
        let id = self.routes.confirm(started, resolved.route, resolved.key);
        self.sequence += u64::from(calls);
        let entry = self.routes.edit(id, |route| {
            route.arrived(calls);
            route.admit(started, id, calls, false)
        });
        let (sequence, group) = (self.sequence, resolved.group);
        Slot {
            sequence,
            arrived: started,
            started,
            deadline: NEVER,
            group,
            entry,
            tenant: None,
            terms: Terms::default(),
            layer_bucket: None,
            is_overloaded: false,
            charge: None,
        }
    }

    /// Ends a call at the time `ended`. Gives its group, and tells whether it still counted.
    #[inline]
    pub(super) fn release(&mut self, slot: &Slot, ending: &Ending, ended: Nanos) -> (Option<GroupId>, bool) {
        let (id, started, ended) = (slot.entry.route, slot.started, ended.max(slot.started));
        let (latency, success) = (ended - started, ending.outcome == Outcome::Success);
        self.set_time(ended);
        slot.tenant.inspect(|tenant| self.caps.count(*tenant, -1));
        let has_waiters = self.routes.waiters(id) > 0;
        // A queue that its routes share explains their timeouts, and its threshold deals with them.
        let may_stall =
            self.gates().bottleneck(id).is_none_or(|own| own.routes().len() == 1 || !own.delays(id));
        let release = self.routes.edit(id, |route| {
            let release = route.release(ended, slot, ending, may_stall);
            route.advance(ended, has_waiters);
            release
        });
        let usual = self.ledger.service_time().estimate().unwrap_or(latency);
        let cache = slot.layer_bucket.zip(self.limits.cache_mut(true));
        let counted = cache.map_or(release.counted, |(bucket, cache)| {
            let counted = cache.release(ended, bucket, success.then_some(latency), usual);
            cache.write_off(ended, false);
            counted
        });
        if success {
            self.routes.prove(id, ending.is_grpc);
            self.ledger.took(ended - slot.arrived);
        }
        let is_claimed = slot.group == Grouping::Claimed && success && ending.is_grpc;
        let group = self.ledger.settle(slot.group, is_claimed.then(|| &**self.routes.name(id)));
        if success && counted && self.ledger.timed(group, started - slot.arrived, latency) {
            self.limits.group_closed();
        }
        if !self.bottlenecks.is_empty() || self.limits.is_stated() || self.caps.holds_calls() {
            self.answered(slot, release.answer);
        }
        if release.cause.is_some() || ending.pause.is_some() {
            self.restrain(id, release.cause, ending.pause);
        }
        self.routes.publish(self.now, id);
        (group, counted)
    }

    /// Lets the end of a call teach patience, and the bottlenecks.
    fn answered(&mut self, slot: &Slot, answer: Option<Answer>) {
        let (id, work) = (slot.entry.route, self.gates().work_of(slot.party()));
        let has_given_up = answer.is_some_and(|answer| answer.ended == Ended::GaveUp);
        self.tell_patience(slot.party(), if has_given_up { News::GaveUp } else { News::Answered { work } });
        if let Some(answer) = answer.filter(|_| !self.bottlenecks.is_empty()) {
            let own = self.gates().usual_of(id).unwrap_or(0);
            self.delayed(
                slot.party(),
                (slot.started - slot.arrived + answer.latency as Nanos).saturating_sub(own),
            );
            self.bottlenecks.answered(
                self.now,
                self.epoch.wrapping_add(self.now),
                id,
                &answer,
                &mut self.routes,
            );
            self.pass_on_causes();
        }
    }

    /// Ends successes of a free route that only need counting.
    pub(super) fn count_successes(&mut self, slot: &Slot, successes: Sums, waiting: usize) {
        let counted = self
            .routes
            .edit(slot.entry.route, |route| route.count_successes(self.now, &slot.entry, successes));
        let group = self.ledger.settle(slot.group, None);
        self.ledger.succeeded(group, successes, counted);
        (0..self.cadence.ended_directly(successes.count())).for_each(|_| self.reevaluate(waiting));
    }

    #[inline]
    pub(super) fn count_ended(&mut self, group: Option<GroupId>, ending: &Ending) {
        self.ledger.ended(group, ending);
    }

    /// The group of a call that never succeeded.
    pub(super) fn group_of(&mut self, grouping: Grouping) -> Option<GroupId> {
        self.ledger.settle(grouping, None)
    }

    pub(super) fn count_refused(&mut self, id: RouteId, group: Option<GroupId>, reason: Reason) {
        // A client's own deadline, or a drain, is no sign of overload.
        let is_shed = !matches!(reason, Reason::Deadline | Reason::Draining);
        let until = if is_shed { self.now.saturating_add(SECOND) } else { 0 };
        self.routes.edit(id, |route| route.refused(until));
        if is_shed && reason != Reason::Forced {
            self.shedding_until = until;
            self.books_mut(id).troubled_until = until;
        }
        self.ledger.rejected(group, reason);
    }

    /// Counts a call or job that has ended, and re-evaluates the threshold and reports when that is due.
    #[inline]
    pub(super) fn reevaluate_if_due(&mut self, was_direct: bool, waiting: usize) {
        if self.cadence.ended(was_direct) {
            self.reevaluate(waiting);
        }
    }

    /// Brings every route and bottleneck up to date, and says when time may next change one.
    pub(super) fn sweep(&mut self) -> Nanos {
        let routes = self.routes.sweep(self.now);
        self.caps.sweep(self.now);
        self.find_pressure();
        if self.bottlenecks.is_empty() {
            self.ledger.set_calm_time(self.routes.calm_latency());
        }
        let bottlenecks = self.bottlenecks.end_idle(self.now, &mut self.routes);
        self.pass_on_causes();
        self.announce();
        let (news, record) = self.record.sweep(&gates!(self), self.ledger.tally().rejected.iter().sum());
        self.notices().extend(news);
        self.routes.mark_swept();
        // An exporter may drop a gauge that is not set again, and an alert depends on this one.
        let pressure = if self.gates().under_pressure() { self.now.saturating_add(SECOND) } else { NEVER };
        routes.min(bottlenecks).min(record).min(pressure).min(self.gates().next_change(None))
    }

    /// Makes what time alone has brought show in a snapshot.
    pub(super) fn catch_up(&mut self) {
        self.find_pressure();
        let news = self.record.catch_up(&gates!(self));
        self.notices().extend(news);
    }

    /// Gives each route that has come under pressure its bottleneck.
    fn find_pressure(&mut self) {
        let pressed =
            self.routes.iter().filter(|(_, route)| route.under_pressure(self.now)).map(|(id, _)| id);
        Vec::from_iter(pressed).into_iter().for_each(|id| self.restrict(id));
    }

    #[cold]
    fn restrain(&mut self, id: RouteId, cause: Option<Cause>, pause: Option<Nanos>) {
        if let Some(pause) =
            pause.map(|pause| pause.min(nanos(self.config.max_pushback))).filter(|pause| *pause > 0)
        {
            self.routes.pause(self.now, id, self.now.saturating_add(pause));
            self.restrict(id);
        }
        if cause == Some(Cause::Timeouts) {
            self.restrict(id);
        }
        if cause == Some(Cause::Recovered) {
            self.bottlenecks.recovered(self.now, id, &self.routes);
        }
        cause.inspect(|cause| self.decided(*cause, Some(id)));
    }

    fn reevaluate(&mut self, waiting: usize) {
        let (mean, band_before) = (self.ledger.service_time().mean_nanos(), self.limits.threshold());
        self.limits.reevaluate(mean).inspect(|cause| self.decided(*cause, None));
        if !self.cadence.reevaluated(self.now, nanos(self.config.report_interval)) {
            return;
        }
        let (gates, range) = (self.gates(), (self.config.threshold_min, self.config.threshold_max));
        let (threshold_before, range, band) = match self.config.policy {
            Policy::Fixed(calls) => (calls, (calls, calls), None),
            Policy::Band { low, high } => (band_before, range, Some((nanos(low), nanos(high)))),
            Policy::Adaptive => (self.cadence.last_threshold().unwrap_or(gates.threshold()), range, None),
        };
        let busiest = self.routes.iter().max_by(|(_, a), (_, b)| a.demand().total_cmp(&b.demand()));
        let report = Report {
            threshold_before,
            threshold: gates.threshold(),
            range,
            reason: self.cause.as_str(),
            direct_calls: gates.call_slots(),
            waiting,
            workers_busy: self.beside.job_slots,
            mean,
            band,
            baseline: busiest
                .and_then(|(id, _)| gates.usual_of(id))
                .filter(|_| self.config.policy == Policy::Adaptive),
        };
        self.cadence.reported(report.threshold);
        self.notices().push(Notice::Report(report));
    }

    fn pass_on_causes(&mut self) {
        while let Some((cause, route)) = self.bottlenecks.causes().pop() {
            self.decided(cause, route);
        }
    }

    fn decided(&mut self, cause: Cause, route: Option<RouteId>) {
        self.cause = cause;
        self.notices().push(Notice::Threshold(cause));
        if cause != Cause::Starting {
            self.record.decisions.decided(&gates!(self), cause, route);
            self.announce();
        }
    }

    fn announce(&mut self) {
        let news = self.record.announce(&gates!(self));
        self.notices().extend(news);
    }
}
