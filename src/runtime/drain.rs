//! Waiting for accepted work to end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::shared::Shared;

/// Ends when every accepted call and job has. From [`IssHandle::drain`](crate::IssHandle::drain).
#[derive(Debug)]
pub struct Drain {
    shared: Arc<Shared>,
    key: usize,
}

impl Drain {
    pub(crate) fn begin(shared: Arc<Shared>) -> Self {
        let key = shared.update(|state| {
            state.engine.drain();
            state.drains.insert(None)
        });
        Self { shared, key }
    }
}

impl Future for Drain {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let waker = cx.waker().clone();
        let (poll, _spare_waker) = self.shared.update(|state| {
            if state.is_drained() {
                (Poll::Ready(()), Some(waker))
            } else {
                (Poll::Pending, state.drains.get_mut(self.key).and_then(|parked| parked.replace(waker)))
            }
        });
        poll
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.shared.update(|state| state.drains.try_remove(self.key));
    }
}
