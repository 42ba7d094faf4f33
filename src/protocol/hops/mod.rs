//! What one service of a chain tells the next.

pub(crate) mod attempts;
pub(crate) mod context;
