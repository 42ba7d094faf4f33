//! What patience hears of the calls that ask, wait and give up.

use super::Traffic;
use crate::engine::call::Party;
use crate::engine::ids::RouteId;
use crate::engine::patience::News;
use crate::engine::stated::CapId;
use crate::words::Nanos;

impl Traffic {
    /// Notes a call that asks to run, and brings what could hold it back up to date.
    pub(crate) fn arrived(&mut self, party: Party) {
        let id = party.route;
        self.advance(id);
        self.routes.edit(id, |route| route.arrived(1));
        self.restrict(id);
        self.brake_if_due();
        self.bottlenecks.place(self.now, id, &mut self.routes);
        self.bottlenecks.expel_hung(self.now, self.routes.get(id).bottleneck(), &mut self.routes);
        self.tell_patience(party, News::Arrived { work: self.gates().work_of(party) });
    }

    /// Notes that a call has been delayed for this long, which may be longer than a burst.
    pub(crate) fn delayed(&mut self, party: Party, delay: Nanos) {
        if delay >= self.gates().burst(party.route) {
            self.tell_patience(party, News::Overdue);
        }
    }

    /// Notes a waiter whose caller gave up.
    pub(crate) fn deserted(&mut self, id: RouteId, after: Nanos) {
        self.routes.edit(id, |route| route.deserted(after));
    }

    pub(crate) fn held_back(&mut self, party: Party) {
        let id = party.route;
        if let Some(cap) = self.gates().full_cap(party) {
            self.caps.watch(self.now, cap);
            return self.tell_patience(party, News::Held);
        }
        self.routes.edit(id, |route| route.held_a_call());
        self.tell_patience(party, News::Held);
        let bottleneck = self.bottlenecks.get_mut(self.routes.get(id).bottleneck());
        bottleneck.into_iter().for_each(|bottleneck| bottleneck.held_a_call(self.now));
    }

    pub(crate) fn count_waiter(&mut self, id: RouteId, change: isize) {
        self.routes.count_waiter(id, change);
        self.routes.publish(self.now, id);
    }

    /// Tells the patience of the route's bottleneck, and that of each stated limit.
    pub(crate) fn tell_patience(&mut self, party: Party, news: News) {
        // A stated limit refuses at the stated wait, so that only a loss ends its patience.
        let moves_stated = !matches!(news, News::Overdue) || self.gates().stated_wait(party).is_none();
        let (now, route) = (self.now, self.routes.get(party.route));
        let caps = [
            route.stated_cap().map(|(key, _)| CapId::Entry(key)),
            self.caps.counted(party.tenant).map(CapId::Tenant),
        ];
        for cap in caps.into_iter().flatten().filter(|_| moves_stated) {
            self.caps.hear(now, cap, news, self.gates().usual_of(party.route).unwrap_or(0));
        }
        // The calls that a cap keeps out are no backlog of what lies behind it.
        if !matches!(news, News::Answered { .. }) && self.gates().full_cap(party).is_some() {
            return;
        }
        let is_shown = self.bottlenecks.get(route.bottleneck()).is_some_and(|own| {
            own.has_queue()
                && (own.patience().sheds(now) || !self.bottlenecks.is_behind_a_hang(now, own, &self.routes))
        });
        if let Some(own) = self.bottlenecks.get_mut(route.bottleneck()) {
            let (latency, has_queue) =
                (own.usual_latency(), is_shown || own.size().is_some() || route.cap_is_proven());
            if moves_stated || route.cap().is_none() && own.size().is_none() {
                own.patience_mut().hear(now, news, latency, has_queue);
            }
        }
        if moves_stated && (self.limits.is_stated() || self.beside.listener_presses) {
            let (latency, is_full) =
                (self.gates().service_time.unwrap_or(0), self.gates().layer_entry().is_err());
            self.limits.patience_mut().hear(now, news, latency, is_full);
        }
    }
}
