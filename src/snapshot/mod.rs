//! A layer's state at one moment.

mod counts;
mod evidence;
mod figures;
#[cfg(feature = "status-page")]
pub(crate) mod fleet;
mod incident;
mod learned;
mod load_report;
mod parts;
#[cfg(feature = "status-page")]
pub(crate) mod process;
pub(crate) mod sentence;
#[cfg(feature = "serde")]
pub(crate) mod units;
mod whole;

pub(crate) use counts::{Levels, Tally, Totals};
pub use evidence::Evidence;
pub(crate) use figures::{BottleneckFigures, Figures};
pub use incident::{Incident, IncidentKind, IncidentRoute, IncidentTenant};
pub use learned::Learned;
pub(crate) use learned::LearnedRoute;
pub(crate) use load_report::LoadReport;
pub use parts::{BottleneckSnapshot, Decision, GroupSnapshot, RouteSnapshot};
pub(crate) use sentence::Circumstances;
pub use whole::Snapshot;
