//! The bodies that the layer touches: those of waiting and refused requests, and those that hold a slot.

#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
mod capped;
pub(super) mod discard;
pub(super) mod held;
pub(super) mod known;
#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
mod unmarked;
pub(super) mod upload;
