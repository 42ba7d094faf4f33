//! Three services in a chain, over any transport: an axum front, a tonic middle, and a backend with a pool.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{RawQuery, Request};
use axum::routing::get;
use futures::FutureExt;
use http::StatusCode;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use tower::retry::Retry;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_iss::{Class, Deadline, IssConfig, IssLayer, Priority, RetryPolicy};

use crate::echo::{self, EchoServer};

pub(crate) const CONNECTIONS: usize = 8;
pub(crate) const QUERY_MS: std::ops::Range<u64> = 20..61;
/// How long the front's clients wait.
const EDGE_TIMEOUT: Duration = Duration::from_secs(1);
/// With no layer nothing is refused, so each hop retries after a timeout.
const PLAIN_TIMEOUTS: [Duration; 2] = [Duration::from_millis(330), Duration::from_millis(110)];

pub(crate) type Grpc =
    BoxCloneSyncService<http::Request<tonic::body::Body>, http::Response<tonic::body::Body>, Status>;
pub(crate) type Http = BoxCloneSyncService<reqwest::Request, reqwest::Response, BoxError>;

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) admitted_by_front: AtomicUsize,
    pub(crate) arrived_at_backend: AtomicUsize,
    pub(crate) begun: AtomicUsize,
    pub(crate) begun_late: AtomicUsize,
}

#[derive(Clone)]
pub(crate) struct Chain {
    pub(crate) is_guarded: bool,
    pub(crate) counts: Arc<Counts>,
    start: Instant,
}

fn layer(name: &str) -> IssLayer {
    IssLayer::new(IssConfig::builder().name(name).build().expect("a plain name"))
}

fn client_layer(name: &str) -> IssLayer {
    IssLayer::new(IssConfig::builder().name(name).client(true).build().expect("a plain name")).propagate()
}

impl Chain {
    pub(crate) fn new(is_guarded: bool) -> Self {
        Self { is_guarded, counts: Arc::default(), start: Instant::now() }
    }

    pub(crate) fn front(&self, middle: Grpc) -> Router {
        let Self { is_guarded, counts, start } = self.clone();
        let middle = if is_guarded { Grpc::new(client_layer("to-middle").layer(middle)) } else { middle };
        let say = service_fn(move |request| echo::say(middle.clone(), request));
        let retrying = Retry::new(RetryPolicy::default(), say.clone());
        let order = async move || {
            counts.admitted_by_front.fetch_add(1, Relaxed);
            // Only so that the backend can count the calls that it begins too late.
            let edge_deadline = (start.elapsed() + EDGE_TIMEOUT).as_millis().to_string();
            let request = || tonic::Request::new(edge_deadline.clone());
            let is_done = match is_guarded {
                true => retrying.oneshot(request()).await.is_ok(),
                false => plain_retries(PLAIN_TIMEOUTS[0], || say.clone().oneshot(request())).await,
            };
            if is_done { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
        };
        let app = Router::new()
            .route("/order", get(order))
            .route("/local", get(|| sleep(Duration::from_millis(2))));
        let classify = |request: &Request| {
            let priority =
                if request.uri().query() == Some("urgent") { Priority::High } else { Priority::Normal };
            Class::new().priority(priority).deadline(Deadline::after(EDGE_TIMEOUT))
        };
        if is_guarded { app.layer(layer("front").classify(classify).propagate()) } else { app }
    }

    pub(crate) fn middle(&self, backend: Http, url: &str) -> Router {
        let (is_guarded, url) = (self.is_guarded, url.to_owned());
        let backend = match is_guarded {
            true => Http::new(Retry::new(RetryPolicy::default(), client_layer("to-backend").layer(backend))),
            false => backend,
        };
        let handler = move |edge_deadline: String| {
            let (backend, url) = (backend.clone(), format!("{url}/query?{edge_deadline}"));
            async move {
                let url: reqwest::Url = url.parse().map_err(|_| Status::invalid_argument("not a number"))?;
                let query = || {
                    let response =
                        backend.clone().oneshot(reqwest::Request::new(http::Method::GET, url.clone()));
                    response.map(|response| {
                        response.ok().filter(|response| response.status().is_success()).ok_or(())
                    })
                };
                let is_done = if is_guarded {
                    query().await.is_ok()
                } else {
                    plain_retries(PLAIN_TIMEOUTS[1], query).await
                };
                is_done.then(String::new).ok_or_else(|| Status::unavailable("the backend is busy"))
            }
        };
        let routes = tonic::service::Routes::new(EchoServer(handler)).into_axum_router();
        if is_guarded { routes.layer(layer("middle").trust_callers().propagate()) } else { routes }
    }

    pub(crate) fn backend(&self) -> Router {
        let Self { is_guarded, counts, start } = self.clone();
        let (pool, arrivals) =
            (Arc::new((Semaphore::new(CONNECTIONS), Mutex::new(SmallRng::seed_from_u64(1)))), counts.clone());
        let query = async move |edge_deadline: Option<u128>| {
            let _connection = pool.0.acquire().await;
            counts.begun.fetch_add(1, Relaxed);
            counts.begun_late.fetch_add((Some(start.elapsed().as_millis()) > edge_deadline).into(), Relaxed);
            let ms = pool.1.lock().expect("no panic holds it").random_range(QUERY_MS);
            sleep(Duration::from_millis(ms)).await;
        };
        // Like a database, it finishes a query even if the client has left.
        let handler = async move |RawQuery(text): RawQuery| {
            drop(tokio::spawn(async move { query(text.and_then(|text| text.parse().ok())).await }).await);
        };
        let app = Router::new().route("/query", get(handler));
        let app = if is_guarded { app.layer(layer("backend").trust_callers()) } else { app };
        app.layer(tower::util::MapRequestLayer::new(move |request: Request| {
            arrivals.arrived_at_backend.fetch_add(1, Relaxed);
            request
        }))
    }
}

/// Up to three attempts, after any failure.
async fn plain_retries<T, E, F: Future<Output = Result<T, E>>>(
    each: Duration,
    attempt: impl Fn() -> F,
) -> bool {
    for _ in 0..3 {
        if let Ok(Ok(_)) = timeout(each, attempt()).await {
            return true;
        }
    }
    false
}
