//! What becomes of a call that cannot get in.

use super::Gates;
use crate::engine::bottleneck::Bottleneck;
use crate::engine::call::Party;
use crate::engine::ids::RouteId;
use crate::engine::queue::Line;
use crate::words::Reason;

/// What becomes of a call that is held back and finds no slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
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

impl Gates<'_> {
    pub(crate) fn fate(&self, party: Party) -> Fate {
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
    pub(crate) fn refuses_at_once(&self, party: Party) -> bool {
        let is_full =
            |own: &Bottleneck| own.size().is_some() && !own.has_room(party.terms.slots(), self.routes);
        self.layer_entry().is_err()
            || !self.fits_layer(party.terms.slots())
            || self.full_cap(party).is_some()
            || self.bottleneck(party.route).is_some_and(is_full)
            || matches!(self.fate(party), Fate::Shed(_))
    }

    /// Whether a line serves its newest calls first, since the callers of its oldest are leaving.
    pub(crate) fn serves_newest(&self, line: Line) -> bool {
        let is_stale = |own: &Bottleneck| {
            let mut routes = own.routes().map(|id| self.routes.get(id));
            !own.has_queue()
                && routes.any(|route| route.longest_stay().is_some() && own.suspects_queue(route))
        };
        self.sheds(line) || self.bottlenecks.get(line).is_some_and(is_stale) && !self.config.strict_fifo
    }

    /// Whether a line's calls are being shed, in any order.
    pub(crate) fn sheds(&self, line: Line) -> bool {
        let own = self.bottlenecks.get(line).is_some_and(|bottleneck| {
            // A trial call is to show how its route does now.
            let is_pressed = |id| self.routes.get(id).under_pressure(self.now);
            bottleneck.patience().sheds(self.now) || bottleneck.routes().next().is_some_and(is_pressed)
        });
        (own || self.limits.patience().sheds(self.now)) && !self.config.strict_fifo
    }

    /// Whether a route's calls are being refused, or wait and may be.
    pub(crate) fn is_overloaded(&self, id: RouteId) -> bool {
        let route = self.routes.get(id);
        let may_refuse = || matches!(self.fate(Party::of(id)), Fate::Barred(_) | Fate::Shed(_));
        route.is_shedding(self.now)
            || route.under_pressure(self.now)
            || self.routes.waiters(id) > 0 && may_refuse()
    }
}
