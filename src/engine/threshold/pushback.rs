//! A cap on the threshold, for an inner service that refuses calls itself.
//!
//! Such a service is quick to the end, so latency shows nothing. But when it refuses a call, the
//! calls still in flight are the ones that it accepted, and their number is its capacity.

const SLOW_START: usize = 8;
/// Successes between two tries at a higher cap. A failed try costs one refusal: 0.4% of calls.
const TRY_HIGHER_AFTER: u32 = 256;
/// Refusals per success that are always put down to chance.
const CHANCE: f64 = 0.02;
/// Refusals beyond chance that it takes to set a cap.
const EVIDENCE: f64 = 3.0;
/// Runs of refusals, at a third of the first cap or less, that show that capping does not help.
const FUTILE_RUNS: u32 = 6;
/// Refusals in a row that show the service to be down, and so say nothing of its capacity.
const OUTAGE: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Pushback {
    cap: Option<Cap>,
    excess: f64,
    /// Refusals per success that come whatever the load, as from a rate limit on one user.
    background: f64,
    /// Recent refusals and successes, which both fade.
    refused: f64,
    served: f64,
}

#[derive(Debug, Default)]
struct Cap {
    calls: usize,
    first: usize,
    slow_start: bool,
    clean: u32,
    next_raise: usize,
    refused_last: bool,
    futile_runs: u32,
    refused_alone: u32,
}

impl Pushback {
    pub(super) fn new(slow_start: bool) -> Self {
        let cap = slow_start.then(|| Cap { calls: SLOW_START, slow_start, ..Cap::default() });
        Self { cap, ..Self::default() }
    }

    pub(super) fn cap(&self) -> usize {
        self.cap.as_ref().map_or(usize::MAX, |cap| cap.calls)
    }

    /// Counts a success, and tells whether the cap changed.
    #[inline]
    pub(super) fn served(&mut self, uncapped: usize) -> bool {
        if self.refused == 0.0 && self.cap.is_none() {
            return false;
        }
        self.count(0.0);
        self.background = self.background.min(self.refused / self.served);
        self.excess = (self.excess - CHANCE - 2.0 * self.background).max(0.0);
        let Some(cap) = &mut self.cap else { return false };
        let before = cap.calls;
        let was_down = std::mem::take(&mut cap.refused_alone) >= OUTAGE;
        (cap.refused_last, cap.clean) = (false, cap.clean + 1);
        if cap.slow_start || cap.clean >= TRY_HIGHER_AFTER {
            cap.calls = cap.calls.saturating_add(cap.next_raise.max(1));
            cap.next_raise = if cap.slow_start { 1 } else { cap.next_raise.saturating_mul(2).max(1) };
            (cap.clean, cap.futile_runs, cap.first) = (0, 0, cap.calls);
        }
        if was_down || cap.calls > uncapped {
            self.cap = None;
        }
        self.cap() != before
    }

    /// Counts a refusal that left `serving` calls in flight, and tells whether the cap changed.
    pub(super) fn refused(&mut self, serving: usize) -> bool {
        let before = self.cap();
        self.count(1.0);
        self.excess += 1.0;
        let on_alert = self.cap.is_some() && self.background < CHANCE;
        if !on_alert && self.excess <= EVIDENCE + 20.0 * self.background {
            return false;
        }
        let calls = serving.max(1).min(before);
        let cap = self.cap.get_or_insert_with(Cap::default);
        cap.first = cap.first.max(calls);
        if !cap.refused_last && calls <= (cap.first / 3).max(1) {
            cap.futile_runs += 1;
        }
        cap.refused_alone = cap.refused_alone.saturating_add(u32::from(serving == 0));
        (cap.calls, cap.slow_start, cap.clean, cap.next_raise, cap.refused_last) = (calls, false, 0, 0, true);
        if cap.futile_runs >= FUTILE_RUNS {
            (self.cap, self.excess) = (None, 0.0);
            self.background = self.refused / self.served.max(1.0);
        }
        self.cap() != before
    }

    fn count(&mut self, refusals: f64) {
        // About the last thousand calls.
        const FADE: f64 = 0.999;
        self.refused = self.refused * FADE + refusals;
        self.served = self.served * FADE + (1.0 - refusals);
        if self.refused < 0.01 {
            (self.refused, self.served) = (0.0, 1.0);
        }
    }
}
