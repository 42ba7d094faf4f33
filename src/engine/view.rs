//! Questions that change nothing.

use super::queue::Pace;
use super::{Engine, JobId};
use crate::config::IssConfig;
use crate::load_report::LoadReport;
use crate::snapshot::{Levels, Snapshot};
use crate::time::{NEVER, Nanos, SECOND, nanos};

/// Unless it is set, the longest wait is a second, or this many mean service times.
const PATIENCE: Nanos = 8;

impl Engine {
    pub(crate) fn config(&self) -> &IssConfig {
        &self.config
    }

    #[inline]
    pub(crate) fn levels(&self) -> Levels {
        Levels {
            threshold: self.threshold.get(),
            in_flight: self.slots_taken(),
            waiting: self.queue.len(),
            pressure: self.calls_press() || self.log_presses(),
            written_off: self.calls.written_off(),
            jobs_running: self.jobs.running(),
            jobs_waiting: self.jobs.waiting(),
        }
    }

    pub(crate) fn load_report(&self) -> LoadReport {
        LoadReport { levels: self.levels(), service_time: self.service_time.estimate() }
    }

    /// Without the groups, which the runtime keeps.
    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            levels: self.levels(),
            threshold_reason: self.threshold.cause().as_str(),
            service_time: self.service_time.mean_nanos(),
            time_since_arrival: self.time_since_arrival.mean_nanos(),
            job_time: self.jobs.mean(),
            tally: self.tally.clone(),
            shadow_rejected: self.shadow_rejected,
            groups: Vec::new(),
        }
    }

    /// How many calls have ever been admitted.
    pub(crate) fn admitted(&self) -> u64 {
        self.sequence
    }

    #[inline]
    pub(crate) fn has_calls(&self) -> bool {
        self.calls.cursors() > 0
    }

    /// Whether time alone may yet bring pressure.
    pub(crate) fn levels_may_drift(&self) -> bool {
        !self.calls_press() && self.calls.next_change(self.now) != NEVER
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining
    }

    #[inline]
    pub(crate) fn is_drained(&self) -> bool {
        self.draining && self.running() + self.queue.len() + self.jobs.waiting() == 0
    }

    /// The position of the newest event.
    #[inline]
    pub(crate) fn log_position(&self) -> u64 {
        self.log.as_ref().map_or(0, |log| log.position())
    }

    /// A waiting job's position, and its estimated wait.
    pub(crate) fn job_position(&self, job: JobId) -> Option<(usize, Option<Nanos>)> {
        self.jobs.position(job).map(|position| (position, self.jobs.estimate(self.now, position)))
    }

    /// When time alone may next bring pressure, or let a waiter in.
    pub(crate) fn next_change(&self) -> Nanos {
        let pause_ends = self.pause.blocks(self.now, self.slots_taken()).unwrap_or(NEVER);
        self.calls.next_change(self.now).min(pause_ends)
    }

    /// Calls and jobs that count against the threshold.
    #[inline]
    pub(super) fn slots_taken(&self) -> usize {
        let kept = if self.threshold.is_fixed() { self.calls.written_off() } else { 0 };
        self.calls.cursors() + kept + self.jobs.running()
    }

    /// Calls and jobs that count against the ceiling.
    #[inline]
    pub(super) fn running(&self) -> usize {
        self.calls.cursors() + self.calls.written_off() + self.jobs.running()
    }

    #[inline]
    pub(super) fn has_slot(&self) -> bool {
        let threshold = self.threshold.get();
        // A threshold that falls under long jobs must not shut out direct calls until those end.
        self.slots_taken() < threshold
            || self.jobs.running() > 1
                && !self.threshold.is_fixed()
                && self.calls.cursors() < threshold.div_ceil(2)
    }

    #[inline]
    pub(super) fn calls_press(&self) -> bool {
        self.calls.under_pressure(self.now, !self.has_slot())
    }

    #[inline]
    pub(super) fn log_presses(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.under_pressure())
    }

    #[inline]
    pub(super) fn max_wait(&self) -> Nanos {
        let measured = || self.service_time.mean_nanos().unwrap_or(0).saturating_mul(PATIENCE).max(SECOND);
        self.config.max_wait.map_or_else(measured, nanos)
    }

    /// A usual service time, without any queue if that is known.
    #[inline]
    pub(super) fn usual_latency(&self) -> Option<Nanos> {
        self.threshold.baseline().or_else(|| self.service_time.estimate())
    }

    pub(super) fn pace(&self) -> Pace {
        Pace {
            latency: self.usual_latency().filter(|_| !self.config.strict_fifo),
            max_wait: self.max_wait(),
            threshold: self.threshold.get(),
            spread: self.threshold.spread(),
        }
    }
}
