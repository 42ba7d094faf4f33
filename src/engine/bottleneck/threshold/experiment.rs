//! The rules that tell a queue from a slower service, by readings at different numbers of calls in flight.

use super::findings::{Findings, Proof};
use super::step::{CLEAR, FAR, Moment, NEAR, PLAIN, ROUGH, STEP, Step, UNSTARVED};
use super::window::{FEWEST, Reading};
use crate::engine::notice::Cause;
use crate::time::{MILLISECOND, Nanos, SECOND};

/// Readings closer than this factor show nothing.
const LEAST_STEP: f64 = 1.5;
/// In a queue latency takes all of a step, and throughput none. The line is drawn at these shares.
const LATENCY_TAKES: f64 = 0.65;
const THROUGHPUT_TAKES: f64 = 0.4;
/// A cut that goes through the whole queue and beyond costs up to this share of the step in throughput.
const OVERSHOOT_TAKES: f64 = 0.75;
/// A queue delays every call. With this share on time there is none, whatever the others do.
pub(super) const ON_TIME: f64 = 0.45;
/// With calls quicker than this, a cut on mere suspicion is over before callers notice.
const QUICK_CALLS: f64 = (400 * MILLISECOND) as f64;
/// Under a surge, the readings in a row that must find the baseline too low.
const DOUBTS: u8 = 3;
/// And how long it may take for a surge to reach the slower routes.
const SPREADING: Nanos = SECOND;
/// A glance must weigh this much, in calls of those that hold the slots. Quick calls say nothing of long polls.
const LEAST_GLANCE: f64 = 0.25;
/// Under a surge the first readings overrate capacity, so they count for at most this multiple of the last.
const MOST_OVERRATED: f64 = 1.5;
/// A cut under a surge goes on to this multiple of the calm load before the service is taken to be slower.
const NEAR_CALM: f64 = 2.0;
/// A reading is above another's calls in flight if that one has less than this share of them.
const FEWER: f64 = 0.9;

/// The readings that the next ones are compared with.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Experiment {
    /// The one with the fewest calls in flight, since the last step.
    lowest: Option<Reading>,
    /// The reading before the last step, if that was a cut.
    cut_from: Option<Reading>,
    best_capacity: f64,
    has_stepped: bool,
    has_cut: bool,
    cuts_found_queue: bool,
}

impl Experiment {
    pub(super) fn cut_from(&self) -> Option<Reading> {
        self.cut_from
    }

    /// Keeps a reading that led to no step.
    pub(super) fn record(&mut self, reading: &Reading, has_queue: bool) {
        // Of two readings at about one level, the later is the one to believe.
        let is_below = |lowest: &Reading| {
            lowest.level < FEWER * reading.level || lowest.level_at_end < FEWER * reading.level_at_end
        };
        // The first calls after a step up are the quick ones, and must not replace the reading before it.
        let is_late = reading.on_time_share < ON_TIME || has_queue && self.has_stepped;
        let stays = |lowest: &Reading| is_below(lowest) && is_late && self.is_clean(lowest);
        self.lowest = self.lowest.filter(stays).or(Some(*reading));
        // The calls from before a cut go on ending after it, and those are the slower ones.
        self.cut_from = self.cut_from.map(|before| match reading.level / before.level {
            LEAST_STEP.. => *reading,
            share if share * NEAR >= 1.0 => before.pooled(reading),
            _ => before,
        });
    }

    pub(super) fn raised(&mut self, reading: &Reading) {
        *self = Self { lowest: Some(*reading), has_stepped: true, has_cut: self.has_cut, ..Self::default() };
    }

    pub(super) fn cut(&mut self, reading: &Reading) {
        (self.best_capacity, self.cut_from, self.lowest) = (self.best_capacity(), Some(*reading), None);
        (self.has_stepped, self.has_cut) = (true, true);
    }

    /// Rules out a cut on suspicion alone.
    pub(super) fn skip_cut(&mut self) {
        self.has_cut = true;
    }

    /// Follows a change of members, which multiplies the calls in flight by `factor`.
    pub(super) fn scale(&mut self, factor: f64) {
        for reading in [&mut self.lowest, &mut self.cut_from].into_iter().flatten() {
            reading.level_at_end *= factor;
            (reading.level, reading.throughput) = (reading.level * factor, reading.throughput * factor);
        }
        self.best_capacity *= factor;
    }

