//! Running code that is not ours.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a recorder, subscriber or waker. Its panic is reported by the hook, and must not cost
/// the layer a slot or a wake-up.
#[inline(always)]
pub(crate) fn contain(foreign: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(foreign)));
}
