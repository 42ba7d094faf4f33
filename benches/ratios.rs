//! The cost of a call as a ratio to its yardstick: `cargo bench --bench ratios`.
//!
//! The two sides take turns, so that a machine whose speed drifts slows both alike. Each figure is
//! the median of its rounds.

#[path = "support/calls.rs"]
mod calls;

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use calls::{Echo, call, exporting, http_ok, refusing, vegas};
use futures::{FutureExt, StreamExt};
use http::Request;
use tower::{BoxError, Layer, Service};
use tower_iss::IssLayer;

const ROUNDS: usize = 201;
const CALLS: u32 = 10_000;

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    let iss = || IssLayer::default().layer(Echo::<false>);
    let iss_waiting = || IssLayer::default().layer(Echo::<true>);
    println!("{:<58}{:>8}{:>11}{:>8}", "case / yardstick", "ns", "yardstick", "ratio");
    compare("ready / tower-acc", alone(iss()), alone(vegas(Echo::<false>)));
    compare("ready, two threads / tower-acc", in_two_threads(iss()), in_two_threads(vegas(Echo::<false>)));
    compare("pending once / tower-acc", alone(iss_waiting()), alone(vegas(Echo::<true>)));
    compare(
        "pending once, two threads / tower-acc",
        in_two_threads(iss_waiting()),
        in_two_threads(vegas(Echo::<true>)),
    );

    let ((mut service, exporter), mut peer) = (exporting(), vegas(http_ok()));
    let exported = || {
        exporter.run_upkeep();
        time(|| call(&mut service, Request::default()))
    };
    compare("HTTP with Prometheus / tower-acc", exported, || time(|| call(&mut peer, Request::default())));

    let (service, _holder) = refusing();
    let mut refused = alone(service);
    let boxing = || time(|| drop(black_box(BoxError::from(black_box(std::io::Error::from_raw_os_error(0))))));
    compare("refused, less boxing an error / ready", || refused() - boxing(), alone(iss()));

    let layer = IssLayer::default();
    let (mut recorded, mut events) = (alone(layer.layer(Echo::<false>)), layer.handle().events());
    compare("ready, with a listener / without", &mut recorded, alone(iss()));
    while events.next().now_or_never().is_some() {}
    let read = || recorded() + time(|| assert!(events.next().now_or_never().is_some()));
    compare("the same, and reading the record / without", read, alone(iss()));
}

/// Nanoseconds for each step.
fn time(mut step: impl FnMut()) -> f64 {
    let began = Instant::now();
    (0..CALLS).for_each(|_| step());
    began.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

fn alone(mut service: impl Service<u64>) -> impl FnMut() -> f64 {
    move || time(|| call(&mut service, 1))
}

fn in_two_threads(service: impl Service<u64> + Clone + Send) -> impl FnMut() -> f64 {
    move || {
        let arrived = &AtomicUsize::new(0);
        let run = |service| {
            arrived.fetch_add(1, Ordering::AcqRel);
            while arrived.load(Ordering::Acquire) < 2 {
                std::thread::yield_now();
            }
            alone(service)()
        };
        let (first, second) = (service.clone(), service.clone());
        std::thread::scope(|scope| {
            let other = scope.spawn(move || run(first));
            (run(second) + other.join().unwrap()) / 2.0
        })
    }
}

fn compare(name: &str, mut case: impl FnMut() -> f64, mut yardstick: impl FnMut() -> f64) {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| (case(), yardstick())));
    let median = |figure: fn(&(f64, f64)) -> f64| {
        let mut figures = Vec::from_iter(rounds.iter().map(figure));
        *figures.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
    };
    let (ours, theirs, ratio) =
        (median(|round| round.0), median(|round| round.1), median(|round| round.0 / round.1));
    println!("{name:<58}{ours:>8.0}{theirs:>11.0}{ratio:>8.2}");
}
