//! What time brings to routes and bottlenecks, and the record of it.

use super::Traffic;
use super::reporter::Reevaluation;
use crate::engine::bottleneck::SLACK;
use crate::engine::ids::{LimitId, RouteId};
use crate::engine::limits::Limits;
use crate::engine::notice::{Cause, Observation};
use crate::types::{NEVER, Nanos, SECOND};

impl Traffic {
    /// Does what the time calls for on a route, and in the whole layer's cache.
    pub(crate) fn advance(&mut self, id: RouteId) {
        let (now, is_full) = (self.now, self.limits().limit(LimitId::Layer).free() == 0);
        let has_waiters = self.routes.waiters(id) > 0 || is_full;
        self.routes.edit(id, |route| route.advance(now, has_waiters));
        if let Some(cache) = self.layer.cache_mut(false) {
            cache.write_off(now, is_full);
        }
    }

    /// Gives a route that is under pressure, a pause or a cap a line of its own.
    pub(crate) fn restrict(&mut self, id: RouteId) {
        if self.routes.get(id).is_restricted(self.now) {
            self.bottlenecks.isolate(self.now, id, &mut self.routes);
            self.announce();
        }
    }

    #[inline]
    pub(crate) fn brake_if_due(&mut self) {
        if self.routes.totals().excess >= SLACK {
            self.bottlenecks.brake(self.now, &mut self.routes);
            self.pass_on_causes();
        }
    }

    /// Brings every route and bottleneck up to date, and says when time may next change one.
    pub(crate) fn sweep(&mut self) -> Nanos {
        let routes = self.routes.sweep(self.now, self.layer.stated_bound());
        self.patiences.sweep(self.now);
        self.find_pressure();
        if self.bottlenecks.is_empty() {
            self.ledger.set_calm_time(self.routes.calm_latency());
        }
        let bottlenecks = self.bottlenecks.end_idle(self.now, &mut self.routes);
        self.pass_on_causes();
        self.announce();
        let (news, record) = self.record.sweep(&limits!(self), self.ledger.shed());
        self.observe(news);
        self.routes.mark_swept();
        // An exporter may drop a gauge that is not set again, and an alert depends on this one.
        let pressure = if self.limits().under_pressure() { self.now.saturating_add(SECOND) } else { NEVER };
        routes.min(bottlenecks).min(record).min(pressure).min(self.limits().next_change(LimitId::Cache))
    }

    /// Makes what time alone has brought show in a snapshot.
    pub(crate) fn catch_up(&mut self) {
        self.find_pressure();
        let news = self.record.catch_up(&limits!(self));
        self.observe(news);
    }

    /// Counts calls that have ended without a wait, and re-evaluates the threshold as often as that is due.
    #[inline]
    pub(crate) fn ended_directly(&mut self, calls: u64, waiting: usize) {
        for _ in 0..self.reporter.ended_directly(calls) {
            self.reevaluate(waiting);
        }
    }

    /// Steps a band's threshold, and reports if that is due.
    pub(crate) fn reevaluate(&mut self, waiting: usize) {
        let (mean, threshold_before) = (self.ledger.service_time().mean_nanos(), self.layer.threshold());
        if let Some(cause) = self.layer.reevaluate(mean) {
            self.decided(cause, None);
        }
        let found =
            Reevaluation { threshold_before, cause: self.record.decisions.last_cause(), mean, waiting };
        if let Some(report) = self.reporter.reevaluated(&limits!(self), found) {
            self.observe([Observation::Report(report)]);
        }
    }

    /// Gives each route that has come under pressure its bottleneck.
    fn find_pressure(&mut self) {
        let pressed =
            self.routes.iter().filter(|(_, route)| route.under_pressure(self.now)).map(|(id, _)| id);
        for id in Vec::from_iter(pressed) {
            self.restrict(id);
        }
    }

    pub(super) fn pass_on_causes(&mut self) {
        while let Some((cause, route)) = self.bottlenecks.causes().pop() {
            self.decided(cause, route);
        }
    }

    pub(super) fn decided(&mut self, cause: Cause, route: Option<RouteId>) {
        self.observe([Observation::Decided(cause)]);
        self.record.decisions.decided(&limits!(self), cause, route);
        if cause != Cause::Starting {
            self.announce();
        }
    }

    fn announce(&mut self) {
        let news = self.record.announce(&limits!(self));
        self.observe(news);
    }
}
