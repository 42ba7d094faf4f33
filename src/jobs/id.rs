//! A job's name, and what it is submitted with.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::class::Priority;
use crate::scope::Side;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct JobId {
    pub(super) serial: u64,
    pub(super) priority: Priority,
}

#[derive(Debug, Default)]
pub(crate) struct Terms {
    pub(crate) priority: Priority,
    /// Set for a job that is a deferred call.
    pub(crate) side: Option<Side>,
    /// While this is set there is no room for the job's result, so it starts only for a drain.
    pub(crate) store_is_full: Option<Arc<AtomicBool>>,
}
