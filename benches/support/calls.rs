//! The service, the requests and the call that the cost benchmarks share.

use std::convert::Infallible;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use http::{Request, Response};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower::{Layer, Service};
use tower_iss::{IssLayer, IssService, LATENCY_BUCKETS};

/// Is pending once, as any handler that waits for I/O.
#[derive(Clone)]
pub(crate) struct Handler;

pub(crate) struct Answer {
    waits: bool,
}

impl Service<Request<()>> for Handler {
    type Response = Response<()>;
    type Error = Infallible;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<()>) -> Answer {
        black_box(&request);
        Answer { waits: true }
    }
}

impl Future for Answer {
    type Output = Result<Response<()>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        if std::mem::take(&mut self.waits) { Poll::Pending } else { Poll::Ready(Ok(Response::default())) }
    }
}

/// Requests for five routes, with ids in their paths.
pub(crate) fn requests() -> Vec<Request<()>> {
    let path = |id: usize| match id % 5 {
        0 => format!("/users/{id}"),
        1 => format!("/users/{id}/orders"),
        2 => format!("/api/v2/items/{id}"),
        3 => format!("/files/{:032x}", (id as u128).wrapping_mul(0x9E37_79B9_7F4A_7C15_F39C_C060_5CED_C835)),
        _ => format!("/search?q={id}"),
    };
    Vec::from_iter((1..=100).map(|id| Request::get(path(id * 7_919)).body(()).unwrap()))
}

/// What every case does: `poll_ready`, `call`, and polling the future to its end.
pub(crate) fn call<S: Service<R>, R>(service: &mut S, request: R) {
    let cx = &mut Context::from_waker(Waker::noop());
    assert!(service.poll_ready(cx).is_ready());
    let mut future = pin!(service.call(black_box(request)));
    assert!((0..3).any(|_| black_box(future.as_mut().poll(cx)).is_ready()));
}

pub(crate) fn vegas<S>(inner: S) -> tower_acc::ConcurrencyLimit<S, tower_acc::Vegas> {
    tower_acc::ConcurrencyLimitLayer::new(tower_acc::Vegas::builder().build()).layer(inner)
}

/// A layer that exports to a Prometheus recorder of its own.
pub(crate) fn exporting() -> (IssService<Handler>, PrometheusHandle) {
    let recorder = PrometheusBuilder::new().set_buckets(LATENCY_BUCKETS).unwrap().build_recorder();
    let mut service = IssLayer::default().layer(Handler);
    metrics::with_local_recorder(&recorder, || call(&mut service, Request::default()));
    assert!(recorder.handle().render().contains("iss_service_seconds_bucket"));
    (service, recorder.handle())
}
