//! HTTP, gRPC and plain requests: reading them, judging their answers, and refusing them.

mod attempts;
mod body;
mod contract;
mod discard;
mod exchange;
mod grpc;
mod headers;
mod hops;
mod http;
mod known_bodies;
mod modes;
mod options;
mod plain;
mod refusal;
#[cfg(feature = "retry")]
mod retriable;
mod rules;
#[cfg(test)]
mod tests;
mod upload;

#[cfg(feature = "respond-async")]
pub(crate) use attempts::unmark_refused;
pub use body::HeldBody;
pub(crate) use contract::{CloneService, Protocol};
pub(crate) use discard::Discard;
pub(crate) use exchange::{Additions, Departure, Exchange, Facts, HeadVerdict};
#[cfg(feature = "respond-async")]
pub(crate) use headers::{preference, prefers_async};
pub use modes::{Auto, HoldStreams, WithBodies, WithErrors, WithHttpErrors};
pub(crate) use options::{Options, RefusalBuilder};
pub use plain::PlainRequest;
pub(crate) use refusal::problem_details;
#[cfg(feature = "respond-async")]
pub(crate) use refusal::{dress, refusal};
#[cfg(feature = "retry")]
pub(crate) use retriable::{Advice, Retriable};
pub(crate) use rules::{Both, Buffering, Classify, Judge};
pub use rules::{Classifier, OutcomeRule, Unset};
pub use upload::BufferedBody;
pub(crate) use upload::Upload;
