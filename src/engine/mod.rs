//! Every decision: admission, threshold and queue.
//!
//! The engine has no clock, lock or waker. Time comes in as an argument, and what the runtime has
//! to pass on collects as notices.

mod admission;
mod calls;
mod completion;
mod express;
mod hint;
mod horizon;
mod jobs;
mod log;
mod pause;
mod queue;
mod report;
#[cfg(test)]
mod tests;
mod threshold;
mod view;

pub(crate) use jobs::JobId;
pub(crate) use log::{Bookmark, Log, Start};
pub(crate) use queue::{Call, Place};
pub(crate) use report::Report;
pub(crate) use threshold::Cause;

use crate::cache::BucketId;
use crate::config::IssConfig;
use crate::rejection::{Reason, Rejection};
use crate::snapshot::Tally;
use crate::statistics::ServiceStatistics;
use crate::time::Nanos;

/// The right to run, held by one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub(crate) sequence: u64,
    pub(crate) arrived: Nanos,
    pub(crate) started: Nanos,
    /// Until when the call may wait for the inner service to be ready.
    pub(crate) expires: Nanos,
    pub(crate) shadow: bool,
    bucket: BucketId,
    /// Set for a call that had to wait.
    share: Option<queue::Share>,
    recorded: bool,
}

/// The answer to a new call.
#[derive(Debug)]
pub(crate) enum Arrival {
    Admitted(Slot),
    Queued(Place),
    Refused(Rejection),
}

/// What the engine has decided besides its direct answer.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The waiter with this key has its answer.
    Decided(usize, Result<Slot, Rejection>),
    JobStarted(JobId),
    Threshold(Cause),
    WouldRefuse(Reason),
    Report(Report),
}

#[derive(Debug)]
pub(crate) struct Engine {
    /// The latest time seen. Clocks are read before the lock is taken, so they can come out of order.
    now: Nanos,
    sequence: u64,
    /// Whether a call has found no slot since the last one ended.
    turned_away: bool,
    /// Calls that have arrived since the last success.
    arrivals: u64,
    draining: bool,
    calls: calls::Calls,
    threshold: threshold::Threshold,
    pause: pause::Pause,
    queue: queue::Queue,
    jobs: jobs::Jobs,
    service_time: ServiceStatistics,
    time_since_arrival: ServiceStatistics,
    cadence: report::Cadence,
    hints: hint::Hints,
    tally: Tally,
    shadow_rejected: u64,
    /// In shadow mode, since when calls would have been waiting without a break.
    shadow_full_since: Option<Nanos>,
    /// Made when first needed, and then kept, so that positions go on rising.
    log: Option<Box<Log>>,
    pub(crate) notices: Vec<Notice>,
    config: IssConfig,
    epoch: Nanos,
}

impl Engine {
    /// `epoch` is the wall clock at time zero.
    pub(crate) fn new(config: IssConfig, epoch: Nanos) -> Self {
        let statistics = ServiceStatistics::new(config.statistics_groups, config.samples_per_group);
        Self {
            now: 0,
            sequence: 0,
            turned_away: false,
            arrivals: 0,
            draining: false,
            calls: calls::Calls::new(&config),
            threshold: threshold::Threshold::new(&config, epoch),
            pause: pause::Pause::default(),
            queue: queue::Queue::default(),
            jobs: jobs::Jobs::default(),
            service_time: ServiceStatistics::new(config.statistics_groups, config.samples_per_group),
            time_since_arrival: statistics,
            cadence: report::Cadence::default(),
            hints: hint::Hints::new(epoch),
            tally: Tally::default(),
            shadow_rejected: 0,
            shadow_full_since: None,
            log: (!config.event_retention.is_zero()).then(|| Box::new(Log::new(&config))),
            notices: Vec::with_capacity(8),
            config,
            epoch,
        }
    }

    /// Moves the engine's time on. Every other method acts at that time.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Nanos) {
        self.now = self.now.max(now);
    }

    pub(crate) fn now(&self) -> Nanos {
        self.now
    }

    /// Applies new settings. Running calls keep their slots, and waiters their places and waits.
    pub(crate) fn configure(&mut self, config: IssConfig) {
        let shape = |config: &IssConfig| (config.statistics_groups, config.samples_per_group);
        if shape(&config) != shape(&self.config) {
            for statistics in [&mut self.service_time, &mut self.time_since_arrival] {
                *statistics = ServiceStatistics::new(config.statistics_groups, config.samples_per_group);
            }
        }
        self.calls.configure(&config);
        self.threshold.configure(&config, self.epoch);
        self.notices.push(Notice::Threshold(Cause::Configured));
        if self.log.is_some() || !config.event_retention.is_zero() {
            self.log().configure(&config);
        }
        self.config = config;
    }

    pub(crate) fn drain(&mut self) {
        self.draining = true;
    }

    pub(crate) fn log(&mut self) -> &mut Log {
        self.log.get_or_insert_with(|| Box::new(Log::new(&self.config)))
    }
}
