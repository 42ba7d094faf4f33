//! HTTP, gRPC and plain requests: reading them, judging their answers, and refusing them.

mod body;
mod contract;
mod exchange;
mod grpc;
mod headers;
mod http;
mod modes;
mod options;
mod plain;
mod rules;
#[cfg(test)]
mod tests;
mod upload;

pub use body::HeldBody;
pub(crate) use contract::Protocol;
pub(crate) use exchange::{Departure, Exchange, Facts};
#[cfg(feature = "respond-async")]
pub(crate) use headers::{preference, prefers_async};
#[cfg(feature = "respond-async")]
pub(crate) use http::refusal;
pub use modes::{Auto, HoldStreams, WithErrors, WithHttpErrors};
pub(crate) use options::Options;
pub use plain::PlainRequest;
pub(crate) use rules::{Both, Classify, Judge, Upload};
pub use rules::{Classifier, OutcomeRule, Unset};
pub use upload::BufferedBody;
pub(crate) use upload::Buffering;
