//! The layer's one timer: a task that sleeps until the engine next needs the time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::{Handle, Id};
use tokio::time::{Instant, sleep_until};

use crate::types::{NEVER, Nanos};

/// What the timer drives.
pub(super) trait Driven: Send + Sync {
    /// Does what the time calls for.
    fn tick(&self);

    /// Does what the time calls for, and says until when the task `number` is to sleep. `None` ends it.
    fn rearm(&self, number: u64, waker: Waker) -> Option<Instant>;

    /// The task's runtime has shut down, or has no timers.
    fn timer_lost(&self, number: u64);
}

/// What the timer needs done, after unlocking.
#[derive(Debug)]
pub(super) enum TimerAction {
    Wake(Waker),
    Spawn(Handle, u64),
}

/// The timer's side of the state, under the layer's lock.
#[derive(Debug, Default)]
pub(super) struct Timer {
    task: Option<Task>,
    last_number: u64,
    /// The runtime on which a task was lost. Another task there would be lost too.
    lost_on: Option<Id>,
}

#[derive(Debug)]
struct Task {
    runtime: Id,
    /// Until when the task sleeps, and its waker. `None` while it is about to look at the state anyway.
    asleep: Option<(Nanos, Waker)>,
}

impl Timer {
    pub(super) fn is_running(&self) -> bool {
        self.task.is_some()
    }

    /// Sees to it that the task wakes by `time`.
    pub(super) fn ask(&mut self, time: Nanos) -> Option<TimerAction> {
        match &mut self.task {
            Some(task) => {
                task.asleep.take_if(|(until, _)| time < *until).map(|(_, waker)| TimerAction::Wake(waker))
            }
            None if time == NEVER => None,
            None => {
                let runtime =
                    Handle::try_current().ok().filter(|runtime| Some(runtime.id()) != self.lost_on)?;
                self.task = Some(Task { runtime: runtime.id(), asleep: None });
                self.last_number += 1;
                Some(TimerAction::Spawn(runtime, self.last_number))
            }
        }
    }

    /// Dismisses a task on another runtime than the caller's, which nobody may be running.
    pub(super) fn come_here(&mut self) -> Option<TimerAction> {
        let here = Handle::try_current().ok()?.id();
        self.task.take_if(|task| task.runtime != here)?.asleep.map(|(_, waker)| TimerAction::Wake(waker))
    }

    /// Swaps `waker` in for the task's last one, and tells whether the task is still wanted.
    pub(super) fn sleep(&mut self, number: u64, until: Nanos, waker: &mut Option<Waker>) -> bool {
        let Some(task) = self.task.as_mut().filter(|_| number == self.last_number) else { return false };
        *waker = std::mem::replace(&mut task.asleep, waker.take().map(|waker| (until, waker)))
            .map(|(_, stale)| stale);
        if until == NEVER {
            self.task = None;
        }
        until != NEVER
    }

    /// Notes that a task has gone, and tells whether it was the current one.
    pub(super) fn lost(&mut self, number: u64) -> bool {
        let Some(task) = self.task.take_if(|_| number == self.last_number) else { return false };
        self.lost_on = Some(task.runtime);
        true
    }
}

impl Drop for Timer {
    /// Wakes the task, so that it ends with its layer.
    fn drop(&mut self) {
        if let Some((_, waker)) = self.task.take().and_then(|task| task.asleep) {
            waker.wake();
        }
    }
}

pub(super) fn spawn(runtime: &Handle, driven: Weak<dyn Driven>, number: u64) {
    let guard = ReportLoss(driven.clone(), number);
    runtime.spawn(async move {
        let (_guard, mut sleep) = (guard, pin!(sleep_until(Instant::now())));
        let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let ring = Waker::from(Arc::new(Ring { driven: driven.clone(), task }));
        poll_fn(|cx| {
            let Some(until) = driven.upgrade().and_then(|driven| driven.rearm(number, cx.waker().clone()))
            else {
                return Poll::Ready(());
            };
            sleep.as_mut().reset(until);
            if until <= Instant::now() || sleep.as_mut().poll(&mut Context::from_waker(&ring)).is_ready() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    });
}

/// Ticks as the timer fires. Under overload the task itself can be far back in tokio's run queue.
struct Ring {
    driven: Weak<dyn Driven>,
    task: Waker,
}

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        if let Some(driven) = self.driven.upgrade() {
            driven.tick();
        }
        self.task.wake_by_ref();
    }
}

struct ReportLoss(Weak<dyn Driven>, u64);

impl Drop for ReportLoss {
    fn drop(&mut self) {
        if let Some(driven) = self.0.upgrade() {
            driven.timer_lost(self.1);
        }
    }
}
