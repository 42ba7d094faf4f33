//! What a bottleneck's calls show between two decisions, and how sure that is.

use crate::engine::routes::Sample;
use crate::time::Nanos;

/// Fewer calls say nothing.
pub(super) const FEWEST: f64 = 8.0;
/// The noisiest window still ends.
const MOST_CALLS: f64 = 2_000.0;
/// Demand and throughput count as equal within this factor.
const BALANCED: f64 = 1.15;
/// The standard errors by which demand is discounted.
const DEMAND_ERRORS: f64 = 1.5;
/// The calls that the latest level covers.
const LATEST: f64 = 4.0;

/// A window, summed up. Latency is a multiple of the routes' usual one, and work is in such latencies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// The calls that did real work, counted in those of the length that holds most slots.
    pub(super) calls: f64,
    pub(super) latency: f64,
    /// The relative standard error of `latency`.
    pub(super) error: f64,
    /// The calls in flight when these began.
    pub(super) level: f64,
    /// And when they ended, which is what counts on a shared processor.
    pub(super) level_at_end: f64,
    /// Work done and work asked for, in each unit of time.
    pub(super) throughput: f64,
    pub(super) demand: f64,
    /// The calls that `demand` stands on, counted as if all were of one length.
    pub(super) arrivals: f64,
    /// The latency in nanoseconds. An added delay shows the same in it, whatever the mix of routes.
    pub(super) nanos: f64,
    pub(super) on_time_share: f64,
    /// The share of its calls that began under the present threshold.
    pub(super) fresh_share: f64,
    /// How uneven calls usually are, from 1 up.
    pub(super) spread: f64,
    pub(super) span: Nanos,
}

impl Reading {
    pub(super) fn is_within(&self, error: f64) -> bool {
        self.error <= error || self.calls >= MOST_CALLS
    }

    /// By how many standard errors the latency exceeds `level`.
    pub(super) fn above(&self, level: f64) -> f64 {
        (self.latency / level).ln() / self.error
    }

    pub(super) fn highest_latency(&self) -> f64 {
        self.latency * (1.0 + self.error)
    }

    /// The calls in flight that would give this throughput at the usual latency, by Little's law.
    pub(super) fn capacity(&self) -> f64 {
        self.level / self.latency
    }

    /// Both readings as one.
    pub(super) fn pooled(&self, other: &Self) -> Self {
        let (calls, span) = (self.calls + other.calls, self.span + other.span);
        let by_calls =
            |figure: fn(&Self) -> f64| (figure(self) * self.calls + figure(other) * other.calls) / calls;
        Self {
            calls,
            latency: by_calls(|reading| reading.latency.sqrt()).powi(2),
            error: (self.error * self.calls).hypot(other.error * other.calls) / calls,
            level: by_calls(|reading| reading.level),
            throughput: (self.throughput * self.span as f64 + other.throughput * other.span as f64)
                / span as f64,
            on_time_share: by_calls(|reading| reading.on_time_share),
            span,
            ..*other
        }
    }

    /// The calls in flight that demand would need with no queue, less what chance may have added.
    pub(super) fn least_demand(&self) -> f64 {
        self.demand * self.spread * (1.0 - DEMAND_ERRORS / self.arrivals.sqrt()).max(f64::EPSILON)
    }

    pub(super) fn falls_behind(&self) -> bool {
        self.demand > BALANCED * self.throughput
    }

    pub(super) fn keeps_up(&self) -> bool {
        self.demand < self.throughput
    }

    /// Whether a backlog is plainly shrinking.
    pub(super) fn is_clearing(&self) -> bool {
        (self.throughput / (BALANCED * self.demand)).ln() > 2.0 / self.calls.sqrt()
    }
}

/// Where a call stood among the others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    /// The calls in flight when it began and when it ended, itself included.
    pub(super) level: f64,
    pub(super) at_end: f64,
    /// What it counts for, beside the calls that hold most slots.
    pub(super) weight: f64,
    /// Whether it began under the present threshold.
    pub(super) is_fresh: bool,
}

/// Each call weighs as much as its route's usual latency, so that a change of mix changes nothing.
#[derive(Debug, Default)]
pub(super) struct Window {
    opened: Nanos,
    samples: f64,
    calls: f64,
    on_time: f64,
    fresh: f64,
    levels: f64,
    levels_at_end: f64,
    latest_level: f64,
    arrived: f64,
    arrived_squares: f64,
    root_nanos: f64,
    weight: f64,
    roots: f64,
    /// Sums by the squared weight: of 1, the roots, their squares, and their usual variance.
    squared: [f64; 4],
}

impl Window {
    pub(super) fn new(now: Nanos) -> Self {
        Self { opened: now, ..Self::default() }
    }

    pub(super) fn samples(&self) -> f64 {
        self.samples
    }

    pub(super) fn latest_level(&self) -> f64 {
        self.latest_level
    }

    pub(super) fn arrived(&mut self, usual: f64) {
        self.arrived += usual;
        self.arrived_squares += usual * usual;
    }

    pub(super) fn add(&mut self, sample: &Sample, baseline: f64, call: &Position) {
        let Position { level, at_end, weight, is_fresh } = *call;
        let Sample { root, variance, usual, lateness, .. } = *sample;
        self.weight += usual;
        self.roots += usual * root;
        for (sum, value) in self.squared.iter_mut().zip([1.0, root, root * root, variance]) {
            *sum += usual * usual * value;
        }
        if let Some(lateness) = lateness {
            self.samples += 1.0;
            self.root_nanos += root * usual.sqrt();
            self.calls += weight;
            self.fresh += if is_fresh { weight } else { 0.0 };
            self.levels_at_end += weight * at_end;
            self.levels += weight * level;
            self.latest_level += (level - self.latest_level) * (weight / self.calls.min(LATEST)).min(1.0);
            self.on_time += weight * f64::from(u8::from(lateness <= baseline));
        }
    }

    pub(super) fn read(&self, now: Nanos, baseline: f64) -> Option<Reading> {
        self.glance(now, baseline).filter(|_| self.calls >= FEWEST / 2.0)
    }

    /// The same, though the slower routes' calls may have yet to end.
    pub(super) fn glance(&self, now: Nanos, baseline: f64) -> Option<Reading> {
        let (root, span) = (self.roots / self.weight, now.saturating_sub(self.opened).max(1));
        let [weights, roots, squares, usual_variance] = self.squared;
        let latency = root * root;
        // A short window may have missed the rare slow call. Beside a queue, that counts for less.
        let assumed = usual_variance * latency.min(baseline);
        let observed = squares - 2.0 * root * roots + latency * weights;
        let variance = observed.max(assumed);
        (self.samples >= FEWEST).then(|| Reading {
            calls: self.calls,
            latency,
            // Squaring doubles a relative error.
            error: 2.0 * variance.sqrt() / self.roots,
            level: self.levels / self.calls,
            level_at_end: self.levels_at_end / self.calls,
            throughput: self.weight / span as f64,
            demand: self.arrived / span as f64,
            arrivals: self.arrived * self.arrived / self.arrived_squares.max(1.0),
            nanos: (self.root_nanos / self.samples).powi(2),
            on_time_share: self.on_time / self.calls,
            fresh_share: self.fresh / self.calls,
            spread: 1.0 + usual_variance / weights,
            span,
        })
    }
}
