//! The cost of one call around a service that is always ready: `cargo bench --bench cost`.

#[path = "support/calls.rs"]
mod calls;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use calls::{Echo, call, exporting, http_ok, refusing, vegas};
use divan::{Bencher, black_box};
use tower::{Layer, Service};
use tower_iss::IssLayer;
use tower_resilience_adaptive as resilience;

/// Calls in each timed iteration, so that threads really overlap.
const CALLS: u32 = 1_000;

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    divan::Divan::default().sample_count(300).sample_size(1).items_count(CALLS).config_with_args().main();
}

fn bench<S: Service<R> + Clone + Sync, R>(bencher: Bencher<'_, '_>, service: S, request: fn() -> R) {
    bencher
        .with_inputs(|| service.clone())
        .bench_refs(|service| (0..CALLS).for_each(|_| call(service, request())));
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
        bench(bencher, IssLayer::default().layer(Echo::<false>), || 1_u64);
    }

    #[divan::bench]
    fn tower_acc_vegas(bencher: Bencher<'_, '_>) {
        bench(bencher, vegas(Echo::<false>), || 1_u64);
    }

    #[divan::bench]
    fn resilience_aimd(bencher: Bencher<'_, '_>) {
        let algorithm = Arc::new(resilience::Aimd::builder().build().unwrap());
        bench(bencher, resilience::AdaptiveService::new(Echo::<false>, algorithm), || 1_u64);
    }

    /// It starts with a limit of one, so a second thread would wait.
    #[divan::bench(threads = 1)]
    fn little_loadshedder(bencher: Bencher<'_, '_>) {
        bench(
            bencher,
            ::little_loadshedder::LoadShedLayer::new(0.01, Duration::from_secs(1)).layer(Echo::<false>),
            || 1_u64,
        );
    }

    /// Not adaptive, and times nothing.
    #[divan::bench]
    fn tower_concurrency_limit(bencher: Bencher<'_, '_>) {
        bench(bencher, tower::limit::ConcurrencyLimit::new(Echo::<false>, 100), || 1_u64);
    }
}

/// A call that is pending once, as any that waits for I/O.
#[divan::bench_group(threads = [1, 2])]
mod pending {
    use super::*;

    #[divan::bench]
    fn iss(bencher: Bencher<'_, '_>) {
        bench(bencher, IssLayer::default().layer(Echo::<true>), || 1_u64);
    }

    #[divan::bench]
    fn tower_acc_vegas(bencher: Bencher<'_, '_>) {
        bench(bencher, vegas(Echo::<true>), || 1_u64);
    }
}

mod http_request {
    use super::*;

    #[divan::bench]
    fn iss_with_prometheus(bencher: Bencher<'_, '_>) {
        let (mut service, exporter) = exporting();
        bencher
            .with_inputs(|| exporter.run_upkeep())
            .bench_local_values(|()| (0..CALLS).for_each(|_| call(&mut service, http::Request::default())));
    }

    #[divan::bench]
    fn tower_acc_vegas(bencher: Bencher<'_, '_>) {
        bench(bencher, vegas(http_ok()), http::Request::default);
    }
}

/// A refusal, with the error that it builds.
#[divan::bench]
fn refused(bencher: Bencher<'_, '_>) {
    let (service, _holder) = refusing();
    bench(bencher, service, || 1_u64);
}
