//! A call from its arrival until it runs or is refused: its place in a line, its turn, and the end of its wait.

use super::hint::Hints;
use super::jobs::JobGate;
use super::place::{has_waited_long, is_hopeless, is_lost_anyway, line_for, may_go_in_early};
use super::wait::Wait;
use crate::engine::call::{Arrival, Call, Charge, Slot};
use crate::engine::ids::{GroupId, LimitId, RouteId};
use crate::engine::limits::Limits;
use crate::engine::notice::Notice;
use crate::engine::patience::CallEvent;
use crate::engine::queue::{Queue, Waiter, Weights};
use crate::engine::spec::{CallSpec, Claim, Role};
use crate::engine::traffic::Traffic;
use crate::types::{MILLISECOND, NEVER, Nanos, Outcome, Reason, Rejection};

/// Each arrival looks at this many of the oldest waiters, since timers tick only once a millisecond.
const REVIEWS_PER_ARRIVAL: usize = 4;
/// A costly call holds its line for two usual latencies at a time, and at least this long.
const SHORTEST_HOLD: Nanos = 20 * MILLISECOND;
/// Until calls are shed, a route whose demand is as before the trouble may have this many times the turns of one that surges.
const STEADY_WEIGHT: u64 = 8;

#[derive(Debug)]
pub(crate) struct WaitingRoom {
    pub(crate) queue: Queue,
    hints: Hints,
    arrivals: u64,
}

impl WaitingRoom {
    /// `seed` sets the spread of retry hints.
    pub(crate) fn new(seed: u64) -> Self {
        Self { queue: Queue::default(), hints: Hints::new(seed), arrivals: 0 }
    }

    pub(crate) fn jobs<'a>(&'a mut self, traffic: &'a mut Traffic) -> JobGate<'a> {
        JobGate::new(traffic, &mut self.queue, &mut self.hints)
    }

    /// Asks a new call's limits, and tells whether one holds it back. If none does, its line is the one that its route shares.
    pub(crate) fn ask(&mut self, limits: &Limits<'_>, call: &Call, spec: CallSpec) -> (Waiter, bool) {
        self.arrivals += 1;
        let obstacle = line_for(&spec, None, limits, &self.queue);
        let expected = || limits.mean_of(call.route).unwrap_or(0);
        let latest_start = call.deadline.map_or(NEVER, |deadline| deadline.saturating_sub(expected()));
        let waiter = Waiter {
            call: *call,
            spec,
            line: obstacle.unwrap_or_else(|| limits.shared_limit(call.route).id),
            number: self.arrivals,
            is_newcomer: limits.routes.get(call.route).successes() == 0,
            arrived: limits.now,
            latest_start,
            expires: limits.now.saturating_add(limits.max_wait(&spec)).min(latest_start),
        };
        (waiter, obstacle.is_some())
    }

    /// Lets in a new call that no limit holds back, unless it is lost anyway.
    pub(crate) fn pass(&mut self, traffic: &mut Traffic, waiter: &Waiter) -> Arrival {
        if is_lost_anyway(waiter, &traffic.limits(), &self.queue) {
            return Arrival::Refused(self.refuse(traffic, &waiter.call, Reason::Deadline));
        }
        if let Some(tenant) = waiter.call.tenant {
            self.queue.known_tenants.add(tenant);
        }
        let is_trial = traffic.limits().is_trial(&waiter.spec);
        Arrival::Admitted(Self::admit(traffic, waiter, is_trial))
    }

    pub(crate) fn admit(traffic: &mut Traffic, waiter: &Waiter, is_trial: bool) -> Slot {
        let Waiter { call, spec, arrived, .. } = waiter;
        let slot = traffic.admit(spec, call.group, is_trial);
        Slot { arrived: *arrived, deadline: call.deadline.unwrap_or(NEVER), ..slot }
    }