    /// Whether a glance at the latest calls is ground for the first cut. Under a surge there is no
    /// time for a whole reading: on a shared processor the slow routes' calls would never end.
    pub(super) fn is_flooded(&self, moment: &Moment<'_>, findings: &Findings) -> bool {
        let Moment { reading, load, limit } = *moment;
        let margin = if findings.calm() > 0.0 { NEAR } else { STEP };
        !self.has_cut
            && !findings.is_added_delay(reading)
            && !load.is_passive
            && load.in_flight as f64 * NEAR >= limit
            && moment.holds_calls_back()
            && reading.calls >= LEAST_GLANCE
            && findings.is_swamped(reading)
            && reading.above(margin * findings.target(moment)) > PLAIN
            && reading.on_time_share < ON_TIME / 2.0
    }

    /// `late_level` is the calls in flight at which they were last late.
    pub(super) fn decide(
        &mut self,
        moment: &Moment<'_>,
        findings: &mut Findings,
        late_level: f64,
    ) -> Option<Step> {
        let Moment { reading, load, limit } = *moment;
        if self.step_up_shows_queue(reading, moment.is_at_threshold() && !load.is_passive)
            && !self.may_be_early_answers(moment, findings)
        {
            // A service that met its demand before this step may only have changed speed once more.
            if !findings.has_queue() || self.lowest.is_some_and(|lowest| lowest.falls_behind()) {
                findings.found_queue(reading);
            }
            return Some(Step::Cut(Cause::Queueing));
        }
        let is_whole = moment.is_at_threshold() && reading.calls >= reading.level / 2.0;
        if is_whole && self.cut_from.is_some_and(|before| shows_queue(reading, &before)) {
            findings.show(Proof::Shown);
        }
        // Later readings, with the backlog in them, no longer look like it.
        if is_whole && findings.is_added_delay(reading) {
            self.skip_cut();
        }
        let raise = |findings: &mut Findings| {
            findings.settle_doubts();
            if findings.baseline() > STEP {
                findings.lower_baseline(reading);
            }
            if reading.level * NEAR > late_level {
                findings.lapse(load.now);
            }
            Step::Raise
        };
        let is_full = reading.level * NEAR > limit;
        let is_on_time = reading.on_time_share >= ON_TIME && reading.calls >= reading.level / 4.0;
        // A baseline from few calls can be so high that calls count as on time behind a queue.
        let is_later = findings.has_queue()
            && self.lowest.is_some_and(|lowest| {
                reading.latency > CLEAR * lowest.latency && reading.latency > findings.target(moment)
            });
        if is_full && is_on_time && !is_later && (self.cut_from.is_none() || load.is_passive) {
            return Some(raise(findings));
        }
        if load.is_passive {
            return None;
        }
        if is_full && self.suspects_load(moment, findings) {
            return Some(Step::Cut(Cause::Probe));
        }
        let target = findings.target(moment);
        // An added delay makes routes differ so much that the error stays large, though the result is plain.
        let is_plain = is_on_time && reading.above(findings.baseline()).abs() < 1.0
            || reading.calls >= reading.level && reading.above(target) > 2.0 * PLAIN;
        if !is_whole
            || !(reading.is_within(ROUGH)
                || is_plain
                    && reading.calls
                        >= if findings.is_surge(reading) || is_on_time { 2.0 * FEWEST } else { FEWEST })
        {
            return None;
        }
        match self.cut_from {
            // The first calls after a cut are the quick ones, beside the slowest from before it.
            Some(before) => {
                (reading.calls >= reading.level).then(|| self.judge_cut(moment, &before, findings))
            }
            None if self.lowest.is_some_and(|lowest| brought_answers(&lowest, reading))
                && findings.proof() == Proof::Shown =>
            {
                Some(raise(findings))
            }
            None if findings.has_queue() && reading.latency > target => Some(Step::Cut(Cause::Probe)),
            None => Some(Step::Raise),
        }
    }

