//! The timed queue cache, and the bucket histogram that it shares with admission.

mod histogram;
mod timed;

pub(crate) use histogram::{BucketId, Histogram, Shape};
pub use timed::{AddError, Cursor, TimedQueueCache};
