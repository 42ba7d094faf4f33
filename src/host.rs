//! What jobs and events need of the runtime, which they may not import.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use crate::engine::Engine;
use crate::telemetry::Telemetry;

/// Keeps a `Part` under the layer's lock.
pub(crate) trait Host<Part>: Debug + Send + Sync + RefUnwindSafe {
    /// Calls `change` once, and then does all that follows from it.
    fn change(&self, change: &mut dyn FnMut(&mut Part, &mut Engine));

    fn telemetry(&self) -> &Telemetry;
}

impl<Part> dyn Host<Part> {
    /// `change` must run no foreign code. It hands back any waker that it takes out, to be dropped
    /// after unlocking.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Part, &mut Engine) -> T) -> T {
        let (mut change, mut result) = (Some(change), None);
        // The first round gives the result. A loop says so with no way to panic.
        loop {
            self.change(&mut |part, engine| result = change.take().map(|change| change(part, engine)));
            if let Some(result) = result.take() {
                return result;
            }
        }
    }
}
