//! The end of a wait that is no concern of the engine's: for the inner service, or for a body.

use std::pin::Pin;
use std::task::Context;

use tokio::runtime::{Handle, Id};
use tokio::time::{Instant, Sleep, sleep_until};

/// A tokio timer that is made only when needed, and does nothing outside a runtime.
#[derive(Debug, Default)]
pub(crate) struct Alarm(Option<(Id, Pin<Box<Sleep>>)>);

impl Alarm {
    /// Wakes the task at `instant`, which is the same each time.
    pub(crate) fn set(&mut self, instant: Instant, cx: &mut Context<'_>) {
        let Ok(runtime) = Handle::try_current().map(|runtime| runtime.id()) else { return };
        // A timer of a runtime that has gone panics when it is polled.
        self.0.take_if(|(made_in, _)| *made_in != runtime);
        let (_, sleep) = self.0.get_or_insert_with(|| (runtime, Box::pin(sleep_until(instant))));
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
