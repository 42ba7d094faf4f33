//! The services and the call that the cost benchmarks share.

use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{Request, Response};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower::util::ServiceFn;
use tower::{Layer, Service, service_fn};
use tower_iss::{IssConfig, IssLayer, IssService, LATENCY_BUCKETS};

type Handler = ServiceFn<fn(Request<()>) -> Ready<Result<Response<()>, Infallible>>>;

/// Answers at the first poll, or with `WAITS` at the second.
#[derive(Clone)]
pub(crate) struct Echo<const WAITS: bool = false>;

pub(crate) struct Answer {
    value: u64,
    waits: bool,
}

impl<const WAITS: bool> Service<u64> for Echo<WAITS> {
    type Response = u64;
    type Error = Infallible;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, value: u64) -> Answer {
        Answer { value, waits: WAITS }
    }
}

impl Future for Answer {
    type Output = Result<u64, Infallible>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        if std::mem::take(&mut self.waits) { Poll::Pending } else { Poll::Ready(Ok(self.value)) }
    }
}

/// What every case does: `poll_ready`, `call`, and at most two polls of the future.
pub(crate) fn call<S: Service<R>, R>(service: &mut S, request: R) {
    let cx = &mut Context::from_waker(Waker::noop());
    assert!(service.poll_ready(cx).is_ready());
    let mut future = pin!(service.call(black_box(request)));
    assert!((0..2).any(|_| black_box(future.as_mut().poll(cx)).is_ready()));
}

pub(crate) fn vegas<S>(inner: S) -> tower_acc::ConcurrencyLimit<S, tower_acc::Vegas> {
    tower_acc::ConcurrencyLimitLayer::new(tower_acc::Vegas::builder().build()).layer(inner)
}

pub(crate) fn http_ok() -> Handler {
    service_fn(|_| ready(Ok(Response::default())))
}

/// A layer that exports to a Prometheus recorder of its own.
pub(crate) fn exporting() -> (IssService<Handler>, PrometheusHandle) {
    let recorder = PrometheusBuilder::new().set_buckets(LATENCY_BUCKETS).unwrap().build_recorder();
    let mut service = IssLayer::default().layer(http_ok());
    metrics::with_local_recorder(&recorder, || call(&mut service, Request::default()));
    assert!(recorder.handle().render().contains("iss_service_seconds_bucket"));
    (service, recorder.handle())
}

/// A layer that refuses every call, and the call that holds its only slot.
pub(crate) fn refusing() -> (impl Service<u64> + Clone + Send + Sync, impl Sized) {
    let config = IssConfig::builder().fixed_threshold(1).max_wait(Duration::ZERO).build().unwrap();
    let mut service = IssLayer::new(config).layer(service_fn(|_: u64| pending::<Result<u64, Infallible>>()));
    let holder = service.call(0);
    (service, holder)
}
