//! Waiting for accepted work to end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::shared::Shared;
use crate::types::Nanos;

/// Ends when every accepted call and job has. From [`IssHandle::drain`](crate::IssHandle::drain).
#[derive(Debug)]
pub struct Drain {
    shared: Arc<Shared>,
    key: usize,
}

impl Drain {
    pub(crate) fn begin(shared: Arc<Shared>, notice: Nanos) -> Self {
        let key = shared.update(|state| {
            state.engine.intake.drain_at(state.engine.now().saturating_add(notice));
            state.drains.wakers.insert(None)
        });
        Self { shared, key }
    }
}

impl Future for Drain {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let waker = cx.waker().clone();
        let (poll, _spare_waker) = self.shared.update(|state| {
            let is_drained = state.is_drained();
            if state.drains.is_over(state.engine.now(), is_drained) {
                (Poll::Ready(()), Some(waker))
            } else {
                state.depend_on_timer();
                (
                    Poll::Pending,
                    state.drains.wakers.get_mut(self.key).and_then(|parked| parked.replace(waker)),
                )
            }
        });
        poll
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.shared.update(|state| state.drains.wakers.try_remove(self.key));
    }
}

/// A result that a drain waits for, for a while, until this is dropped.
#[cfg(feature = "respond-async")]
pub(crate) struct Unfetched(Arc<Shared>);

#[cfg(feature = "respond-async")]
impl Unfetched {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        shared.update(|state| state.drains.unfetched += 1);
        Self(shared)
    }
}

#[cfg(feature = "respond-async")]
impl Drop for Unfetched {
    fn drop(&mut self) {
        self.0.update(|state| state.drains.unfetched -= 1);
    }
}
