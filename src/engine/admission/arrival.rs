//! A new call: it goes in, waits or is refused.

use super::Engine;
use super::wait::Wait;
use crate::engine::call::{Arrival, Call, Slot};
use crate::engine::ids::LimitId;
use crate::engine::limits::{Limit, WaitPolicy};
use crate::engine::notice::Observation;
use crate::engine::patience::CallEvent;
use crate::engine::queue::Waiter;
use crate::engine::spec::{CallSpec, Role};
use crate::types::{NEVER, Nanos, Reason};

/// Each arrival looks at this many of the oldest waiters, since timers tick only once a millisecond.
const REVIEWS_PER_ARRIVAL: usize = 4;
/// Handlers count as computing if that takes over one part in this many of a usual latency.
const COMPUTING_SHARE: Nanos = 4;

impl Engine {
    pub(crate) fn arrive(&mut self, call: &Call) -> Arrival {
        self.note_activity();
        let limits = self.traffic.limits();
        let (is_shadow, signal) = (limits.config.shadow, limits.bar(call));
        let own_refusal = if call.is_expired { Some(Reason::Deadline) } else { signal };
        if let Some(reason) = self.intake.refusal(limits.now).or(own_refusal.filter(|_| !is_shadow)) {
            self.traffic.routes.stats_mut(call.route).total.arrived += 1;
            return Arrival::Refused(self.refuse(call, reason));
        }
        self.traffic.arrived(call.route);
        let (waiter, is_held) = self.ask(call, self.spec_of(call, Role::Direct));
        self.tell(&waiter, CallEvent::Arrived { work: self.traffic.limits().work_of(&waiter.spec) });
        if is_shadow {
            Arrival::Admitted(self.let_in_and_judge(&waiter, is_held, signal))
        } else if is_held {
            self.defer(waiter)
        } else if self.is_lost_anyway(&waiter) {
            Arrival::Refused(self.refuse(call, Reason::Deadline))
        } else {
            if let Some(tenant) = call.tenant {
                self.queue.known_tenants.add(tenant);
            }
            Arrival::Admitted(self.admit(&waiter, self.traffic.limits().is_trial(&waiter.spec)))
        }
    }

    pub(super) fn spec_of(&self, call: &Call, role: Role) -> CallSpec {
        CallSpec {
            route: call.route,
            tenant: self.traffic.accounts.capped(call.tenant),
            terms: call.terms,
            role,
            needs_memory: role == Role::Direct && !call.is_probe && self.config().memory_limit.is_some(),
        }
    }

    /// Asks a new call's limits, and tells whether one holds it back. If none does, its line is the one that its route shares.
    pub(super) fn ask(&mut self, call: &Call, spec: CallSpec) -> (Waiter, bool) {
        self.arrivals += 1;
        let limits = self.traffic.limits();
        let (obstacle, now) = (self.line_for(&spec, None), limits.now);
        let expected = || limits.mean_of(call.route).unwrap_or(0);
        let latest_start = call.deadline.map_or(NEVER, |deadline| deadline.saturating_sub(expected()));
        let waiter = Waiter {
            call: *call,
            spec,
            line: obstacle.unwrap_or_else(|| limits.shared_limit(call.route).id),
            number: self.arrivals,
            is_newcomer: limits.routes.get(call.route).successes() == 0,
            arrived: now,
            latest_start,
            expires: now.saturating_add(limits.max_wait(&spec)).min(latest_start),
        };
        (waiter, obstacle.is_some())
    }

    /// The line in which a call must wait: that of its first limit which is full, or else one that
    /// has waiters. A call whose turn has come in a line passes the waiters of that and earlier ones.
    pub(super) fn line_for(&self, spec: &CallSpec, has_turn_in: Option<LimitId>) -> Option<LimitId> {
        let limits = self.traffic.limits();
        let occupied = || {
            let mut lines = limits.needs(spec).map(|(limit, _)| limit);
            let waits = |limit: &Limit<'_>| Some(limit.id) > has_turn_in && self.queue.is_occupied(limit.id);
            lines.find(|limit| waits(limit) && !limit.trial_is_due).map(|limit| limit.id)
        };
        limits.obstacle(spec).map(|limit| limit.id).or_else(|| self.has_waiters().then(occupied).flatten())
    }

    /// Whether a call cannot meet its deadline, and would take a slot from others like it that are being shed.
    fn is_lost_anyway(&self, &Waiter { call, line, arrived, latest_start, .. }: &Waiter) -> bool {
        let limits = self.traffic.limits();
        latest_start <= arrived
            && limits.sheds(&limits.limit(line))
            && self.queue.is_losing(arrived, line, &call, limits.lately(call.route))
    }