    /// Finds a place for a new call that is held back.
    pub(crate) fn defer(&mut self, traffic: &mut Traffic, waiter: Waiter) -> Arrival {
        let Waiter { call, spec, line, arrived: now, .. } = &waiter;
        self.held_back(traffic, &waiter);
        let obstacle = traffic.limits().limit(*line).reason;
        if call.cannot_wait {
            return match traffic.limits().refuses_at_once(spec) {
                true => Arrival::Refused(self.refuse(traffic, call, obstacle)),
                false => Arrival::Admitted(Self::admit(traffic, &waiter, false)),
            };
        }
        for _ in 0..REVIEWS_PER_ARRIVAL {
            if self.queue.oldest_like(*line, call).is_none_or(|oldest| self.review(traffic, oldest)) {
                break;
            }
        }
        let limits = traffic.limits();
        let wait = Wait::of(&waiter, &limits, &self.queue);
        let may_wait = waiter.expires > *now && (wait.until > *now || wait.refusal.is_some());
        if may_wait
            && !is_hopeless(&waiter, &limits, &self.queue)
            && self.make_place(traffic, &waiter, obstacle)
        {
            traffic.count_waiter(spec, 1);
            self.queue.push(waiter, wait.review_at);
            return Arrival::Queued(obstacle);
        }
        let limits = traffic.limits();
        let is_bounded = may_wait && limits.config.queue_capacity.is_some();
        // A waiter that has just been let in may have taken the last slot of a stated limit.
        match Wait::of(&waiter, &limits, &self.queue).refusal.filter(|_| limits.obstacle(spec).is_some()) {
            None if !is_bounded => Arrival::Admitted(Self::admit(traffic, &waiter, false)),
            Some(Reason::Deadline) if waiter.latest_start <= *now && limits.max_wait(spec) > 0 => {
                Arrival::Refused(self.refuse(traffic, call, Reason::Deadline))
            }
            _ => {
                self.count_loss(&limits, &waiter);
                Arrival::Refused(self.refuse(traffic, call, obstacle))
            }
        }
    }

    /// Tells the limits of a new call that one of them has no room for it.
    pub(crate) fn held_back(&self, traffic: &mut Traffic, waiter: &Waiter) {
        traffic.held_back(waiter.call.route, waiter.line);
        self.tell(traffic, waiter, CallEvent::Held);
    }

    /// Tells the call's limits, unless it is too costly to be any backlog of theirs.
    pub(crate) fn tell(&self, traffic: &mut Traffic, waiter: &Waiter, event: CallEvent) {
        if !self.queue.is_out_of_reach(waiter.line, waiter.call.terms.slots()) {
            traffic.tell_patience(&waiter.spec, event);
        }
    }

    /// Gives one waiter a slot, another line, a refusal or a later review. Returns `false` if none needs any.
    #[inline]
    pub(crate) fn dispatch_one(&mut self, traffic: &mut Traffic) -> bool {
        let Some((review_at, overdue)) = self.queue.first_review() else { return false };
        let mut last = None;
        while let Some(line) = self.queue.awake_after(last) {
            if self.dispatch_from(traffic, line) {
                return true;
            }
            if !traffic.limits().limit(line).is_polled {
                self.queue.rest(line);
            }
            last = Some(line);
        }
        let is_due = review_at <= traffic.now();
        if is_due {
            self.review(traffic, overdue);
        }
        is_due
    }

    /// Answers a waiter if its time is up, and otherwise says when to look again. Tells whether it still waits.
    pub(crate) fn review(&mut self, traffic: &mut Traffic, key: usize) -> bool {
        let Some(waiter) = self.follow_route(traffic, key) else { return false };
        self.delayed(traffic, &waiter, traffic.now() - waiter.arrived);
        let wait = Wait::of(&waiter, &traffic.limits(), &self.queue);
        if wait.until > traffic.now() {
            self.queue.review_at(key, wait.review_at);
            return true;
        }
        self.end_wait(traffic, &waiter, wait.refusal);
        false
    }

    /// Ends the wait of a call that can wait no longer.
    pub(crate) fn cut_short(&mut self, traffic: &mut Traffic, key: usize) {
        if let Some(waiter) = self.queue.get(key) {
            let is_refused = traffic.limits().refuses_at_once(&waiter.spec);
            self.end_wait(traffic, &waiter, is_refused.then_some(Reason::QueueFull));
        }
    }

    /// Removes a waiter whose caller has left, and gives its group.
    pub(crate) fn abandon(&mut self, traffic: &mut Traffic, key: usize) -> Option<GroupId> {
        let (waiter, now) = (self.queue.get(key)?, traffic.now());
        let has_given_up = has_waited_long(&waiter, &traffic.limits());
        self.give_up_place(traffic, &waiter, has_given_up);
        if has_given_up {
            traffic.controller.routes.edit(waiter.call.route, |route| route.deserted(now - waiter.arrived));
        }
        let group = traffic.ledger.settle(waiter.call.group, None);
        traffic.ledger.ended(now, group, &Outcome::Cancelled.into());
        group
    }

