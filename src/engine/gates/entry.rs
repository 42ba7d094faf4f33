//! Whether a call can get in now.

use super::Gates;
use crate::engine::bottleneck::Bottleneck;
use crate::engine::call::{Call, Party};
use crate::engine::ids::{RouteId, TenantId};
use crate::engine::queue::Line;
use crate::engine::stated::CapId;
use crate::words::{NEVER, Nanos, Reason};

/// How a call gets in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Entry {
    Ordinary,
    /// Under pressure, to see whether the service is back.
    Trial,
}

impl Gates<'_> {
    /// How a call can get in, or what stands in its way.
    pub(crate) fn admits(&self, party: Party) -> Result<Entry, Reason> {
        match self.full_cap(party) {
            Some(cap) => Err(cap.reason()),
            None if !self.fits_layer(party.terms.slots()) => self.layer_entry().and(Err(Reason::QueueFull)),
            None => self.entry_for(party.route, party.terms.slots()),
        }
    }

    /// The same for a route's next call of no special kind.
    pub(crate) fn entry(&self, route: RouteId) -> Result<Entry, Reason> {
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
    pub(super) fn fits_layer(&self, slots: usize) -> bool {
        slots == 1 || self.slots_taken() + slots.min(self.limits.threshold()) <= self.limits.threshold()
    }

    /// The stated cap that keeps a call out.
    pub(crate) fn full_cap(&self, party: Party) -> Option<CapId> {
        let tenant = party.tenant.filter(|tenant| self.caps.is_full(*tenant)).map(CapId::Tenant);
        tenant.or_else(|| self.routes.full_cap(party.route).map(CapId::Entry))
    }

    /// Whether a route's waiters could take a slot of their line. If not, they are passed over.
    pub(crate) fn route_may_start(&self, id: RouteId) -> bool {
        // Only in a pool does a route that is restricted by itself share its line.
        let is_in_pool = self.routes.get(id).pool().is_some()
            && self.bottleneck(id).is_some_and(|own| own.pool().is_some());
        if is_in_pool { self.entry(id).is_ok() } else { self.routes.full_cap(id).is_none() }
    }

    pub(crate) fn tenant_may_start(&self, tenant: Option<TenantId>) -> bool {
        tenant.is_none_or(|tenant| !self.caps.is_full(tenant))
    }

    /// Why memory or a signal refuses a call now.
    pub(crate) fn bar(&self, call: &Call) -> Option<Reason> {
        self.signals.bar(self.now, self.running() + 1, call.priority)
    }

    /// Whether any waiter of a line could find a slot.
    pub(crate) fn line_is_open(&self, line: Line) -> bool {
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

    pub(crate) fn layer_entry(&self) -> Result<Entry, Reason> {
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

    pub(super) fn route_entry(&self, route: RouteId) -> Result<Entry, Reason> {
        let route = self.routes.get(route);
        if route.paused_until(self.now).is_some() {
            Err(Reason::Pushback)
        } else if route.under_pressure(self.now) {
            if route.trial_is_due(self.now) { Ok(Entry::Trial) } else { Err(Reason::Backpressure) }
        } else {
            Ok(Entry::Ordinary)
        }
    }

    /// When time alone may next let a waiter of this line in.
    pub(crate) fn next_change(&self, line: Line) -> Nanos {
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
}
