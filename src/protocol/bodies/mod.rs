//! The bodies that the layer touches: those of waiting and refused requests, and those that hold a slot.

pub(super) mod discard;
pub(super) mod held;
pub(super) mod known;
pub(super) mod upload;
