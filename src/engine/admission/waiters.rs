//! A waiting call: when its turn comes, and when its wait ends without one.

use super::Engine;
use super::wait::Wait;
use crate::engine::call::{Call, Charge, Slot};
use crate::engine::ids::{GroupId, LimitId};
use crate::engine::notice::Notice;
use crate::engine::patience::CallEvent;
use crate::engine::queue::Waiter;
use crate::engine::spec::{Claim, Role};
use crate::types::{MILLISECOND, Nanos, Outcome, Reason};

/// A costly call holds its line for two usual latencies at a time, and at least this long.
const SHORTEST_HOLD: Nanos = 20 * MILLISECOND;

impl Engine {
    /// Gives one waiter a slot, another line, a refusal or a later review. Returns `false` if none needs any.
    #[inline]
    pub(crate) fn dispatch_one(&mut self) -> bool {
        let Some((review_at, overdue)) = self.queue.first_review() else { return false };
        let mut last = None;
        while let Some(line) = self.queue.awake_after(last) {
            if self.dispatch_from(line) {
                return true;
            }
            if !self.traffic.limits().limit(line).is_polled {
                self.queue.rest(line);
            }
            last = Some(line);
        }
        let is_due = review_at <= self.traffic.now;
        if is_due {
            self.review(overdue);
        }
        is_due
    }

    /// Gives the first waiter of a line its turn, if the limit has room. Tells whether anything has changed.
    fn dispatch_from(&mut self, line: LimitId) -> bool {
        let limits = self.traffic.limits();
        let (limit, is_shadow) = (limits.limit(line), limits.config.shadow);
        if limit.free() == 0 && !limit.trial_is_due && !is_shadow {
            return false;
        }
        let usual = limit.shared_by.map(|own| own.usual_latency()).or(limits.service_time);
        let span = usual.unwrap_or(0).saturating_mul(2).max(SHORTEST_HOLD);
        let fits = |claim| is_shadow || limit.lets_in(claim);
        if self.queue.recall(limits.now, line, span, |slots| fits(Claim { limit: line, slots, borrowed: 0 }))
        {
            return true;
        }
        let Some(waiter) = self.queue.next(line, limits.serves_newest(&limit)) else { return false };
        let mut claims = waiter.spec.claims(limits.routes.get(waiter.call.route).bottleneck());
        if claims.any(|claim| claim.limit == line && !fits(claim)) {
            return !self.queue.hold(limits.now, &waiter, limit.free(), span);
        }
        self.take_turn(&waiter);
        true
    }

    /// A waiter takes all its limits at once, or moves to the line of one that is full.
    fn take_turn(&mut self, waiter: &Waiter) {
        self.traffic.restrict(waiter.call.route);
        let limits = self.traffic.limits();
        if limits.config.shadow {
            return self.serve(waiter, false);
        }
        if let Some(line) = self.line_for(&waiter.spec, Some(waiter.line)) {
            // The turn is spent, so that one full cap does not bring all its waiters to the front in a row.
            if let Some(charge) = self.charge(waiter) {
                self.queue.settle(&charge, None);
            }
            return self.enter_line(Waiter { line, ..*waiter });
        }
        match Wait::of(waiter, &limits, &self.queue) {
            late if late.until < limits.now && late.refusal.is_some() => self.end_wait(waiter, late.refusal),
            _ => self.serve(waiter, limits.is_trial(&waiter.spec)),
        }
    }

    /// Seats a waiter that has left another line.
    fn enter_line(&mut self, waiter: Waiter) {
        self.traffic.held_back(waiter.call.route, waiter.line);
        let wait = Wait::of(&waiter, &self.traffic.limits(), &self.queue);
        self.queue.push(waiter, wait.review_at);
    }

    pub(crate) fn review_if_due(&mut self, key: usize) {
        if self.queue.is_due(self.traffic.now, key) {
            self.review(key);
        }
    }

    /// Ends the wait of a call that can wait no longer.
    pub(crate) fn cut_short(&mut self, key: usize) {
        if let Some(waiter) = self.queue.get(key) {
            let is_refused = self.traffic.limits().refuses_at_once(&waiter.spec);
            self.end_wait(&waiter, is_refused.then_some(Reason::QueueFull));
        }
    }

