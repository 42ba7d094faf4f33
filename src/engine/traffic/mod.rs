//! The calls that run, and the limits that they run under.

mod backlog;
mod failures;
mod ledger;
mod running;
mod sweeps;

pub(crate) use running::{Resolved, Traffic};
