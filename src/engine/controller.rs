//! The limits that are found: it passes each call to its route and its bottleneck, and keeps the two in step.

use std::collections::VecDeque;

use super::bottleneck::{Bottlenecks, SLACK};
use super::call::{Cursor, Ending, Slot};
use super::ids::RouteId;
use super::notice::Cause;
use super::routes::{Answer, Directory, Release, Routes};
use super::stated::Settings;
use crate::config::IssConfig;
use crate::snapshot::Learned;
use crate::types::{Nanos, Outcome};

#[derive(Debug)]
pub(crate) struct Controller {
    pub(crate) directory: Directory,
    pub(crate) routes: Routes,
    pub(super) bottlenecks: Bottlenecks,
    /// The decisions that have yet to be recorded, each with a route of its bottleneck.
    decisions: VecDeque<(Cause, Option<RouteId>)>,
    /// Whether a bottleneck's evidence may have changed since that was last asked.
    has_news: bool,
}

impl Controller {
    pub(super) fn new(config: &IssConfig) -> Self {
        Self {
            directory: Directory::default(),
            routes: Routes::new(config),
            bottlenecks: Bottlenecks::default(),
            decisions: VecDeque::new(),
            has_news: false,
        }
    }

    /// Applies new settings. What has been learned is kept while the threshold stays adaptive.
    pub(super) fn configure(&mut self, now: Nanos, old: &IssConfig, new: &Settings) {
        if new.config.policy != old.policy || new.config.shadow != old.shadow {
            self.bottlenecks.end_all(now, &mut self.routes);
        }
        self.routes.configure(now, &new.config, !old.slow_start);
        self.set_rules(now, new);
        self.bottlenecks.regather(now, &mut self.routes);
        self.decided(Cause::Configured, None);
    }

    /// What is known of the routes, for another process to start from.
    pub(crate) fn learned(&self) -> Learned {
        self.directory.priors.learned(&self.routes)
    }

    pub(crate) fn learn_from(&mut self, now: Nanos, learned: &Learned) {
        self.directory.priors.learn_from(now, learned, &mut self.routes);
    }

    /// Takes in which routes other processes are shedding.
    #[cfg(feature = "redis-1")]
    pub(crate) fn hear_of_shedding(&mut self, now: Nanos, names: &[std::sync::Arc<str>]) {
        self.directory.priors.hear_of_shedding(now, names, &mut self.routes);
    }

    /// Applies only the rules of new settings. Each route finds its pool's bottleneck with its next call.
    pub(super) fn set_rules(&mut self, now: Nanos, settings: &Settings) {
        self.directory.set_rules(now, &settings.rulebook, &mut self.routes);
    }

    /// Notes a call that asks to run, and brings what could hold it back up to date.
    pub(super) fn arrived(&mut self, now: Nanos, id: RouteId) {
        self.routes.edit(id, |route| route.arrived(1));
        self.restrain(now, id);
        self.bottlenecks.arrived(now, id, &mut self.routes);
    }

    /// Gives a route that is under pressure, a pause or a cap a line of its own.
    pub(super) fn restrict(&mut self, now: Nanos, id: RouteId) {
        if self.routes.get(id).is_restricted(now) {
            self.bottlenecks.isolate(now, id, &mut self.routes);
            self.has_news = true;
        }
    }

    /// Starts the bottlenecks that are due before a route's next call: its own, and one for the free routes that fill up.
    #[inline]
    pub(super) fn restrain(&mut self, now: Nanos, id: RouteId) {
        self.restrict(now, id);
        if self.routes.totals().excess >= SLACK {
            let first = self.bottlenecks.brake(now, &mut self.routes);
            self.decided(Cause::Probe, first);
        }
    }

    /// Notes that a call of the route has found no room in the service.
    pub(super) fn held_back(&mut self, now: Nanos, id: RouteId) {
        self.routes.edit(id, |route| route.pushback.cap.held_a_call());
        if let Some(bottleneck) = self.bottlenecks.get_mut(self.routes.get(id).bottleneck()) {
            bottleneck.held_a_call(now);
        }
    }

