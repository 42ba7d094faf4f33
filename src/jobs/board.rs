//! The jobs under the layer's lock: who starts next, and the wakers of those that wait.

use std::task::{Poll, Waker};

use foldhash::HashMap;

use super::id::{JobOptions, Lender};
use super::schedule::Schedule;
use crate::engine::{Engine, JobId, Slot};
use crate::types::{Nanos, Reason, Rejection};

/// What holds back a job's task until the job's turn.
#[derive(Debug)]
enum Gate {
    Closed(Option<Waker>),
    Open,
}

#[derive(Debug, Default)]
pub(crate) struct Jobs {
    schedule: Schedule,
    gates: HashMap<JobId, Gate>,
}

impl Jobs {
    #[inline]
    pub(crate) fn running(&self) -> usize {
        self.schedule.running()
    }

    /// The running jobs that have a slot of their own, and that no route counts.
    #[inline]
    pub(crate) fn slots(&self) -> usize {
        self.schedule.slots_beside_routes()
    }

    /// The slot of a running job that stands for a request.
    pub(crate) fn slot(&self, job: JobId) -> Option<Slot> {
        self.schedule.slot(job)
    }

    #[inline]
    pub(crate) fn waiting(&self) -> usize {
        self.schedule.waiting()
    }

    pub(crate) fn mean(&self) -> Option<Nanos> {
        self.schedule.mean()
    }

    /// Gives the next job its turn if there is room for one. If it starts, gives the waker that its task has left.
    #[inline]
    pub(crate) fn start_next(&mut self, engine: &mut Engine) -> Option<Option<Waker>> {
        let (job, has_started) = self.schedule.start_next(engine)?;
        Some(has_started.then(|| self.gates.insert(job, Gate::Open)?.into_waker()).flatten())
    }

    pub(crate) fn submit(&mut self, terms: JobOptions, engine: &mut Engine) -> Result<JobId, Rejection> {
        if engine.is_draining() {
            return Err(engine.jobs().reject(Reason::Draining, None));
        }
        let capacity = engine.config().job_queue_capacity.unwrap_or(engine.config().queue_capacity());
        let starts_now = self.waiting() == 0 && self.schedule.has_room(terms.priority, engine);
        if self.waiting() >= capacity && !starts_now {
            return Err(self.full(engine));
        }
        let job = self.schedule.push(terms, engine);
        self.gates.insert(job, Gate::Closed(None));
        Ok(job)
    }

    /// Offers a holder's slot to a job that it awaits. Gives the holder's name as a lender.
    pub(crate) fn lend(&mut self, lender: Option<Lender>, job: JobId) -> Option<Lender> {
        self.schedule.lend(lender, job)
    }

    pub(crate) fn no_longer_awaited(&mut self, job: JobId) {
        self.schedule.loans().withdraw(job);
    }

    /// Ends the loans of a call that has ended.
    pub(crate) fn recall(&mut self, lender: Lender) {
        self.schedule.loans().recall(lender);
    }

    /// The refusal for a job that finds no place.
    pub(crate) fn full(&self, engine: &mut Engine) -> Rejection {
        let wait = self.schedule.estimate(engine.now(), 1);
        engine.jobs().reject(Reason::QueueFull, wait)
    }

    /// Swaps `waker` for the one that the job's task left before.
    pub(crate) fn poll_gate(&mut self, job: JobId, waker: &mut Option<Waker>) -> Poll<()> {
        match self.gates.get_mut(&job) {
            Some(Gate::Open) => return Poll::Ready(()),
            Some(Gate::Closed(registered)) => std::mem::swap(registered, waker),
            // Cancelled: the abort is on its way.
            None => {}
        }
        Poll::Pending
    }

    /// A waiting job's position, and its estimated wait.
    pub(crate) fn place(&self, job: JobId, now: Nanos) -> Option<(usize, Option<Nanos>)> {
        self.schedule.position(job).map(|position| (position, self.schedule.estimate(now, position)))
    }

    /// Ends a job, waiting or running, and hands back its waker.
    pub(crate) fn end(&mut self, job: JobId, completed: bool, engine: &mut Engine) -> Option<Waker> {
        if self.schedule.end(job, completed, engine) {
            engine.reevaluate(1);
        }
        self.gates.remove(&job).and_then(Gate::into_waker)
    }
}

impl Gate {
    fn into_waker(self) -> Option<Waker> {
        if let Self::Closed(waker) = self { waker } else { None }
    }
}