    /// Removes a waiter whose caller has left, and gives its group.
    pub(crate) fn abandon(&mut self, key: usize) -> Option<GroupId> {
        let waiter = self.queue.get(key)?;
        self.give_up_place(&waiter, self.has_waited_long(&waiter));
        if self.has_waited_long(&waiter) {
            self.traffic.deserted(waiter.call.route, self.traffic.now - waiter.arrived);
        }
        let group = self.traffic.ledger.settle(waiter.call.group, None);
        self.traffic.ledger.ended(self.traffic.now, group, &Outcome::Cancelled.into());
        group
    }

    /// Answers a waiter if its time is up, and otherwise says when to look again. Tells whether it still waits.
    pub(super) fn review(&mut self, key: usize) -> bool {
        let Some(waiter) = self.follow_route(key) else { return false };
        self.delayed(&waiter, self.traffic.now - waiter.arrived);
        let wait = Wait::of(&waiter, &self.traffic.limits(), &self.queue);
        if wait.until > self.traffic.now {
            self.queue.review_at(key, wait.review_at);
            return true;
        }
        self.end_wait(&waiter, wait.refusal);
        false
    }

    /// Moves a waiter whose route has left the bottleneck that it waits for.
    fn follow_route(&mut self, key: usize) -> Option<Waiter> {
        let waiter = self.queue.get(key)?;
        let bottleneck = self.traffic.limits().routes.get(waiter.call.route).bottleneck();
        if waiter.spec.claims(bottleneck).any(|claim| claim.limit == waiter.line) {
            return Some(waiter);
        }
        self.traffic.advance(waiter.call.route);
        self.queue.remove(key);
        // If nothing is in its way, the line of its last limit lets it in at the next turn.
        let last =
            self.traffic.limits().needs(&waiter.spec).last().map_or(waiter.line, |(limit, _)| limit.id);
        let waiter = Waiter { line: self.line_for(&waiter.spec, None).unwrap_or(last), ..waiter };
        self.queue.push(waiter, self.traffic.now);
        Some(waiter)
    }

    /// Refuses a waiter, or with no reason lets it in though there is no slot.
    pub(super) fn end_wait(&mut self, waiter: &Waiter, refusal: Option<Reason>) {
        let Some(reason) = refusal else { return self.serve(waiter, false) };
        // One client's tight deadline is no sign that the others wait in vain.
        self.give_up_place(waiter, reason != Reason::Deadline || self.has_waited_long(waiter));
        let refusal = self.refuse(&waiter.call, reason);
        self.traffic.notices().push(Notice::Decided(waiter.call.key, Err(refusal)));
    }

    fn serve(&mut self, waiter: &Waiter, is_trial: bool) {
        let (Call { key, route, .. }, limits) = (waiter.call, self.traffic.limits());
        let may_bar = !limits.config.shadow && waiter.spec.role == Role::Direct;
        if let Some(reason) = limits.bar(&waiter.call).filter(|_| may_bar) {
            return self.end_wait(waiter, Some(reason));
        }
        let slot = Slot { charge: self.charge(waiter), ..self.admit(waiter, is_trial) };
        self.traffic.count_waiter(&waiter.spec, -1);
        self.traffic.routes.stats_mut(route).total.delayed += u64::from(slot.started > slot.arrived);
        self.traffic.notices().push(Notice::Decided(key, Ok(slot)));
    }

    /// Takes a waiter out of its line, and charges its tenant and its route for the turn.
    fn charge(&mut self, Waiter { call, .. }: &Waiter) -> Option<Charge> {
        let limits = self.traffic.limits();
        self.queue.serve(call.key, limits.cost_of(call.route), limits.accounts.weight(call.tenant))
    }

    /// Takes out a waiter that is not to run. `is_loss` says that it has waited for a slot in vain.
    fn give_up_place(&mut self, waiter: &Waiter, is_loss: bool) {
        if is_loss {
            self.count_loss(waiter);
            self.tell(waiter, CallEvent::GaveUp);
        }
        self.queue.remove(waiter.call.key);
        self.traffic.count_waiter(&waiter.spec, -1);
        self.free_bequests(&waiter.spec);
    }

    fn has_waited_long(&self, waiter: &Waiter) -> bool {
        let limits = self.traffic.limits();
        limits.routes.get(waiter.call.route).latencies().is_overdue(limits.now - waiter.arrived)
    }

    pub(super) fn count_loss(&mut self, waiter: &Waiter) {
        let (limits, route) = (self.traffic.limits(), waiter.call.route);
        self.queue.lost(limits.now, waiter, limits.cost_of(route), limits.lately(route));
    }
}
