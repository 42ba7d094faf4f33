//! What stands in a call's way: the whole layer's limits, its route's restrictions, and its bottleneck.

use std::time::{Duration, SystemTime};

use super::bottleneck::{Bottleneck, Bottlenecks, SLACK};
use super::call::{Call, Party};
use super::caps::{CapId, Caps};
use super::ids::{RouteId, TenantId};
use super::limits::Limits;
use super::queue::Line;
use super::routes::Routes;
use super::signals::Signals;
use crate::config::IssConfig;
use crate::snapshot::Levels;
use crate::words::{MILLISECOND, NEVER, Nanos, Reason, SECOND, nanos};

/// The defaults of `max_wait` and of `burst`, which is also at least this many usual latencies.
const LONGEST_WAIT: Nanos = 60 * SECOND;
const BURST: Nanos = 2 * SECOND;
const LATENCIES_IN_A_BURST: Nanos = 4;

/// What the parts beside the engine add to its load.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Beside {
    /// Jobs that have a slot of their own.
    pub(crate) job_slots: usize,
    /// A lossless listener has fallen a whole cache behind.
    pub(crate) listener_presses: bool,
}

/// How a call gets in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Entry {
    Ordinary,
    /// Under pressure, to see whether the service is back.
    Trial,
}

/// What becomes of a call that is held back and finds no slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    /// No queue has been shown, so it soon goes in.
    Doubt,
    /// It is no part of the flood, and goes in sooner still.
    Spared,
    /// It waits its turn, and goes in at the end of its full wait.
    Queue,
    /// A stated limit, pressure or a pause keeps it out, and it is refused at the end of its full wait.
    Barred(Reason),
    /// Patience has run out, and it is refused promptly.
    Shed(Reason),
}

/// A view of all that can hold a call back, at one moment.
#[derive(Clone, Copy)]
pub(super) struct Gates<'a> {
    pub(super) now: Nanos,
    /// The wall clock at time zero.
    pub(super) epoch: Nanos,
    pub(super) config: &'a IssConfig,
    pub(super) limits: &'a Limits,
    pub(super) caps: &'a Caps,
    pub(super) signals: &'a Signals,
    pub(super) routes: &'a Routes,
    pub(super) bottlenecks: &'a Bottlenecks,
    pub(super) beside: Beside,
    /// The whole layer's mean service time, for a route that has none.
    pub(super) service_time: Option<Nanos>,
}

