//! Refusals for memory, by its level and its trend. A *level* is 1 at the limit.
//!
//! Refusing calls helps only while calls make memory rise. So they are refused while it rises past a
//! mark, and admitted again once it has stopped. If it then rises again, the calls are the cause, and
//! they are held short of the limit itself.

use crate::types::{MILLISECOND, Nanos, SECOND};

/// A smaller rise is noise, as is a return from a dip no deeper than the next.
const NOISE: f64 = 0.005;
const DIP: f64 = 0.02;
/// Memory has stopped rising after this long.
const QUIET: Nanos = 250 * MILLISECOND;
/// A rise this soon after refusals is the calls' doing. At the brink, one call goes in this often.
const SOON: Nanos = SECOND;
/// Calls take their memory after they are let in, so this many more steps are foreseen: at a mark, and at the limit.
const STEPS_TO_MARK: f64 = 2.0;
const STEPS_TO_LIMIT: f64 = 3.0;
/// Fewer further calls than this say nothing of what each takes.
const SEVERAL: usize = 8;
/// What each call takes is remembered this long after memory stops rising.
const BOOKED_FOR: Nanos = 30 * SECOND;
/// The share of a larger step that each rise keeps.
const KEPT: f64 = 0.75;
/// A trial needs room for twice the last rise, or this much, since that rise may have been no call's doing.
const TRIAL_ROOM: f64 = 0.08;

/// The calls that run, and those that have ever begun.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) running: usize,
    pub(crate) begun: u64,
}

#[derive(Debug, Default)]
pub(super) struct Memory {
    pub(super) level: f64,
    pub(super) read_at: Nanos,
    /// The calls that had begun by then, and the share of the latest rise for each that had just begun.
    begun: u64,
    each: f64,
    /// The level and the calls when it began to rise, and the most that it has risen since for each further call.
    base: (f64, usize),
    per_call: f64,
    /// The level from which a rise counts.
    peak: f64,
    /// The latest rise in one reading, and the largest of the recent ones.
    rise: f64,
    step: f64,
    rises_until: Nanos,
    /// Until when a rise would follow refusals, and whether one has.
    watched_until: Nanos,
    has_relapsed: bool,
    /// The calls that ran at the last rise, whose memory the allocator may have kept for as many others.
    /// It is halved when memory rises again with no more calls than that.
    room: usize,
    /// The most calls that have run at once since the last trial, and in the span before that.
    most_running: [usize; 2],
    /// Whether one more than that may run, since memory has held still.
    is_probing: bool,
    /// When one call last got a trial, and how many had begun by then.
    trial: (Nanos, u64),
    /// A limit that the process has been above from the start must not shut it.
    has_been_below: bool,
}

impl Memory {
    pub(super) fn new(level: f64) -> Self {
        Self { level, peak: level, ..Self::default() }
    }

    /// `load` has the most calls that have run since the last reading. From `mark` on, most calls are refused.
    pub(super) fn read(&mut self, now: Nanos, level: f64, load: Load, mark: f64) {
        self.most_running[0] = self.most_running[0].max(load.running);
        if level > self.peak + NOISE {
            self.rose(now, level);
            self.each = self.rise / load.begun.saturating_sub(self.begun).max(1) as f64;
        }
        self.peak = self.peak.min(level + DIP);
        self.level = level;
        self.read_at = now;
        self.begun = load.begun;
        self.has_been_below |= level < 1.0;
        if level < mark / 2.0 {
            self.has_relapsed = false;
            self.watched_until = 0;
        } else if self.rises_past(mark) {
            self.watched_until = now + SOON;
        }
        if now - self.trial.0 >= SOON {
            let has_held_still = load.begun > self.trial.1 && self.rises_until <= self.trial.0;
            // More calls than before have taken no more memory, so the last step says less.
            if has_held_still && (self.room == 0 || self.most_running[0] > self.room) {
                self.step = NOISE.max(self.step / 2.0);
                self.room += usize::from(self.is_probing);
            }
            self.is_probing = has_held_still && self.room > 0 && self.has_room_for_a_trial();
            self.trial = (now, load.begun);
            self.most_running = [0, self.most_running[0]];
        }
    }

