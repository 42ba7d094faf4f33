//! Background jobs: their order, their number and their estimated waits.

use std::cmp::Ordering;
use std::collections::VecDeque;

use super::waiting::Waiting;
use crate::class::{ByPriority, Priority};
use crate::engine::{JobRoom, View};
use crate::statistics::ServiceStatistics;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct JobId {
    serial: u64,
    priority: Priority,
}

#[derive(Debug)]
pub(super) struct Schedule {
    waiting_len: usize,
    /// With the time at which each began, earliest first.
    running: VecDeque<(JobId, Nanos)>,
    waiting: ByPriority<Waiting>,
    serial: u64,
    statistics: ServiceStatistics,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            waiting_len: 0,
            running: VecDeque::new(),
            waiting: ByPriority::default(),
            serial: 0,
            // Jobs are few and slow, so each one counts at once.
            statistics: ServiceStatistics::new(100, 1),
        }
    }
}

impl Schedule {
    #[inline]
    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.waiting_len
    }

    pub(super) fn mean(&self) -> Option<Nanos> {
        self.statistics.mean_nanos()
    }

    fn top_priority(&self) -> Option<Priority> {
        Priority::ALL.into_iter().rev().find(|priority| self.waiting[*priority].len() > 0)
    }

    pub(super) fn push(&mut self, priority: Priority) -> JobId {
        self.serial += 1;
        self.waiting_len += 1;
        self.waiting[priority].insert(self.serial);
        JobId { serial: self.serial, priority }
    }

    /// Jobs leave one slot to direct calls, and against waiters of their own priority take half.
    pub(super) fn has_room(&self, priority: Priority, engine: &View<'_>) -> bool {
        let JobRoom { threshold, waiting, has_slot, is_below_ceiling } = engine.job_room();
        let share = match waiting.map(|waiting| priority.cmp(&waiting)) {
            None | Some(Ordering::Greater) => threshold.saturating_sub(1).max(1),
            Some(Ordering::Equal) => threshold / 2,
            Some(Ordering::Less) => 0,
        };
        let has_room = self.running() < share && has_slot && is_below_ceiling;
        self.running() < engine.config().max_workers && (has_room || engine.config().shadow)
    }

    #[inline]
    pub(super) fn start_next(&mut self, engine: &View<'_>) -> Option<JobId> {
        let priority =
            (self.waiting_len > 0).then(|| self.top_priority())?.filter(|top| self.has_room(*top, engine))?;
        let job = JobId { serial: self.waiting[priority].first()?, priority };
        self.waiting[priority].remove(job.serial);
        self.waiting_len -= 1;
        self.running.push_back((job, engine.now()));
        Some(job)
    }

    /// Removes a job, waiting or running, and tells whether it ran. A completed one is timed.
    pub(super) fn end(&mut self, now: Nanos, job: JobId, completed: bool) -> bool {
        if self.waiting[job.priority].remove(job.serial) {
            self.waiting_len -= 1;
            return false;
        }
        let index = self.running.iter().position(|(running, _)| *running == job);
        let ended = index.and_then(|index| self.running.remove(index));
        if let Some((_, began)) = ended.filter(|_| completed) {
            self.statistics.record(now - began);
        }
        ended.is_some()
    }

    /// 1 for the job that starts next.
    pub(super) fn position(&self, job: JobId) -> Option<usize> {
        let above = Priority::ALL.into_iter().filter(|priority| *priority > job.priority);
        Some(
            above.map(|priority| self.waiting[priority].len()).sum::<usize>()
                + self.waiting[job.priority].position(job.serial)?,
        )
    }

    /// When the job at `position` will start, if the workers now busy go on taking jobs in turn.
    pub(super) fn estimate(&self, now: Nanos, position: usize) -> Option<Nanos> {
        let mean = self.mean()?;
        let workers = self.running.len().max(1);
        let ahead = position.saturating_sub(1);
        let age = self.running.get(ahead % workers).map_or(0, |(_, began)| now.saturating_sub(*began));
        // A job that has outlived the mean is not about to end: it is one of the long ones.
        let remaining = if age <= mean { mean - age } else { (age - mean).min(mean) };
        Some(mean.saturating_mul((ahead / workers) as Nanos).saturating_add(remaining))
    }
}
