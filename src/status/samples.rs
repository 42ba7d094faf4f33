//! The last minutes of a layer's figures.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::handle::IssHandle;
use crate::outcome::Outcome;
use crate::snapshot::Snapshot;

/// One a second.
pub(super) const MOST_SAMPLES: usize = 300;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(super) struct Sample {
    /// For each second.
    pub(super) calls: f64,
    pub(super) rejected: f64,
    pub(super) service_time_ms: Option<f64>,
    /// That of the bottlenecks while there are any. `None` while nothing is measured.
    pub(super) threshold: Option<usize>,
    pub(super) in_flight: usize,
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
        lock(&self.task).take().inspect(|task| task.abort());
    }
}

async fn take(handle: IssHandle, taken: Arc<Mutex<VecDeque<Sample>>>) {
    let mut before = (handle.snapshot(), Instant::now());
    loop {
        sleep(Duration::from_secs(1)).await;
        let now = (handle.snapshot(), Instant::now());
        let sample = Sample::between(&before.0, &now.0, now.1 - before.1);
        before = now;
        let mut taken = lock(&taken);
        if taken.len() >= MOST_SAMPLES {
            taken.pop_front();
        }
        taken.push_back(sample);
    }
}

impl Sample {
    fn between(before: &Snapshot, now: &Snapshot, span: Duration) -> Self {
        let rate =
            |count: &dyn Fn(&Snapshot) -> u64| (count(now) - count(before)) as f64 / span.as_secs_f64();
        let has_succeeded = now.calls(Outcome::Success) > before.calls(Outcome::Success);
        let held =
            now.bottlenecks().iter().map(|bottleneck| bottleneck.threshold()).reduce(usize::saturating_add);
        Self {
            calls: rate(&|snapshot| snapshot.tally.ended.iter().sum()),
            rejected: rate(&Snapshot::rejected_total),
            service_time_ms: now.service_time.filter(|_| has_succeeded).map(crate::time::millis),
            threshold: held.or(now.service_time.map(|_| now.threshold())),
            in_flight: now.in_flight(),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
