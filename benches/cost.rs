//! The cost of one call around a service that is always ready: `cargo bench --bench cost`.
//!
//! Every case does the same work: `poll_ready`, `call`, and one poll of the future.

use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use divan::{Bencher, black_box};
use futures::{FutureExt, StreamExt};
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::{Layer, Service, service_fn};
use tower_iss::{IssConfig, IssLayer, LATENCY_BUCKETS};
use tower_resilience_adaptive as resilience;

/// Calls in each timed iteration, so that threads really overlap.
const CALLS: u32 = 1_000;

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    divan::Divan::default().sample_count(300).sample_size(1).items_count(CALLS).config_with_args().main();
}

#[derive(Clone)]
struct Echo;

impl<T> Service<T> for Echo {
    type Response = T;
    type Error = Infallible;
    type Future = Ready<Result<T, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: T) -> Self::Future {
        ready(Ok(request))
    }
}

fn call<S: Service<R>, R>(service: &mut S, request: R) {
    let cx = &mut Context::from_waker(Waker::noop());
    assert!(service.poll_ready(cx).is_ready());
    assert!(black_box(pin!(service.call(black_box(request))).poll(cx)).is_ready());
}

fn bench<S: Service<R> + Clone + Sync, R>(bencher: Bencher<'_, '_>, service: S, request: fn() -> R) {
    bencher
        .with_inputs(|| service.clone())
        .bench_refs(|service| (0..CALLS).for_each(|_| call(service, request())));
}

fn vegas<S>(inner: S) -> tower_acc::ConcurrencyLimit<S, tower_acc::Vegas> {
    tower_acc::ConcurrencyLimitLayer::new(tower_acc::Vegas::builder().build()).layer(inner)
}

#[divan::bench_group(threads = [1, 2])]
mod admitted {
    use super::*;

    /// The least that any limiter which times its calls has to do.
    #[divan::bench]
    fn floor(bencher: Bencher<'_, '_>) {
        let in_flight = AtomicUsize::new(0);
        bencher.bench(|| {
            for _ in 0..CALLS {
                in_flight.fetch_add(1, Ordering::AcqRel);
                black_box(Instant::now().elapsed());
                in_flight.fetch_sub(1, Ordering::AcqRel);
            }
        });
    }

    #[divan::bench]
    fn iss(bencher: Bencher<'_, '_>) {
        bench(bencher, IssLayer::default().layer(Echo), || 1_u64);
    }

    #[divan::bench]
    fn tower_acc_vegas(bencher: Bencher<'_, '_>) {
        bench(bencher, vegas(Echo), || 1_u64);
    }

    #[divan::bench]
    fn resilience_aimd(bencher: Bencher<'_, '_>) {
        let algorithm = Arc::new(resilience::Aimd::builder().build().unwrap());
        bench(bencher, resilience::AdaptiveService::new(Echo, algorithm), || 1_u64);
    }

    /// It starts with a limit of one, so a second thread would wait.
    #[divan::bench(threads = 1)]
    fn little_loadshedder(bencher: Bencher<'_, '_>) {
        bench(
            bencher,
            ::little_loadshedder::LoadShedLayer::new(0.01, Duration::from_secs(1)).layer(Echo),
            || 1_u64,
        );
    }

    /// Not adaptive, and times nothing.
    #[divan::bench]
    fn tower_concurrency_limit(bencher: Bencher<'_, '_>) {
        bench(bencher, tower::limit::ConcurrencyLimit::new(Echo, 100), || 1_u64);
    }
}

mod http_request {
    use super::*;

    fn ok(_: http::Request<()>) -> Ready<Result<http::Response<()>, Infallible>> {
        ready(Ok(http::Response::default()))
    }

    #[divan::bench]
    fn iss_with_prometheus(bencher: Bencher<'_, '_>) {
        let recorder = PrometheusBuilder::new().set_buckets(LATENCY_BUCKETS).unwrap().build_recorder();
        let mut service = IssLayer::default().layer(service_fn(ok));
        metrics::with_local_recorder(&recorder, || call(&mut service, http::Request::default()));
        let exporter = recorder.handle();
        bencher
            .with_inputs(|| exporter.run_upkeep())
            .bench_local_values(|()| (0..CALLS).for_each(|_| call(&mut service, http::Request::default())));
        assert!(exporter.render().contains("iss_service_seconds_bucket"));
    }

    #[divan::bench]
    fn tower_acc_vegas(bencher: Bencher<'_, '_>) {
        bench(bencher, vegas(service_fn(ok)), http::Request::default);
    }
}

/// A refusal, with the error that it builds.
#[divan::bench]
fn refused(bencher: Bencher<'_, '_>) {
    let config = IssConfig::builder().fixed_threshold(1).max_wait(Duration::ZERO).build().unwrap();
    let mut service = IssLayer::new(config).layer(service_fn(|_: u64| pending::<Result<u64, Infallible>>()));
    let _holder = service.call(0);
    bench(bencher, service, || 1_u64);
}

/// An admitted call, and the reading of its record.
#[divan::bench]
fn with_listener(bencher: Bencher<'_, '_>) {
    let layer = IssLayer::default();
    let (mut service, mut events) = (layer.layer(Echo), layer.handle().events());
    bencher.bench_local(|| {
        (0..CALLS).for_each(|_| call(&mut service, 1_u64));
        (0..CALLS).for_each(|_| assert!(events.next().now_or_never().is_some()));
    });
}