impl Gates<'_> {
    pub(super) fn wall_clock(&self, time: Nanos) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.epoch.saturating_add(time))
    }

    /// How a call can get in, or what stands in its way.
    pub(super) fn admits(&self, party: Party) -> Result<Entry, Reason> {
        match self.full_cap(party) {
            Some(cap) => Err(cap.reason()),
            None if !self.fits_layer(party.terms.slots()) => self.layer_entry().and(Err(Reason::QueueFull)),
            None => self.entry_for(party.route, party.terms.slots()),
        }
    }

    /// The same for a route's next call of no special kind.
    pub(super) fn entry(&self, route: RouteId) -> Result<Entry, Reason> {
        self.admits(Party::of(route))
    }

    fn entry_for(&self, id: RouteId, slots: usize) -> Result<Entry, Reason> {
        let (layer, own, route) = (self.layer_entry()?, self.route_entry(id)?, self.routes.get(id));
        let may_pass = own == Entry::Trial || self.slots_taken() < self.limits.least();
        let has_room = (may_pass || route.cap().is_none_or(|cap| route.in_flight() < cap))
            && self
                .bottleneck(id)
                .is_none_or(|own| may_pass && own.size().is_none() || own.has_room(slots, self.routes));
        if has_room { Ok(if own == Entry::Trial { own } else { layer }) } else { Err(Reason::QueueFull) }
    }

    /// A costly call needs all its slots of a stated threshold, or else to be alone.
    fn fits_layer(&self, slots: usize) -> bool {
        slots == 1 || self.slots_taken() + slots.min(self.limits.threshold()) <= self.limits.threshold()
    }

    /// The stated cap that keeps a call out.
    pub(super) fn full_cap(&self, party: Party) -> Option<CapId> {
        let tenant = party.tenant.filter(|tenant| self.caps.is_full(*tenant)).map(CapId::Tenant);
        tenant.or_else(|| self.routes.full_cap(party.route).map(CapId::Entry))
    }

    /// Whether a route's waiters could take a slot of their line. If not, they are passed over.
    pub(super) fn route_may_start(&self, id: RouteId) -> bool {
        // Only in a pool does a route that is restricted by itself share its line.
        let is_in_pool = self.routes.get(id).pool().is_some()
            && self.bottleneck(id).is_some_and(|own| own.pool().is_some());
        if is_in_pool { self.entry(id).is_ok() } else { self.routes.full_cap(id).is_none() }
    }

    pub(super) fn tenant_may_start(&self, tenant: Option<TenantId>) -> bool {
        tenant.is_none_or(|tenant| !self.caps.is_full(tenant))
    }

    /// Why memory or a signal refuses a call now.
    pub(super) fn bar(&self, call: &Call) -> Option<Reason> {
        self.signals.bar(self.now, self.running() + 1, call.priority)
    }

    /// Whether any waiter of a line could find a slot.
    pub(super) fn line_is_open(&self, line: Line) -> bool {
        match self.bottlenecks.get(line) {
            Some(bottleneck) if bottleneck.routes().len() == 1 => {
                bottleneck.routes().all(|id| self.entry(id).is_ok())
            }
            Some(bottleneck) => {
                bottleneck.has_room(1, self.routes)
                    || self.slots_taken() < self.limits.least()
                    || bottleneck.pool().is_some()
                        && bottleneck.routes().any(|id| self.route_entry(id) == Ok(Entry::Trial))
            }
            None => true,
        }
    }

    pub(super) fn layer_entry(&self) -> Result<Entry, Reason> {
        if self.running() >= self.limits.ceiling() {
            Err(Reason::Ceiling)
        } else if self.beside.listener_presses {
            Err(Reason::Backpressure)
        } else if let Some(cache) = self.limits.cache().filter(|cache| cache.under_pressure(self.now)) {
            let may_pass = self.has_slot() || !self.limits.is_fixed();
            if may_pass && cache.trial_is_due(self.now) {
                Ok(Entry::Trial)
            } else {
                Err(Reason::Backpressure)
            }
        } else if self.has_slot() {
            Ok(Entry::Ordinary)
        } else {
            Err(Reason::QueueFull)
        }
    }

    fn route_entry(&self, route: RouteId) -> Result<Entry, Reason> {
        let route = self.routes.get(route);
        if route.paused_until(self.now).is_some() {
            Err(Reason::Pushback)
        } else if route.under_pressure(self.now) {
            if route.trial_is_due(self.now) { Ok(Entry::Trial) } else { Err(Reason::Backpressure) }
        } else {
            Ok(Entry::Ordinary)
        }
    }

    pub(super) fn fate(&self, party: Party) -> Fate {
        let (id, route) = (party.route, self.routes.get(party.route));
        let barred = |reason, is_shed| if is_shed { Fate::Shed(reason) } else { Fate::Barred(reason) };
        let stated = |reason| barred(reason, self.limits.patience().refuses(self.now));
        if let Some(cap) = self.full_cap(party) {
            return barred(cap.reason(), self.caps.refuses(self.now, cap));
        }
        let layer = self
            .layer_entry()
            .and_then(|entry| self.fits_layer(party.terms.slots()).then_some(entry).ok_or(Reason::QueueFull));
        match (self.route_entry(id), layer, self.bottleneck(id)) {
            (Err(Reason::Backpressure), ..) => barred(Reason::Backpressure, route.is_deserted()),
            (Err(reason), ..) => Fate::Barred(reason),
            (_, Err(Reason::QueueFull), _) => stated(Reason::WaitedTooLong),
            (_, Err(reason), _) => stated(reason),
            (.., None) if self.limits.is_stated() => stated(Reason::WaitedTooLong),
            (.., None) => Fate::Doubt,
            (.., Some(own)) if own.size().is_some() => barred(
                Reason::WaitedTooLong,
                own.patience().refuses(self.now) && !own.is_light(id, self.routes),
            ),
            (.., Some(own)) if route.cap_is_proven() => {
                barred(Reason::WaitedTooLong, own.patience().refuses(self.now))
            }
            // A client that has stated its wait would rather spend it than be turned down.
            _ if route.cap().is_some() && self.stated_wait(party).is_some() => Fate::Queue,
            (.., Some(own)) if !own.has_queue() => Fate::Doubt,
            (.., Some(own)) if !own.delays(id) || own.is_light(id, self.routes) => Fate::Spared,
            (.., Some(own)) if own.patience().refuses(self.now) => Fate::Shed(Reason::WaitedTooLong),
            _ => Fate::Queue,
        }
    }

    /// Whether a call that finds no slot and cannot wait is refused. If not, it goes in.
    pub(super) fn refuses_at_once(&self, party: Party) -> bool {
        let is_full =
            |own: &Bottleneck| own.size().is_some() && !own.has_room(party.terms.slots(), self.routes);
        self.layer_entry().is_err()
            || !self.fits_layer(party.terms.slots())
            || self.full_cap(party).is_some()
            || self.bottleneck(party.route).is_some_and(is_full)
            || matches!(self.fate(party), Fate::Shed(_))
    }

    /// Whether a line serves its newest calls first.
    pub(super) fn sheds(&self, line: Line) -> bool {
        let own = self.bottlenecks.get(line).is_some_and(|bottleneck| {
            // A trial call is to show how its route does now.
            let is_pressed = |id| self.routes.get(id).under_pressure(self.now);
            bottleneck.patience().sheds(self.now) || bottleneck.routes().next().is_some_and(is_pressed)
        });
        (own || self.limits.patience().sheds(self.now)) && !self.config.strict_fifo
    }

    /// Whether a route's calls are being refused, or wait and may be.
    pub(super) fn is_overloaded(&self, id: RouteId) -> bool {
        let route = self.routes.get(id);
        let may_refuse = || matches!(self.fate(Party::of(id)), Fate::Barred(_) | Fate::Shed(_));
        route.is_shedding(self.now)
            || route.under_pressure(self.now)
            || self.routes.waiters(id) > 0 && may_refuse()
    }

    pub(super) fn bottleneck(&self, route: RouteId) -> Option<&Bottleneck> {
        self.bottlenecks.get(self.routes.get(route).bottleneck())
    }

    /// The threshold that a route's calls are under.
    pub(super) fn threshold_of(&self, route: RouteId) -> usize {
        let own = self.bottleneck(route).map_or(usize::MAX, |bottleneck| bottleneck.threshold(self.routes));
        own.min(self.limits.threshold())
    }

    pub(super) fn mean_of(&self, route: RouteId) -> Option<Nanos> {
        self.routes.get(route).latencies().present().or(self.service_time)
    }

    /// A route's latency with no queue, as far as that is known.
    pub(super) fn usual_of(&self, id: RouteId) -> Option<Nanos> {
        let slower = self.bottleneck(id).map_or(1.0, Bottleneck::slower);
        let usual = self.routes.get(id).latencies().usual_nanos();
        usual.map(|usual| (usual as f64 * slower) as Nanos).or_else(|| self.mean_of(id))
    }

    /// The same, or that of the calls whose slots it waits for, if that is longer.
    pub(super) fn shared_latency(&self, id: RouteId) -> Nanos {
        let others = self.bottleneck(id).map(Bottleneck::usual_latency).or(self.service_time);
        self.usual_of(id).max(others).unwrap_or(0)
    }

    /// What a call of the route is expected to take of its bottleneck's time.
    pub(super) fn cost_of(&self, id: RouteId) -> Nanos {
        self.routes.get(id).latencies().usual_nanos().or(self.service_time).unwrap_or(MILLISECOND).max(1)
    }

    /// The same with all its slots.
    pub(super) fn work_of(&self, party: Party) -> f64 {
        self.cost_of(party.route) as f64 * party.terms.slots() as f64
    }

    pub(super) fn stated_wait(&self, party: Party) -> Option<Nanos> {
        party.terms.max_wait.or(self.config.max_wait.map(nanos))
    }

    pub(super) fn max_wait(&self, party: Party) -> Nanos {
        self.stated_wait(party).unwrap_or(LONGEST_WAIT)
    }

    pub(super) fn burst(&self, id: RouteId) -> Nanos {
        self.config
            .burst
            .map_or_else(|| self.shared_latency(id).saturating_mul(LATENCIES_IN_A_BURST).max(BURST), nanos)
    }

    /// The longest that a call waits for what will not end by itself.
    pub(super) fn full_wait(&self, party: Party) -> Nanos {
        self.stated_wait(party).unwrap_or_else(|| self.burst(party.route))
    }

    /// How long a loss is remembered.
    pub(super) fn lately(&self, id: RouteId) -> Nanos {
        self.shared_latency(id).saturating_mul(LATENCIES_IN_A_BURST).max(SECOND)
    }

    /// When time alone may next let a waiter of this line in.
    pub(super) fn next_change(&self, line: Line) -> Nanos {
        let alone = self
            .bottlenecks
            .get(line)
            .filter(|bottleneck| bottleneck.routes().len() == 1 || bottleneck.pool().is_some());
        let own = alone
            .into_iter()
            .flat_map(Bottleneck::routes)
            .map(|id| self.routes.get(id).next_change(self.now));
        own.chain(self.limits.cache().map(|cache| cache.next_change(self.now))).min().unwrap_or(NEVER)
    }

    pub(super) fn under_pressure(&self) -> bool {
        let routes = self.bottlenecks.iter().flat_map(|(_, bottleneck)| bottleneck.routes());
        self.beside.listener_presses
            || self.limits.cache().is_some_and(|cache| cache.under_pressure(self.now))
            || routes.into_iter().any(|id| self.routes.get(id).under_pressure(self.now))
    }

    /// The calls that may run before any is held back.
    pub(super) fn threshold(&self) -> usize {
        let held: usize =
            self.bottlenecks.iter().map(|(_, bottleneck)| bottleneck.threshold(self.routes)).sum();
        let free =
            Some(self.routes.totals().allowance).filter(|calls| *calls > 0).map_or(0, |calls| calls + SLACK);
        self.limits.reported(Some(held + free).filter(|calls| *calls > 0))
    }

    /// The bottlenecks, but for the pools of a stated size that have room.
    pub(super) fn holding(&self) -> impl Iterator<Item = &Bottleneck> {
        let holds = |own: &&Bottleneck| {
            own.size().is_none() || own.waiting(self.routes) > 0 || own.patience().sheds(self.now)
        };
        self.bottlenecks.iter().map(|(_, bottleneck)| bottleneck).filter(holds)
    }

    pub(super) fn levels(&self, waiting: usize) -> Levels {
        Levels {
            threshold: self.threshold(),
            in_flight: self.slots_taken(),
            waiting,
            pressure: self.under_pressure(),
            written_off: self.written_off(),
            bottlenecks: self.holding().count(),
            ..Levels::default()
        }
    }

    /// The figures of the fullest bottleneck, or of the whole layer if that is fuller or there is none.
    pub(super) fn fullest(&self, layer: Levels) -> Levels {
        let of = |(_, bottleneck): (_, &Bottleneck)| Levels {
            threshold: bottleneck.threshold(self.routes),
            in_flight: bottleneck.in_flight(self.routes),
            waiting: bottleneck.waiting(self.routes),
            ..layer
        };
        let stated = self.limits.is_literal().then_some(layer);
        let all = self.bottlenecks.iter().map(of).chain(stated);
        all.max_by(|a, b| a.utilization().total_cmp(&b.utilization())).unwrap_or(layer)
    }

    #[inline]
    fn written_off(&self) -> usize {
        self.limits.cache().map_or(self.routes.totals().written_off, |cache| cache.written_off())
    }

    /// Calls and jobs that count against the ceiling.
    #[inline]
    pub(super) fn running(&self) -> usize {
        let totals = self.routes.totals();
        totals.in_flight + totals.written_off + self.beside.job_slots
    }

    /// Calls that count against the threshold. A fixed one is strict.
    #[inline]
    pub(super) fn call_slots(&self) -> usize {
        let freed = if self.limits.is_fixed() { 0 } else { self.written_off() };
        self.running() - self.beside.job_slots - freed
    }

    #[inline]
    pub(super) fn slots_taken(&self) -> usize {
        self.call_slots() + self.routes.totals().extra_slots + self.beside.job_slots
    }

    #[inline]
    pub(super) fn has_slot(&self) -> bool {
        let threshold = self.limits.threshold();
        // A threshold that falls under long jobs must not shut out direct calls until those end.
        self.slots_taken() < threshold
            || self.beside.job_slots > 1
                && !self.limits.is_fixed()
                && self.call_slots() < threshold.div_ceil(2)
    }
}
