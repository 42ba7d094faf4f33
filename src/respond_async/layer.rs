//! The opt-in, and its bounds.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::limits::Limits;
use super::service::RespondAsyncService;
use super::store::Store;
use crate::config::ConfigError;
use crate::layer::IssLayer;
use crate::protocol::{Auto, Unset, WithBodies};

/// An [`IssLayer`] that answers 202 to a request with `Prefer: respond-async` that would have to wait.
///
/// The request becomes a background job. Its `Location` gives the position and the estimated wait
/// as JSON, and then the real response; `DELETE` cancels it. With `wait=N` in the header too,
/// a job that ends within N seconds is answered directly. Jobs and results live in this
/// process's memory. Apply it to the outermost router, so that it sees those URLs.
///
/// ```
/// use axum::{Router, routing::post};
/// use tower_iss::IssLayer;
///
/// let app: Router = Router::new().route("/reports", post(async || "done")).layer(IssLayer::default().respond_async());
/// ```
#[derive(Clone)]
#[must_use]
pub struct RespondAsyncLayer<C = Unset, O = Unset> {
    layer: IssLayer<Auto, C, O>,
    store: Arc<Store>,
    limits: Arc<Limits>,
}

impl<C, O> IssLayer<Auto, C, O> {
    /// Answers 202 to a request with `Prefer: respond-async` that would have to wait.
    pub fn respond_async(self) -> RespondAsyncLayer<C, O> {
        RespondAsyncLayer {
            store: Store::new(self.shared.arc().clone()),
            layer: self,
            limits: Arc::default(),
        }
    }
}

impl<C, O> IssLayer<WithBodies, C, O> {
    /// Lets requests become jobs, for a layer whose refusals have bodies.
    pub fn respond_async(self) -> RespondAsyncLayer<C, O> {
        self.in_mode::<Auto>().respond_async()
    }
}

impl<C, O> RespondAsyncLayer<C, O> {
    /// The path that tickets are served under. Default: `/_iss/jobs`.
    ///
    /// # Errors
    ///
    /// If it is not an absolute path of letters, digits and `/-._~`.
    pub fn prefix(self, path: &str) -> Result<Self, ConfigError> {
        let trimmed = path.trim_end_matches('/');
        let plain = trimmed.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~".contains(c));
        if !plain || !trimmed.starts_with('/') || trimmed.starts_with("//") {
            return Err(ConfigError::new(
                "prefix",
                "a path such as /jobs, of letters, digits and /-._~",
                path,
            ));
        }
        Ok(self.with(|limits| limits.prefix = format!("{trimmed}/")))
    }

    /// The largest request body that is buffered. A larger one gets 413. Default: 2 MiB.
    pub fn max_request_bytes(self, bytes: usize) -> Self {
        self.with(|limits| limits.request_bytes = bytes)
    }

    /// The largest response body that is stored. A larger one becomes 507. Default: 16 MiB.
    pub fn max_response_bytes(self, bytes: usize) -> Self {
        self.with(|limits| limits.response_bytes = bytes)
    }

    /// The bound on all buffered requests, and again on all stored results. Beyond either, new
    /// requests get 503, and accepted jobs start only when there is room, or for a drain.
    /// Results of jobs that have started may take as much again, and then become 507. Default: 256 MiB.
    pub fn max_stored_bytes(self, bytes: usize) -> Self {
        self.with(|limits| limits.stored_bytes = bytes)
    }

    /// How many jobs and results are kept. Beyond it, new requests get 503. Default: 10,000.
    pub fn max_tickets(self, tickets: usize) -> Self {
        self.with(|limits| limits.tickets = tickets)
    }

    /// How long a result is kept. Afterwards its URL gives 404. Default: 10 minutes.
    pub fn result_lifetime(self, lifetime: Duration) -> Self {
        self.with(|limits| limits.lifetime = lifetime)
    }

    fn with(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(Arc::make_mut(&mut self.limits));
        self
    }
}

impl<S, C: Clone, O: Clone> Layer<S> for RespondAsyncLayer<C, O> {
    type Service = RespondAsyncService<S, C, O>;

    fn layer(&self, inner: S) -> Self::Service {
        RespondAsyncService {
            service: self.layer.layer(inner),
            store: self.store.clone(),
            limits: self.limits.clone(),
        }
    }
}

impl<C, O> fmt::Debug for RespondAsyncLayer<C, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RespondAsyncLayer")
            .field("layer", &self.layer)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
