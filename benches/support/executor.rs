//! Running a trial's tasks between two steps of the virtual clock.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;

use crate::clock;

/// Tokio's timers tick once a millisecond, so time never jumps further.
pub(crate) const MAX_STEP: f64 = 1e-3;

thread_local!(static POLLS: Cell<u64> = const { Cell::new(0) });

/// Runs a trial from time zero, on a runtime of its own.
pub(crate) fn block_on(trial: impl Future<Output = ()>) {
    clock::set(0.0);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().event_interval(u32::MAX).build().unwrap().block_on(trial);
}

/// Spawns a task that `settle` waits for.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(async {
        let mut task = pin!(task);
        poll_fn(|cx| {
            POLLS.set(POLLS.get() + 1);
            task.as_mut().poll(cx)
        })
        .await;
    });
}

/// Runs tasks and due timers until nothing moves.
pub(crate) async fn settle() {
    tokio::task::yield_now().await;
    for _ in 0..64 {
        let before = POLLS.get();
        tokio::task::yield_now().await;
        if POLLS.get() == before {
            break;
        }
    }
}
