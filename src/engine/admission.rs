//! Who gets in: new calls and waiters.

use super::call::{Arrival, Call, Ending, Refusal, Slot};
use super::gates::{Beside, Entry, Fate};
use super::hint::Hints;
use super::ids::{GroupId, RouteId, TenantId};
use super::notice::Notice;
use super::patience::News;
use super::queue::{Eligible, Line, Queue, Waiter};
use super::routes::Address;
use super::shadow::Shadow;
use super::traffic::{Resolved, Traffic};
use super::view::View;
use super::wait::Wait;
use crate::config::IssConfig;
use crate::mechanisms::Sums;
use crate::words::{MILLISECOND, NEVER, Nanos, Outcome, Reason, Rejection, SECOND, Tenant};

/// Each arrival looks at this many of the oldest waiters, since timers tick only once a millisecond.
const REVIEWS_PER_ARRIVAL: usize = 4;
/// While calls come, every route is brought up to date this often, and never more often than the second.
const SWEEP_EVERY: Nanos = 500 * MILLISECOND;
const SWEEP_AT_MOST_EVERY: Nanos = 50 * MILLISECOND;
/// Handlers count as computing if that takes over one part in this many of a usual latency.
const COMPUTING_SHARE: Nanos = 4;
/// A route under pressure may fill one part in this many of the queue.
const PRESSED_SHARE: usize = 10;

#[derive(Debug)]
pub(crate) struct Engine {
    traffic: Traffic,
    queue: Queue,
    hints: Hints,
    shadow: Shadow,
    is_draining: bool,
    is_forced: bool,
    sweep_at: Nanos,
}

impl Engine {
    /// `epoch` is the wall clock at time zero.
    pub(crate) fn new(config: IssConfig, epoch: Nanos) -> Self {
        Self {
            traffic: Traffic::new(config, epoch),
            queue: Queue::default(),
            hints: Hints::new(epoch),
            shadow: Shadow::default(),
            is_draining: false,
            is_forced: false,
            sweep_at: NEVER,
        }
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        let Self { traffic, queue, shadow, is_draining, is_forced, sweep_at, .. } = self;
        View { traffic, queue, shadow, is_draining: *is_draining, is_forced: *is_forced, sweep_at: *sweep_at }
    }

    #[inline]
    pub(crate) fn notices(&mut self) -> &mut Vec<Notice> {
        self.traffic.notices()
    }

