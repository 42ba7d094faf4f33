//! Refusals by how near a limit something is: the process's memory, or a signal of the user's own.
//!
//! A *level* is 1 at the limit. Each priority has a mark below that, from which its calls are refused at once.

use std::collections::BTreeMap;

use crate::words::{Nanos, Priority, Reason, SECOND};

const MARKS: [f64; Priority::ALL.len()] = [0.8, 0.9, 0.95, 1.0];
/// Each priority gets this much more room above the memory that stays with nothing in flight.
const ABOVE_IDLE: f64 = 0.02;
/// A level that is not renewed counts for this long.
const EXPIRY: Nanos = 10 * SECOND;
const MOST_SIGNALS: usize = 16;
/// The readings that the means cover, and the variation of the calls in flight that the slope does.
const READINGS: f64 = 50.0;
const VARIATION: f64 = 2_000.0;
/// The spare room that each reading forgets, so that calls which take next to no memory leave none.
const FORGOTTEN: f64 = 1e-5;

#[derive(Debug, Default)]
pub(crate) struct Signals {
    memory: Option<Memory>,
    /// Each with when it was given.
    own: BTreeMap<&'static str, (f64, Nanos)>,
}

#[derive(Clone, Copy, Debug)]
struct Point {
    level: f64,
    /// The calls that this level has room for. An allocator may keep the memory of those that have ended.
    calls: f64,
}

/// A call takes its memory only after it has been let in, so what each takes is fitted by least squares.
#[derive(Debug)]
struct Memory {
    latest: Point,
    read_at: Nanos,
    mean: Point,
    products: f64,
    squares: f64,
    /// What was left when no call last ran. Refusing calls would not free it.
    idle: f64,
}

impl Memory {
    fn each(&self) -> f64 {
        (self.products / (self.squares + 1.0)).max(f64::EPSILON)
    }

    fn read(&mut self, now: Nanos, level: f64, running: f64) {
        // A fall has given spare room back, and a rise shows that it was not there.
        let lost_room = ((self.latest.level - level).abs() + FORGOTTEN) / self.each();
        let point = Point { level, calls: running.max(self.latest.calls - lost_room) };
        let (level, calls) = (point.level - self.mean.level, point.calls - self.mean.calls);
        let kept = 1.0 - (calls * calls / VARIATION).min(0.5);
        (self.products, self.squares) =
            (kept * self.products + level * calls, kept * self.squares + calls * calls);
        self.mean =
            Point { level: self.mean.level + level / READINGS, calls: self.mean.calls + calls / READINGS };
        self.idle = if running == 0.0 { point.level } else { self.idle.min(point.level) };
        (self.latest, self.read_at) = (point, now);
    }

    /// Whether the level would pass a priority's mark with this many calls.
    fn bars(&self, calls: f64, priority: Priority) -> bool {
        let from = |point: Point| point.level + self.each() * (calls - point.calls);
        let above_idle = self.idle + ABOVE_IDLE * (priority as usize + 1) as f64;
        let mark = if self.idle < 1.0 { above_idle.clamp(MARKS[priority as usize], 1.0) } else { above_idle };
        from(self.latest).max(from(self.mean)).max(self.latest.level) > mark
    }
}

impl Signals {
    /// `None` stops watching memory.
    #[cfg_attr(not(feature = "memory"), allow(dead_code))]
    pub(crate) fn read_memory(&mut self, now: Nanos, level: Option<f64>, running: usize) {
        let Some(level) = level else { return self.memory = None };
        let point = Point { level, calls: running as f64 };
        let new = Memory { latest: point, read_at: now, mean: point, products: 0.0, squares: 0.0, idle: 0.0 };
        self.memory.get_or_insert(new).read(now, level, point.calls);
    }

    pub(crate) fn report(&mut self, now: Nanos, name: &'static str, level: f64) -> bool {
        self.own.retain(|_, (_, at)| now - *at < EXPIRY);
        let fits = level.is_finite() && (self.own.len() < MOST_SIGNALS || self.own.contains_key(name));
        self.own.extend(fits.then_some((name, (level, now))));
        fits
    }

    /// The levels that count, by name.
    pub(crate) fn levels(&self, now: Nanos) -> impl Iterator<Item = (&'static str, f64)> {
        let memory = self.memory.as_ref().map(|memory| ("memory", memory.latest.level));
        memory.into_iter().chain(self.own_levels(now))
    }

    /// Why a call would be refused that makes this many calls in flight.
    pub(crate) fn bar(&self, now: Nanos, calls: usize, priority: Priority) -> Option<Reason> {
        let is_short = |memory: &Memory| {
            calls > 1 && now - memory.read_at < EXPIRY && memory.bars(calls as f64, priority)
        };
        if self.memory.as_ref().is_some_and(is_short) {
            return Some(Reason::Memory);
        }
        self.own_levels(now).any(|(_, level)| level >= MARKS[priority as usize]).then_some(Reason::Signal)
    }

    fn own_levels(&self, now: Nanos) -> impl Iterator<Item = (&'static str, f64)> {
        self.own
            .iter()
            .filter(move |(_, (_, at))| now - at < EXPIRY)
            .map(|(name, (level, _))| (*name, *level))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most calls that each priority may have in flight.
    fn room(signals: &Signals) -> [usize; 4] {
        Priority::ALL
            .map(|priority| (1..1_000).take_while(|calls| signals.bar(0, *calls, priority).is_none()).count())
    }

    #[test]
    fn calls_are_refused_before_they_take_their_memory_and_the_lowest_first() {
        let mut signals = Signals::default();
        (0..200).for_each(|reading| {
            signals.read_memory(0, Some(0.105 + 0.04 * (reading % 3) as f64), reading % 3)
        });
        assert_eq!(room(&signals), [17, 19, 21, 22]);
    }

    #[test]
    fn memory_that_the_allocator_keeps_has_room_for_as_many_calls_as_before_and_no_more() {
        let mut signals = Signals::default();
        (0..=20).for_each(|calls| signals.read_memory(0, Some(0.02 + 0.04 * calls as f64), calls));
        (0..2_000).for_each(|reading| signals.read_memory(0, Some(0.82), 1 + reading % 20));
        assert!((21..=22).contains(&room(&signals)[1]), "{:?}", room(&signals));
    }

    #[test]
    fn a_crowd_of_light_calls_leaves_no_room_for_heavy_ones() {
        let mut signals = Signals::default();
        signals.read_memory(0, Some(0.02), 30);
        (0..500).for_each(|_| signals.read_memory(0, Some(0.02), 0));
        (0..=12).for_each(|calls| signals.read_memory(0, Some(0.02 + 0.04 * calls as f64), calls));
        assert!(room(&signals)[1] < 60, "{:?}", room(&signals));
    }

    #[test]
    fn memory_that_stays_high_with_nothing_in_flight_shuts_nothing() {
        for level in [0.93, 1.4] {
            let mut signals = Signals::default();
            signals.read_memory(0, Some(level), 50);
            assert_eq!(room(&signals)[1], 1);
            (0..500).for_each(|reading| signals.read_memory(0, Some(level), reading % 2));
            assert_eq!(room(&signals), [999; 4]);
        }
    }
}
