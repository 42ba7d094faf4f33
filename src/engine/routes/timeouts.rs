//! Noticing that a route's callers give up, and that none of them is answered.

use crate::words::Nanos;

/// Fewer timeouts in a row are chance.
const FEWEST: u32 = 8;
/// Successes must have stopped for this many of their usual gaps. Every gap is a fresh chance of a
/// false alarm, so that must be one in many millions.
const SILENT_GAPS: f64 = 24.0;
/// The gaps that their mean covers.
const MEMORY: f64 = 32.0;

#[derive(Debug, Default)]
pub(super) struct Timeouts {
    in_a_row: u32,
    last_answer: Option<Nanos>,
    /// When answers that were no samples were last handed in.
    last_counted: Nanos,
    gap: f64,
    gaps: f64,
}

impl Timeouts {
    #[inline]
    pub(super) fn answered(&mut self, now: Nanos) {
        let gap = self.last_answer.replace(now).map_or(0, |last| now.saturating_sub(last));
        self.gaps = (self.gaps + 1.0).min(MEMORY);
        self.gap += (gap as f64 - self.gap) / self.gaps;
        self.in_a_row = 0;
    }

    pub(super) fn counted_answers(&mut self, now: Nanos) {
        (self.in_a_row, self.last_counted) = (0, now);
    }

    fn silence(&self, now: Nanos) -> Nanos {
        self.last_answer.map_or(0, |last| now.saturating_sub(last.max(self.last_counted)))
    }

    /// Counts a caller that left late, and tells whether that shows the route to have stalled.
    pub(super) fn timed_out(&mut self, now: Nanos) -> bool {
        // A batch gives its counted answers first, though they came among its timeouts.
        self.in_a_row += u32::from(now > self.last_counted);
        let is_silent = self.silence(now) as f64 > SILENT_GAPS * self.gap;
        self.in_a_row >= FEWEST && is_silent && std::mem::take(&mut self.in_a_row) > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_between_rare_answers_are_no_stall() {
        let mut timeouts = Timeouts::default();
        (0..50).for_each(|answer| timeouts.answered(answer * 1_000));
        assert!(!(49_000..70_000).any(|now| timeouts.timed_out(now)));
        assert!(timeouts.timed_out(75_000));
    }

    #[test]
    fn nor_are_those_in_a_batch_whose_answers_were_only_counted() {
        let mut timeouts = Timeouts::default();
        (0..50).for_each(|answer| timeouts.answered(answer * 1_000));
        timeouts.counted_answers(200_000);
        assert!(!(100_000..200_000).any(|now| timeouts.timed_out(now)));
        assert!(!timeouts.timed_out(900_000));
    }
}
