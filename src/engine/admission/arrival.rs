//! A new call: it goes in, waits or is refused.

use super::Engine;
use super::wait::Wait;
use crate::engine::call::{Arrival, Call, Slot};
use crate::engine::gates::{Entry, Fate};
use crate::engine::notice::Notice;
use crate::engine::queue::{Eligible, Waiter};
use crate::words::{NEVER, Nanos, Reason, SECOND};

/// Each arrival looks at this many of the oldest waiters, since timers tick only once a millisecond.
const REVIEWS_PER_ARRIVAL: usize = 4;
/// Handlers count as computing if that takes over one part in this many of a usual latency.
const COMPUTING_SHARE: Nanos = 4;
/// A route under pressure may fill one part in this many of the queue.
const PRESSED_SHARE: usize = 10;

impl Engine {
    pub(crate) fn arrive(&mut self, call: &Call) -> Arrival {
        self.note_activity();
        let (party, gates) = (call.party(), self.traffic.gates());
        let (is_expired, signal) = (call.is_expired && !gates.config.shadow, gates.bar(call));
        let bars = [
            (self.is_draining, Reason::Draining),
            (self.is_forced, Reason::Forced),
            (is_expired, Reason::Deadline),
        ];
        let bar = bars.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
        if let Some(reason) = bar.or(signal.filter(|_| !gates.config.shadow)) {
            self.traffic.routes.books_mut(call.route).total.arrived += 1;
            return Arrival::Refused(self.refuse(call, reason));
        }
        self.traffic.arrived(party);
        let gates = self.traffic.gates();
        let (now, line, entry) = (gates.now, gates.routes.get(call.route).bottleneck(), gates.admits(party));
        let expected = || gates.mean_of(call.route).unwrap_or(0);
        let latest_start = call.deadline.map_or(NEVER, |deadline| deadline.saturating_sub(expected()));
        let expires = now.saturating_add(gates.max_wait(party)).min(latest_start);
        let is_newcomer = gates.routes.get(call.route).successes() == 0;
        let waiter = Waiter { call: *call, line, is_newcomer, arrived: now, latest_start, expires };
        if gates.config.shadow {
            return Arrival::Admitted(self.let_in_and_judge(&waiter, entry.is_err(), signal));
        }
        match entry {
            Ok(entry) if self.next_of(line, false).is_none() => {
                if latest_start <= now
                    && gates.sheds(line)
                    && self.queue.is_losing(now, line, call, gates.lately(call.route))
                {
                    return Arrival::Refused(self.refuse(call, Reason::Deadline));
                }
                call.tenant.inspect(|tenant| self.queue.served_at_once(*tenant));
                Arrival::Admitted(self.admit(&waiter, entry))
            }
            _ => self.defer(waiter, entry.err().unwrap_or(Reason::QueueFull)),
        }
    }

    /// Shadow mode: counts what would have become of a call.
    fn let_in_and_judge(&mut self, waiter: &Waiter, is_held: bool, signal: Option<Reason>) -> Slot {
        let (party, gates) = (waiter.call.party(), self.traffic.gates());
        let refusal = signal.or_else(|| self.shadow.judge(&gates, party, waiter.expires));
        let books = self.traffic.routes.books_mut(party.route);
        books.total.delayed += u64::from(is_held && refusal.is_none());
        if let Some(reason) = refusal {
            books.total.spared += 1;
            books.troubled_until = waiter.arrived.saturating_add(SECOND);
            self.shadow.count();
            self.traffic.notices().push(Notice::WouldRefuse(reason));
        }
        if is_held {
            self.traffic.held_back(party);
        }
        self.admit(waiter, Entry::Ordinary)
    }