    /// Begins a call that has asked.
    pub(super) fn admit(&mut self, now: Nanos, id: RouteId, extra_slots: u32, is_trial: bool) -> Cursor {
        if !self.bottlenecks.is_empty() {
            self.routes.edit(id, |route| route.profile.meets_trouble());
        }
        let cursor = self.routes.edit(id, |route| route.admit(now, 1, extra_slots, is_trial));
        if let Some(bottleneck) = self.bottlenecks.get_mut(self.routes.get(id).bottleneck()) {
            bottleneck.count_calls(now, &self.routes);
        }
        cursor
    }

    /// Ends a call's part in its route.
    #[inline]
    pub(super) fn release(&mut self, now: Nanos, slot: &Slot, cursor: &Cursor, ending: &Ending) -> Release {
        let id = slot.route();
        // A queue that its routes share explains their timeouts, and its threshold deals with them.
        let own = self.bottlenecks.get(self.routes.get(id).bottleneck());
        let may_pin = own.is_none_or(|own| own.routes().len() == 1 || !own.delays(id));
        let release = self.routes.edit(id, |route| {
            let release = route.release(now, slot, cursor, ending, may_pin);
            route.advance(now, route.waiters > 0);
            release
        });
        if ending.outcome == Outcome::Success {
            self.directory.prove(id, ending.is_grpc, &mut self.routes);
        }
        release
    }

    /// Lets an answer teach the bottlenecks. `time_of_day` is the wall clock.
    pub(super) fn answered(&mut self, now: Nanos, time_of_day: Nanos, id: RouteId, answer: &Answer) {
        if let Some(cause) = self.bottlenecks.answered(now, time_of_day, id, answer, &mut self.routes) {
            self.decided(cause, Some(id));
        }
    }

    /// Acts on what the end of a call has brought: a `pause` that the server asks for, and the `cause` of a change.
    #[inline]
    pub(super) fn follow_up(&mut self, now: Nanos, id: RouteId, cause: Option<Cause>, pause: Option<Nanos>) {
        if let Some(pause) = pause.filter(|pause| *pause > 0) {
            self.routes.pause(now, id, now.saturating_add(pause));
            self.restrict(now, id);
        }
        match cause {
            Some(Cause::Timeouts) => self.restrict(now, id),
            Some(Cause::Recovered) => self.bottlenecks.recovered(now, id, &self.routes),
            _ => {}
        }
        if let Some(cause) = cause {
            self.decided(cause, Some(id));
        }
        self.routes.publish(now, id);
    }

    /// Brings every route up to date, and says when time may next change one. `layer_limit` is stated for them all.
    pub(super) fn sweep_routes(&mut self, now: Nanos, layer_limit: Option<usize>) -> Nanos {
        self.directory.forget_unused(now, &mut self.routes);
        let next = self.routes.sweep(now, layer_limit);
        self.find_pressure(now);
        next
    }

    /// Ends the bottlenecks that have held nothing back for a while, and says when the next may end.
    pub(super) fn sweep_bottlenecks(&mut self, now: Nanos) -> Nanos {
        if let Some(freed) = self.bottlenecks.end_idle(now, &mut self.routes) {
            self.decided(Cause::Headroom, Some(freed));
        }
        self.has_news = true;
        self.bottlenecks.next_idle(now)
    }

    /// Gives each route that has come under pressure its bottleneck.
    pub(super) fn find_pressure(&mut self, now: Nanos) {
        let pressed = self.routes.iter().filter(|(_, route)| route.under_pressure(now)).map(|(id, _)| id);
        for id in Vec::from_iter(pressed) {
            self.restrict(now, id);
        }
    }

    pub(super) fn decided(&mut self, cause: Cause, route: Option<RouteId>) {
        self.decisions.push_back((cause, route));
        self.has_news |= cause != Cause::Starting;
    }

    /// The oldest decision that has yet to be recorded.
    #[inline]
    pub(super) fn take_decision(&mut self) -> Option<(Cause, Option<RouteId>)> {
        self.decisions.pop_front()
    }

    /// Tells whether a bottleneck's evidence may have changed since the last time.
    #[inline]
    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }
}
