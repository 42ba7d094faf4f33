//! Background jobs: their order, the gates that their tasks wait at, and the tickets that follow them.

mod board;
mod id;
mod loans;
mod schedule;
mod ticket;
mod waiting;

pub(crate) use board::Jobs;
pub(crate) use id::Terms;
#[cfg(feature = "respond-async")]
pub(crate) use ticket::refuse;
pub(crate) use ticket::submit;
pub use ticket::{JobError, JobState, Ticket};
