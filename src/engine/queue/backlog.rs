//! Telling a burst from standing overload.

use crate::time::Nanos;

/// Fewer calls than this, queued without a break, are a blip.
const STANDING_CALLS: u32 = 16;
/// After this many service times the threshold has had its chance to rise.
const SETTLED_ROUNDS: Nanos = 32;

/// The most losses that are held against a queue of even calls.
const MOST_LOSSES: f64 = 5.0;

/// The state of one route's waiters of one priority.
///
/// A burst is served in order, with the full wait. A queue that stays while calls keep coming is
/// *standing*, and serves fresh calls first, which costs no refusal. Once a standing queue loses
/// a call it is *shedding*: waits become short, since most waiters would be refused anyway.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    arrivals: u32,
    first_arrival: Nanos,
    last_arrival: Nanos,
    /// The most calls that have waited since the queue was last empty.
    peak: usize,
    /// Losses add to it and calls that need not wait pay it off.
    debt: usize,
    last_loss: Nanos,
}

/// The measured scale that the queue works at.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Pace {
    /// A usual service time. `None` keeps the queue in strict order.
    pub(in crate::engine) latency: Option<Nanos>,
    pub(in crate::engine) max_wait: Nanos,
    pub(in crate::engine) threshold: usize,
    /// How uneven calls are, from 1 up.
    pub(in crate::engine) spread: f64,
}

impl Backlog {
    pub(super) fn arrived(&mut self, now: Nanos, waiting: usize) {
        if waiting == 0 {
            (self.arrivals, self.first_arrival, self.peak) = (0, now, 0);
        }
        self.peak = self.peak.max(waiting);
        (self.arrivals, self.last_arrival) = (self.arrivals.saturating_add(1), now);
    }

    pub(super) fn is_standing(&self, pace: &Pace) -> bool {
        self.arrivals >= STANDING_CALLS
            && pace.latency.is_some_and(|latency| (self.last_arrival - self.first_arrival) / 2 > latency)
    }

    /// Whether the queue has long been growing, and at the rate it moves holds more than `max_wait` of work.
    pub(super) fn is_runaway(&self, waiting: usize, pace: &Pace) -> bool {
        let stood = self.last_arrival - self.first_arrival;
        let left = (self.arrivals as usize).saturating_sub(waiting);
        waiting >= self.peak
            && stood > pace.max_wait / 4
            && pace.latency.is_some_and(|latency| stood / SETTLED_ROUNDS > latency)
            && waiting as f64 * stood as f64 > left as f64 * pace.max_wait as f64
    }

    pub(super) fn is_shedding(&self, now: Nanos, pace: &Pace) -> bool {
        self.debt > 0 && pace.latency.is_some() && now.saturating_sub(self.last_loss) <= pace.max_wait
    }

    pub(super) fn lost(&mut self, now: Nanos, pace: &Pace) {
        if self.is_shedding(now, pace) || self.is_standing(pace) {
            // With short waits, a load just at capacity loses about one call in twice the
            // threshold. So the debt lasts while load is above capacity, and no longer.
            let loss = pace.threshold.saturating_mul(2);
            // Where most calls are quick, long runs of them find room by chance.
            let most = MOST_LOSSES * loss as f64 * pace.spread * pace.spread;
            self.debt = self.debt.saturating_add(loss).min(most as usize);
            self.last_loss = now;
        }
    }

    /// Counts a call that found room.
    pub(super) fn relieved(&mut self) {
        self.debt = self.debt.saturating_sub(1);
    }
}
