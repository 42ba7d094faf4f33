//! Background jobs, and the tickets that follow them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{error, fmt};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::jobs::{JobId, JobOptions, Lender};
use crate::runtime::Shared;
use crate::runtime::scope::{self, Holder, HolderName, Scope, Side};
use crate::types::{Outcome, Reason, Rejection};

/// A job that has been accepted. Await it for the result. Dropping it leaves the job running.
///
/// A call or job of the same layer that awaits it lends the job its slot meanwhile.
pub struct Ticket<T> {
    job: Arc<Job>,
    /// `None` once the result has been taken.
    task: Option<JoinHandle<T>>,
    /// The holder whose slot the job has been offered.
    lender: Option<Lender>,
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// The job waits for its turn.
    Waiting,
    /// The job runs.
    Running,
    /// The job has ended with a result.
    Finished,
    /// The job was cancelled, or its runtime shut down.
    Cancelled,
    /// The job panicked.
    Panicked,
}

/// Why a job has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobError {
    /// The job was cancelled, or its runtime shut down.
    Cancelled,
    /// The job panicked.
    Panicked,
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cancelled => "the job was cancelled",
            Self::Panicked => "the job panicked",
        })
    }
}

impl error::Error for JobError {}

struct Job {
    shared: Arc<Shared>,
    id: JobId,
    ended: OnceLock<JobState>,
}

/// The task's hold on a job. However the task ends, dropping this frees the job's place or slot.
struct Turn {
    job: Arc<Job>,
    finished: bool,
}

/// `side` is set for a job that is a deferred call.
pub(crate) fn submit<F>(
    shared: Arc<Shared>,
    terms: JobOptions,
    side: Option<Side>,
    work: F,
) -> Result<Ticket<F::Output>, Rejection>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let runtime = Handle::try_current().ok();
    let accepted = shared.update_jobs(|jobs, engine| match &runtime {
        Some(runtime) => jobs.submit(terms, engine).map(|id| (runtime, id)),
        None => Err(engine.jobs().reject(Reason::NoRuntime, None)),
    });
    let (runtime, id) = accepted.inspect_err(|refusal| shared.telemetry().job_rejected(refusal.reason))?;
    let job = Arc::new(Job { shared, id, ended: OnceLock::new() });
    let turn = Turn { job: job.clone(), finished: false };
    // The task is spawned now, so that no one has to drive the queue, and waits at its gate.
    Ok(Ticket { job, task: Some(runtime.spawn(turn.run(side, work))), lender: None })
}

/// Refuses a job for which there is no room outside the queue.
#[cfg(feature = "respond-async")]
pub(crate) fn refuse(shared: &Shared) -> Rejection {
    shared.telemetry().job_rejected(Reason::QueueFull);
    shared.update_jobs(|jobs, engine| jobs.full(engine))
}

impl Turn {
    async fn run<F: Future>(mut self, side: Option<Side>, work: F) -> F::Output {
        poll_fn(|cx| self.poll_gate(cx)).await;
        let (layer, job) = (self.job.shared.address(), self.job.id);
        let (lender, name) = (Some(Lender::job(job.serial)), HolderName::Job(job));
        let holder = Holder { layer, side, lender, name, is_carried: false };
        let mut work = pin!(work);
        let output = poll_fn(|cx| {
            let _scope = Scope::enter(holder);
            work.as_mut().poll(cx)
        })
        .await;
        self.finished = true;
        output
    }

    fn poll_gate(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut waker = Some(cx.waker().clone());
        self.job.shared.update_jobs(|jobs, _| jobs.poll_gate(self.job.id, &mut waker))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (ending, outcome) = match (self.finished, std::thread::panicking()) {
            (true, _) => (JobState::Finished, Outcome::Success),
            (false, true) => (JobState::Panicked, Outcome::Failure),
            (false, false) => (JobState::Cancelled, Outcome::Cancelled),
        };
        let Job { shared, id, ended } = &*self.job;
        ended.get_or_init(|| ending);
        shared.update_jobs(|jobs, engine| jobs.end(*id, self.finished, engine));
        shared.telemetry().job_ended(outcome);
    }
}

impl<T> Ticket<T> {
    /// Where the job stands.
    pub fn state(&self) -> JobState {
        let unfinished = if self.position().is_some() { JobState::Waiting } else { JobState::Running };
        self.job.ended.get().copied().unwrap_or(unfinished)
    }

    /// The job's place in the queue, where 1 starts next. `None` once it runs or has ended.
    pub fn position(&self) -> Option<usize> {
        self.place().map(|(position, _)| position)
    }

    /// How long until the job starts. `None` once it has, and until any job has been timed.
    pub fn estimated_wait(&self) -> Option<Duration> {
        self.place().and_then(|(_, wait)| wait)
    }

    /// Cancels the job. One that waits never starts, and one that runs stops at its next `await`.
    pub fn cancel(&self) {
        let Job { shared, id, ended } = &*self.job;
        shared.update_jobs(|jobs, engine| {
            jobs.place(*id, engine.now())?;
            ended.get_or_init(|| JobState::Cancelled);
            jobs.end(*id, false, engine)
        });
        if let Some(task) = &self.task {
            task.abort();
        }
    }

    /// The position and the estimate, as of one moment.
    pub(crate) fn place(&self) -> Option<(usize, Option<Duration>)> {
        let (position, wait) =
            self.job.shared.update_jobs(|jobs, engine| jobs.place(self.job.id, engine.now()))?;
        Some((position, wait.map(Duration::from_nanos)))
    }

    /// Offers the job the slot of the call or job that is awaiting it, if there is one.
    fn borrow_slot(&mut self) {
        scope::with_own_holder(self.job.shared.address(), |holder| {
            let known = holder.get().lender;
            if known.is_none() || known != self.lender {
                self.lender = self.job.shared.update_jobs(|jobs, _| jobs.lend(known, self.job.id)).or(known);
                holder.set(Holder { lender: self.lender, ..holder.get() });
            }
        });
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        if self.lender.is_some() && self.task.is_some() {
            self.job.shared.update_jobs(|jobs, _| jobs.no_longer_awaited(self.job.id));
        }
    }
}

impl<T> Future for Ticket<T> {
    type Output = Result<T, JobError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(task) = &mut self.task else { return Poll::Pending };
        let Poll::Ready(result) = Pin::new(task).poll(cx) else {
            self.borrow_slot();
            return Poll::Pending;
        };
        self.task = None;
        Poll::Ready(
            result.map_err(|error| if error.is_panic() { JobError::Panicked } else { JobError::Cancelled }),
        )
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("state", &self.state()).field("position", &self.position()).finish()
    }
}
