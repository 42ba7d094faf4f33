//! Keeping the gauges current while calls hang and no traffic comes.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::runtime::Handle;

use super::Shared;
use crate::telemetry::EXPORTS;

const TICK: Duration = Duration::from_millis(500);

impl Shared {
    /// Starts the ticker, unless it runs or there is no runtime.
    #[inline]
    pub(crate) fn keep_gauges_current(self: &Arc<Self>) {
        if EXPORTS && !self.ticking.load(Relaxed) {
            self.spawn_ticker();
        }
    }

    #[cold]
    fn spawn_ticker(self: &Arc<Self>) {
        if let Ok(runtime) = Handle::try_current()
            && !self.ticking.swap(true, AcqRel)
        {
            runtime.spawn(Ticker { shared: Arc::downgrade(self), retired: false }.run());
        }
    }
}

struct Ticker {
    shared: Weak<Shared>,
    retired: bool,
}

impl Ticker {
    async fn run(mut self) {
        let mut admitted = 0;
        while !self.retired {
            tokio::time::sleep(TICK).await;
            let Some(shared) = self.shared.upgrade() else { return };
            shared.update(|state| {
                let quiet = std::mem::replace(&mut admitted, state.engine.admitted()) == admitted;
                self.retired = quiet && !state.engine.levels_may_drift();
                // Under the lock, so that the next call to be admitted starts another ticker.
                shared.ticking.store(!self.retired, Release);
            });
        }
    }
}

impl Drop for Ticker {
    /// A layer can outlive its runtime. But if that has no timers, another try would fail too.
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade().filter(|_| !self.retired && !std::thread::panicking()) {
            shared.ticking.store(false, Release);
        }
    }
}
