//! What a job is submitted with, and the name of who lends it a slot.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::engine::Call;
use crate::types::Priority;

#[derive(Debug, Default)]
pub(crate) struct JobOptions {
    pub(crate) priority: Priority,
    /// The call that the job stands for, whose limits it takes, and the key of that call's route.
    pub(crate) request: Option<(Call, u64)>,
    /// While this is set there is no room for the job's result, so it starts only for a drain.
    pub(crate) store_is_full: Option<Arc<AtomicBool>>,
}

/// A holder's name among those that lend their slots. A call gets one when it first awaits a ticket.
/// Jobs sort before calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Lender(NonZeroU64);

impl Lender {
    const FIRST_CALL: u64 = 1 << 63;

    pub(crate) fn job(serial: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(serial))
    }

    pub(crate) fn call(serial: u64) -> Self {
        Self::job(Self::FIRST_CALL | serial)
    }

    pub(crate) fn is_job(self) -> bool {
        self.0.get() < Self::FIRST_CALL
    }
}
