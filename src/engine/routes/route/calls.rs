//! What a route learns as its calls begin and end.

use super::Route;
use crate::engine::call::{Cursor, Ending, Slot};
use crate::engine::notice::Cause;
use crate::engine::routes::cap::Attempt;
use crate::engine::routes::latencies::{Answer, Ended, FIRST_CALLS};
use crate::engine::routes::streak::Streak;
use crate::types::{Nanos, Outcome, SECOND};

/// What a route's end of a call means for the rest of the engine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Release {
    /// `false` if the call had been written off.
    pub(crate) counted: bool,
    pub(crate) cause: Option<Cause>,
    /// `None` if it had been written off, or the route has yet to be measured.
    pub(crate) answer: Option<Answer>,
}

/// A route that has been late for this long, at no more than its calm throughput, has become slower.
const SLOWER_AFTER: Nanos = 10 * SECOND;
/// One that is later than another process found it needs only this long, with no bottleneck.
const PRIOR_DOUBTED_AFTER: Nanos = SECOND;
const WATCHED_FOR: Nanos = SECOND;

impl Route {
    #[inline]
    pub(crate) fn admit(&mut self, now: Nanos, calls: u32, trial: bool) -> Cursor {
        let first = self.in_flight() as u32;
        let (beside, is_early) = (first + calls - 1, self.early_places > 0 && calls == 1);
        (first..=beside).for_each(|level| self.cap.admitted(level));
        self.early_places -= u32::from(is_early);
        Cursor { bucket: self.cursors.admit(now, calls as usize, trial), beside, is_early }
    }

    /// Adds the slots that a call takes besides its first.
    pub(crate) fn add_cost(&mut self, cursor: &Cursor, extra_slots: u32) {
        self.costs.admit(cursor.bucket, extra_slots as usize);
    }

    /// Notes that its next call begins while a bottleneck exists.
    pub(crate) fn meets_trouble(&mut self) {
        self.latencies.began_in_trouble |= self.early_places > 0;
    }

    /// With `may_pin`, a call that was given up counts towards pressure.
    #[inline]
    pub(crate) fn release(
        &mut self,
        now: Nanos,
        slot: &Slot,
        cursor: &Cursor,
        ending: &Ending,
        may_pin: bool,
    ) -> Release {
        let Slot { arrived, started, spec, .. } = slot;
        let (waited, latency) = (started - arrived, now.saturating_sub(*started));
        if ending.outcome == Outcome::Cancelled {
            self.latencies.left_after(waited + latency);
        }
        let ended = self.latencies.judge(ending, waited, latency);
        // A slow 500 may be a dependency's timeout, and shows no more than a quick one that a hang is over.
        let is_answered = ended == Ended::Worked && !ending.is_fault();
        let usual = self.latencies.usual_nanos().unwrap_or(latency);
        let counted = self.cursors.release(now, cursor.bucket, is_answered.then_some(latency), usual);
        if spec.terms.extra_slots > 0 {
            self.costs.release(cursor.bucket, spec.terms.extra_slots as usize);
        }
        self.early_places += u32::from(cursor.is_early && ended != Ended::Worked);
        self.stats.total.answered += u64::from(ending.outcome != Outcome::Cancelled);
        if ending.is_fault() {
            self.stats.failed(now);
        }
        if ending.is_fault() || ended == Ended::GaveUp {
            self.stats.streak.add(*started, now, ending.is_fault());
        } else if ending.outcome != Outcome::Cancelled {
            self.stats.streak = Streak::default();
        }
        if counted {
            self.rates.answered(self.share_of_a_call(ended, latency));
        }
        let answer = self.latencies.answer(ended, waited, latency).filter(|_| counted);
        let answer = answer.map(|answer| Answer { slots: spec.terms.slots() as f64, ..answer });
        let attempt =
            Attempt { started: *started, ended: now, level: cursor.beside, running: self.in_flight() };
        let mut cause = None;
        match ending.outcome {
            Outcome::Success => self.succeeded(&attempt),
            Outcome::Cancelled => {}
            _ => cause = self.failed(&attempt, ending.is_refused),
        }
        match ended {
            Ended::Worked => cause = self.worked(now, cursor, latency, counted),
            Ended::GaveUp => self.deserted(waited + latency),
            Ended::Early => {}
        }
        // A caller whose time went on waiting here says nothing about the service.
        let has_timed_out =
            ended == Ended::GaveUp && ending.outcome == Outcome::Cancelled && latency >= waited;
        if has_timed_out && may_pin && self.adapts && self.cursors.given_up(now, *started, usual) {
            cause = Some(Cause::Timeouts);
        } else if is_answered && self.answered(now, latency) {
            cause = Some(Cause::Recovered);
        }
        Release { counted, cause, answer }
    }

