//! The service that users mount.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::{
    ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, VARY,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tower_service::Service;

use super::page::render;
use super::samples::Samples;
use super::state::{State, Status};
use super::window::Choice;
use crate::config::IssConfig;
use crate::handle::IssHandle;
use crate::snapshot::Snapshot;
use crate::snapshot::process::Process;
use crate::types::{Tenant, label};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; img-src data:";

/// A read-only page that says whether anything is wrong, since when, and what happened earlier, and plots
/// the last half hour. With `?format=json` or `Accept: application/json` it gives the same as JSON.
///
/// Mount it outside the layer, so that it answers under any overload. It names your routes, so keep it private.
///
/// ```
/// use axum::{Router, routing::get};
/// use tower_iss::{IssLayer, StatusPage};
///
/// let layer = IssLayer::default();
/// let page = StatusPage::new(layer.handle());
/// let app: Router = Router::new().route("/", get(async || "hello")).layer(layer).route_service("/status", page);
/// ```
#[derive(Clone, Debug)]
pub struct StatusPage {
    handle: IssHandle,
    samples: Arc<Samples>,
    shows_tenant_names: bool,
}

impl StatusPage {
    /// A page for the layer of `handle`. Its plots begin now, or outside a tokio runtime with its first request.
    pub fn new(handle: IssHandle) -> Self {
        let samples = Arc::<Samples>::default();
        samples.keep_taking(&handle);
        Self { handle, samples, shows_tenant_names: false }
    }

    /// Shows every tenant by its name. Otherwise those that the settings do not name appear as a short
    /// hash, since a name may be a secret such as an API key.
    #[must_use]
    pub fn show_tenant_names(self) -> Self {
        Self { shows_tenant_names: true, ..self }
    }

    fn status(&self) -> Status {
        self.samples.keep_taking(&self.handle);
        let (mut snapshot, config) = (self.handle.snapshot(), self.handle.config());
        if !self.shows_tenant_names {
            hide_tenant_names(&mut snapshot, &config);
        }
        let state = State::of_layer(&snapshot, &self.handle, config.shadow);
        Status {
            name: label(config.name()).into(),
            process: Process::this(),
            state,
            settings: config,
            snapshot,
            samples: self.samples.latest(),
            fleet: self.handle.shared().fleet().load_full(),
        }
    }
}

impl<B> Service<Request<B>> for StatusPage {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Ready<Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (status, content_type, body) = match *request.method() {
            Method::GET | Method::HEAD if wants_json(&request) => (
                StatusCode::OK,
                "application/json",
                serde_json::to_string(&self.status()).unwrap_or_default(),
            ),
            Method::GET | Method::HEAD => {
                let choice = Choice::of(request.uri().query().unwrap_or_default());
                (StatusCode::OK, "text/html; charset=utf-8", render(&self.status(), choice).into())
            }
            _ => (StatusCode::METHOD_NOT_ALLOWED, "text/plain", "this page is read-only\n".into()),
        };
        let length = body.len();
        let mut response = Response::new(if request.method() == Method::HEAD { String::new() } else { body });
        *response.status_mut() = status;
        let fields = [
            (CONTENT_TYPE, content_type),
            (ALLOW, "GET, HEAD"),
            (CACHE_CONTROL, "no-store"),
            (CONTENT_SECURITY_POLICY, POLICY),
            (VARY, "Accept"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        response.headers_mut().extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        ready(Ok(response))
    }
}

fn hide_tenant_names(snapshot: &mut Snapshot, config: &IssConfig) {
    let stated = BTreeSet::from_iter(config.tenant_weights.keys().map(|name| Tenant::new(name).digest()));
    for tenant in snapshot.incidents.iter_mut().flat_map(|incident| Arc::make_mut(&mut incident.tenants)) {
        if !stated.contains(&tenant.digest) {
            tenant.name = format!("#{:08x}", (tenant.digest ^ tenant.digest >> 32) as u32).into();
        }
    }
}

fn wants_json<B>(request: &Request<B>) -> bool {
    let accepted = request.headers().get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "format=json"))
        || accepted.contains("application/json") && !accepted.contains("text/html")
}
