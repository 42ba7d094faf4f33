//! What a bottleneck did over a short span, and how two such readings compare.

/// There is a queue where the work grows by less than the calls in flight to this power.
pub(super) const FLAT: f64 = 0.25;
/// The standard errors by which a comparison must be on one side of that.
pub(super) const SURE: f64 = 1.5;
/// Two readings compare if their calls in flight differ by this factor.
pub(super) const APART: f64 = 1.65;
/// The share of the calls that counts as many: to be on time, or to be given up.
const MANY: f64 = 0.3;
/// Where fewer of the callers stay, a cut may only have been too shallow to keep more.
const SOME: f64 = 0.25;
/// The share that counts as hardly any, and the lateness at which late calls stand apart.
const FEW: f64 = 0.1;
const SPLIT: f64 = 4.0;
/// The most readings that are kept to compare.
const KEPT: usize = 16;

/// What a bottleneck did over a short span. Latencies are multiples of the usual one, and times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    /// The mean of the calls in flight.
    pub(super) calls: f64,
    /// The calls in flight that the answers would need at their usual latencies.
    pub(super) work: f64,
    /// The relative standard error of `work`.
    pub(super) error: f64,
    /// The latency of the calls that succeeded.
    pub(super) taken: f64,
    /// The latency of the quickest call that succeeded.
    pub(super) least: f64,
    /// The mean time of the calls that succeeded, and the shortest.
    pub(super) mean_time: f64,
    pub(super) least_time: f64,
    /// The shares of the latest successes that were on time, and of the work whose callers gave up.
    pub(super) on_time: f64,
    pub(super) given_up: f64,
    /// Whether the calls in flight were at the threshold at all, and for a good part of the time.
    pub(super) is_reached: bool,
    pub(super) binds: bool,
    pub(super) spread: Spread,
    pub(super) ended: f64,
    pub(super) span: f64,
    /// The time in which as many calls ended as were in flight.
    pub(super) turnover: f64,
}

/// How a reading's calls divide into those that met a queue and those that did not.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spread {
    pub(super) began: f64,
    /// The answers that were not overdue, and the sum of their latencies, each counted as 1 at most.
    pub(super) prompt: f64,
    pub(super) prompt_work: f64,
    /// The overdue answers, and the sum of their latencies, each over the longest that is not overdue.
    pub(super) late: f64,
    pub(super) lateness: f64,
}

impl Spread {
    /// Whether the late answers are so late that the prompt ones cannot have met the same queue.
    pub(super) fn is_split(&self) -> bool {
        self.lateness > SPLIT * self.late
    }
}

/// What is asked of a bottleneck as a reading ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    pub(super) waiting: usize,
    /// The arrivals in a nanosecond.
    pub(super) rate: f64,
    /// Far more calls arrive than before the trouble, so a slower service is not the likely cause.
    pub(super) surges: bool,
    /// Demand has doubled, and a route whose own is as before has the same delay as the others.
    pub(super) delays_a_bystander: bool,
    /// One route asks for far more than before, since its own calls have become slow.
    pub(super) has_slowed_route: bool,
    pub(super) is_shed: bool,
    /// Demand surges, and another replica sheds the same route. On a queue that they share, each gets more done
    /// with more calls, so that its own steps show little.
    pub(super) is_shed_elsewhere: bool,
}

impl Reading {
    /// The latency by Little's law. Unlike `taken`, it sees the calls that have yet to end.
    pub(super) fn latency(&self) -> f64 {
        self.calls / self.work
    }

    /// The factor by which the latency may be off.
    pub(super) fn margin(&self) -> f64 {
        1.0 + 2.0 * self.error
    }

    pub(super) fn latency_at_most(&self) -> f64 {
        self.latency() * self.margin()
    }

    /// Whether few calls were on time, as where a queue delays every call.
    pub(super) fn is_all_late(&self) -> bool {
        self.on_time < MANY
    }

    /// Whether even the quickest call took twice as long as usual.
    pub(super) fn delays_all(&self) -> bool {
        self.least > 2.0
    }

    /// Whether even the quickest call took so long that none can have passed a queue by.
    pub(super) fn has_no_bypass(&self) -> bool {
        self.least > SPLIT
    }

    pub(super) fn is_mostly_on_time(&self) -> bool {
        self.on_time > 1.0 - MANY
    }

    /// Whether many callers leave, of those who are not in a share that is lost anyway.
    pub(super) fn loses_callers_beyond(&self, share: f64) -> bool {
        self.given_up - share > MANY * (1.0 - share)
    }

    pub(super) fn keeps_many_callers(&self) -> bool {
        self.given_up < 1.0 - SOME
    }

    pub(super) fn keeps_callers(&self) -> bool {
        self.given_up < FEW
    }

    /// The factor by which the mean latency has risen from an earlier reading, in time and in usual latencies alike.
    /// One of the two also moves with the mix of routes that happened to answer.
    pub(super) fn mean_rise(&self, earlier: &Self) -> f64 {
        (self.taken / earlier.taken).min(self.mean_time / earlier.mean_time)
    }

    /// The factor by which the quickest call's latency has risen, in both ways.
    pub(super) fn least_rise(&self, earlier: &Self) -> f64 {
        (self.least / earlier.least).min(self.least_time / earlier.least_time)
    }

    /// How closely the work followed the calls in flight from a `lower` reading, if they differ enough
    /// to tell: 1 with no queue, and 0 with a full one. `errors` standard errors are added.
    pub(super) fn follows(&self, lower: &Self, errors: f64) -> Option<f64> {
        let gain = (self.work / lower.work).ln() + errors * self.error.hypot(lower.error);
        (self.calls > APART * lower.calls).then(|| gain / (self.calls / lower.calls).ln())
    }
}

/// Adds a reading to those that are kept.
pub(super) fn keep(readings: &mut Vec<Reading>, reading: Reading) {
    if readings.len() >= KEPT {
        readings.remove(0);
    }
    readings.push(reading);
}

#[cfg(test)]
impl Reading {
    /// A steady quarter of a second at the threshold.
    pub(super) fn steady(calls: f64, work: f64) -> Self {
        let taken = calls / work;
        let on_time = f64::from(u8::from(taken < 1.3));
        Self {
            calls,
            work,
            error: 0.04,
            taken,
            mean_time: taken * 2e7,
            on_time,
            is_reached: true,
            binds: true,
            span: 2.5e8,
            turnover: 1e8,
            ..Self::default()
        }
    }
}
