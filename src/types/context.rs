//! A call's priority, tenant and deadline, as its handler and the calls that it makes see them.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::class::{Deadline, Priority, Tenant};

thread_local!(static CURRENT: RefCell<Option<Arc<CallContext>>> = const { RefCell::new(None) });

#[derive(Debug)]
pub(crate) struct CallContext {
    pub(crate) priority: Priority,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) deadline: Option<Deadline>,
    /// A call made for this one was refused, and its retries are over.
    has_given_up: AtomicBool,
    /// The context that a layer further out has made, which must learn of a final refusal too.
    #[cfg_attr(not(feature = "retry"), expect(dead_code))]
    outer: Option<Arc<Self>>,
}

impl CallContext {
    pub(crate) fn new(
        priority: Priority,
        tenant: Option<Tenant>,
        deadline: Option<Deadline>,
        outer: Option<Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new(Self { priority, tenant, deadline, has_given_up: AtomicBool::new(false), outer })
    }

    /// The context of the call whose handler is running.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// Makes it the current one until the guard is dropped.
    pub(crate) fn enter(self: &Arc<Self>) -> Entered {
        Entered(swap(Some(self.clone())))
    }

    #[cfg(feature = "retry")]
    pub(crate) fn give_up(&self) {
        self.has_given_up.store(true, Relaxed);
        if let Some(outer) = &self.outer {
            outer.give_up();
        }
    }

    pub(crate) fn has_given_up(&self) -> bool {
        self.has_given_up.load(Relaxed)
    }
}

fn swap(context: Option<Arc<CallContext>>) -> Option<Arc<CallContext>> {
    CURRENT.try_with(|current| current.replace(context)).ok().flatten()
}

/// Holds the context that was current before.
pub(crate) struct Entered(Option<Arc<CallContext>>);

impl Drop for Entered {
    fn drop(&mut self) {
        swap(self.0.take());
    }
}

/// What the layer knows of a call, so that its handler can do less when time is short.
/// After [`IssLayer::call_info`](crate::IssLayer::call_info) it is in each HTTP request's extensions.
#[derive(Clone, Debug)]
pub struct CallInfo {
    pub(crate) context: Arc<CallContext>,
    pub(crate) wait: Duration,
    pub(crate) is_overloaded: bool,
}

impl CallInfo {
    /// How long the call waited in the layer.
    pub fn wait(&self) -> Duration {
        self.wait
    }

    /// The priority that the call was admitted with.
    pub fn priority(&self) -> Priority {
        self.context.priority
    }

    /// Whose call it is.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.context.tenant.as_ref()
    }

    /// The earliest of its deadlines.
    pub fn deadline(&self) -> Option<Deadline> {
        self.context.deadline
    }

    /// The time from now to its deadline, and zero after that.
    pub fn time_left(&self) -> Option<Duration> {
        self.deadline().map(Deadline::time_left)
    }

    /// Whether calls of its route were being refused, or waited and might be, when it was admitted.
    pub fn is_overloaded(&self) -> bool {
        self.is_overloaded
    }
}
