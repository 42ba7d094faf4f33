//! What a call takes when it begins, and frees and teaches when it ends.

use super::{Resolved, Traffic};
use crate::engine::call::{Ending, Grouping, Slot};
use crate::engine::ids::{GroupId, RouteId};
use crate::engine::notice::{Cause, Observation};
use crate::engine::patience::CallEvent;
use crate::engine::routes::{Answer, Counted, Ended, Route};
use crate::engine::spec::{CallSpec, Role};
use crate::types::{NEVER, Nanos, Outcome, Reason, SECOND, nanos};

impl Traffic {
    /// Takes all of a call's limits at once.
    pub(crate) fn admit(&mut self, spec: &CallSpec, group: Grouping, is_trial: bool) -> Slot {
        let (now, id) = (self.now, spec.route);
        let (bottleneck, is_overloaded) = (self.routes.get(id).bottleneck(), self.limits().is_overloaded(id));
        self.accounts.count(spec, bottleneck, 1);
        self.serial += 1;
        let slot = Slot { serial: self.serial, bottleneck, is_overloaded, ..self.blank(spec, group, now) };
        if spec.nesting().is_some() {
            return slot;
        }
        if !self.bottlenecks.is_empty() {
            self.routes.edit(id, Route::meets_trouble);
        }
        let slot = self.begin(slot, 1, is_trial);
        self.signals.note_running(self.limits().running());
        if let Some(bottleneck) = self.bottlenecks.get_mut(bottleneck) {
            bottleneck.count_calls(now, &self.routes);
        }
        // This call may have filled the cache, and no timer would tell.
        if let Some(cache) = self.layer.cache_mut(false) {
            cache.write_off(now, false);
        }
        slot
    }

    /// Gives cursors to calls that began without asking, as those of a healthy route may.
    pub(crate) fn adopt(&mut self, resolved: &Resolved, started: Nanos, calls: u32) -> Slot {
        let id = self.routes.confirm(started, resolved.route, resolved.key);
        self.routes.edit(id, |route| route.arrived(calls));
        self.begin(
            self.blank(&CallSpec { route: id, ..CallSpec::default() }, resolved.group, started),
            calls,
            false,
        )
    }

    /// A slot that holds no cursor yet.
    #[inline]
    fn blank(&self, spec: &CallSpec, group: Grouping, started: Nanos) -> Slot {
        Slot {
            sequence: self.sequence,
            serial: 0,
            arrived: started,
            started,
            deadline: NEVER,
            group,
            spec: *spec,
            bottleneck: None,
            cursor: None,
            layer_bucket: None,
            is_overloaded: false,
            charge: None,
        }
    }

    #[inline]
    fn begin(&mut self, mut slot: Slot, calls: u32, is_trial: bool) -> Slot {
        let Slot { started, spec, .. } = slot;
        let admit = |route: &mut Route| route.admit(started, calls, spec.terms.extra_slots, is_trial);
        slot.cursor = Some(self.routes.edit(spec.route, admit));
        if spec.role == Role::Direct {
            self.sequence += u64::from(calls);
            slot.sequence = self.sequence;
            slot.layer_bucket =
                self.layer.cache_mut(false).map(|cache| cache.admit(started, calls as usize, is_trial));
        }
        slot
    }

