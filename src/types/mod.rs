//! The words that every part shares: what a call is, how it ends, why it is refused, and time.

mod class;
mod context;
mod outcome;
mod rejection;
mod time;

#[cfg(feature = "redis-1")]
pub(crate) use class::is_control;
pub(crate) use class::{ByPriority, MOST_COST, label};
pub use class::{Class, Deadline, Priority, Tenant};
pub use context::CallInfo;
pub(crate) use context::{CallContext, Entered};
pub use outcome::Outcome;
pub(crate) use rejection::{DEFAULT_GRPC_CODE, DEFAULT_HTTP_STATUS};
pub use rejection::{Reason, Rejection};
pub(crate) use time::{MILLISECOND, NEVER, Nanos, SECOND, millis, nanos, seconds};
