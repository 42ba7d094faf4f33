//! How fast a route's calls come and are answered.

use crate::types::{MILLISECOND, Nanos};

/// Rates are taken over at least this long, and at least two latencies.
const SHORTEST_SPAN: f64 = 100.0 * MILLISECOND as f64;
/// The spans that the calm rate needs, and covers.
const KNOWN_AFTER: f64 = 4.0;
const CALM_SPANS: f64 = 30.0;
/// Demand surges at this multiple of what it was before the trouble.
pub(crate) const SURGE: f64 = 1.5;

#[derive(Debug, Default)]
pub(crate) struct Rates {
    calm_spans: f64,
    opened: Nanos,
    arrivals: u32,
    answers: f64,
    /// Arrivals and answers in a nanosecond.
    offered: f64,
    served: f64,
    /// The rate of answers over a longer time, and only while the route was calm.
    calm: f64,
}

impl Rates {
    pub(super) fn new(now: Nanos) -> Self {
        Self { opened: now, ..Self::default() }
    }

    /// Takes this for the calm rate, unless that is known.
    pub(super) fn start_from(&mut self, calm: f64) {
        if self.calm_spans < KNOWN_AFTER {
            self.calm = calm;
            self.calm_spans = KNOWN_AFTER;
        }
    }

    #[inline]
    pub(super) fn arrived(&mut self, calls: u32) {
        self.arrivals = self.arrivals.saturating_add(calls);
    }

    /// A call that did not succeed may count as more or less than one.
    #[inline]
    pub(super) fn answered(&mut self, calls: f64) {
        self.answers += calls;
    }

    pub(crate) fn offered(&self) -> f64 {
        self.offered
    }

    pub(crate) fn served(&self) -> f64 {
        self.served
    }

    /// Whether far more calls arrive than before any trouble.
    pub(crate) fn surges(&self) -> bool {
        self.offered > SURGE * self.calm()
    }

    /// The rate of answers before any trouble. It is zero until the route has been calm for a few spans.
    pub(crate) fn calm(&self) -> f64 {
        if self.calm_spans >= KNOWN_AFTER { self.calm } else { 0.0 }
    }

    /// Closes the open span if it is long enough for calls of this `latency`, and tells whether it was.
    #[inline]
    pub(super) fn roll(&mut self, now: Nanos, latency: f64, is_calm: bool) -> bool {
        let (elapsed, span) = (now.saturating_sub(self.opened) as f64, (2.0 * latency).max(SHORTEST_SPAN));
        if elapsed < span {
            return false;
        }
        let weight = elapsed / (elapsed + span);
        self.offered += weight * (f64::from(self.arrivals) / elapsed - self.offered);
        self.served += weight * (self.answers / elapsed - self.served);
        if is_calm {
            let memory = span * self.calm_spans;
            self.calm_spans = (self.calm_spans + elapsed / span).min(CALM_SPANS);
            self.calm += elapsed / (elapsed + memory) * (self.answers / elapsed - self.calm);
        }
        self.opened = now;
        self.arrivals = 0;
        self.answers = 0.0;
        true
    }
}
