//! Why a call was refused.

use std::time::Duration;
use std::{error, fmt};

use crate::time::{Nanos, SECOND};

/// A refused call or job. Where the layer's error is a `BoxError`, it downcasts to this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub(crate) reason: Reason,
    pub(crate) retry_after: Nanos,
    /// Whole seconds that HTTP adds, since rounding up would give most clients the same hint.
    pub(crate) spread_secs: u8,
    pub(crate) http_status: u16,
    pub(crate) grpc_code: u8,
}

impl Rejection {
    /// Why the call was refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// When to try again. It follows the backlog, and differs from one refusal to the next.
    pub fn retry_after(&self) -> Duration {
        Duration::from_nanos(self.retry_after)
    }

    pub(crate) fn retry_after_secs(&self) -> u64 {
        self.retry_after.div_ceil(SECOND).max(1) + u64::from(self.spread_secs)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "call refused: {}; retry after {:.0?}", self.reason, self.retry_after())
    }
}

impl error::Error for Rejection {}

/// The cause of a [`Rejection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// A full cache has a cursor in its oldest bucket: the service has stopped answering, or a
    /// lossless listener has fallen behind.
    Backpressure,
    /// There was no slot and no place in the queue, or a call with a better claim took the place.
    QueueFull,
    /// No slot came free in time, or the inner service did not become ready.
    WaitedTooLong,
    /// The call could not have finished before its deadline.
    Deadline,
    /// The hard ceiling on running calls was reached.
    Ceiling,
    /// The server behind this client asked for a pause that outlasts the wait.
    Pushback,
    /// The layer is draining.
    Draining,
    /// A job was submitted outside a tokio runtime.
    NoRuntime,
}

impl Reason {
    pub(crate) const ALL: [Self; 8] = [
        Self::Backpressure,
        Self::QueueFull,
        Self::WaitedTooLong,
        Self::Deadline,
        Self::Ceiling,
        Self::Pushback,
        Self::Draining,
        Self::NoRuntime,
    ];

    /// The value of the `reason` label in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Backpressure => "backpressure",
            Self::QueueFull => "queue_full",
            Self::WaitedTooLong => "waited_too_long",
            Self::Deadline => "deadline",
            Self::Ceiling => "ceiling",
            Self::Pushback => "pushback",
            Self::Draining => "draining",
            Self::NoRuntime => "no_runtime",
        }
    }

    /// Plain ASCII with no `%`, so that it is a valid `grpc-message` as it stands.
    pub(crate) fn message(self) -> &'static str {
        match self {
            Self::Backpressure => "overloaded, earlier work is not finishing",
            Self::QueueFull => "overloaded, the queue is full",
            Self::WaitedTooLong => "overloaded, waited too long",
            Self::Deadline => "overloaded, the deadline cannot be met",
            Self::Ceiling => "overloaded, the ceiling on running calls is reached",
            Self::Pushback => "the server asked for a pause",
            Self::Draining => "shutting down",
            Self::NoRuntime => "jobs need a tokio runtime",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}