    /// Shadow mode: counts what would have become of a call.
    fn let_in_and_judge(&mut self, waiter: &Waiter, is_held: bool, signal: Option<Reason>) -> Slot {
        let route = waiter.call.route;
        let refusal =
            signal.or_else(|| self.shadow.judge(&self.traffic.limits(), &waiter.spec, waiter.expires));
        let stats = self.traffic.routes.stats_mut(route);
        stats.total.delayed += u64::from(is_held && refusal.is_none());
        if let Some(reason) = refusal {
            stats.total.spared += 1;
            stats.note_refusal(waiter.arrived, reason);
            self.traffic.ledger.spared();
            self.traffic.observe([Observation::WouldRefuse(reason)]);
        }
        if is_held {
            self.traffic.held_back(route, waiter.line);
            self.tell(waiter, CallEvent::Held);
        }
        self.admit(waiter, false)
    }

    /// Finds a place for a call that is held back.
    pub(super) fn defer(&mut self, waiter: Waiter) -> Arrival {
        let Waiter { call, spec, line, arrived: now, .. } = &waiter;
        self.traffic.held_back(call.route, *line);
        self.tell(&waiter, CallEvent::Held);
        let obstacle = self.traffic.limits().limit(*line).reason;
        if call.cannot_wait {
            return match self.traffic.limits().refuses_at_once(spec) {
                true => Arrival::Refused(self.refuse(call, obstacle)),
                false => Arrival::Admitted(self.admit(&waiter, false)),
            };
        }
        for _ in 0..REVIEWS_PER_ARRIVAL {
            if self.queue.oldest_like(*line, call).is_none_or(|oldest| self.review(oldest)) {
                break;
            }
        }
        let limits = self.traffic.limits();
        let wait = Wait::of(&waiter, &limits, &self.queue);
        let is_hopeless = self.is_hopeless(&waiter, &limits.deciding_limit(spec, *line));
        let may_wait = waiter.expires > *now && (wait.until > *now || wait.refusal.is_some());
        if may_wait && !is_hopeless && self.make_place(&waiter, obstacle) {
            self.traffic.count_waiter(spec, 1);
            self.queue.push(waiter, wait.review_at);
            return Arrival::Queued(obstacle);
        }
        let limits = self.traffic.limits();
        let is_bounded = may_wait && limits.config.queue_capacity.is_some();
        // A waiter that has just been let in may have taken the last slot of a stated limit.
        let refusal =
            Wait::of(&waiter, &limits, &self.queue).refusal.filter(|_| limits.obstacle(spec).is_some());
        match refusal {
            None if !is_bounded => Arrival::Admitted(self.admit(&waiter, false)),
            Some(Reason::Deadline) if waiter.latest_start <= *now && limits.max_wait(spec) > 0 => {
                Arrival::Refused(self.refuse(call, Reason::Deadline))
            }
            _ => {
                self.count_loss(&waiter);
                Arrival::Refused(self.refuse(call, obstacle))
            }
        }
    }

    /// Whether a call would wait for this limit in vain, or at a cost to the others.
    fn is_hopeless(&self, Waiter { call, spec, .. }: &Waiter, limit: &Limit<'_>) -> bool {
        let limits = self.traffic.limits();
        let is_long = |most| {
            most == 0 || limits.stated_wait(spec).is_none() && limits.routes.waiters(call.route) >= most
        };
        // Where handlers compute, waiters that will be refused anyway take the processor from those that are served.
        let is_wasteful = || {
            limits.usual_of(call.route).is_some_and(|usual| call.computes_for > usual / COMPUTING_SHARE)
                && self.queue.waiting_like(limit.id, call) / 2 >= limit.size
                && limits.sheds(limit)
                && matches!(limits.wait_policy(spec, limit), WaitPolicy::Shed(_))
        };
        limit.most_waiters.is_some_and(is_long)
            || limit.opens_at.saturating_sub(limits.now) > limits.full_wait(spec)
            || is_wasteful()
    }

    /// Whether the queue has a place for a call, if need be that of another.
    fn make_place(&mut self, waiter: &Waiter, obstacle: Reason) -> bool {
        let limits = self.traffic.limits();
        if self.queue.len() < limits.config.queue_capacity() {
            return true;
        }
        let victim = self.queue.victim(waiter.line, &waiter.call, |line| limits.sheds(&limits.limit(line)));
        let victim = victim.and_then(|key| self.queue.get(key));
        let line = victim.map_or(waiter.line, |victim| victim.line);
        let may_go_in = |Waiter { spec, line, .. }: &Waiter| {
            limits.config.queue_capacity.is_none()
                && !limits.wait_policy(spec, &limits.deciding_limit(spec, *line)).may_be_refused()
        };
        match (self.queue.next(line, false).filter(may_go_in), victim) {
            (Some(first), _) => {
                // No wait can grow any longer now, so the backlog's age is counted from its start.
                let age = limits.bottleneck(first.call.route).map_or(0, |own| limits.now - own.began());
                self.delayed(&first, age);
                self.end_wait(&first, None);
            }
            (None, Some(victim)) => {
                self.end_wait(&victim, Some(if line == waiter.line { obstacle } else { Reason::QueueFull }))
            }
            (None, None) => return false,
        }
        true
    }
}
