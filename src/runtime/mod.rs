//! The one lock, the clock, and everything that waits.

mod alarm;
mod cpu;
mod drain;
mod express;
mod groups;
mod jobs;
mod listener;
#[cfg(test)]
mod loom_tests;
mod permit;
mod reader;
mod shared;
mod state;
mod ticker;
mod waiter;

pub(crate) use alarm::Alarm;
pub(crate) use cpu::yield_once;
pub use drain::Drain;
pub(crate) use express::Pass;
pub(crate) use groups::Grouping;
pub use jobs::{JobError, JobState, Ticket};
pub use listener::{Backup, Batches, Events, ListenerBuilder};
pub(crate) use permit::{Labels, Permit, run};
pub use reader::TooManyListeners;
pub(crate) use shared::Shared;
pub(crate) use waiter::{Admission, Waiter};
