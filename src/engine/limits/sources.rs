//! Where each limit's size, count and patience come from.

use super::Limits;
use super::limit::{Basis, Limit};
use crate::engine::bottleneck::Bottleneck;
use crate::engine::ids::{LimitId, RouteId};
use crate::engine::patience::Patience;
use crate::types::{NEVER, Nanos, Reason};

/// A route under pressure may fill one part in this many of the queue.
const PRESSED_SHARE: usize = 10;

impl<'a> Limits<'a> {
    #[inline]
    pub(crate) fn limit(&self, id: LimitId) -> Limit<'a> {
        let open = self.with_patience(Limit::open(id), self.patiences.get(id));
        let stated = |reason| {
            let (size, running) = self.accounts.level(id);
            Limit { size, running, reason, ..open }
        };
        let cap = |reason| Limit { is_polled: false, shows_load: false, ..stated(reason) };
        match id {
            LimitId::Tenant(_) => cap(Reason::TenantCap),
            LimitId::Entry(_) => cap(Reason::RouteCap),
            LimitId::Loan(_) => cap(Reason::QueueFull),
            LimitId::Ceiling => self.ceiling(open),
            LimitId::Memory => self.memory(open),
            LimitId::Cache => self.layer_pressure(open),
            LimitId::Route(route) => self.route_pressure(route, open),
            LimitId::Pool(key) => Limit {
                counts_cost: true,
                shared_by: self.bottlenecks.of_pool(key),
                ..stated(Reason::QueueFull)
            },
            LimitId::Layer => self.layer_threshold(open),
            LimitId::Bottleneck(id) => {
                self.bottlenecks.get(Some(id)).map_or(open, |own| self.found(own, open))
            }
        }
    }

    /// When time alone may next give a limit room.
    pub(crate) fn next_change(&self, id: LimitId) -> Nanos {
        let own = self.first_route(id).map(|route| self.routes.get(route).next_change(self.now));
        own.unwrap_or(NEVER).min(self.layer.cache().map_or(NEVER, |cache| cache.next_change(self.now)))
    }

    /// The route whose pressure, pause or cap a limit may depend on. Such a route has a bottleneck of its own.
    pub(crate) fn first_route(&self, id: LimitId) -> Option<RouteId> {
        match id {
            LimitId::Route(route) => Some(route),
            LimitId::Bottleneck(id) => self.bottlenecks.get(Some(id))?.routes().next(),
            _ => None,
        }
    }

    /// Whether a limit's line is worth keeping while it is empty.
    pub(crate) fn is_in_use(&self, id: LimitId) -> bool {
        match id {
            LimitId::Bottleneck(id) => self.bottlenecks.get(Some(id)).is_some(),
            _ => id == LimitId::Layer || self.patiences.get(id).is_some(),
        }
    }

    /// The work that has lately been done in a unit of time, under the limit that a bottleneck's routes share.
    pub(crate) fn work_done(&self, bottleneck: &Bottleneck) -> f64 {
        self.patiences.get(self.limit_of(bottleneck).id).unwrap_or(bottleneck.patience()).done()
    }

    /// The limit that a bottleneck's routes share: their pool's size if it has one.
    pub(crate) fn limit_of(&self, bottleneck: &Bottleneck) -> Limit<'a> {
        let pool = bottleneck.pool().filter(|pool| pool.size.is_some());
        self.limit(pool.map_or(LimitId::Bottleneck(bottleneck.id()), |pool| LimitId::Pool(pool.key)))
    }

    /// The limit that a route shares with others: its bottleneck's, or else the whole layer's threshold.
    pub(crate) fn shared_limit(&self, route: RouteId) -> Limit<'a> {
        self.bottleneck(route).map_or_else(|| self.limit(LimitId::Layer), |own| self.limit_of(own))
    }

    /// The limits that every call and job is under, whatever its route.
    pub(crate) fn common(&self) -> [LimitId; 2] {
        [LimitId::Cache, LimitId::Layer]
    }

    #[inline]
    fn with_patience(&self, limit: Limit<'a>, patience: Option<&Patience>) -> Limit<'a> {
        let Some(patience) = patience else { return limit };
        Limit { sheds: patience.sheds(self.now), refuses: patience.refuses(self.now), ..limit }
    }

    #[inline]
    fn ceiling(&self, open: Limit<'a>) -> Limit<'a> {
        let (size, running) = (self.layer.ceiling(), self.running());
        Limit { size, running, reason: Reason::Ceiling, most_waiters: Some(0), ..open }
    }

    fn memory(&self, open: Limit<'a>) -> Limit<'a> {
        let load = self.load();
        let size = load.running.saturating_add(self.signals.room(self.now, load));
        Limit { size, running: load.running, reason: Reason::Memory, ..open }
    }

    #[inline]
    pub(super) fn is_layer_pressed(&self) -> bool {
        self.external.listener_presses
            || self.layer.cache().is_some_and(|cache| cache.under_pressure(self.now))
    }

    #[inline]
    fn layer_pressure(&self, open: Limit<'a>) -> Limit<'a> {
        let is_pressed = self.is_layer_pressed();
        Limit {
            size: if is_pressed { 0 } else { open.size },
            trial_is_due: is_pressed && self.layer_trial_is_due(),
            reason: Reason::Backpressure,
            ..open
        }
    }

    /// A fixed threshold is strict, so that a trial needs one of its slots.
    #[inline]
    fn layer_trial_is_due(&self) -> bool {
        self.layer.cache().is_some_and(|cache| cache.under_pressure(self.now) && cache.trial_is_due(self.now))
            && !self.external.listener_presses
            && (!self.layer.is_fixed() || self.slots_taken() < self.layer.threshold())
    }

    #[inline]
    fn layer_threshold(&self, open: Limit<'a>) -> Limit<'a> {
        let (size, counts_cost) = (self.layer.threshold(), self.layer.is_stated());
        if !counts_cost {
            return Limit { size, running: self.call_slots() + self.external.job_slots, ..open };
        }
        let mut running = self.slots_taken();
        // A threshold that falls under long jobs must not shut out direct calls until those end.
        if self.external.job_slots > 1 && !self.layer.is_fixed() {
            running = running.min(self.call_slots() + size / 2);
        }
        let trial_is_due = !self.layer.is_fixed() && self.layer_trial_is_due();
        Limit { size, running, counts_cost, trial_is_due, ..open }
    }

    /// Pressure and a pause are a route's limit at zero.
    #[inline]
    fn route_pressure(&self, id: RouteId, open: Limit<'a>) -> Limit<'a> {
        let route = self.routes.get(id);
        let open = Limit { basis: Basis::Proven, sheds: false, refuses: false, ..open };
        if let Some(opens_at) = route.paused_until(self.now) {
            Limit { size: 0, reason: Reason::Pushback, opens_at, ..open }
        } else if route.under_pressure(self.now) {
            Limit {
                size: 0,
                trial_is_due: route.cursors().trial_is_due(self.now),
                reason: Reason::Backpressure,
                // A trial call is to show how the route does now, so the newest goes.
                sheds: true,
                refuses: route.is_deserted(),
                grants_stated_wait: false,
                most_waiters: Some(self.config.queue_capacity().div_ceil(PRESSED_SHARE)),
                ..open
            }
        } else {
            open
        }
    }

    /// The threshold that the controller has found, or the cap that a server's refusals have set.
    fn found(&self, own: &'a Bottleneck, open: Limit<'a>) -> Limit<'a> {
        let route = own.lone_route().map(|id| self.routes.get(id));
        let cap = route.and_then(|route| Some((route.pushback.cap.calls()?, route.in_flight())));
        let (size, running, counts_cost) = match cap {
            _ if self.slots_taken() < self.layer.least() => (open.size, 0, false),
            Some((cap, in_flight)) if in_flight >= cap => (cap, in_flight, false),
            _ => (own.found_threshold().unwrap_or(open.size), own.slots(self.routes), true),
        };
        let pressed = route.filter(|route| route.under_pressure(self.now));
        let basis = match route {
            Some(route) if route.pushback.cap.is_proven() => Basis::Proven,
            _ if own.has_queue() => Basis::Shown,
            _ => Basis::Suspected,
        };
        Limit {
            size,
            running,
            counts_cost,
            trial_is_due: pressed.is_some_and(|route| route.cursors().trial_is_due(self.now)),
            basis,
            is_stale: own.is_stale() || pressed.is_some(),
            // A client that has stated its wait would rather spend it than be turned down.
            grants_stated_wait: cap.is_some(),
            shared_by: Some(own),
            ..self.with_patience(open, Some(own.patience()))
        }
    }
}