    /// Whether the first step should be down, which is the quick way out of a real queue.
    fn suspects_load(&self, moment: &Moment<'_>, findings: &Findings) -> bool {
        let (Moment { reading, load, .. }, target) = (*moment, findings.target(moment));
        let is_swamped = findings.is_swamped(reading);
        !self.has_cut
            && !findings.is_added_delay(reading)
            && moment.holds_calls_back()
            && (is_swamped || load.latency < QUICK_CALLS)
            && !reading.keeps_up()
            && reading.on_time_share < ON_TIME / 2.0
            && (reading.above(FAR * target) > 1.0
                || is_swamped && findings.calm() > 0.0 && reading.above(target) > PLAIN)
    }

    fn judge_cut(&mut self, moment: &Moment<'_>, before: &Reading, findings: &mut Findings) -> Step {
        let Moment { reading, load, .. } = *moment;
        if before.latency < NEAR * reading.latency {
            findings.recheck_baseline(reading);
        }
        let (capacity, is_lower) =
            (self.best_capacity().max(reading.capacity()), findings.lower_baseline(reading));
        let (target, baseline) = (findings.target(moment), findings.baseline());
        let is_explained = reading.latency < target || reading.above(CLEAR * baseline) < PLAIN / 2.0;
        let was_queue = shows_queue(reading, before);
        self.cuts_found_queue |= was_queue;
        let kept = (reading.throughput / before.throughput).max(reading.capacity() / before.capacity());
        let kept_throughput = was_queue && moment.can_cut() && kept * NEAR > 1.0;
        let is_surge = findings.is_surge(reading);
        let shown = if is_surge { Proof::Confirmed } else { Proof::Shown };
        let is_probe = before.latency < FAR * findings.target(&Moment { reading: before, ..*moment });
        // A baseline that an experiment found is not believed until throughput has fallen again.
        let may_hide_queue = baseline.min(reading.latency) > NEAR
            && reading.capacity() > UNSTARVED * before.capacity()
            && moment.can_cut();
        if (kept_throughput && is_lower || may_hide_queue) && is_probe && load.is_shedding
            || kept_throughput && reading.latency > FAR * target
        {
            findings.show(if findings.has_queue() { shown } else { Proof::Shown });
            return Step::Cut(Cause::Queueing);
        }
        let fell = has_fallen(before, reading, is_explained);
        if fell {
            findings.show(Proof::Shown);
        }
        let capacity = if is_surge { capacity.min(MOST_OVERRATED * reading.capacity()) } else { capacity };
        if is_explained && findings.has_queue() || kept_throughput {
            findings.show(shown);
            findings.settle_doubts();
            return Step::Hold { limit: capacity * target, is_unsure: false, cause: Cause::Holding };
        }
        let is_near_calm = reading.level <= NEAR_CALM * findings.calm().max(FEWEST / 2.0);
        if !is_explained && is_surge && !is_probe && !is_near_calm && reading.latency > FAR * target {
            return Step::Cut(Cause::Probe);
        }
        if !is_explained && let Some(step) = doubt(moment, before, (fell, is_probe), findings) {
            return step;
        }
        findings.settle_doubts();
        let had_queue = fell
            || self.cuts_found_queue
            || findings.has_queue() && findings.queued_latency() > STEP * reading.latency
            || findings.proof() == Proof::Confirmed && reading.latency < STEP * baseline;
        if had_queue {
            findings.set_baseline(reading.highest_latency());
            findings.show(shown);
            let (limit, is_unsure) = (capacity * findings.target(moment), is_surge);
            return Step::Hold { limit, is_unsure, cause: Cause::Baseline };
        }
        findings.set_baseline(reading.latency);
        findings.lapse(load.now);
        self.raised(reading);
        Step::Set(STEP * before.level, Cause::Baseline)
    }

    /// The highest capacity since the first cut.
    fn best_capacity(&self) -> f64 {
        self.cut_from.map_or(0.0, |before| before.capacity()).max(self.best_capacity)
    }

    /// `is_held` says that the threshold set the reading's calls in flight.
    fn step_up_shows_queue(&self, reading: &Reading, is_held: bool) -> bool {
        // A service that keeps up has more calls in flight whenever it is slower.
        let is_pushed = reading.falls_behind() || is_held && self.has_stepped && !reading.keeps_up();
        let lowest =
            self.lowest.filter(|lowest| self.is_clean(lowest) && self.cut_from.is_none() && is_pushed);
        lowest.is_some_and(|lowest| shows_queue(&lowest, reading) || is_thrashing(&lowest, reading))
    }