    /// Finds a place for a call that `obstacle` keeps out.
    fn defer(&mut self, waiter: Waiter, obstacle: Reason) -> Arrival {
        let (call, line, now) = (&waiter.call, waiter.line, waiter.arrived);
        self.traffic.held_back(call.party());
        if call.cannot_wait {
            return match self.traffic.gates().refuses_at_once(call.party()) {
                true => Arrival::Refused(self.refuse(call, obstacle)),
                false => Arrival::Admitted(self.admit(&waiter, Entry::Ordinary)),
            };
        }
        for _ in 0..REVIEWS_PER_ARRIVAL {
            if self.queue.oldest_like(line, call).is_none_or(|oldest| self.review(oldest)) {
                break;
            }
        }
        let wait = Wait::of(&waiter, &self.traffic.gates(), &self.queue);
        let is_hopeless = self.is_hopeless(&waiter, obstacle);
        let may_wait = waiter.expires > now && (wait.until > now || wait.refusal.is_some());
        if may_wait && !is_hopeless && self.make_place(&waiter, obstacle) {
            self.traffic.count_waiter(call.route, 1);
            self.queue.push(waiter);
            self.queue.review_at(call.key, wait.review_at);
            return Arrival::Queued(obstacle);
        }
        let is_bounded = may_wait && self.traffic.gates().config.queue_capacity.is_some();
        match wait.refusal {
            None if !is_bounded => Arrival::Admitted(self.admit(&waiter, Entry::Ordinary)),
            Some(Reason::Deadline)
                if waiter.latest_start <= now && self.traffic.gates().max_wait(call.party()) > 0 =>
            {
                Arrival::Refused(self.refuse(call, Reason::Deadline))
            }
            _ => {
                self.count_loss(&waiter);
                Arrival::Refused(self.refuse(call, obstacle))
            }
        }
    }

    /// Whether a call would wait in vain, or at a cost to the others.
    fn is_hopeless(&self, &Waiter { call, line, .. }: &Waiter, obstacle: Reason) -> bool {
        let (gates, id) = (self.traffic.gates(), call.route);
        let route = gates.routes.get(id);
        // Where handlers compute, waiters that will be refused anyway take the processor from those that are served.
        let is_wasteful = || {
            gates.usual_of(id).is_some_and(|usual| call.computes_for > usual / COMPUTING_SHARE)
                && self.queue.waiting_like(line, &call) / 2 >= gates.threshold_of(id)
                && gates.sheds(line)
                && matches!(gates.fate(call.party()), Fate::Shed(_))
        };
        obstacle == Reason::Ceiling
            || route
                .paused_until(gates.now)
                .is_some_and(|until| until - gates.now > gates.full_wait(call.party()))
            || route.under_pressure(gates.now)
                && gates.stated_wait(call.party()).is_none()
                && gates.routes.waiters(id) >= gates.config.queue_capacity().div_ceil(PRESSED_SHARE)
            || is_wasteful()
    }

    /// Whether the queue has a place for a call, if need be that of another.
    fn make_place(&mut self, waiter: &Waiter, obstacle: Reason) -> bool {
        let gates = self.traffic.gates();
        if self.queue.len() < gates.config.queue_capacity() {
            return true;
        }
        let victim = self
            .queue
            .victim(waiter.line, &waiter.call, |line| gates.sheds(line))
            .and_then(|key| self.queue.get(key));
        let line = victim.map_or(waiter.line, |victim| victim.line);
        let (tenant, route) =
            (|tenant| gates.tenant_may_start(tenant), |id| gates.routes.full_cap(id).is_none());
        let first = self.queue.next(line, false, Eligible { tenant: &tenant, route: &route });
        let may_go_in = |first: &Waiter| {
            gates.config.queue_capacity.is_none()
                && matches!(gates.fate(first.call.party()), Fate::Doubt | Fate::Spared | Fate::Queue)
        };
        match (first.filter(may_go_in), victim) {
            (Some(first), _) => {
                // No wait can grow any longer now, so the backlog's age is counted from its start.
                let age = gates.bottleneck(first.call.route).map_or(0, |own| gates.now - own.began());
                self.traffic.delayed(first.call.party(), age);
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
