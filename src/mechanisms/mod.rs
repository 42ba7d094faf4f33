//! The three mechanisms underneath: grouped statistics, the timed queue cache and ordered delivery.

mod cache;
mod histogram;
mod ordered;
mod statistics;

pub use cache::{AddError, Cursor, TimedQueueCache};
pub(crate) use histogram::{BucketId, Histogram, Shape};
pub use ordered::{Delivery, OrderedBuffer};
pub use statistics::ServiceStatistics;
pub(crate) use statistics::Sums;