    /// After a service has become slower, its quick calls answer first, and those began among fewer.
    /// That looks like a step up. So the calls in flight must have grown meanwhile, and where a wrong
    /// cut would last long, they must have had time to bring more answers.
    fn may_be_early_answers(&self, moment: &Moment<'_>, findings: &Findings) -> bool {
        let Moment { reading, load, .. } = *moment;
        let is_onset = !self.has_stepped && !findings.has_queue() && findings.calm() > 0.0;
        let has_grown = |lowest: Reading| reading.level_at_end >= LEAST_STEP * lowest.level_at_end;
        let has_had_time = load.is_flat || load.latency < QUICK_CALLS || load.is_passive;
        is_onset && !findings.is_surge(reading) && !(self.lowest.is_some_and(has_grown) && has_had_time)
    }

    /// A reading from across a change of the service would show that change, and no queue.
    fn is_clean(&self, reading: &Reading) -> bool {
        self.has_stepped || reading.on_time_share < ON_TIME / 4.0
    }
}

/// Puts off believing a higher baseline. The queue may be that of other replicas, or of a route that has yet to join.
fn doubt(
    moment: &Moment<'_>,
    before: &Reading,
    (fell, is_probe): (bool, bool),
    findings: &mut Findings,
) -> Option<Step> {
    let (is_surge, is_growing) =
        (findings.is_surge(moment.reading), moment.reading.above(before.latency) > PLAIN);
    // Before any calm time, demand may have leapt unseen.
    let is_surge = is_surge || findings.calm() == 0.0 && is_growing && findings.is_swamped(moment.reading);
    let is_unclear = findings.has_queue()
        && (moment.reading.span as f64) < QUICK_CALLS
        && (is_growing || !fell && findings.doubts() == 0);
    if !(is_surge || is_unclear) || findings.doubts() >= DOUBTS {
        // Latency that rises though calls were cut is the work of routes that have yet to be braked.
        let (since, latency) = findings.first_doubt();
        let is_spreading =
            is_surge && moment.reading.above(NEAR * latency) > PLAIN && moment.load.now - since < SPREADING;
        return is_spreading.then_some(Step::Set(moment.limit, Cause::Probe));
    }
    findings.doubt(moment);
    Some(if is_probe && findings.has_queue() {
        Step::Hold { limit: before.level, is_unsure: true, cause: Cause::Holding }
    } else if findings.doubts() == DOUBTS - 1 && is_surge && moment.can_cut() {
        Step::Cut(Cause::Probe)
    } else {
        Step::Set(moment.limit, Cause::Probe)
    })
}

/// Whether a cut brought latency down, though it may have gone so deep that throughput fell too.
fn has_fallen(before: &Reading, after: &Reading, is_explained: bool) -> bool {
    let step = (before.level / after.level).ln();
    let follows = (before.latency / after.latency).ln() > THROUGHPUT_TAKES * step
        && (before.throughput / after.throughput).ln() < OVERSHOOT_TAKES * step;
    before.above(after.latency) > PLAIN && before.latency > NEAR * after.latency && (is_explained || follows)
}

/// Whether more calls in flight brought no more answers, only later ones.
fn shows_queue(fewer: &Reading, more: &Reading) -> bool {
    let step = (more.level / fewer.level).ln();
    let (later, error) = ((more.latency / fewer.latency).ln(), more.error.hypot(fewer.error));
    step >= LEAST_STEP.ln()
        && later > (LATENCY_TAKES * step).max(PLAIN * error)
        && (more.throughput / fewer.throughput).ln() < THROUGHPUT_TAKES * step
        && (more.nanos / fewer.nanos).ln() > THROUGHPUT_TAKES * step / 2.0
        && more.on_time_share < ON_TIME
}

/// Whether throughput followed a step up.
fn brought_answers(fewer: &Reading, more: &Reading) -> bool {
    let step = (more.level / fewer.level).ln();
    step >= LEAST_STEP.ln() && (more.capacity() / fewer.capacity()).ln() > LATENCY_TAKES * step
}

/// A queue by the calls in flight at the end. Where all share a processor, the later ones never end.
fn is_thrashing(fewer: &Reading, more: &Reading) -> bool {
    let at_end = |reading: &Reading| Reading { level: reading.level_at_end, ..*reading };
    more.throughput < fewer.throughput && more.falls_behind() && shows_queue(&at_end(fewer), &at_end(more))
}
