//! What one service of a chain tells the next.

pub(crate) mod attempts;
pub(crate) mod context;
#[cfg(feature = "reqwest-0_13")]
pub(crate) mod redirects;
