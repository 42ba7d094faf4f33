//! Background jobs, and the tickets that follow them.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{error, fmt};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Shared;
use super::state::Gate;
use crate::class::Priority;
use crate::engine::JobId;
use crate::outcome::Outcome;
use crate::rejection::{Reason, Rejection};

/// A job that has been accepted. Await it for the result. Dropping it leaves the job running.
pub struct Ticket<T> {
    job: Arc<Job>,
    /// `None` once the result has been taken.
    task: Option<JoinHandle<T>>,
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// It waits for its turn.
    Waiting,
    /// It runs.
    Running,
    /// It has ended with a result.
    Finished,
    /// It was cancelled, or its runtime shut down.
    Cancelled,
    /// It panicked.
    Panicked,
}

/// Why a job has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobError {
    /// It was cancelled, or its runtime shut down.
    Cancelled,
    /// It panicked.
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

impl Shared {
    pub(crate) fn submit<F>(
        self: &Arc<Self>,
        priority: Priority,
        work: F,
    ) -> Result<Ticket<F::Output>, Rejection>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.start_exporting();
        let runtime = Handle::try_current().ok();
        let accepted = self.update(|state| {
            let runtime = runtime.as_ref().ok_or_else(|| state.engine.rejection(Reason::NoRuntime))?;
            let id = state.engine.submit(priority)?;
            state.gates.insert(id, Gate::Closed(None));
            Ok((runtime, id))
        });
        let (runtime, id) =
            accepted.inspect_err(|refusal: &Rejection| self.telemetry.job_rejected(refusal.reason))?;
        let job = Arc::new(Job { shared: self.clone(), id, ended: OnceLock::new() });
        let turn = Turn { job: job.clone(), finished: false };
        // The task is spawned now, so that no one has to drive the queue, and waits at its gate.
        Ok(Ticket { job, task: Some(runtime.spawn(turn.run(work))) })
    }
}

#[cfg(feature = "respond-async")]
impl Shared {
    /// Refuses a job for which there is no room outside the queue.
    pub(crate) fn refuse_job(&self) -> Rejection {
        self.telemetry.job_rejected(Reason::QueueFull);
        self.update(|state| state.engine.job_rejection())
    }
}

impl Turn {
    async fn run<F: Future>(mut self, work: F) -> F::Output {
        poll_fn(|cx| self.poll_gate(cx)).await;
        let output = work.await;
        self.finished = true;
        output
    }

    fn poll_gate(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut waker = Some(cx.waker().clone());
        self.job.shared.update(|state| match state.gates.get_mut(&self.job.id) {
            Some(Gate::Open) => Poll::Ready(()),
            Some(Gate::Closed(registered)) => {
                std::mem::swap(registered, &mut waker);
                Poll::Pending
            }
            // Cancelled: the abort is on its way.
            None => Poll::Pending,
        })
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
        shared.update(|state| {
            state.engine.end_job(*id, self.finished);
            state.gates.remove(id)
        });
        shared.telemetry.job_ended(outcome);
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
        shared.update(|state| {
            state.engine.job_position(*id)?;
            ended.get_or_init(|| JobState::Cancelled);
            state.engine.end_job(*id, false);
            state.gates.remove(id)
        });
        self.task.as_ref().inspect(|task| task.abort());
    }

    /// The position and the estimate, as of one moment.
    pub(crate) fn place(&self) -> Option<(usize, Option<Duration>)> {
        let (position, wait) = self.job.shared.read(|engine| engine.job_position(self.job.id))?;
        Some((position, wait.map(Duration::from_nanos)))
    }
}

impl<T> Future for Ticket<T> {
    type Output = Result<T, JobError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(task) = &mut self.task else { return Poll::Pending };
        let result = ready!(Pin::new(task).poll(cx));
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
