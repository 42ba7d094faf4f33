//! The limits that the settings and the user state, as against those that are found.

mod caps;
mod limits;
mod signals;

pub(super) use caps::{CapId, Caps};
pub(super) use limits::Limits;
pub(super) use signals::Signals;
