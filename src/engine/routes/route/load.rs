//! The calls that a route holds, beside those that it needs.

use super::Route;
use crate::engine::routes::costs::Costs;
use crate::engine::routes::rates::Rates;
use crate::types::Nanos;

/// A free route may hold this multiple of the calls that its throughput needs.
const HEADROOM: f64 = 3.0;
/// Until it is measured it needs this many, so that a process which starts in a flood is braked too.
const FIRST_ALLOWANCE: f64 = 3.0;
/// Demand surges at this multiple of what it was before the trouble.
pub(crate) const SURGE: f64 = 1.5;

impl Route {
    /// The route's running calls, but for those written off.
    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        self.cursors.held()
    }

    #[inline]
    pub(crate) fn written_off(&self) -> usize {
        self.cursors.written_off()
    }

    /// The slots that its calls take of a threshold that is found.
    #[inline]
    pub(crate) fn slots(&self) -> usize {
        self.in_flight() + self.costs.held()
    }

    #[inline]
    pub(crate) fn costs(&self) -> &Costs {
        &self.costs
    }

    /// The slots of all its running calls, written off or not.
    pub(crate) fn all_slots(&self) -> usize {
        self.slots() + self.written_off() + self.costs.written_off()
    }

    /// The calls that a free route may hold. Zero for any other.
    #[inline]
    pub(crate) fn allowance(&self) -> usize {
        if self.bottleneck.is_none() { self.allowance } else { 0 }
    }

    /// The calls that the route holds beyond its allowance.
    #[inline]
    pub(crate) fn excess(&self) -> usize {
        if self.allowance() > 0 { self.in_flight().saturating_sub(self.allowance) } else { 0 }
    }

    /// The calls in flight that its answers would need with no queue, by Little's law.
    pub(crate) fn need(&self) -> f64 {
        self.rates.served() * self.latencies.usual()
    }

    /// Whether the route holds far more calls than it needs. Those that have ended are then only the quick ones.
    pub(crate) fn piles_up(&self) -> bool {
        self.in_flight() as f64 > HEADROOM * (self.need() + 1.0)
    }

    /// Whether far more of its calls arrive than before any trouble.
    pub(crate) fn surges(&self) -> bool {
        self.rates.offered() > SURGE * self.rates.calm()
    }

    pub(crate) fn is_shed_elsewhere(&self, now: Nanos) -> bool {
        now < self.shed_elsewhere_until
    }

    /// The calls in flight that the route needed before any trouble.
    pub(crate) fn calm_need(&self) -> f64 {
        self.rates.calm() * self.latencies.usual()
    }

    pub(crate) fn was_usual(&self) -> Option<f64> {
        self.was_usual
    }

    pub(crate) fn rates(&self) -> &Rates {
        &self.rates
    }

    /// The calls in flight that its arrivals would need with no queue, by Little's law.
    pub(crate) fn demand(&self) -> f64 {
        self.rates.offered() * self.latencies.usual()
    }

    pub(crate) fn revise(&mut self, usual: f64) {
        if usual > self.latencies.usual() {
            self.was_usual.get_or_insert(self.latencies.usual());
        }
        self.latencies.revise(usual);
    }

    /// Starts from what another process has learned, unless it knows better. `rate` is for each nanosecond.
    pub(crate) fn start_from(&mut self, usual: f64, rate: f64) {
        if self.latencies.is_well_known() {
            return;
        }
        // It has had no answers yet to make an allowance of.
        if !self.latencies.is_measured() {
            self.tolerated = self.tolerated.max((HEADROOM * rate * usual).max(FIRST_ALLOWANCE));
        }
        self.latencies.start_from(usual);
        self.rates.start_from(rate);
        self.fit_allowance();
    }

    /// Keeps the rates current.
    #[inline]
    pub(crate) fn sweep(&mut self, now: Nanos) {
        let is_calm = self.bottleneck.is_none() && !self.latencies.is_late();
        if self.rates.roll(now, self.latencies.usual(), is_calm) {
            self.tolerated = self.tolerated.min((2.0 * self.in_flight() as f64).max(0.98 * self.tolerated));
        }
        self.fit_allowance();
    }

    #[inline]
    pub(super) fn fit_allowance(&mut self) {
        let needed = if self.latencies.is_measured() { HEADROOM * self.need() } else { FIRST_ALLOWANCE };
        self.allowance = if self.adapts { needed.max(self.tolerated) as usize + 1 } else { 0 };
    }
}
