//! The limits that the settings and the user state, as against those that are found.

mod accounts;
mod limits;
mod memory;
#[cfg(test)]
mod memory_tests;
mod patiences;
mod settings;
mod signals;
mod slow_start;
mod whole_layer;

pub(super) use accounts::Accounts;
pub(super) use limits::StatedLimits;
pub(super) use memory::CallCounts;
pub(super) use patiences::Patiences;
#[cfg(feature = "redis-1")]
pub(crate) use settings::Allotment;
pub(crate) use settings::Settings;
pub(super) use signals::Signals;
pub(super) use whole_layer::WholeLayer;