    fn rose(&mut self, now: Nanos, level: f64) {
        let (is_anew, running) = (now >= self.rises_until, self.most_running[0].max(self.most_running[1]));
        self.rise = level - self.level.min(self.peak);
        let is_fresh = if self.per_call > 0.0 { now >= self.rises_until + BOOKED_FOR } else { is_anew };
        if is_fresh || self.level < self.base.0 {
            self.base = (self.level, running.saturating_sub(1));
            self.per_call = 0.0;
        }
        let further = running.saturating_sub(self.base.1);
        if further >= SEVERAL {
            self.per_call = self.per_call.max((level - self.base.0) / further as f64);
        }
        if self.is_at_brink() {
            self.step = self.step.max(self.rise);
            if self.room > 0 && running > self.room {
                self.room = running;
            } else if is_anew {
                self.room /= 2;
                self.most_running = [0; 2];
            }
        } else {
            self.has_relapsed |= is_anew && now < self.watched_until;
            self.step = if is_anew { self.rise } else { self.rise.max(KEPT * self.step) };
            self.room = running;
        }
        self.peak = level;
        self.is_probing = false;
        self.rises_until = now + QUIET;
    }

    fn rises_past(&self, mark: f64) -> bool {
        self.read_at < self.rises_until && self.level + (STEPS_TO_MARK * self.step).min(self.level) >= mark
    }

    fn is_at_brink(&self) -> bool {
        self.has_relapsed && self.level + STEPS_TO_LIMIT * self.step >= 1.0
    }

    fn has_room_for_a_trial(&self) -> bool {
        self.level + (2.0 * self.rise).min(TRIAL_ROOM) < 1.0
    }

    /// Whether so many calls have begun since the last reading that they could pass the limit by themselves.
    fn is_clump(&self, load: Load) -> bool {
        let unread = load.begun.saturating_sub(self.begun);
        let is_wary = self.has_relapsed || self.read_at < self.rises_until + QUIET;
        is_wary
            && self.read_at < self.watched_until
            && unread > 0
            && self.level + self.each * (unread + 1) as f64 >= 1.0
    }

    /// Whether the running calls would pass the mark, once each has taken what the earlier ones did. A batch
    /// of waiters is let in before the first of them has run.
    fn is_overbooked(&self, load: Load, mark: f64) -> bool {
        self.per_call > 0.0
            && self.read_at < self.rises_until + BOOKED_FOR
            && self.level > mark / 2.0
            && self.base.0 + self.per_call * load.running.saturating_sub(self.base.1) as f64 >= mark
    }

