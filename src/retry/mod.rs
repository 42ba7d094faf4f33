//! Retries of refusals, for a client.

mod policy;
mod retriable;

pub use policy::RetryPolicy;
