//! The ordered stream of calls under the layer's lock: the log, and its subscriptions.

mod event;
mod hub;
mod log;

pub use event::{CallRecord, Event, Gap, Missed};
pub(crate) use hub::{Hub, MAX_LISTENERS, MAX_LOSSLESS, Progress};
pub(crate) use log::Origin;