    /// Whether a call is refused whose priority has this mark.
    pub(super) fn bars(&self, load: Load, mark: f64) -> bool {
        // Rises within the noise are not seen one by one, so a leak is stopped short of the limit.
        let limit = if self.has_relapsed { 1.0 - 2.0 * NOISE } else { 1.0 };
        if self.level >= limit {
            return self.has_been_below || load.running > 0 && self.rises_past(mark);
        }
        let is_trial = load.begun == self.trial.1
            && (self.room == 0 || self.rises_until + SOON < self.read_at)
            && self.has_room_for_a_trial();
        let has_room = load.running < self.room + usize::from(self.is_probing);
        self.rises_past(mark)
            || self.is_overbooked(load, mark)
            || self.is_clump(load)
            || self.is_at_brink() && !has_room && !is_trial
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const MARK: f64 = 0.9;

    /// What calls do to the memory, in shares of the limit.
    #[derive(Clone, Copy, Default)]
    struct Calls {
        each_second: f64,
        millis: u64,
        holds: f64,
        leaks: f64,
    }

    /// A process whose memory is read every 10 ms.
    #[derive(Default)]
    struct Process {
        memory: Memory,
        millis: u64,
        base: f64,
        /// With `keeps`, the allocator gives back nothing of what calls have held.
        keeps: bool,
        held: f64,
        running: VecDeque<(u64, f64)>,
        begun: u64,
        peak: f64,
    }

    impl Process {
        /// Gives the calls that were admitted, and those that were refused.
        fn run(&mut self, millis: u64, calls: Calls) -> (usize, usize) {
            let (mut rng, mut counts) = (SmallRng::seed_from_u64(self.millis), (0, 0));
            let mut most = 0;
            for now in self.millis..self.millis + millis {
                self.running.retain(|(ends, _)| *ends > now);
                for _ in 0..10 {
                    let load = Load { running: self.running.len(), begun: self.begun };
                    if !rng.random_bool(calls.each_second / 10_000.0) {
                        continue;
                    } else if self.memory.bars(load, MARK) {
                        counts.1 += 1;
                    } else {
                        counts.0 += 1;
                        self.begun += 1;
                        self.base += calls.leaks;
                        self.running.push_back((now + calls.millis, calls.holds));
                    }
                }
                most = self.running.len().max(most);
                let held = self.running.iter().map(|(_, held)| held).sum::<f64>();
                self.held = if self.keeps { held.max(self.held) } else { held };
                self.peak = self.peak.max(self.base + self.held);
                if now % 10 == 0 {
                    let load = Load { running: std::mem::take(&mut most), begun: self.begun };
                    self.memory.read(now * MILLISECOND, self.base + self.held, load, MARK);
                }
            }
            self.millis += millis;
            counts
        }
    }

    const LIGHT: Calls = Calls { each_second: 500.0, millis: 5, holds: 0.0, leaks: 0.0 };

    #[test]
    fn a_full_cache_beside_a_long_poll_refuses_nothing_once_it_has_stopped_growing() {
        for (steps, gap, settles) in [(1, 10, 520), (10, 10, 520), (100, 10, 520), (10, 400, 6_000)] {
            let mut process = Process { running: [(u64::MAX, 0.0)].into(), ..Process::default() };
            for _ in 0..steps {
                process.base += 0.91 / f64::from(steps);
                process.run(gap, LIGHT);
            }
            process.run(settles, LIGHT);
            assert_eq!(process.run(20_000, LIGHT).1, 0, "in {steps} steps");
        }
    }

    #[test]
    fn a_batch_of_heavy_calls_is_cut_short_though_memory_has_stopped_rising() {
        let mut memory = Memory::new(0.0);
        for reading in 1..200 {
            let running = reading.min(21);
            let load = Load { running, begun: running as u64 };
            memory.read(reading as Nanos * 10 * MILLISECOND, 0.04 * running as f64, load, MARK);
        }
        let bars = |running| memory.bars(Load { running, begun: running as u64 }, MARK);
        assert_eq!([21, 23].map(bars), [false, true]);
    }

    #[test]
    fn an_export_that_has_ended_refuses_nothing() {
        let mut process = Process { base: 0.01, running: [(50, 0.78)].into(), ..Process::default() };
        process.run(51, Calls::default());
        assert_eq!(process.run(1_000, Calls { each_second: 10_000.0, ..LIGHT }).1, 0);
    }

    #[test]
    fn calls_that_leave_memory_behind_never_take_it_past_the_limit_and_go_on_when_it_falls() {
        for (each_second, leaks) in
            [(1_000.0, 1.0 / 128.0), (100.0, 1.0 / 128.0), (10.0, 1.0 / 128.0), (5_000.0, 1e-4)]
        {
            let mut process = Process { base: 0.05, ..Process::default() };
            process.run(60_000, Calls { each_second, millis: 1, leaks, ..LIGHT });
            assert!((0.85..=1.0).contains(&process.peak), "{} at {each_second} a second", process.peak);
            process.base = 0.3;
            process.run(20, LIGHT);
            assert_eq!(process.run(1_000, LIGHT).1, 0);
        }
    }

    #[test]
    fn heavy_calls_stay_under_the_limit_and_use_most_of_it_whether_or_not_the_allocator_keeps_their_memory() {
        for (keeps, start) in
            [false, true].into_iter().flat_map(|keeps| (0..60).map(move |start| (keeps, start)))
        {
            let mut process = Process { base: 0.02, keeps, millis: 1_000 * start, ..Process::default() };
            let (admitted, _) =
                process.run(60_000, Calls { each_second: 60.0, millis: 1_000, holds: 0.04, leaks: 0.0 });
            assert!(
                process.peak < 1.0 && admitted > 60 * 16,
                "{keeps} {start}: {}, {admitted}",
                process.peak
            );
        }
    }
}
