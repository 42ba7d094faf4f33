//! Noticing handlers that compute without awaiting.
//!
//! Their backlog sits in tokio's run queue, where no limiter sees it. Yielding once after admission
//! turns it into calls in flight, so the layer yields while calls are slow to give the thread back.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::Context;

use crate::types::{MILLISECOND, Nanos};

/// A call that holds its thread for longer than this adds to the credit, and any other takes from it.
const SLOW: Nanos = 20_000;
/// The most that one call adds, so that a thread which was only preempted starts nothing.
const MOST_PER_CALL: Nanos = 2 * MILLISECOND;
const YIELD_ABOVE: Nanos = 6 * MOST_PER_CALL;
const MOST_CREDIT: Nanos = 4 * YIELD_ABOVE;
/// About this many calls make up the moving mean.
const MEAN_OF: Nanos = 32;

/// Has the task polled again after the others that are ready. The caller returns `Pending`.
pub(crate) fn yield_once(cx: &mut Context<'_>) {
    // Unlike waking itself, this lets tokio read its sockets first. Only that shows the backlog.
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}

/// Times a sampled call until its first poll has returned.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stopwatch {
    /// How long the call has held its thread: in all, and before its latest step.
    held: u32,
    held_before: u32,
    /// Whether the call has yet to give the thread back before its first poll.
    pub(super) owes_yield: bool,
}

impl Stopwatch {
    pub(super) fn add_step(&mut self, span: Nanos) {
        self.held_before = self.held;
        self.held = self.held.saturating_add(span.try_into().unwrap_or(u32::MAX));
    }
}

/// What one thread's sampled calls have shown.
#[derive(Debug, Default)]
pub(super) struct CpuWatch {
    calls: AtomicU64,
    credit: AtomicU64,
    /// A moving mean of how long calls hold their threads, kept while there is credit.
    mean_held: AtomicU64,
    /// Whether the last slow call spent most of that in `Service::call`, and not in its first poll.
    computes_in_call: AtomicBool,
}

impl CpuWatch {
    #[inline]
    pub(super) fn asks_for_yield(&self) -> bool {
        self.credit.load(Relaxed) > YIELD_ABOVE
    }

    #[inline]
    pub(super) fn computes_in_call(&self) -> bool {
        self.computes_in_call.load(Relaxed)
    }

    /// How long recent calls have held their threads. Zero unless that has been a sustained run.
    #[inline]
    pub(super) fn computes_for(&self) -> Nanos {
        if self.asks_for_yield() { self.mean_held.load(Relaxed) } else { 0 }
    }

    /// A stopwatch, if the next call is to be timed: one in 32 is, and every call while there is credit.
    #[inline]
    pub(super) fn sample(&self) -> Option<Stopwatch> {
        (self.draw() || self.credit.load(Relaxed) > 0).then(Stopwatch::default)
    }

    #[inline]
    fn draw(&self) -> bool {
        // Steps by the golden ratio, so that no regular pattern of routes hides between the samples.
        let phase = self.calls.load(Relaxed).wrapping_add(0x9E37_79B9_7F4A_7C15);
        self.calls.store(phase, Relaxed);
        phase >> 59 == 0
    }

    /// Takes in a call whose latest step was its first poll.
    pub(super) fn observe(&self, stopwatch: Stopwatch) {
        let (in_call, held) = (Nanos::from(stopwatch.held_before), Nanos::from(stopwatch.held));
        if held > SLOW {
            self.computes_in_call.store(in_call > held / 2, Relaxed);
        }
        let before = self.credit.load(Relaxed);
        let after = (before + held.min(MOST_PER_CALL)).saturating_sub(SLOW).min(MOST_CREDIT);
        // Two threads can lose each other's sample, which only delays the verdict by one call.
        if after != before {
            self.credit.store(after, Relaxed);
        }
        if after > 0 {
            let mean = self.mean_held.load(Relaxed);
            self.mean_held.store(mean - mean / MEAN_OF + held / MEAN_OF, Relaxed);
        }
    }
}
