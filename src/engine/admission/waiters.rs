//! A waiting call: when its turn comes, and when its wait ends without one.

use super::Engine;
use super::wait::Wait;
use crate::engine::call::{Call, Slot};
use crate::engine::gates::Entry;
use crate::engine::ids::GroupId;
use crate::engine::notice::Notice;
use crate::engine::patience::News;
use crate::engine::queue::{Eligible, Line, Waiter};
use crate::words::{Outcome, Reason};

impl Engine {
    /// Gives one waiter a slot, a refusal or a later review. Returns `false` if none needs any.
    #[inline]
    pub(crate) fn dispatch_one(&mut self) -> bool {
        let Some((review_at, overdue)) = self.queue.first_review() else { return false };
        let gates = self.traffic.gates();
        let is_open = |line| gates.config.shadow || gates.layer_entry().is_ok() && gates.line_is_open(line);
        let heads = self.queue.heads().filter(|(line, ..)| is_open(*line));
        let firsts = heads.filter_map(|(line, _, last_served)| {
            Some((self.next_of(line, gates.serves_newest(line))?, last_served))
        });
        // A costly call that does not fit yet shuts its line, so that cheap ones cannot starve it.
        let is_stuck = |waiter: &Waiter| self.queue.is_reserved(waiter) && self.lacks_slots(waiter);
        let firsts = firsts.filter(|(waiter, _)| !is_stuck(waiter));
        match firsts.max_by_key(|(waiter, last_served)| (waiter.call.rank(), std::cmp::Reverse(*last_served)))
        {
            Some((waiter, _)) if self.lacks_slots(&waiter) => self.queue.reserve(&waiter),
            Some((waiter, _)) => self.grant(waiter),
            None if review_at <= gates.now => drop(self.review(overdue)),
            None => return false,
        }
        true
    }

    /// The waiter of a line whose turn it is, among those that no cap keeps out.
    pub(super) fn next_of(&self, line: Line, newest: bool) -> Option<Waiter> {
        let gates = self.traffic.gates();
        let (tenant, route) = (
            |tenant| gates.config.shadow || gates.tenant_may_start(tenant),
            |id| gates.config.shadow || gates.route_may_start(id),
        );
        self.queue.next(line, newest, Eligible { tenant: &tenant, route: &route })
    }

    fn lacks_slots(&self, &Waiter { call, line, .. }: &Waiter) -> bool {
        let gates = self.traffic.gates();
        let is_in_line = gates.routes.get(call.route).bottleneck() == line;
        call.terms.slots() > 1
            && is_in_line
            && !gates.config.shadow
            && gates.admits(call.party()) == Err(Reason::QueueFull)
    }

    pub(crate) fn review_if_due(&mut self, key: usize) {
        if self.queue.is_due(self.traffic.now, key) {
            self.review(key);
        }
    }

    /// Ends the wait of a call that can wait no longer.
    pub(crate) fn cut_short(&mut self, key: usize) {
        if let Some(waiter) = self.queue.get(key) {
            let is_refused = self.traffic.gates().refuses_at_once(waiter.call.party());
            self.end_wait(&waiter, is_refused.then_some(Reason::QueueFull));
        }
    }

    /// Removes a waiter whose caller has left, and gives its group.
    pub(crate) fn abandon(&mut self, key: usize) -> Option<GroupId> {
        let waiter = self.unqueue(key)?;
        if self.has_waited_long(&waiter) {
            self.lost(&waiter);
            self.traffic.deserted(waiter.call.route, self.traffic.now - waiter.arrived);
        }
        let group = self.traffic.ledger.settle(waiter.call.group, None);
        self.traffic.ledger.ended(group, &Outcome::Cancelled.into());
        group
    }

