//! HTTP, gRPC and plain requests: reading them, judging their answers, and refusing them.

mod body;
mod contract;
mod exchange;
mod grpc;
mod headers;
mod http;
mod modes;
mod plain;
mod rules;
#[cfg(test)]
mod tests;

pub use body::HeldBody;
pub(crate) use contract::Protocol;
pub(crate) use exchange::{Exchange, Facts};
pub(crate) use headers::Sources;
#[cfg(feature = "respond-async")]
pub(crate) use headers::prefers_async;
#[cfg(feature = "respond-async")]
pub(crate) use http::refusal;
pub use modes::{Auto, HoldStreams, WithErrors, WithHttpErrors};
pub use plain::PlainRequest;
pub use rules::{Classifier, OutcomeRule, Unset};
pub(crate) use rules::{Classify, Judge};