    /// Wakes the lines of the limits that a call has freed. `used` is the time that it is to be charged for, if known.
    #[inline]
    pub(crate) fn released(&mut self, traffic: &mut Traffic, slot: &Slot, used: Option<Nanos>) {
        self.queue.wake_lines_of(&slot.spec);
        self.free_bequests(traffic, &slot.spec);
        if let Some(charge) = &slot.charge {
            self.queue.settle(charge, used);
        }
    }

    /// Makes a call's refusal, and counts it.
    pub(crate) fn refuse(&mut self, traffic: &mut Traffic, call: &Call, reason: Reason) -> Rejection {
        let group = traffic.ledger.settle(call.group, None);
        self.refuse_in(traffic, call.route, group, reason)
    }

    /// Makes the refusal of a call whose group is settled, and counts it.
    pub(crate) fn refuse_in(
        &mut self,
        traffic: &mut Traffic,
        route: RouteId,
        group: Option<GroupId>,
        reason: Reason,
    ) -> Rejection {
        traffic.count_refused(route, group, reason);
        let limits = traffic.limits();
        let waiting = self.queue.len_of(limits.shared_limit(route).id).max(limits.routes.get(route).waiters);
        // The calls that have been turned away in the last second will be back too.
        let returning = traffic.ledger.failures().weight(limits.now).round() as usize;
        self.hints.behind(waiting + returning, &limits, route, reason)
    }

    /// Whether the queue has a place for a call, if need be that of another.
    fn make_place(&mut self, traffic: &mut Traffic, waiter: &Waiter, obstacle: Reason) -> bool {
        let limits = traffic.limits();
        if self.queue.len() < limits.config.queue_capacity() {
            return true;
        }
        let victim = self.queue.victim(waiter.line, &waiter.call, |line| limits.sheds(&limits.limit(line)));
        let victim = victim.and_then(|key| self.queue.get(key));
        let line = victim.map_or(waiter.line, |victim| victim.line);
        match (self.queue.next(line, false).filter(|first| may_go_in_early(first, &limits)), victim) {
            (Some(first), _) => {
                // No wait can grow any longer now, so the backlog's age is counted from its start.
                let age = limits.bottleneck(first.call.route).map_or(0, |own| limits.now - own.began());
                self.delayed(traffic, &first, age);
                self.end_wait(traffic, &first, None);
            }
            (None, Some(victim)) => {
                let reason = if line == waiter.line { obstacle } else { Reason::QueueFull };
                self.end_wait(traffic, &victim, Some(reason));
            }
            (None, None) => return false,
        }
        true
    }

    /// Gives the first waiter of a line its turn, if the limit has room. Tells whether anything has changed.
    fn dispatch_from(&mut self, traffic: &mut Traffic, line: LimitId) -> bool {
        let limits = traffic.limits();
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
        self.take_turn(traffic, &waiter);
        true
    }

    /// A waiter takes all its limits at once, or moves to the line of one that is full.
    fn take_turn(&mut self, traffic: &mut Traffic, waiter: &Waiter) {
        traffic.controller.restrict(traffic.now(), waiter.call.route);
        let limits = traffic.limits();
        if limits.config.shadow {
            return self.serve(traffic, waiter, false);
        }
        if let Some(line) = line_for(&waiter.spec, Some(waiter.line), &limits, &self.queue) {
            // The turn is spent, so that one full cap does not bring all its waiters to the front in a row.
            if let Some(charge) = self.charge(&limits, waiter) {
                self.queue.settle(&charge, None);
            }
            let waiter = Waiter { line, ..*waiter };
            traffic.held_back(waiter.call.route, line);
            return self.queue.push(waiter, Wait::of(&waiter, &traffic.limits(), &self.queue).review_at);
        }
        let (wait, is_trial) = (Wait::of(waiter, &limits, &self.queue), limits.is_trial(&waiter.spec));
        match wait.refusal.filter(|_| wait.until < limits.now) {
            Some(reason) => self.end_wait(traffic, waiter, Some(reason)),
            None => self.serve(traffic, waiter, is_trial),
        }
    }

