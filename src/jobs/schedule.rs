//! Background jobs: their order, their number and their estimated waits.

use std::cmp::Ordering;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;

use super::id::{JobOptions, Lender};
use super::loans::Loans;
use super::waiting::Waiting;
use crate::engine::{Engine, JobId, JobRoom, JobTurn, Slot};
use crate::mechanisms::ServiceStatistics;
use crate::types::{ByPriority, Nanos, Outcome, Priority};

#[derive(Debug)]
pub(super) struct Schedule {
    waiting_len: usize,
    /// With the time at which each began, earliest first.
    running: VecDeque<(JobId, Nanos)>,
    waiting: ByPriority<Waiting>,
    /// Each waiting job either needs room in a store, or is free of that.
    stores: HashMap<JobId, Arc<AtomicBool>>,
    storeless: BTreeSet<JobId>,
    /// The waiting jobs that no limit is known to keep out.
    untried: BTreeSet<JobId>,
    /// The slots of the running jobs that stand for requests.
    requests: HashMap<JobId, Slot>,
    loans: Loans,
    serial: u64,
    statistics: ServiceStatistics,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            waiting_len: 0,
            running: VecDeque::new(),
            waiting: ByPriority::default(),
            stores: HashMap::default(),
            storeless: BTreeSet::new(),
            untried: BTreeSet::new(),
            requests: HashMap::default(),
            loans: Loans::default(),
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

    /// The running jobs that have a slot of their own.
    #[inline]
    pub(super) fn slots(&self) -> usize {
        self.running.len() - self.loans.slots()
    }

    /// The running jobs that have a slot of their own, and that no route counts.
    #[inline]
    pub(super) fn slots_beside_routes(&self) -> usize {
        self.slots().saturating_sub(self.requests.len())
    }

    pub(super) fn slot(&self, job: JobId) -> Option<Slot> {
        self.requests.get(&job).copied()
    }

    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.waiting_len
    }

    pub(super) fn mean(&self) -> Option<Nanos> {
        self.statistics.mean_nanos()
    }

    pub(super) fn push(&mut self, terms: JobOptions, engine: &mut Engine) -> JobId {
        self.serial += 1;
        self.waiting_len += 1;
        let job = JobId { serial: self.serial, priority: terms.priority };
        self.waiting[job.priority].insert(job.serial);
        self.untried.insert(job);
        if let Some((call, key)) = &terms.request {
            engine.jobs().accept(job, call, *key);
        }
        match terms.store_is_full {
            Some(is_full) => drop(self.stores.insert(job, is_full)),
            None => drop(self.storeless.insert(job)),
        }
        job
    }

    /// Offers a holder's slot to a job, if that waits. Gives the holder's name as a lender.
    pub(super) fn lend(&mut self, lender: Option<Lender>, job: JobId) -> Option<Lender> {
        self.position(job).map(|_| self.loans.offer(lender, job))
    }

    pub(super) fn loans(&mut self) -> &mut Loans {
        &mut self.loans
    }

    fn has_worker(&self, engine: &Engine) -> bool {
        self.running() - self.loans.workers() < engine.config().max_workers
    }

    /// The first job that has room for its result, and that no limit is known to keep out.
    fn first(&mut self, engine: &mut Engine) -> Option<JobId> {
        self.untried.extend(std::iter::from_fn(|| engine.jobs().next_unblocked()));
        let has_store = |job: &JobId| {
            engine.is_draining() || !self.stores.get(job).is_some_and(|is_full| is_full.load(Relaxed))
        };
        self.untried
            .first()
            .copied()
            .into_iter()
            .filter(has_store)
            .chain(self.storeless.first().copied())
            .min()
    }

    /// Tells whether the job was waiting.
    fn unqueue(&mut self, job: JobId) -> bool {
        let was_waiting = self.waiting[job.priority].remove(job.serial);
        self.waiting_len -= usize::from(was_waiting);
        self.stores.remove(&job);
        self.storeless.remove(&job);
        self.untried.remove(&job);
        was_waiting
    }

    /// Jobs leave one slot to direct calls, and against waiters of their own priority take half.
    pub(super) fn has_room(&self, priority: Priority, engine: &mut Engine) -> bool {
        let JobRoom { threshold, waiting, has_slot } = engine.jobs().room();
        let share = match waiting.map(|waiting| priority.cmp(&waiting)) {
            None | Some(Ordering::Greater) => threshold.saturating_sub(1).max(1),
            Some(Ordering::Equal) => threshold / 2,
            Some(Ordering::Less) => 0,
        };
        let has_room = self.slots() < share && has_slot;
        self.has_worker(engine) && (has_room || engine.config().shadow)
    }

    /// Gives the next job its turn, if there is room for one, and tells whether it has started.
    #[inline]
    pub(super) fn start_next(&mut self, engine: &mut Engine) -> Option<(JobId, bool)> {
        if self.waiting_len == 0 {
            return None;
        }
        let first = self.has_worker(engine).then(|| self.first(engine)).flatten();
        let in_turn = first.filter(|job| self.has_room(job.priority, engine));
        if let Some(job) = in_turn {
            self.loans.withdraw(job);
        }
        let job = in_turn.or_else(|| self.loans.take(self.has_worker(engine)))?;
        match engine.jobs().start(job) {
            JobTurn::Unlimited => {}
            JobTurn::Admitted(slot) => drop(self.requests.insert(job, slot)),
            JobTurn::Waits => {
                self.untried.remove(&job);
                return Some((job, false));
            }
        }
        self.unqueue(job);
        self.running.push_back((job, engine.now()));
        Some((job, true))
    }

    /// Removes a job, waiting or running, and tells whether it ran. A completed one is timed.
    pub(super) fn end(&mut self, job: JobId, completed: bool, engine: &mut Engine) -> bool {
        engine.jobs().withdraw(job);
        if let Some(slot) = self.requests.remove(&job) {
            // A job has no caller who could have given up.
            let outcome = if completed { Outcome::Success } else { Outcome::Failure };
            engine.finish(&slot, &outcome.into());
        }
        self.loans.withdraw(job);
        self.loans.recall(Lender::job(job.serial));
        if self.unqueue(job) {
            return false;
        }
        let index = self.running.iter().position(|(running, _)| *running == job);
        let ended = index.and_then(|index| self.running.remove(index));
        if let Some((_, began)) = ended.filter(|_| completed) {
            self.statistics.record(engine.now() - began);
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
