//! What memory allows, by its level and its trend. A *level* is 1 at the limit.
//!
//! Calls are refused only while memory rises past a mark, or stands at the limit. Once it has stopped
//! rising they come back by slow start, so that they cannot take it past the limit between two readings.

use super::slow_start::SlowStart;
use crate::types::{MILLISECOND, Nanos, SECOND};

/// A smaller rise is noise, as is a return from a dip no deeper than the next.
const NOISE: f64 = 0.005;
const DIP: f64 = 0.02;
/// How far the highest recent level falls at each reading.
const FADING: f64 = 0.0002;
/// Rises within the noise are not seen one by one, so a leak is stopped short of the limit.
const FULL: f64 = 1.0 - 2.0 * NOISE;
/// Memory has stopped rising after this long.
const QUIET: Nanos = 250 * MILLISECOND;
/// Calls take their memory after they are let in, so this many more steps of a rise are foreseen.
const STEPS_FORESEEN: f64 = 2.0;
/// A shorter spell under half the mark may be a dip between two batches of heavy calls.
const LONGEST_DIP: Nanos = SECOND;

/// The calls that run, and those that have ever begun.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallCounts {
    pub(crate) running: usize,
    pub(crate) begun: u64,
}

#[derive(Debug, Default)]
pub(super) struct Memory {
    pub(super) level: f64,
    pub(super) read_at: Nanos,
    /// The level from which a rise counts.
    peak: f64,
    /// The highest recent level. Between two of its calls, the same load reads lower.
    top: f64,
    /// The latest rise: its lowest level, its last step, and when it will count as over.
    foot: f64,
    step: f64,
    rises_until: Nanos,
    was_high_at: Nanos,
    /// Calls can hold memory while they run, and can leave it behind. Each has its slow start.
    running: SlowStart,
    begun: SlowStart,
    /// A limit that the process has been above from the start must not shut it.
    has_been_below: bool,
}

impl Memory {
    pub(super) fn new(level: f64) -> Self {
        Self { level, peak: level, ..Self::default() }
    }

    /// `load` has the most calls that have run since the last reading. From `mark` on, most calls are refused.
    pub(super) fn read(&mut self, now: Nanos, level: f64, load: CallCounts, mark: f64) {
        self.top = level.max(self.top - FADING);
        self.running.count(now, load.running as u64);
        self.begun.count(now, load.begun);
        if level > self.peak + NOISE {
            self.rose(now, level, mark);
        }
        if level >= mark / 2.0 {
            self.was_high_at = now;
        } else {
            self.begun.end();
            if now - self.was_high_at >= LONGEST_DIP {
                self.running.end();
            }
        }
        self.running.advance(now, FULL - self.top, now < self.rises_until);
        self.begun.advance(now, FULL - level, now < self.rises_until);
        self.peak = self.peak.min(level + DIP);
        self.level = level;
        self.read_at = now;
        self.has_been_below |= level < FULL;
    }

    fn rose(&mut self, now: Nanos, level: f64, mark: f64) {
        let from = self.level.min(self.peak);
        if now >= self.rises_until {
            self.foot = from;
            self.running.rise_begins();
            self.begun.rise_begins();
        }
        self.foot = self.foot.min(from);
        self.step = level - from;
        self.peak = level;
        self.rises_until = now + QUIET;
        if self.has_been_below && level + (level - self.foot) >= mark {
            self.running.begin();
            self.begun.begin();
        }
        self.running.narrow(self.top - self.foot, FULL - self.top, true);
        // What further calls at once have taken, they may give back.
        self.begun.narrow(level - self.foot, FULL - level, !self.running.has_grown());
    }

    /// Whether a call is refused whose priority has this mark.
    pub(super) fn bars(&self, load: CallCounts, mark: f64) -> bool {
        let foreseen = self.level + (STEPS_FORESEEN * self.step).min(self.level);
        let rises_past_mark = self.read_at < self.rises_until && foreseen >= mark;
        if self.level >= FULL {
            return self.has_been_below || load.running > 0 && rises_past_mark;
        }
        rises_past_mark || self.begun.has_stopped()
    }

    /// The further calls that may begin now. Any more wait.
    pub(super) fn room(&self, load: CallCounts) -> usize {
        self.running.room(load.running as u64).min(self.begun.room(load.begun))
    }
}