    /// Answers a waiter if its time is up, and otherwise says when to look again. Tells whether it still waits.
    pub(super) fn review(&mut self, key: usize) -> bool {
        let Some(waiter) = self.follow_route(key) else { return false };
        self.traffic.delayed(waiter.call.party(), self.traffic.now - waiter.arrived);
        let wait = Wait::of(&waiter, &self.traffic.gates(), &self.queue);
        if wait.until > self.traffic.now {
            self.queue.review_at(key, wait.review_at);
            return true;
        }
        self.end_wait(&waiter, wait.refusal);
        false
    }

    /// Gives a slot to the waiter whose turn it is, unless it has run out of time or is in the wrong line.
    fn grant(&mut self, waiter: Waiter) {
        self.traffic.restrict(waiter.call.route);
        let gates = self.traffic.gates();
        if gates.config.shadow {
            return self.serve(&waiter, Entry::Ordinary);
        }
        let entry = gates.admits(waiter.call.party()).ok();
        match entry.filter(|_| gates.routes.get(waiter.call.route).bottleneck() == waiter.line) {
            None => drop(self.review(waiter.call.key)),
            Some(entry) => match Wait::of(&waiter, &gates, &self.queue) {
                late if late.until < gates.now && late.refusal.is_some() => {
                    self.end_wait(&waiter, late.refusal)
                }
                _ => self.serve(&waiter, entry),
            },
        }
    }

    /// Moves a waiter to its route's line, if the route has changed bottlenecks.
    fn follow_route(&mut self, key: usize) -> Option<Waiter> {
        let waiter = self.queue.get(key)?;
        let line = self.traffic.gates().routes.get(waiter.call.route).bottleneck();
        if line != waiter.line {
            self.queue.remove(key);
            self.queue.push(Waiter { line, ..waiter });
            self.traffic.advance(waiter.call.route);
        }
        Some(Waiter { line, ..waiter })
    }

    /// Refuses a waiter, or with no reason lets it in though there is no slot.
    pub(super) fn end_wait(&mut self, waiter: &Waiter, refusal: Option<Reason>) {
        let Some(reason) = refusal else { return self.serve(waiter, Entry::Ordinary) };
        self.unqueue(waiter.call.key);
        // One client's tight deadline is no sign that the others wait in vain.
        if reason != Reason::Deadline || self.has_waited_long(waiter) {
            self.lost(waiter);
        }
        let refusal = self.refuse(&waiter.call, reason);
        self.traffic.notices().push(Notice::Decided(waiter.call.key, Err(refusal)));
    }

    fn serve(&mut self, waiter: &Waiter, entry: Entry) {
        let (Call { key, route, tenant, .. }, gates) = (waiter.call, self.traffic.gates());
        if let Some(reason) = gates.bar(&waiter.call).filter(|_| !gates.config.shadow) {
            return self.end_wait(waiter, Some(reason));
        }
        let charge = self.queue.serve(key, gates.cost_of(route), gates.caps.weight(tenant));
        let slot = Slot { charge, ..self.admit(waiter, entry) };
        self.traffic.count_waiter(route, -1);
        self.traffic.routes.books_mut(route).total.delayed += u64::from(slot.started > slot.arrived);
        self.traffic.notices().push(Notice::Decided(key, Ok(slot)));
    }

    fn unqueue(&mut self, key: usize) -> Option<Waiter> {
        self.queue.remove(key).inspect(|waiter| self.traffic.count_waiter(waiter.call.route, -1))
    }

    fn has_waited_long(&self, waiter: &Waiter) -> bool {
        let gates = self.traffic.gates();
        gates.routes.get(waiter.call.route).latencies().is_overdue(gates.now - waiter.arrived)
    }

    /// Notes a call that waited for a slot in vain.
    fn lost(&mut self, waiter: &Waiter) {
        self.count_loss(waiter);
        self.traffic.tell_patience(waiter.call.party(), News::GaveUp);
    }

    pub(super) fn count_loss(&mut self, waiter: &Waiter) {
        let (gates, route) = (self.traffic.gates(), waiter.call.route);
        self.queue.lost(gates.now, waiter, gates.cost_of(route), gates.lately(route));
    }
}
