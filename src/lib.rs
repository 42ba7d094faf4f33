//! A load shedder for axum, tonic and any other tower stack, which needs no tuning.
//!
//! [`IssLayer`] times every call, finds each bottleneck and how many calls it can bear, and defers or
//! sheds the rest. Routes that are not behind it are left alone.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_iss::{IssConfig, IssLayer};
//!
//! let app: Router = Router::new()
//!     .route("/", get(async || "hello"))
//!     .layer(IssLayer::new(IssConfig::default()));
//! ```
//!
//! | Request | Refusal |
//! |---|---|
//! | HTTP | 503 with `Retry-After` |
//! | gRPC | UNAVAILABLE with `grpc-retry-pushback-ms` |
//! | A [`PlainRequest`], or any after [`IssLayer::with_errors`] | an error that downcasts to [`Rejection`] |
//!
//! [`IssHandle`] gives snapshots, background jobs, a stream of calls, new settings and a drain.
//! [`ServiceStatistics`], [`TimedQueueCache`] and [`OrderedBuffer`] are the mechanisms underneath.
//! Where there is a tokio runtime, it must have its timers enabled.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `metrics` (default) | export through `metrics` 0.25 |
//! | `metrics-0_24` | export through `metrics` 0.24, whose recorder is a different one |
//! | `serde` | settings from a file; settings, snapshots and events that serialise |
//! | `axum-0_8` | routes and groups by axum's `MatchedPath`; reads axum's request bodies |
//! | `tonic-0_14` | `NamedService`, so that a wrapped service fits `add_service`; retries of `tonic::Request`; reads tonic's request bodies |
//! | `reqwest-0_13` | the layer around a `reqwest::Client` |
//! | `retry` | `RetryPolicy`, which retries only refusals |
//! | `memory` | refusals as the process nears a limit on its memory |
//! | `status-page` | `StatusPage`, which shows what is being shed and why |
//! | `redis-1` | `Fleet`, which makes replicas act as one through Valkey or Redis |
//! | `respond-async` | 202 and a ticket for requests with `Prefer: respond-async` |

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable, clippy::todo)
)]

mod config;
mod engine;
mod events;
#[cfg(feature = "redis-1")]
mod fleet;
mod future;
mod handle;
mod jobs;
mod layer;
mod mechanisms;
mod protocol;
#[cfg(feature = "respond-async")]
mod respond_async;
#[cfg(feature = "retry")]
mod retry;
mod runtime;
mod service;
mod snapshot;
#[cfg(feature = "status-page")]
mod status;
mod telemetry;
mod types;

pub use config::{ConfigError, IssConfig, IssConfigBuilder, RouteEntry};
pub use events::{CallRecord, Event, Gap, Missed};
#[cfg(feature = "redis-1")]
pub use fleet::Fleet;
pub use future::ResponseFuture;
pub use handle::{
    Backup, Batches, Events, IssHandle, JobError, JobState, ListenerBuilder, Ticket, TooManyListeners,
};
pub use layer::{HttpIssLayer, IssLayer};
pub use mechanisms::{AddError, Cursor, Delivery, OrderedBuffer, ServiceStatistics, TimedQueueCache};
pub use protocol::{
    Auto, BufferedBody, Classifier, HeldBody, HoldStreams, OutcomeRule, PlainRequest, Unset, WithBodies,
    WithErrors, WithHttpErrors,
};
#[cfg(feature = "respond-async")]
pub use respond_async::{RespondAsyncFuture, RespondAsyncLayer, RespondAsyncService};
#[cfg(feature = "retry")]
pub use retry::RetryPolicy;
pub use runtime::{Carried, Drain, carry};
pub use service::IssService;
pub use snapshot::{
    BottleneckSnapshot, Decision, Evidence, GroupSnapshot, Incident, IncidentKind, IncidentRoute,
    IncidentTenant, Learned, RouteSnapshot, Snapshot,
};
#[cfg(feature = "status-page")]
pub use status::StatusPage;
pub use telemetry::LATENCY_BUCKETS;
pub use types::{CallInfo, Class, Deadline, Outcome, Priority, Reason, Rejection, Tenant};

/// Compiles the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/getting-started.md")]
#[doc = include_str!("../docs/rarely-needed.md")]
#[doc = include_str!("../docs/replicas.md")]
#[doc = include_str!("../docs/metrics.md")]
#[doc = include_str!("../docs/migrating.md")]
#[doc = include_str!("../docs/operating.md")]
#[doc = include_str!("../docs/seeing-why.md")]
#[doc = include_str!("../docs/stating.md")]
#[doc = include_str!("../docs/clients-and-chains.md")]
struct Manual;
