//! A handler's call, as the tasks that it spawns see it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::scope::{self, Holder, Scope};
use crate::types::CallContext;

/// Carries the current call into a future that runs elsewhere.
///
/// Behind [`IssLayer::propagate`](crate::IssLayer::propagate), the calls that the future makes inherit
/// its priority, tenant and deadline. A call to the same layer can borrow its place under a stated limit.
///
/// ```
/// async fn handler() {
///     tokio::spawn(tower_iss::carry(async { /* calls made here inherit them */ }));
/// }
/// ```
pub fn carry<F: Future>(future: F) -> Carried<F> {
    Carried { future, context: CallContext::current(), holders: scope::to_carry() }
}

pin_project! {
    /// The future of [`carry`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Carried<F> {
        #[pin]
        future: F,
        context: Option<Arc<CallContext>>,
        holders: Box<[Holder]>,
    }
}

impl<F: Future> Future for Carried<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = this.context.as_ref().map(CallContext::enter);
        let _scope = Scope::enter_all(this.holders);
        this.future.poll(cx)
    }
}
