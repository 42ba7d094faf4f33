//! The ordered stream of calls: the log, who reads it, and what they receive.

mod event;
mod hub;
mod listener;
mod log;
mod reader;

pub use event::{CallRecord, Event, Gap, Missed};
pub(crate) use hub::Hub;
pub use listener::{Backup, Batches, Events, ListenerBuilder};
pub use reader::TooManyListeners;
