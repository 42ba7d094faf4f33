//! The last half hour of a layer's figures.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::handle::IssHandle;
use crate::snapshot::Snapshot;
use crate::types::Outcome;

/// One a second.
const MOST_SAMPLES: usize = 1_800;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(super) struct Sample {
    /// The sample's end, and its length: more than a second if the process stood still.
    #[serde(serialize_with = "crate::snapshot::units::date")]
    pub(super) time: SystemTime,
    seconds: f64,
    /// For each second: the calls that came, that ended in any way, and that got an answer.
    pub(super) demand: f64,
    calls: f64,
    pub(super) answered: f64,
    pub(super) failed: f64,
    /// With those that shadow mode would have refused.
    pub(super) rejected: f64,
    /// The mean latency of the sample's successes, with their waits.
    pub(super) latency_ms: Option<f64>,
    pub(super) in_flight: usize,
    pub(super) waiting: usize,
    pub(super) is_stalled: bool,
}

#[derive(Debug, Default)]
pub(super) struct Samples {
    taken: Arc<Mutex<VecDeque<Sample>>>,
    task: Mutex<Option<AbortHandle>>,
}

impl Samples {
    pub(super) fn latest(&self) -> Vec<Sample> {
        lock(&self.taken).iter().copied().collect()
    }

    /// Starts the task that takes them, unless it runs or there is no runtime.
    pub(super) fn keep_taking(&self, handle: &IssHandle) {
        let mut task = lock(&self.task);
        if task.as_ref().is_none_or(AbortHandle::is_finished) {
            let spawn =
                |runtime: Handle| runtime.spawn(take(handle.clone(), self.taken.clone())).abort_handle();
            *task = Handle::try_current().ok().map(spawn);
        }
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        if let Some(task) = lock(&self.task).take() {
            task.abort();
        }
    }
}

async fn take(handle: IssHandle, taken: Arc<Mutex<VecDeque<Sample>>>) {
    let mut before = handle.snapshot();
    loop {
        sleep(Duration::from_secs(1)).await;
        let now = handle.snapshot();
        let sample = Sample::between(&before, &now);
        before = now;
        let mut taken = lock(&taken);
        if taken.len() >= MOST_SAMPLES {
            taken.pop_front();
        }
        taken.push_back(sample);
    }
}

impl Sample {
    pub(super) fn began(&self) -> SystemTime {
        self.time
            .checked_sub(Duration::try_from_secs_f64(self.seconds).unwrap_or_default())
            .unwrap_or(self.time)
    }

    fn between(before: &Snapshot, now: &Snapshot) -> Self {
        let seconds = now.time.duration_since(before.time).unwrap_or_default().as_secs_f64().max(1.0);
        let growth = |count: &dyn Fn(&Snapshot) -> u64| count(now).saturating_sub(count(before)) as f64;
        let ended = |snapshot: &Snapshot| snapshot.tally.ended.iter().sum::<u64>();
        let inside = |snapshot: &Snapshot| (snapshot.totals.running + snapshot.waiting()) as u64;
        let answered = growth(&|snapshot| ended(snapshot) - snapshot.calls(Outcome::Cancelled));
        let successes = growth(&|snapshot| snapshot.calls(Outcome::Success));
        let is_stuck = now.routes.iter().any(|route| route.stuck_for.is_some());
        let was_busy =
            before.totals.running > 0 && (is_stuck || now.totals.running >= before.totals.running + 10);
        Self {
            time: now.time,
            seconds,
            demand: growth(&|snapshot| ended(snapshot) + snapshot.rejected_total() + inside(snapshot))
                / seconds,
            calls: growth(&ended) / seconds,
            answered: answered / seconds,
            failed: growth(&|snapshot| snapshot.totals.failed) / seconds,
            rejected: growth(&|snapshot| snapshot.rejected_total() + snapshot.shadow_rejected()) / seconds,
            latency_ms: (successes > 0.0)
                .then(|| 1e3 * (now.totals.seconds - before.totals.seconds) / successes),
            in_flight: now.totals.running,
            waiting: now.waiting(),
            is_stalled: answered == 0.0 && was_busy || seconds > 2.0,
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
