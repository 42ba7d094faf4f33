//! What a service tells a balancer of its inner service's readiness.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use tower_service::Service;

use crate::protocol::CloneService;

/// Each clone of a service has its own.
pub(crate) struct Readiness<S> {
    /// Whether a call has found the inner service's readiness to fail. Made when first needed.
    has_failed: Option<Arc<AtomicBool>>,
    /// Whoever asks for the load has other endpoints to choose from. Anyone else needs a refusal in time.
    is_balanced: AtomicBool,
    /// A clone of the inner service that was not ready, and will wake the balancer.
    probe: Option<Box<S>>,
}

impl<S> Default for Readiness<S> {
    #[inline]
    fn default() -> Self {
        Self { has_failed: None, is_balanced: AtomicBool::new(false), probe: None }
    }
}

impl<S> Readiness<S> {
    pub(crate) fn failure_flag(&mut self) -> &Arc<AtomicBool> {
        self.has_failed.get_or_insert_default()
    }

    pub(crate) fn note_balancer(&self) {
        self.is_balanced.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn poll<Req>(&mut self, inner: &S, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req> + CloneService,
    {
        let has_failed = self.has_failed.as_ref().is_some_and(|flag| flag.load(Relaxed));
        if has_failed || *self.is_balanced.get_mut() {
            self.ask_a_clone(inner, cx)
        } else {
            Poll::Ready(Ok(()))
        }
    }

    /// Dropping the clone frees whatever it has reserved.
    #[inline(never)]
    fn ask_a_clone<Req>(&mut self, inner: &S, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req> + CloneService,
    {
        let mut probe = self.probe.take().map_or_else(|| inner.clone_service(), |probe| *probe);
        let readiness = probe.poll_ready(cx);
        match readiness {
            Poll::Pending if *self.is_balanced.get_mut() => self.probe = Some(Box::new(probe)),
            Poll::Pending => return Poll::Ready(Ok(())),
            Poll::Ready(Ok(())) => {
                if let Some(flag) = &self.has_failed {
                    flag.store(false, Relaxed);
                }
            }
            Poll::Ready(Err(_)) => {}
        }
        readiness
    }
}