    /// Ends a call's part in its route at the time `ended`. Gives its group, and tells whether it still counted.
    #[inline]
    pub(crate) fn release(&mut self, slot: &Slot, ending: &Ending, ended: Nanos) -> (Option<GroupId>, bool) {
        let Some(cursor) = &slot.cursor else { return (None, true) };
        let (id, started, ended) = (slot.spec.route, slot.started, ended.max(slot.started));
        let (latency, success) = (ended - started, ending.outcome == Outcome::Success);
        self.set_time(ended);
        let has_waiters = self.routes.waiters(id) > 0;
        // A queue that its routes share explains their timeouts, and its threshold deals with them.
        let may_pin =
            self.limits().bottleneck(id).is_none_or(|own| own.routes().len() == 1 || !own.delays(id));
        let release = self.routes.edit(id, |route| {
            let release = route.release(ended, slot, cursor, ending, may_pin);
            route.advance(ended, has_waiters);
            release
        });
        let usual = self.ledger.service_time().estimate().unwrap_or(latency);
        let cache = slot.layer_bucket.zip(self.layer.cache_mut(true));
        let counted = cache.map_or(release.counted, |(bucket, cache)| {
            let counted = cache.release(ended, bucket, success.then_some(latency), usual);
            cache.write_off(ended, false);
            counted
        });
        if success {
            self.routes.prove(id, ending.is_grpc);
        }
        // Jobs have statistics of their own.
        let is_timed = success && slot.spec.role == Role::Direct;
        if is_timed {
            self.ledger.took(ended - slot.arrived);
        }
        let is_claimed = slot.group == Grouping::Claimed && success && ending.is_grpc;
        let group = self.ledger.settle(slot.group, is_claimed.then(|| &**self.routes.name(id)));
        if is_timed && counted && self.ledger.timed(group, started - slot.arrived, latency) {
            self.layer.group_closed();
        }
        if !self.bottlenecks.is_empty() || !self.patiences.is_empty() {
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
        let (id, work) = (slot.spec.route, self.limits().work_of(&slot.spec));
        let has_given_up = answer.is_some_and(|answer| answer.ended == Ended::GaveUp);
        self.tell_patience(
            &slot.spec,
            if has_given_up { CallEvent::GaveUp } else { CallEvent::Answered { work } },
        );
        if let Some(answer) = answer.filter(|_| !self.bottlenecks.is_empty()) {
            let own = self.limits().usual_of(id).unwrap_or(0);
            let delay = (slot.started - slot.arrived + answer.latency as Nanos).saturating_sub(own);
            if delay >= self.limits().burst(id) {
                self.tell_patience(&slot.spec, CallEvent::Overdue);
            }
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

    /// Takes in successes that were only counted.
    pub(crate) fn fold(&mut self, resolved: &Resolved, counted: &Counted, waiting: usize) {
        let Counted { successes, last_end, .. } = *counted;
        let id = self.routes.confirm(last_end, resolved.route, resolved.key);
        self.routes.edit(id, |route| route.fold(self.now, counted));
        self.sequence += successes.count();
        if let Some(cache) = self.layer.cache_mut(false) {
            cache.count_successes(last_end, successes, self.ledger.service_time().estimate().unwrap_or(0));
            cache.write_off(last_end, false);
        }
        let group = self.ledger.settle(resolved.group, None);
        if self.ledger.succeeded(group, successes) {
            self.layer.group_closed();
        }
        self.ended_directly(successes.count(), waiting);
        self.routes.publish(self.now, id);
    }

    pub(crate) fn count_refused(&mut self, id: RouteId, group: Option<GroupId>, reason: Reason) {
        // A client's own deadline, or a drain, is no sign of overload.
        let is_shed = !matches!(reason, Reason::Deadline | Reason::Draining);
        let until = if is_shed { self.now.saturating_add(SECOND) } else { 0 };
        self.routes.edit(id, |route| route.refused(until));
        if is_shed && reason != Reason::Forced {
            self.ledger.shedding_until = until;
            self.routes.stats_mut(id).note_refusal(self.now, reason);
        }
        self.ledger.rejected(self.now, group, reason);
        self.observe([Observation::Rejected(reason, group)]);
    }

    #[cold]
    fn restrain(&mut self, id: RouteId, cause: Option<Cause>, pause: Option<Nanos>) {
        if let Some(pause) =
            pause.map(|pause| pause.min(nanos(self.settings.config.max_pushback))).filter(|pause| *pause > 0)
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
        if let Some(cause) = cause {
            self.decided(cause, Some(id));
        }
    }
}
