//! `Prefer: respond-async` (RFC 7240): 202 and a ticket in place of a wait.

mod job;
mod layer;
mod limits;
mod replies;
mod service;
mod store;

pub use layer::RespondAsyncLayer;
pub use service::{RespondAsyncFuture, RespondAsyncService};
