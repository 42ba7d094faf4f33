//! A layer's state at one moment.

mod counts;
mod evidence;
mod parts;
#[cfg(feature = "serde")]
mod units;
mod whole;

pub(crate) use counts::{Levels, Tally};
pub use evidence::Evidence;
pub use parts::{BottleneckSnapshot, Decision, GroupSnapshot, RouteSnapshot};
pub use whole::Snapshot;
