//! Waiting for accepted work to end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Shared;

/// Ends when every accepted call and job has. From [`IssHandle::drain`](crate::IssHandle::drain).
#[derive(Debug)]
pub struct Drain {
    shared: Arc<Shared>,
    watcher: u64,
}

impl Drain {
    pub(crate) fn begin(shared: Arc<Shared>) -> Self {
        let watcher = shared.update(|state| {
            state.engine.drain();
            state.watchers.new_id()
        });
        Self { shared, watcher }
    }
}

impl Future for Drain {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let waker = cx.waker().clone();
        let (poll, _spare_waker) = self.shared.update(|state| {
            if state.engine.is_drained() {
                (Poll::Ready(()), Some(waker))
            } else {
                (Poll::Pending, state.park(self.watcher, waker))
            }
        });
        poll
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.shared.update(|state| state.watchers.parked.remove(&self.watcher));
    }
}
