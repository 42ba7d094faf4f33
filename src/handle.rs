//! Watching and controlling a layer from outside.

mod listener;
#[cfg(test)]
mod loom_tests;
mod reader;
pub(crate) mod ticket;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::listener::{Backup, Batches, Events, ListenerBuilder};
pub use self::reader::TooManyListeners;
pub use self::ticket::{JobError, JobState, Ticket};
use crate::config::{ConfigError, IssConfig};
use crate::jobs::JobOptions;
use crate::runtime::{Drain, Shared};
use crate::snapshot::{Learned, Snapshot};
use crate::types::{Priority, Rejection, nanos};

/// Watches and controls an [`IssLayer`](crate::IssLayer). It is cheap to clone, and outlives the layer.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let handle = tower_iss::IssLayer::default().handle();
/// let ticket = handle.submit(async { 6 * 7 })?;
/// assert_eq!(ticket.await?, 42);
///
/// handle.drain().await;
/// assert!(!handle.is_ready());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct IssHandle {
    shared: Arc<Shared>,
}

impl IssHandle {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared }
    }

    /// The layer's state now.
    pub fn snapshot(&self) -> Snapshot {
        self.shared.snapshot()
    }

    /// The settings in force.
    pub fn config(&self) -> IssConfig {
        self.shared.config()
    }

    /// Applies new settings at once. Running calls keep their slots, and waiting calls their places.
    /// Settings with no name keep the layer's name.
    ///
    /// # Errors
    ///
    /// If the settings give another name, which would cut every metric in two. Nothing changes then.
    pub fn reconfigure(&self, config: IssConfig) -> Result<(), ConfigError> {
        self.shared.reconfigure(config)
    }

    /// The answer for a readiness probe: `false` once a drain has been asked for.
    ///
    /// Overload and pressure leave it `true`. A replica that is taken out sends its load to the
    /// others, and gets no trial call to show that it has recovered.
    pub fn is_ready(&self) -> bool {
        self.shared.read(|engine| engine.intake.is_ready())
    }

    /// Whether calls are being refused for load, or wait and may be. It stays `true` for a second
    /// after the last refusal. It takes no lock, so a handler can ask on every call.
    #[inline]
    pub fn is_overloaded(&self) -> bool {
        self.shared.is_overloaded()
    }

    /// While on, refuses every new call that is not exempt, in the usual form, with
    /// [`Reason::Forced`](crate::Reason::Forced). It is for tests and drills.
    pub fn force_overload(&self, on: bool) {
        self.shared.force_overload(on);
    }

    /// Says how near its limit something is that calls put load on, such as replication lag. `level` is 1 at
    /// the limit. Calls are refused at once from 0.8 if they are `Low`, 0.9 if `Normal`, 0.95 if `High`
    /// and 1 if `Critical`. A level counts for 10 s, so report it again and again.
    ///
    /// # Errors
    ///
    /// If the level is not a finite number, or 16 other signals count already.
    pub fn report_load(&self, name: &'static str, level: f64) -> Result<(), ConfigError> {
        let wrong = || ConfigError::new(name, "a finite level, of one of at most 16 signals", level);
        self.shared.report_load(name, level).then_some(()).ok_or_else(wrong)
    }

    /// Refuses new calls and jobs from now on. The future ends when the accepted ones have,
    /// written-off calls too, so put a timeout around it. It then waits up to 15 s for the results of
    /// 202 answers to be fetched. A call ends at its response's head, so give this to the server's
    /// graceful shutdown, which then finishes the bodies.
    pub fn drain(&self) -> Drain {
        self.drain_after(Duration::ZERO)
    }

    /// Like [`drain`](Self::drain), but goes on serving for `notice`, while [`is_ready`](Self::is_ready) is
    /// already `false`. Make that longer than your balancer takes to see it.
    pub fn drain_after(&self, notice: Duration) -> Drain {
        Drain::begin(self.shared.clone(), nanos(notice))
    }

    /// Each well-known route's usual latency and calm rate, to keep for the next start.
    pub fn learned(&self) -> Learned {
        self.shared.learned()
    }

    /// Starts each route that is not yet well known from what another layer has learned. Its own calm calls replace that.
    pub fn learn_from(&self, learned: &Learned) {
        self.shared.learn_from(learned);
    }

    #[cfg(feature = "status-page")]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Queues a background job, which runs on the current tokio runtime when there is a slot for it.
    ///
    /// # Errors
    ///
    /// If the queue of jobs is full, the layer is draining, or there is no runtime.
    pub fn submit<F>(&self, job: F) -> Result<Ticket<F::Output>, Rejection>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.submit_with_priority(Priority::Normal, job)
    }

    /// Like [`submit`](Self::submit), ahead of every job of a lower priority.
    ///
    /// # Errors
    ///
    /// As for `submit`.
    pub fn submit_with_priority<F>(&self, priority: Priority, job: F) -> Result<Ticket<F::Output>, Rejection>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        ticket::submit(self.shared.clone(), JobOptions { priority, ..JobOptions::default() }, None, job)
    }

    /// A record of each call admitted from now on, in the order of admission.
    ///
    /// A reader that falls behind is told what it missed. Beyond 4,096 listeners the stream ends at
    /// once, with a warning; [`listener`](Self::listener) gives an error instead.
    pub fn events(&self) -> Events {
        self.listener().events().unwrap_or_else(|error| {
            tracing::warn!(target: "tower_iss", name = self.shared.name(), "{error}");
            Events::ended()
        })
    }

    /// A listener that can filter, replay, be lossless, or take batches.
    pub fn listener(&self) -> ListenerBuilder {
        ListenerBuilder::new(self.shared.clone())
    }
}

impl fmt::Debug for IssHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IssHandle").field("name", &self.shared.name()).finish_non_exhaustive()
    }
}
