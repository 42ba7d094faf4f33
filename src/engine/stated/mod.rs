//! The limits that the settings and the user state, as against those that are found.

mod accounts;
mod allotment;
mod memory;
#[cfg(test)]
mod memory_tests;
mod signals;
mod slow_start;
mod whole_layer;

pub(super) use accounts::Accounts;
pub(crate) use allotment::Allotment;
#[cfg(feature = "redis-1")]
pub(crate) use allotment::{Need, Needs};
pub(super) use memory::Load;
pub(super) use signals::Signals;
pub(super) use whole_layer::WholeLayer;
