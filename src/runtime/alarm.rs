//! A timer that is made only when needed, and does nothing outside a runtime.

use std::pin::Pin;
use std::task::Context;

use tokio::runtime::Handle;
use tokio::time::{Sleep, sleep_until};

use super::Shared;
use crate::time::{NEVER, Nanos};

#[derive(Debug, Default)]
pub(crate) struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Wakes the task at `time` or sooner.
    pub(super) fn set(&mut self, shared: &Shared, time: Nanos, cx: &mut Context<'_>) {
        let Some(instant) = shared.instant_of(time).filter(|_| time != NEVER) else { return };
        let sleep = match &mut self.0 {
            Some(sleep) => sleep,
            None if Handle::try_current().is_ok() => self.0.insert(Box::pin(sleep_until(instant))),
            None => return,
        };
        if instant < sleep.deadline() || sleep.is_elapsed() {
            sleep.as_mut().reset(instant);
        }
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
