//! `Starting`: looking for a queue before there is a baseline.

use super::{Adaptive, Cause, Cohort, Decision, IDLE, MAX_RAISE, QUEUED, Reading, SLACK, State};
use crate::time::Nanos;

/// Calls to see before a steady window is believed.
const ENOUGH: f64 = 24.0;
/// A healthy service fills up for a window or two after its slow calls begin to end. A queue goes on.
const SWELLING_WINDOWS: u8 = 3;
/// A service that ends this share of what arrives has no queue that grows.
const KEEPS_UP: f64 = 0.9;
/// Calls with this relative variance are of several kinds: those of one kind stay near 1 or below.
const MIXED: f64 = 1.5;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Start {
    seen: f64,
    /// Of the last window.
    running: f64,
    occupancy: f64,
    /// The window with the highest throughput.
    fastest: Option<Reading>,
    /// Windows in a row in which more calls in flight brought no more throughput.
    swelling: u8,
}

impl Adaptive {
    #[inline]
    pub(in super::super) fn admitted(&mut self, now: Nanos, sequence: u64, running: usize) {
        if self.is_starting() {
            // Calls from before a lull say nothing about the traffic that ends it.
            if running == 0 && now.saturating_sub(self.last_end) as f64 * IDLE > self.baseline.latency {
                self.state = self.start_afresh();
                self.window.restart(now, 0);
            }
            self.cohort.admitted(now, sequence);
        }
    }

    pub(super) fn start_afresh(&mut self) -> State {
        self.cohort = Cohort::default();
        State::Starting(Start::default())
    }

    pub(super) fn ended_while_starting(&mut self, now: Nanos, sequence: u64, success: Option<Nanos>) {
        self.cohort.ended(sequence, success);
        if let Some(latency) = success.filter(|_| self.baseline.latency == 0.0) {
            self.baseline.guess(latency.max(1) as f64, 0.0);
        }
        self.last_end = now;
    }

    pub(super) fn start(&mut self, now: Nanos, reading: &Reading, start: Start) -> Option<Decision> {
        // Each window is half as long as all before it, so that a slow trend shows in each.
        if reading.count < start.seen / 2.0 {
            return None;
        }
        let (first, calls) = self.cohort.latency(now).unwrap_or((reading.latency, reading.count));
        self.baseline.guess(first, 0.0);
        let next = start.after(reading);
        let doubt = (1.0 + reading.count / calls).sqrt();
        let slower = reading.above(QUEUED * first) > 2.0 * doubt && reading.running > SLACK / 2.0;
        // Where calls share the workers, the first ones slow down too. Then throughput tells.
        let thrashing = start.fastest.filter(|fastest| is_thrashing(reading, fastest));
        if slower || thrashing.is_some() || next.swelling >= SWELLING_WINDOWS && self.cohort.has_ended() {
            // A healthy mix shows the same signs when its slow calls begin to end.
            if reading.ended_share > KEEPS_UP && reading.variance > MIXED && reading.count >= ENOUGH {
                self.baseline.guess(reading.latency, reading.offered);
                return Some((State::Open, self.roomy(reading).max(2.0 * reading.running), Cause::Headroom));
            }
            self.baseline
                .measure(thrashing.map_or(first, |fastest| first.min(fastest.latency)).min(reading.latency));
            return Some(self.back_off(reading));
        }
        if start.is_steady(reading) {
            self.baseline.guess(first.clamp(reading.latency, QUEUED * reading.latency), reading.offered);
            return Some((State::Open, self.roomy(reading), Cause::Headroom));
        }
        let (step, cause) =
            if reading.crowded { (MAX_RAISE, Cause::NoQueue) } else { (1.0, Cause::Starting) };
        Some((State::Starting(next), self.limit * step, cause))
    }
}

impl Start {
    fn after(&self, reading: &Reading) -> Self {
        let swells = reading.count >= ENOUGH
            && reading.running > (1.25 * self.running).max(SLACK)
            && reading.occupancy > (1.25 * self.occupancy).max(reading.running / 5.0)
            && self.fastest.is_some_and(|fastest| reading.rate < 1.1 * fastest.rate);
        Self {
            seen: (self.seen + reading.count).min(1e4),
            running: reading.running,
            occupancy: reading.occupancy,
            fastest: self.fastest.filter(|fastest| fastest.rate > reading.rate).or(Some(*reading)),
            swelling: if swells { self.swelling + 1 } else { 0 },
        }
    }

    /// Whether calls in flight have stopped growing, and those that end account for them.
    fn is_steady(&self, reading: &Reading) -> bool {
        let typical = reading.count >= reading.running && reading.occupancy >= 0.6 * (reading.running - 2.0);
        // Long polls are never accounted for.
        let patient = reading.is_precise() && self.seen > 1e3;
        self.seen >= ENOUGH
            && (typical || patient)
            && reading.running <= self.running + 0.1 * reading.count.min(10.0 + self.running)
            && reading.occupancy >= IDLE
    }
}

/// Whether many more calls in flight have brought longer latency, and clearly less throughput.
fn is_thrashing(reading: &Reading, earlier: &Reading) -> bool {
    let chance = 2.0 * (1.0 / reading.count + 1.0 / earlier.count).sqrt();
    // Long polls pile up too, but the other calls keep ending.
    let only_polls = reading.ended_share >= 0.75 && reading.occupancy <= reading.running / 4.0;
    !only_polls
        && reading.running > 2.0 * (earlier.running + SLACK)
        && reading.above(earlier.latency) > 3.0
        && (earlier.rate / reading.rate).ln() > chance
}