    /// Moves a waiter whose route has left the bottleneck that it waits for.
    fn follow_route(&mut self, traffic: &mut Traffic, key: usize) -> Option<Waiter> {
        let waiter = self.queue.get(key)?;
        let bottleneck = traffic.limits().routes.get(waiter.call.route).bottleneck();
        if waiter.spec.claims(bottleneck).any(|claim| claim.limit == waiter.line) {
            return Some(waiter);
        }
        traffic.advance(waiter.call.route);
        self.queue.remove(key);
        let limits = traffic.limits();
        // If nothing is in its way, the line of its last limit lets it in at the next turn.
        let last = limits.needs(&waiter.spec).last().map_or(waiter.line, |(limit, _)| limit.id);
        let waiter =
            Waiter { line: line_for(&waiter.spec, None, &limits, &self.queue).unwrap_or(last), ..waiter };
        self.queue.push(waiter, limits.now);
        Some(waiter)
    }

    /// Notes that a call has been delayed for this long, which may be longer than a burst.
    fn delayed(&self, traffic: &mut Traffic, waiter: &Waiter, delay: Nanos) {
        if delay >= traffic.limits().burst(waiter.call.route) {
            self.tell(traffic, waiter, CallEvent::Overdue);
        }
    }

    /// Refuses a waiter, or with no reason lets it in though there is no slot.
    fn end_wait(&mut self, traffic: &mut Traffic, waiter: &Waiter, refusal: Option<Reason>) {
        let Some(reason) = refusal else { return self.serve(traffic, waiter, false) };
        // One client's tight deadline is no sign that the others wait in vain.
        let is_loss = reason != Reason::Deadline || has_waited_long(waiter, &traffic.limits());
        self.give_up_place(traffic, waiter, is_loss);
        let refusal = self.refuse(traffic, &waiter.call, reason);
        traffic.notices.push(Notice::Decided(waiter.call.key, Err(refusal)));
    }

    fn serve(&mut self, traffic: &mut Traffic, waiter: &Waiter, is_trial: bool) {
        let (Call { key, route, .. }, limits) = (waiter.call, traffic.limits());
        let may_bar = !limits.config.shadow && waiter.spec.role == Role::Direct;
        if let Some(reason) = limits.bar(&waiter.call).filter(|_| may_bar) {
            return self.end_wait(traffic, waiter, Some(reason));
        }
        let charge = self.charge(&limits, waiter);
        let slot = Slot { charge, ..Self::admit(traffic, waiter, is_trial) };
        traffic.count_waiter(&waiter.spec, -1);
        traffic.controller.routes.stats_mut(route).total.delayed += u64::from(slot.started > slot.arrived);
        traffic.notices.push(Notice::Decided(key, Ok(slot)));
    }

    /// Takes a waiter out of its line, and charges its tenant and its route for the turn.
    fn charge(&mut self, limits: &Limits<'_>, Waiter { call, line, .. }: &Waiter) -> Option<Charge> {
        // With equal turns, a load test would starve a route that needs more, and have it pass for a flood.
        let is_steady = !limits.routes.get(call.route).rates().surges() && !limits.limit(*line).sheds;
        let route = if is_steady { STEADY_WEIGHT } else { 1 };
        self.queue.serve(
            call.key,
            limits.cost_of(call.route),
            Weights { tenant: limits.accounts.weight(call.tenant), route },
        )
    }

    /// Takes out a waiter that is not to run. `is_loss` says that it has waited for a slot in vain.
    fn give_up_place(&mut self, traffic: &mut Traffic, waiter: &Waiter, is_loss: bool) {
        if is_loss {
            self.count_loss(&traffic.limits(), waiter);
            self.tell(traffic, waiter, CallEvent::GaveUp);
        }
        self.queue.remove(waiter.call.key);
        traffic.count_waiter(&waiter.spec, -1);
        self.free_bequests(traffic, &waiter.spec);
    }

    fn count_loss(&mut self, limits: &Limits<'_>, waiter: &Waiter) {
        self.queue.lost(
            limits.now,
            waiter,
            limits.cost_of(waiter.call.route),
            limits.lately(waiter.call.route),
        );
    }

    /// Frees the slots that ended parents have left to a nested call, if it was the last to need them.
    fn free_bequests(&mut self, traffic: &mut Traffic, spec: &CallSpec) {
        let mut heir = *spec;
        while let Some(bequest) = traffic.stated.accounts.free_bequest(&heir) {
            self.queue.wake_lines_of(&bequest);
            heir = bequest;
        }
    }
}
