//! What has been shown about a bottleneck's service.

use super::onset::Onset;
use super::step::{CLEAR, Moment, PLAIN};
use super::window::Reading;
use crate::engine::routes::Sample;
use crate::time::Nanos;

/// Demand this far above the calm load makes it the likely cause of any rise in latency.
pub(in crate::engine) const SURGE: f64 = 1.5;
/// A queue that creeps up also returns calls in step, but it keeps this share of the calm throughput.
const CREEPING: f64 = 0.85;
/// The queue to keep, as a share of the baseline, for each unit of the calls' spread up to the most.
const QUEUE_PER_SPREAD: f64 = 0.25;
const MOST_SPREAD: f64 = 1.6;
/// And this many calls more, which keeps a small pool busy and evens out the shares of replicas.
const SPARE_CALLS: f64 = 0.7;

/// How much has been shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Proof {
    /// Calls are only deferred, and briefly.
    #[default]
    None,
    /// One step showed a queue. A call that has had its full wait is refused.
    Shown,
    /// Another has shown it again, so refusals can be prompt.
    Confirmed,
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    proof: Proof,
    lapsed_at: Nanos,
    /// The latency with no queue, over the routes' usual one.
    baseline: f64,
    /// The latency at which a step up showed the queue, or a surge was cut.
    queued_latency: f64,
    /// The calls in flight before the trouble.
    calm: f64,
    /// The readings in a row that have found the baseline too low, and not been believed.
    doubts: u8,
    /// When the first of them came, and its latency.
    first_doubt: (Nanos, f64),
    onset: Onset,
}

impl Findings {
    pub(super) fn new(now: Nanos, calm: f64) -> Self {
        Self { baseline: 1.0, calm, onset: Onset::new(now), ..Self::default() }
    }

    pub(super) fn proof(&self) -> Proof {
        self.proof
    }

    pub(super) fn has_queue(&self) -> bool {
        self.proof > Proof::None
    }

    pub(super) fn lapsed_at(&self) -> Nanos {
        self.lapsed_at
    }

    pub(super) fn baseline(&self) -> f64 {
        self.baseline
    }

    pub(super) fn queued_latency(&self) -> f64 {
        self.queued_latency
    }

    pub(super) fn calm(&self) -> f64 {
        self.calm
    }

    pub(super) fn doubts(&self) -> u8 {
        self.doubts
    }

    /// The latency to hold.
    pub(super) fn target(&self, moment: &Moment<'_>) -> f64 {
        let queue = QUEUE_PER_SPREAD * moment.reading.spread.min(MOST_SPREAD) + SPARE_CALLS / moment.limit;
        self.baseline * (1.0 + queue)
    }

    /// Whether demand has leapt, and is not being met. Before any calm time, all demand has leapt.
    pub(super) fn is_swamped(&self, reading: &Reading) -> bool {
        reading.least_demand() > SURGE * self.calm && reading.falls_behind()
    }

    /// Whether demand is far above a calm load that is known.
    pub(super) fn is_surge(&self, reading: &Reading) -> bool {
        self.calm > 0.0 && reading.least_demand() > SURGE * self.calm
    }

    /// Whether demand is back near a calm load that is known.
    pub(super) fn is_calm(&self, reading: &Reading) -> bool {
        reading.demand * reading.spread < SURGE * self.calm
    }

    pub(super) fn succeeded(&mut self, sample: &Sample, started: Nanos, ended: Nanos) {
        self.onset.add(sample, started, ended);
    }

    /// Whether the trouble began as a delay that needs no worker does.
    pub(super) fn is_added_delay(&self, reading: &Reading) -> bool {
        self.onset.is_in_step() && reading.capacity() < CREEPING * self.calm
    }

    pub(super) fn show(&mut self, proof: Proof) {
        self.proof = self.proof.max(proof);
    }

    /// A step up has shown a queue, so what was taken for a slower service may have been one too.
    pub(super) fn found_queue(&mut self, reading: &Reading) {
        if self.has_queue() {
            self.proof = Proof::Confirmed;
        } else {
            (self.proof, self.baseline, self.queued_latency) = (Proof::Shown, 1.0, reading.latency);
        }
    }

    /// Under a surge, the latency that led to a cut is taken as a queue's.
    pub(super) fn cut_from(&mut self, reading: &Reading) {
        if self.is_surge(reading) {
            self.queued_latency = self.queued_latency.max(reading.latency);
        }
    }

    pub(super) fn lapse(&mut self, now: Nanos) {
        if self.has_queue() {
            self.start_over(now);
        }
    }

    pub(super) fn start_over(&mut self, now: Nanos) {
        (self.proof, self.lapsed_at, self.queued_latency) = (Proof::None, now, 0.0);
        self.onset = Onset::default();
    }

    pub(super) fn set_baseline(&mut self, latency: f64) {
        self.baseline = latency;
    }

    /// Tells whether it did. Chance must not do it: nothing but an experiment raises it again.
    pub(super) fn lower_baseline(&mut self, reading: &Reading) -> bool {
        let is_lower = reading.above(self.baseline / CLEAR) < -PLAIN;
        if is_lower {
            self.baseline = reading.highest_latency();
        }
        is_lower
    }

    /// A baseline below the latency of calm times may be chance, so it lasts only while cuts bear it out.
    pub(super) fn recheck_baseline(&mut self, after_cut: &Reading) {
        if self.calm > 0.0 && after_cut.above(self.baseline) > 1.0 {
            self.baseline = self.baseline.max(after_cut.latency.min(1.0));
        }
    }

    pub(super) fn add_calm(&mut self, calls: f64) {
        self.calm = (self.calm + calls).max(0.0);
    }

    pub(super) fn first_doubt(&self) -> (Nanos, f64) {
        self.first_doubt
    }

    pub(super) fn doubt(&mut self, moment: &Moment<'_>) {
        if self.doubts == 0 {
            self.first_doubt = (moment.load.now, moment.reading.latency);
        }
        self.doubts += 1;
    }

    pub(super) fn settle_doubts(&mut self) {
        self.doubts = 0;
    }
}
