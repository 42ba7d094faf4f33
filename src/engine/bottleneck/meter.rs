//! Turns a bottleneck's answers and its calls in flight into readings.

use super::reading::{Reading, Spread};
use crate::engine::routes::{Answer, Ended};
use crate::types::{MILLISECOND, Nanos};

const FEWEST_ANSWERS: f64 = 8.0;
/// A reading ends when its work is known to the relative error `PRECISE`. One shorter than `BRIEF` needs down to half that.
const PRECISE: f64 = 0.08;
const BRIEF: f64 = 250.0 * MILLISECOND as f64;
/// A reading that is `PLAIN` errors from its target may have an error of `ROUGH`.
const PLAIN: f64 = 4.0;
const ROUGH: f64 = 0.2;
/// A call is on time up to the end of this range of usual latencies. Below its start, as with a cache
/// hit, it tells nothing.
const ON_TIME: std::ops::Range<f64> = 0.6..1.3;
/// The successes that the share on time covers.
const LATEST: f64 = 16.0;

#[derive(Debug, Default)]
pub(super) struct Meter {
    /// The calls in flight, whether they leave no room, and since when.
    calls: usize,
    is_full: bool,
    changed: Nanos,
    /// The calls of the last threshold that have yet to end, since when, and until when it waits for them.
    settling: f64,
    restarted: Nanos,
    settles_by: Nanos,
    late: f64,
    judged: f64,
    last_latency: f64,
    sums: OpenReading,
}

/// The sums of the open reading. Times are in nanoseconds.
#[derive(Debug, Default)]
struct OpenReading {
    span: f64,
    call_time: f64,
    full_time: f64,
    last_answer: f64,
    longest_gap: f64,
    answers: f64,
    successes: f64,
    /// Usual latencies: of the successes, of the calls that ended early, and of those given up.
    succeeded: f64,
    early: f64,
    given_up: f64,
    variance: f64,
    taken: f64,
    least: Option<f64>,
    least_time: Option<f64>,
    taken_squared: f64,
    spread: Spread,
}

impl Meter {
    /// Drops the open reading. The next begins once `settling` of the calls that run now have ended, or at `settles_by`.
    pub(super) fn restart(&mut self, now: Nanos, settling: f64, settles_by: Nanos) {
        *self = Self {
            changed: now,
            restarted: now,
            settling,
            settles_by,
            sums: OpenReading::default(),
            ..*self
        };
    }

    /// Notes the calls in flight from now on, and whether they leave no room.
    pub(super) fn set_level(&mut self, now: Nanos, calls: usize, is_full: bool) {
        let elapsed = now.saturating_sub(self.changed) as f64;
        self.sums.span += elapsed;
        self.sums.spread.began += calls.saturating_sub(self.calls) as f64;
        self.sums.call_time += elapsed * self.calls as f64;
        self.sums.full_time += if self.is_full { elapsed } else { 0.0 };
        self.changed = self.changed.max(now);
        self.calls = calls;
        self.is_full = is_full;
    }

    /// Takes in a call that ended at the last change of level, and gives a reading once there is one.
    /// It spans at least `pace`, and at the latency `target` it would decide nothing.
    pub(super) fn answer(&mut self, answer: &Answer, pace: f64, target: f64) -> Option<Reading> {
        let last_latency = std::mem::replace(&mut self.last_latency, answer.latency);
        let ratio = answer.latency / answer.usual;
        if answer.ended == Ended::Worked && ratio > ON_TIME.start {
            self.judged = (self.judged + 1.0).min(LATEST);
            self.late += (f64::from(u8::from(ratio > ON_TIME.end)) - self.late) / (self.judged + 1.0);
        }
        if self.settling > 0.0 && self.changed < self.settles_by || self.sums.has_stalled(pace, last_latency)
        {
            // Later calls count a little, in case the earlier ones never end.
            let is_earlier = answer.latency >= (self.changed - self.restarted) as f64;
            self.settling =
                (self.settling - answer.slots * if is_earlier { 1.0 } else { 0.25 }).min(self.calls as f64);
            self.sums = OpenReading::default();
            return None;
        }
        self.sums.add(answer);
        let reading = Reading { on_time: 1.0 - self.late, ended: self.changed as f64, ..self.sums.reading() };
        let is_plain = (reading.latency() / target).ln().abs() > PLAIN * reading.error;
        let precision =
            (PRECISE * reading.span / BRIEF).clamp(PRECISE / 2.0, if is_plain { ROUGH } else { PRECISE });
        (self.sums.answers >= FEWEST_ANSWERS && reading.span > pace && reading.error < precision)
            .then_some(reading)
    }
}

impl OpenReading {
    /// Whether the service has just been silent for so long that a reading would show nothing else. Slow calls that
    /// run in step leave gaps as long as the `last_latency`, and those are no stall.
    fn has_stalled(&self, pace: f64, last_latency: f64) -> bool {
        let usual_gap = self.last_answer / self.answers.max(1.0);
        let longest_gap = (FEWEST_ANSWERS * usual_gap).max(4.0 * pace.max(BRIEF)).max(1.2 * last_latency);
        self.answers > 0.0 && self.span - self.last_answer > longest_gap
    }

