//! What is usual for a route: how long its calls take, how fast they come, and so how many may run.

use super::allowance::Allowance;
use super::calibration::Calibration;
use super::latencies::{Ended, Latencies};
use super::rates::Rates;
use crate::engine::call::Cursor;
use crate::mechanisms::Sums;
use crate::types::Nanos;

#[derive(Debug)]
pub(crate) struct Profile {
    pub(super) latencies: Latencies,
    pub(super) rates: Rates,
    calibration: Calibration,
    allowance: Allowance,
    /// Until when it counts that another replica sheds the route.
    shed_elsewhere_until: Nanos,
}

/// How full a route is as one of its calls ends.
#[derive(Clone, Copy)]
pub(super) struct Occupancy {
    pub(super) in_flight: usize,
    /// Whether nothing holds the route's calls back, so that its answers show its demand.
    pub(super) is_unhindered: bool,
    /// Whether so few calls run that none should have met a queue.
    pub(super) has_room: bool,
}

impl Profile {
    pub(super) fn new(now: Nanos) -> Self {
        let (latencies, allowance) = Default::default();
        let (rates, calibration) = (Rates::new(now), Calibration::new(now));
        let mut this = Self { latencies, rates, calibration, allowance, shed_elsewhere_until: 0 };
        this.fit_allowance();
        this
    }

    /// The calls that the route may hold while it is free.
    #[inline]
    pub(super) fn allowance(&self) -> usize {
        self.allowance.calls()
    }

    /// The calls in flight that the route's answers would need with no queue, by Little's law.
    pub(crate) fn need(&self) -> f64 {
        self.rates.served() * self.latencies.usual()
    }

    /// The calls in flight that the route needed before any trouble.
    pub(crate) fn calm_need(&self) -> f64 {
        self.rates.calm() * self.latencies.usual()
    }

    /// The calls in flight that the route's latest arrivals would need with no queue.
    pub(crate) fn demand(&self) -> f64 {
        self.rates.offered() * self.latencies.usual()
    }

    /// The calls in flight that the route's arrivals would need with no queue, and with their clumps evened out.
    pub(crate) fn sustained_demand(&self) -> f64 {
        self.rates.sustained() * self.latencies.usual()
    }

    pub(crate) fn is_shed_elsewhere(&self, now: Nanos) -> bool {
        now < self.shed_elsewhere_until
    }

    pub(super) fn shed_elsewhere(&mut self, until: Nanos) {
        self.shed_elsewhere_until = until;
    }

    /// Starts from what another process has learned, unless the route knows better. `rate` is for each nanosecond.
    pub(super) fn start_from(&mut self, usual: f64, rate: f64) {
        if self.latencies.is_well_known() {
            return;
        }
        if !self.latencies.is_measured() {
            self.allowance.expect(rate * usual);
        }
        self.latencies.start_from(usual);
        self.rates.start_from(rate, usual);
        self.fit_allowance();
    }

    /// Notes that the route's next call begins while a bottleneck exists.
    pub(crate) fn meets_trouble(&mut self) {
        self.latencies.began_in_trouble |= self.calibration.needs_early_calls();
    }

    /// Gives a call a place among the first ones, which show the usual latency, and tells whether one was left.
    #[inline]
    pub(super) fn take_early_place(&mut self) -> bool {
        self.calibration.take_early_place()
    }

    /// Learns from the end of a call. `counted` says that it had not been written off.
    #[inline]
    pub(super) fn learn(
        &mut self,
        now: Nanos,
        cursor: &Cursor,
        (ended, latency): (Ended, Nanos),
        counted: bool,
        occupancy: Occupancy,
    ) {
        if counted {
            self.rates.answered(self.latencies.share_of_a_call(ended, latency));
        }
        if ended != Ended::Worked {
            if cursor.is_early {
                self.calibration.free_early_place();
            }
            return;
        }
        if counted {
            self.latencies.observe(latency);
        }
        self.calibration.worked(now, 1, &self.latencies);
        let is_usual = match self.latencies.is_measured() {
            true => counted && self.shows_usual(now, occupancy),
            false => cursor.is_early || self.calibration.has_turned_over(occupancy.in_flight),
        };
        if is_usual {
            self.latencies.learn(latency);
        }
        self.roll(now, occupancy);
    }

    /// Learns from a cell's successes what it would have from each of them. The last ended at `last_end`.
    pub(super) fn learn_many(&mut self, now: Nanos, successes: Sums, last_end: Nanos, occupancy: Occupancy) {
        self.rates.answered(successes.count() as f64);
        self.latencies.observe_many(successes);
        self.calibration.worked(last_end, successes.count(), &self.latencies);
        if self.shows_usual(now, occupancy) {
            self.latencies.learn_many(successes);
        }
    }

    /// Keeps the rates and the allowance current.
    #[inline]
    pub(super) fn roll(&mut self, now: Nanos, occupancy: Occupancy) {
        if self.rates.roll(now, self.latencies.usual(), occupancy.is_unhindered && !self.latencies.is_late())
        {
            self.allowance.fade(occupancy.in_flight);
        }
        self.fit_allowance();
    }

    /// Makes room for a backlog that is about to run.
    pub(super) fn tolerate(&mut self, calls: usize) {
        self.allowance.tolerate(calls);
        self.fit_allowance();
    }

    /// Whether the route's calls show its usual latency. What is learned during trouble is not usual.
    #[inline]
    fn shows_usual(&self, now: Nanos, occupancy: Occupancy) -> bool {
        let is_usual_wrong =
            || self.calibration.doubts_usual(now, &self.latencies, &self.rates, self.is_shed_elsewhere(now));
        occupancy.has_room && (!self.latencies.is_late() || is_usual_wrong())
    }

    #[inline]
    fn fit_allowance(&mut self) {
        self.allowance.fit(self.latencies.is_measured().then(|| self.need()));
    }
}