    #[inline]
    fn succeeded(&mut self, call: &Attempt) {
        self.successes += 1;
        self.is_succeeding = true;
        self.pause.succeeded(call.started);
        self.cap.succeeded(call);
    }

    /// Takes in a sign that it does not hang, and tells whether that lifts a pin.
    #[inline]
    fn answered(&mut self, now: Nanos, latency: Nanos) -> bool {
        let is_work = 8.0 * latency as f64 >= self.latencies.usual();
        self.is_deserted &= !is_work;
        self.is_expelled &= !is_work;
        self.cursors.pin_mut().answered(now, is_work)
    }

    /// Learns from a call that did its work.
    #[inline]
    fn worked(&mut self, now: Nanos, cursor: &Cursor, latency: Nanos, counted: bool) -> Option<Cause> {
        let was_measured = self.latencies.is_measured();
        self.worked += 1;
        if counted {
            self.latencies.observe(latency);
        }
        if !self.latencies.is_late() {
            self.last_on_time = now;
        }
        // The first calls to be admitted are a fair sample. The first to end are the quick ones.
        let is_usual = if was_measured {
            counted && self.has_no_queue(now)
        } else {
            cursor.is_early || self.has_turned_over()
        };
        if is_usual {
            self.latencies.learn(latency);
        }
        self.sweep(now);
        (self.adapts && !was_measured && self.latencies.is_measured()).then_some(Cause::Starting)
    }

    /// What a call counts for in the route's throughput. One that ended early counts by its time.
    #[inline]
    fn share_of_a_call(&self, ended: Ended, latency: Nanos) -> f64 {
        if ended == Ended::Early && self.latencies.is_measured() {
            latency as f64 / self.latencies.usual()
        } else {
            1.0
        }
    }

    /// What is learned during trouble is not usual.
    #[inline]
    pub(super) fn has_no_queue(&self, now: Nanos) -> bool {
        let is_slower = || {
            now.saturating_sub(self.last_on_time) > SLOWER_AFTER
                && self.rates.served() < 1.25 * self.rates.calm()
        };
        let is_unsure = match self.latencies.has_prior() {
            true => {
                now.saturating_sub(self.last_on_time) > PRIOR_DOUBTED_AFTER && !self.is_shed_elsewhere(now)
            }
            false => !self.latencies.is_well_known(),
        };
        let is_within_pool =
            self.pool().and_then(|pool| pool.size).is_some_and(|size| self.in_flight() < size);
        // A prior that is too low makes the allowance so too.
        let holds_few = self.excess() <= 1 || self.latencies.has_prior();
        (self.bottleneck.is_none() && holds_few || is_within_pool)
            && (!self.latencies.is_late() || is_unsure || is_slower())
    }

    fn failed(&mut self, call: &Attempt, is_refused: bool) -> Option<Cause> {
        self.is_succeeding = false;
        if !(self.adapts && is_refused) {
            return None;
        }
        self.watched_until = call.ended.saturating_add(WATCHED_FOR);
        self.cap.refused(call, self.latencies.usual_nanos()).then_some(Cause::Pushback)
    }

    /// Whether so many calls have ended that one of the first must be stuck.
    fn has_turned_over(&self) -> bool {
        self.worked > 2 * (self.in_flight() as u64 + u64::from(FIRST_CALLS))
    }
}