    /// Moves the engine's time on. Every other method acts at that time.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Nanos) {
        self.traffic.set_time(now);
    }

    #[inline]
    pub(crate) fn set_beside(&mut self, beside: Beside) {
        self.traffic.set_beside(beside);
    }

    /// Applies new settings. Running calls keep their slots, and waiters their places and waits.
    pub(crate) fn configure(&mut self, config: IssConfig) {
        self.traffic.configure(config);
        self.note_activity();
    }

    pub(crate) fn drain(&mut self) {
        self.is_draining = true;
    }

    pub(crate) fn force_overload(&mut self, is_forced: bool) {
        self.is_forced = is_forced;
    }

    /// Takes in how near its limit the process's memory is, or with `None` that it is no longer watched.
    #[cfg(feature = "memory")]
    pub(crate) fn read_memory(&mut self, level: Option<f64>) {
        let (now, running) = (self.traffic.now(), self.traffic.gates().running());
        self.traffic.signals_mut().read_memory(now, level, running);
    }

    /// The same for a signal of the user's own. Tells whether it was taken.
    pub(crate) fn report_load(&mut self, name: &'static str, level: f64) -> bool {
        let now = self.traffic.now();
        self.traffic.signals_mut().report(now, name, level)
    }

    /// `rule` is the key of the entry that matches the request.
    pub(crate) fn resolve(&mut self, address: &Address<'_>, rule: Option<u64>) -> Resolved {
        self.traffic.resolve(address, rule)
    }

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
            self.traffic.books_mut(call.route).total.arrived += 1;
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
            let refusal =
                signal.or_else(|| self.shadow.judge(&gates, party, expires)).inspect(|_| self.shadow.count());
            self.notices().extend(refusal.map(Notice::WouldRefuse));
            let books = self.traffic.books_mut(call.route);
            books.total.delayed += u64::from(entry.is_err() && refusal.is_none());
            if refusal.is_some() {
                (books.total.spared, books.troubled_until) =
                    (books.total.spared + 1, now.saturating_add(SECOND));
            }
            entry.err().inspect(|_| self.traffic.held_back(call.party()));
            return Arrival::Admitted(self.admit(&waiter, Entry::Ordinary));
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

    /// Counts calls of a free route, which began at `started` without asking. They share the slot.
    pub(crate) fn began(&mut self, resolved: &Resolved, started: Nanos, calls: u32) -> Slot {
        self.traffic.admit_free(resolved, started, calls)
    }

    /// Ends some of them, which teach nothing.
    pub(crate) fn succeeded(&mut self, slot: &Slot, successes: Sums) {
        self.traffic.count_successes(slot, successes, self.queue.len());
    }

    /// Notes a tenant that such a call had.
    pub(crate) fn served_at_once(&mut self, tenant: TenantId) {
        self.queue.served_at_once(tenant);
    }

    /// Follows a batch of such calls.
    pub(crate) fn handed_in(&mut self) {
        self.traffic.brake_if_due();
        self.note_activity();
    }

    /// Ends a call at the time `ended`, and gives its group.
    pub(crate) fn finish(&mut self, slot: &Slot, ending: &Ending, ended: Nanos) -> Option<GroupId> {
        let group = self.release(slot, ending, ended);
        self.traffic.count_ended(group, ending);
        group
    }

    /// Ends a call whose inner service was not ready in time. It counts as refused.
    pub(crate) fn give_up(&mut self, slot: &Slot) -> Refusal {
        let group = self.release(slot, &Outcome::Cancelled.into(), self.traffic.now());
        self.refuse_in(slot.entry.route, group, Reason::WaitedTooLong)
    }

    /// Removes a waiter whose caller has left, and gives its group.
    pub(crate) fn abandon(&mut self, key: usize) -> Option<GroupId> {
        let waiter = self.unqueue(key)?;
        if self.has_waited_long(&waiter) {
            self.lost(&waiter);
            self.traffic.deserted(waiter.call.route);
        }
        let group = self.traffic.group_of(waiter.call.group);
        self.traffic.count_ended(group, &Outcome::Cancelled.into());
        group
    }

    /// Ends the wait of a call that can wait no longer.
    pub(crate) fn cut_short(&mut self, key: usize) {
        if let Some(waiter) = self.queue.get(key) {
            let is_refused = self.traffic.gates().refuses_at_once(waiter.call.party());
            self.end_wait(&waiter, is_refused.then_some(Reason::QueueFull));
        }
    }

    /// Counts a job that has run.
    pub(crate) fn job_ended(&mut self) {
        self.traffic.reevaluate_if_due(false, self.queue.len());
    }

    /// A refusal of a job, which may come back after `base`.
    pub(crate) fn reject_job(&mut self, reason: Reason, base: Option<Nanos>) -> Rejection {
        self.hints.rejection(self.traffic.gates().config, reason, base.unwrap_or(SECOND))
    }

    /// Does what the time calls for, short of answering waiters.
    #[inline]
    pub(crate) fn advance(&mut self) {
        let now = self.traffic.now();
        if now >= self.sweep_at {
            self.sweep_at = self.traffic.sweep().max(now.saturating_add(SWEEP_AT_MOST_EVERY));
            let bottlenecks = self.traffic.gates().bottlenecks;
            self.queue.retain_lines(|id| bottlenecks.get(Some(id)).is_some());
            self.shadow.retain_lines(|id| bottlenecks.get(Some(id)).is_some());
        }
        for (line, ..) in self.queue.heads() {
            let gates = self.traffic.gates();
            let members =
                || gates.bottlenecks.get(line).into_iter().flat_map(|bottleneck| bottleneck.routes());
            let restricted =
                Vec::from_iter(members().skip(1).filter(|id| gates.routes.get(*id).is_restricted(now)));
            let first = members().next().unwrap_or(RouteId::OVERFLOW);
            restricted.into_iter().chain([first]).for_each(|id| self.traffic.advance(id));
        }
    }

    /// Makes what time alone has brought show in a snapshot.
    pub(crate) fn catch_up(&mut self) {
        self.traffic.catch_up();
    }

    /// Notes whose call is about to arrive, for the incident that its route may be in.
    pub(crate) fn count_sender(&mut self, route: RouteId, tenant: &Tenant) {
        self.traffic.count_sender(route, tenant);
    }

    /// Gives one waiter a slot, a refusal or a later review. Returns `false` if none needs any.
    #[inline]
    pub(crate) fn dispatch_one(&mut self) -> bool {
        let Some((review_at, overdue)) = self.queue.first_review() else { return false };
        let gates = self.traffic.gates();
        let is_open = |line| gates.config.shadow || gates.layer_entry().is_ok() && gates.line_is_open(line);
        let heads = self.queue.heads().filter(|(line, ..)| is_open(*line));
        let firsts = heads
            .filter_map(|(line, _, last_served)| Some((self.next_of(line, gates.sheds(line))?, last_served)));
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
    fn next_of(&self, line: Line, newest: bool) -> Option<Waiter> {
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
        if self.queue.is_due(self.traffic.now(), key) {
            self.review(key);
        }
    }

    /// Answers a waiter if its time is up, and otherwise says when to look again. Tells whether it still waits.
    fn review(&mut self, key: usize) -> bool {
        let Some(waiter) = self.follow_route(key) else { return false };
        self.traffic.delayed(waiter.call.party(), self.traffic.now() - waiter.arrived);
        let wait = Wait::of(&waiter, &self.traffic.gates(), &self.queue);
        if wait.until > self.traffic.now() {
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
    fn end_wait(&mut self, waiter: &Waiter, refusal: Option<Reason>) {
        let Some(reason) = refusal else { return self.serve(waiter, Entry::Ordinary) };
        self.unqueue(waiter.call.key);
        // One client's tight deadline is no sign that the others wait in vain.
        if reason != Reason::Deadline || self.has_waited_long(waiter) {
            self.lost(waiter);
        }
        let refusal = self.refuse(&waiter.call, reason);
        self.notices().push(Notice::Decided(waiter.call.key, Err(refusal)));
    }

    fn serve(&mut self, waiter: &Waiter, entry: Entry) {
        let (Call { key, route, tenant, .. }, gates) = (waiter.call, self.traffic.gates());
        if let Some(reason) = gates.bar(&waiter.call).filter(|_| !gates.config.shadow) {
            return self.end_wait(waiter, Some(reason));
        }
        let charge = self.queue.serve(key, gates.cost_of(route), gates.caps.weight(tenant));
        let slot = Slot { charge, ..self.admit(waiter, entry) };
        self.traffic.count_waiter(route, -1);
        self.traffic.books_mut(route).total.delayed += u64::from(slot.started > slot.arrived);
        self.notices().push(Notice::Decided(key, Ok(slot)));
    }

    fn admit(&mut self, waiter: &Waiter, entry: Entry) -> Slot {
        let Waiter { call, arrived, .. } = *waiter;
        Slot {
            arrived,
            deadline: call.deadline.unwrap_or(NEVER),
            ..self.traffic.admit(call.party(), call.group, entry)
        }
    }

    #[inline]
    fn release(&mut self, slot: &Slot, ending: &Ending, ended: Nanos) -> Option<GroupId> {
        let (group, counted) = self.traffic.release(slot, ending, ended);
        if let Some(charge) = &slot.charge {
            self.queue.settle(charge, counted.then_some(ended.saturating_sub(slot.started)));
        }
        self.traffic.reevaluate_if_due(slot.charge.is_none(), self.queue.len());
        self.note_activity();
        group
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

    fn count_loss(&mut self, waiter: &Waiter) {
        let (gates, route) = (self.traffic.gates(), waiter.call.route);
        self.queue.lost(gates.now, waiter, gates.cost_of(route), gates.lately(route));
    }

    fn refuse(&mut self, call: &Call, reason: Reason) -> Refusal {
        let group = self.traffic.group_of(call.group);
        self.refuse_in(call.route, group, reason)
    }

    /// Makes a refusal, and counts it.
    fn refuse_in(&mut self, route: RouteId, group: Option<GroupId>, reason: Reason) -> Refusal {
        self.note_activity();
        self.traffic.count_refused(route, group, reason);
        let gates = self.traffic.gates();
        let waiting = self.queue.len_of(gates.routes.get(route).bottleneck());
        let backlog = self.hints.backlog(gates.now, gates.mean_of(route), waiting, gates.threshold_of(route));
        let paused = gates.routes.get(route).paused_until(gates.now).map_or(0, |until| until - gates.now);
        let rejection = self.hints.rejection(gates.config, reason, backlog.max(paused));
        Refusal { rejection: Rejection { route: Some(gates.routes.name(route).clone()), ..rejection }, group }
    }

    #[inline]
    fn note_activity(&mut self) {
        self.sweep_at = self.sweep_at.min(self.traffic.now().saturating_add(SWEEP_EVERY));
    }
}
