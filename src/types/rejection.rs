//! Why a call was refused.

use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt};

use super::time::{MILLISECOND, Nanos, SECOND, nanos};

/// Service Unavailable, and gRPC's UNAVAILABLE.
pub(crate) const DEFAULT_HTTP_STATUS: u16 = 503;
pub(crate) const DEFAULT_GRPC_CODE: u8 = 14;

/// A refused call or job. Where the layer's error is a `BoxError`, it downcasts to this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub(crate) reason: Reason,
    pub(crate) retry_after: Nanos,
    /// Whole seconds that HTTP adds, since rounding up would give most clients the same hint.
    pub(crate) spread_secs: u8,
    pub(crate) http_status: u16,
    pub(crate) grpc_code: u8,
    /// For traces. It never goes to the client.
    pub(crate) route: Option<Arc<str>>,
    /// A retry policy has given up on it, or a service that ran has relayed it.
    pub(crate) is_final: bool,
}

impl Rejection {
    /// A rejection such as the layer makes, for tests of the code that handles one.
    pub fn new(reason: Reason, retry_after: Duration) -> Self {
        let (retry_after, http_status, grpc_code) =
            (nanos(retry_after), DEFAULT_HTTP_STATUS, DEFAULT_GRPC_CODE);
        Self { reason, retry_after, spread_secs: 0, http_status, grpc_code, route: None, is_final: false }
    }

    /// Why the call was refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// When to try again. It follows the backlog, and differs from one refusal to the next.
    /// It is what the refusal's headers say, and so in whole seconds for an HTTP response.
    pub fn retry_after(&self) -> Duration {
        Duration::from_nanos(self.retry_after)
    }

    /// With the hint that a response can state: in gRPC's milliseconds, or in the seconds of `Retry-After`.
    pub(crate) fn rounded(self, is_grpc: bool) -> Self {
        if is_grpc {
            let millis = self.retry_after.div_ceil(MILLISECOND);
            return Self { retry_after: millis.saturating_mul(MILLISECOND), ..self };
        }
        let seconds = self.retry_after.div_ceil(SECOND).max(1) + u64::from(self.spread_secs);
        Self { retry_after: seconds.saturating_mul(SECOND), spread_secs: 0, ..self }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "call refused: {}; retry after {:?}", self.reason, self.retry_after())
    }
}

impl error::Error for Rejection {}

/// The cause of a [`Rejection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The route has stopped answering, or a lossless listener has fallen behind.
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
    /// [`IssHandle::force_overload`](crate::IssHandle::force_overload) is on.
    Forced,
    /// The route's entry has reached its `max_in_flight`.
    RouteCap,
    /// The call's tenant has reached the tenants' `max_in_flight`.
    TenantCap,
    /// The process is near its limit on memory.
    Memory,
    /// A signal given to [`IssHandle::report_load`](crate::IssHandle::report_load) is near its limit.
    Signal,
}

impl Reason {
    pub(crate) const ALL: [Self; 13] = [
        Self::Backpressure,
        Self::QueueFull,
        Self::WaitedTooLong,
        Self::Deadline,
        Self::Ceiling,
        Self::Pushback,
        Self::Draining,
        Self::NoRuntime,
        Self::Forced,
        Self::RouteCap,
        Self::TenantCap,
        Self::Memory,
        Self::Signal,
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
            Self::Forced => "forced",
            Self::RouteCap => "route_cap",
            Self::TenantCap => "tenant_cap",
            Self::Memory => "memory",
            Self::Signal => "signal",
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
            Self::Forced => "overloaded, by order of an operator or a test",
            Self::RouteCap => "too many calls of this route are running",
            Self::TenantCap => "too many calls of this tenant are running",
            Self::Memory => "overloaded, memory is short",
            Self::Signal => "overloaded, something that it depends on is behind",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}
