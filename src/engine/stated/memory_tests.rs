//! The memory rule on a simulated process.

use std::collections::VecDeque;

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::memory::{CallCounts, Memory};
use crate::types::MILLISECOND;

const MARK: f64 = 0.9;
/// A call that waits this many milliseconds is lost.
const PATIENCE: u64 = 2_000;

/// What calls do to the memory, in shares of the limit.
#[derive(Clone, Copy, Debug, Default)]
struct Calls {
    each_second: f64,
    millis: u64,
    holds: f64,
    leaks: f64,
}

const LIGHT: Calls = Calls { each_second: 500.0, millis: 5, holds: 0.0, leaks: 0.0 };

#[derive(Clone, Copy)]
struct Running {
    began: u64,
    ends: u64,
    holds: f64,
}

#[derive(Debug, Default)]
struct Tally {
    admitted: usize,
    lost: usize,
}

/// A process whose memory is read every 10 ms.
#[derive(Default)]
struct Process {
    memory: Memory,
    millis: u64,
    base: f64,
    /// With `keeps`, the allocator gives back nothing of what calls have held.
    keeps: bool,
    /// The milliseconds after which a call has its memory.
    lag: u64,
    held: f64,
    running: Vec<Running>,
    waiting: VecDeque<u64>,
    most_running: usize,
    begun: u64,
    peak: f64,
}

impl Process {
    fn with_a_long_poll() -> Self {
        let running = vec![Running { began: 0, ends: u64::MAX, holds: 0.0 }];
        Self { running, begun: 1, ..Self::default() }
    }

    fn load(&self) -> CallCounts {
        CallCounts { running: self.running.len(), begun: self.begun }
    }

    fn run(&mut self, millis: u64, calls: Calls) -> Tally {
        let (mut rng, mut tally) = (SmallRng::seed_from_u64(self.millis), Tally::default());
        for now in self.millis..self.millis + millis {
            self.running.retain(|call| call.ends > now);
            for _ in 0..10 {
                if !rng.random_bool(calls.each_second / 10_000.0) {
                    continue;
                } else if self.memory.bars(self.load(), MARK) {
                    tally.lost += 1;
                } else {
                    self.waiting.push_back(now);
                }
            }
            self.admit(now, calls, &mut tally);
            self.measure(now);
        }
        self.millis += millis;
        tally
    }

    fn admit(&mut self, now: u64, calls: Calls, tally: &mut Tally) {
        while let Some(arrived) = self.waiting.pop_front() {
            let has_room = self.memory.room(self.load()) > 0;
            if now - arrived >= PATIENCE || has_room && self.memory.bars(self.load(), MARK) {
                tally.lost += 1;
            } else if has_room {
                tally.admitted += 1;
                self.begun += 1;
                self.base += calls.leaks;
                self.running.push(Running { began: now, ends: now + calls.millis, holds: calls.holds });
            } else {
                return self.waiting.push_front(arrived);
            }
        }
    }

    fn measure(&mut self, now: u64) {
        self.most_running = self.most_running.max(self.running.len());
        let held =
            self.running.iter().filter(|call| now >= call.began + self.lag).map(|call| call.holds).sum();
        self.held = if self.keeps { self.held.max(held) } else { held };
        self.peak = self.peak.max(self.base + self.held);
        if now.is_multiple_of(10) {
            let load = CallCounts { running: std::mem::take(&mut self.most_running), begun: self.begun };
            self.memory.read(now * MILLISECOND, self.base + self.held, load, MARK);
        }
    }
}

#[test]
fn a_full_cache_beside_a_long_poll_refuses_nothing_once_it_has_stopped_growing() {
    let traffic = [
        Calls::default(),
        Calls { each_second: 5.0, ..LIGHT },
        LIGHT,
        // These pile up while the cache fills.
        Calls { each_second: 100.0, millis: 3_000, ..LIGHT },
    ];
    for (steps, gap) in [(1, 10), (10, 10), (100, 10), (10, 400), (3, 1_000), (40, 300)] {
        for (meanwhile, start) in
            traffic.into_iter().flat_map(|calls| (0..5).map(move |start| (calls, start)))
        {
            let mut process = Process { millis: 1_000 * start, ..Process::with_a_long_poll() };
            process.run(10, Calls::default());
            for _ in 0..steps {
                process.base += 0.91 / f64::from(steps);
                process.run(gap, meanwhile);
            }
            process.run(270, meanwhile);
            let lost = [meanwhile, LIGHT, Calls { millis: 200, ..LIGHT }]
                .map(|calls| process.run(3_000, calls).lost);
            assert_eq!(lost, [0; 3], "{steps} steps, {gap} ms apart, beside {meanwhile:?} from {start}");
        }
    }
}

#[test]
fn a_batch_of_heavy_calls_is_cut_short_though_memory_has_stopped_rising() {
    let mut memory = Memory::new(0.0);
    for reading in 1..200 {
        let running = reading.min(21);
        let load = CallCounts { running: running as usize, begun: running };
        memory.read(reading * 10 * MILLISECOND, 0.04 * running as f64, load, MARK);
    }
    assert_eq!(memory.room(CallCounts { running: 21, begun: 21 }), 1);
}

#[test]
fn an_export_that_has_ended_refuses_nothing() {
    let running = vec![Running { began: 0, ends: 50, holds: 0.78 }];
    let mut process = Process { base: 0.01, running, begun: 1, lag: 20, ..Process::default() };
    process.run(51, Calls::default());
    assert_eq!(process.run(1_000, Calls { each_second: 10_000.0, ..LIGHT }).lost, 0);
    assert_eq!((process.waiting.len(), process.memory.room(process.load())), (0, usize::MAX));
}

#[test]
fn calls_that_leave_memory_behind_never_take_it_past_the_limit_and_go_on_when_it_falls() {
    for (each_second, leaks) in
        [(1_000.0, 1.0 / 128.0), (100.0, 1.0 / 128.0), (10.0, 1.0 / 128.0), (5_000.0, 1e-4), (20.0, 0.04)]
    {
        let mut process = Process { base: 0.05, ..Process::default() };
        process.run(60_000, Calls { each_second, millis: 1, leaks, ..LIGHT });
        assert!((0.85..=1.0).contains(&process.peak), "{} at {each_second} a second", process.peak);
        process.base = 0.3;
        process.run(20, LIGHT);
        assert_eq!(process.run(1_000, LIGHT).lost, 0);
    }
}

#[test]
fn heavy_calls_stay_under_the_limit_and_use_most_of_it_whether_or_not_the_allocator_keeps_their_memory() {
    // Each with the calls a second that must be served. At most 24 fit, or 12 beside the larger base.
    let cases = [
        (false, 0, 0.02, 16),
        (true, 0, 0.02, 16),
        (false, 15, 0.02, 16),
        (true, 15, 0.5, 8),
        (false, 0, 0.5, 7),
    ];
    for (keeps, lag, base, least) in cases {
        for start in 0..60 {
            let mut process = Process { base, keeps, lag, millis: 1_000 * start, ..Process::default() };
            let tally =
                process.run(60_000, Calls { each_second: 60.0, millis: 1_000, holds: 0.04, leaks: 0.0 });
            assert!(
                process.peak < 1.0 && tally.admitted > 60 * least,
                "{keeps}, {lag}, {base}, {start}: {}, {tally:?}",
                process.peak
            );
        }
    }
}