    fn add(&mut self, &Answer { ended, latency, usual, deviation, slots, .. }: &Answer) {
        let (latency, usual) = (slots * latency, slots * usual);
        self.answers += 1.0;
        self.longest_gap =
            self.longest_gap.max(self.span - std::mem::replace(&mut self.last_answer, self.span));
        match ended {
            Ended::Worked => {
                self.successes += 1.0;
                self.succeeded += usual;
                self.taken += latency;
                self.taken_squared += latency * latency;
                self.least = Some(self.least.unwrap_or(f64::MAX).min(latency / usual));
                self.least_time = Some(self.least_time.unwrap_or(f64::MAX).min(latency / slots));
                let lateness = latency / usual / (1.0 + 2.0 * deviation);
                if lateness > 1.0 {
                    self.spread.late += 1.0;
                    self.spread.lateness += lateness;
                } else {
                    self.spread.prompt += 1.0;
                    self.spread.prompt_work += (latency / usual).min(1.0);
                }
                // The most uneven routes would never give a reading.
                self.variance += (usual * deviation.min(1.3)).powi(2);
            }
            Ended::Early => self.early += latency.min(usual),
            Ended::GaveUp => self.given_up += usual,
        }
    }

    fn reading(&self) -> Reading {
        let all = self.succeeded + self.early + self.given_up;
        let unevenness = (self.taken_squared / self.taken.powi(2) - 1.0 / self.successes).max(0.0).sqrt();
        // The ends of the span each cut a gap in two, which matters where answers come in batches.
        let edges = self.longest_gap / self.span / 2.0;
        Reading {
            calls: self.call_time / self.span,
            // Calls that were given up count a little, so that there is always some work.
            work: (all - 0.9 * self.given_up) / self.span,
            error: (self.variance.sqrt() / all).max(unevenness / 1.5).hypot(edges),
            taken: self.taken / self.succeeded.max(1.0),
            least: self.least.unwrap_or(0.0),
            mean_time: self.taken / self.successes.max(1.0),
            least_time: self.least_time.unwrap_or(0.0),
            given_up: self.given_up / all,
            is_reached: self.full_time > 0.0,
            binds: self.full_time > self.span / 4.0,
            span: self.span,
            spread: self.spread,
            turnover: self.call_time / self.answers,
            ..Reading::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::NEVER;

    const USUAL: f64 = 20.0 * MILLISECOND as f64;

    /// Keeps 32 calls in flight, which end in these milliseconds. Gives the first reading.
    fn first(
        meter: &mut Meter,
        ends: impl Iterator<Item = Nanos>,
        ended: Ended,
        deviation: f64,
    ) -> Option<Reading> {
        meter.set_level(0, 32, true);
        ends.take(100_000).find_map(|at| {
            meter.set_level(at * MILLISECOND, 32, true);
            meter.answer(
                &Answer { ended, waited: 0.0, latency: 1.6 * USUAL, usual: USUAL, deviation, slots: 1.0 },
                USUAL,
                1.6,
            )
        })
    }

    #[test]
    fn work_is_answers_times_their_usual_latency_over_time() {
        let reading = first(&mut Meter::default(), 1.., Ended::Worked, 0.5).unwrap();
        assert_eq!((reading.calls, reading.work, reading.latency()), (32.0, 20.0, 1.6));
        assert!(reading.binds && reading.is_all_late() && reading.error < PRECISE);
    }

    #[test]
    fn uneven_calls_make_a_reading_longer() {
        let span = |deviation| first(&mut Meter::default(), 1.., Ended::Worked, deviation).unwrap().span;
        assert!(span(1.2) > 4.0 * span(0.2));
    }

    #[test]
    fn a_reading_of_batches_spans_several_of_them() {
        let reading =
            first(&mut Meter::default(), (64..).map(|call| call / 64 * 64), Ended::Worked, 0.2).unwrap();
        assert!((reading.work / 20.0 - 1.0).abs() < 0.4, "{reading:?}");
    }

    #[test]
    fn slow_calls_that_end_together_give_a_reading() {
        let mut meter = Meter::default();
        let answer = Answer {
            ended: Ended::Worked,
            waited: 0.0,
            latency: 2e9,
            usual: USUAL,
            deviation: 0.2,
            slots: 1.0,
        };
        let reading = (0..100).find_map(|call| {
            meter.set_level(call / 7 * 2_000 * MILLISECOND, 7, true);
            meter.answer(&answer, USUAL, 1.6)
        });
        assert!(reading.is_some_and(|reading| (70.0..110.0).contains(&reading.latency())), "{reading:?}");
    }

    #[test]
    fn calls_that_were_given_up_are_hardly_work() {
        let reading = first(&mut Meter::default(), 1.., Ended::GaveUp, 0.5).unwrap();
        assert!(reading.loses_callers_beyond(0.0) && reading.work < 3.0);
    }

    #[test]
    fn the_calls_of_the_last_threshold_are_left_out() {
        let mut meter = Meter::default();
        meter.restart(0, 24.0, NEVER);
        let reading = first(&mut meter, 1.., Ended::Worked, 0.5).unwrap();
        assert_eq!(reading.ended - reading.span, 24e6);
    }

    #[test]
    fn so_is_a_stall() {
        let reading = first(&mut Meter::default(), (1..5).chain(3_000..), Ended::Worked, 0.5).unwrap();
        assert!(reading.work == 20.0 && reading.ended < 3.5e9);
    }
}
