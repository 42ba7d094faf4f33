//! The calls that a free route may hold before they count towards the brake.

/// A free route may hold this multiple of the calls that its throughput needs.
pub(super) const HEADROOM: f64 = 3.0;
/// A route that has yet to be measured needs this many calls, so that a process which starts in a flood is braked too.
const UNMEASURED: f64 = 3.0;

#[derive(Debug, Default)]
pub(super) struct Allowance {
    calls: usize,
    /// Calls that the route may hold whatever its throughput needs. They follow the calls in flight down.
    tolerated: f64,
}

impl Allowance {
    #[inline]
    pub(super) fn calls(&self) -> usize {
        self.calls
    }

    /// Fits the allowance to the calls in flight that the route's throughput needs, if that is known.
    #[inline]
    pub(super) fn fit(&mut self, need: Option<f64>) {
        self.calls = need.map_or(UNMEASURED, |need| HEADROOM * need).max(self.tolerated) as usize + 1;
    }

    /// Makes room for a backlog that is about to run.
    pub(super) fn tolerate(&mut self, calls: usize) {
        self.tolerated = calls as f64;
    }

    /// Makes room for the calls in flight that another process has needed.
    pub(super) fn expect(&mut self, need: f64) {
        self.tolerated = self.tolerated.max((HEADROOM * need).max(UNMEASURED));
    }

    /// Takes back a little of the room that was made, unless it is in use.
    pub(super) fn fade(&mut self, in_flight: usize) {
        self.tolerated = self.tolerated.min((2.0 * in_flight as f64).max(0.98 * self.tolerated));
    }
}
