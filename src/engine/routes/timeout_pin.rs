//! The pin that calls leave on a cache when their callers give up.
//!
//! A caller who leaves takes its cursor along, so where callers are less patient than the span, no
//! cursor would ever grow old. Several such calls pin the oldest bucket in their place.

use crate::types::{NEVER, Nanos, SECOND};

/// Fewer calls given up in a row are chance, and fewer gaps between answers give no mean.
const SEVERAL: u32 = 8;
/// Answers must have stopped for this many of their usual gaps. Every gap is a fresh chance of a
/// false alarm, so that must be one in many millions.
const SILENT_GAPS: f64 = 24.0;
/// The gaps that their mean covers.
const MEMORY: u32 = 32;
/// A pin expires this long after the last call was given up, once no call is left running.
const EXPIRY: Nanos = SECOND;

#[derive(Debug, Default)]
pub(super) struct TimeoutPin {
    last_answer: Nanos,
    /// The last answer that took real work. A cache hit says nothing of the calls that hang beside it.
    last_work: Nanos,
    gap: f64,
    gaps: u32,
    /// The running calls that have been given up since the last answer, and when the first began.
    given_up: u32,
    since: Option<Nanos>,
    /// When the pin expires, while it holds.
    expires: Option<Nanos>,
}

impl TimeoutPin {
    /// Takes in an answer, and tells whether that lifts the pin.
    #[inline]
    pub(super) fn answered(&mut self, now: Nanos, is_work: bool) -> bool {
        let gap = if self.gaps > 0 { now.saturating_sub(self.last_answer) } else { 0 };
        self.gaps = (self.gaps + 1).min(MEMORY);
        self.gap += (gap as f64 - self.gap) / f64::from(self.gaps);
        self.last_answer = self.last_answer.max(now);
        self.given_up = 0;
        if is_work {
            self.last_work = self.last_answer;
            self.since = None;
        }
        self.lift()
    }

    /// Takes in answers that were only counted. The last came `at` this time.
    pub(super) fn count_answers(&mut self, at: Nanos, answers: u64) {
        let gap = at.saturating_sub(self.last_answer) as f64 / answers as f64;
        self.gap += (gap - self.gap) * answers as f64 / (answers + u64::from(self.gaps)) as f64;
        self.gaps = (u64::from(self.gaps) + answers).min(MEMORY.into()) as u32;
        self.last_answer = self.last_answer.max(at);
        self.last_work = self.last_answer;
        self.given_up = 0;
        self.since = None;
    }

    /// Counts a call that was `due` and was given up. With too few answers to go by, they must have stopped for `span`.
    pub(super) fn given_up(&mut self, now: Nanos, started: Nanos, due: Nanos, span: Nanos) {
        // Later calls have overtaken it.
        if due.min(now) <= self.last_answer {
            return;
        }
        let since = *self.since.get_or_insert(started);
        self.given_up = self.given_up.saturating_add(1);
        let is_silent = match self.gaps {
            ..SEVERAL => now - since.max(self.last_answer) > span,
            _ => (now - self.last_answer) as f64 > SILENT_GAPS * self.gap,
        };
        if self.expires.is_some() || self.given_up >= SEVERAL && is_silent {
            self.given_up = 0;
            self.expires = Some(now.saturating_add(EXPIRY));
        }
    }

    /// Lifts the pin, and tells whether it held.
    #[inline]
    pub(super) fn lift(&mut self) -> bool {
        self.expires.take().is_some()
    }

    #[inline]
    pub(super) fn holds(&self, now: Nanos, running: usize) -> bool {
        self.expires.is_some_and(|expires| running > 0 || now < expires)
    }

    pub(super) fn expires(&self) -> Nanos {
        self.expires.unwrap_or(NEVER)
    }

    /// Since when calls have gone unanswered, given when the oldest that still runs began.
    pub(super) fn unanswered_since(&self, oldest: Nanos) -> Nanos {
        self.since.unwrap_or(oldest).min(oldest).max(self.last_work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the pin first holds, if a call is given up at every moment after that many answers.
    fn holds_from(answers: Nanos, from: Nanos) -> Option<Nanos> {
        let mut pin = TimeoutPin::default();
        assert!(!(0..answers).any(|answer| pin.answered(answer * 1_000, true)));
        (from..1_000_000).find(|now| {
            pin.given_up(*now, now - 10, *now, 500_000);
            pin.holds(*now, 0)
        })
    }

    #[test]
    fn it_takes_many_of_the_usual_gaps_between_answers_or_else_a_span() {
        assert!(matches!(holds_from(50, 100), Some(72_000..=73_000)));
        assert_eq!(holds_from(0, 100), Some(500_091));
    }
}
