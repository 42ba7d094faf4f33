//! The cost of a call as a ratio to its yardstick: `cargo bench --bench ratios`.
//!
//! A call is an HTTP request that is pending once, over several routes with ids in their paths, on a
//! clone of the service as in axum. The cost with no limiter is taken off both sides. The sides take
//! turns, so that a machine whose speed drifts slows both alike, and each figure is a median of rounds.

#[path = "support/calls.rs"]
mod calls;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use calls::{Handler, call, exporting, requests, vegas};
use futures::{FutureExt, StreamExt};
use http::{Request, Response};
use tower::{Layer, Service, service_fn};
use tower_iss::{IssConfig, IssConfigBuilder, IssLayer, Priority, RouteEntry, Tenant};

const ROUNDS: usize = 201;
const CALLS: usize = 10_000;

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    let (iss, acc) = (IssLayer::default().layer(Handler), vegas(Handler));
    let (plain, mut classed) = (requests(), requests());
    for request in &mut classed {
        request.extensions_mut().insert(Priority::High);
        request.extensions_mut().insert(Tenant::new("acme"));
    }
    println!("{:<58}{:>8}{:>11}{:>8}", "case / yardstick", "ns", "yardstick", "ratio");
    compare("one thread / tower-acc", || net(&iss, &plain), || net(&acc, &plain));
    compare(
        "two threads / tower-acc",
        || in_two_threads(|| net(&iss, &requests())),
        || in_two_threads(|| net(&acc, &requests())),
    );
    compare(
        "calls a second, two threads / one (a call's ns, reversed)",
        || 2.0 * net(&iss, &plain),
        || in_two_threads(|| net(&iss, &requests())),
    );
    compare("with a priority and a tenant / without", || net(&iss, &classed), || net(&iss, &plain));
    for (name, last) in [
        ("a priority", RouteEntry::new("/users/*").priority(Priority::Low)),
        ("a cap", RouteEntry::new("/users/*").max_in_flight(1_000)),
    ] {
        let entries = (1..200)
            .map(|number| RouteEntry::new(format!("GET /api/v2/kind-{number}/{{id}}")).max_in_flight(4));
        let stated = IssLayer::new(
            entries.chain([last]).fold(IssConfig::builder(), IssConfigBuilder::route).build().unwrap(),
        );
        let (stated, name) =
            (stated.layer(Handler), format!("200 entries, two calls in five match {name} / none"));
        compare(&name, || net(&stated, &plain), || net(&iss, &plain));
    }
    let (exported, exporter) = exporting();
    compare(
        "with a Prometheus recorder / without",
        || (exporter.run_upkeep(), net(&exported, &plain)).1,
        || net(&iss, &plain),
    );

    let layer = IssLayer::default();
    let (healthy, flooding, done) = (layer.layer(Handler), AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| flood(&layer, &flooding, &done));
        flooding.store(true, Ordering::Relaxed);
        while layer.handle().snapshot().rejected_total() < 10_000 {
            std::thread::sleep(Duration::from_millis(10));
        }
        let beside = |floods| (flooding.store(floods, Ordering::Relaxed), net(&healthy, &plain)).1;
        compare("while another thread's route is shed / usual", || beside(true), || beside(false));
        done.store(true, Ordering::Relaxed);
    });

    let layer = IssLayer::default();
    let (recorded, mut events) = (layer.layer(Handler), layer.handle().events());
    let read = || (net(&recorded, &plain), while events.next().now_or_never().is_some() {}).0;
    compare("with a listener / without", read, || net(&iss, &plain));
}

/// Nanoseconds that the limiter adds to each call.
fn net<S: Service<Request<()>> + Clone>(service: &S, requests: &[Request<()>]) -> f64 {
    time(service, requests) - time(&Handler, requests)
}

fn time<S: Service<Request<()>> + Clone>(service: &S, requests: &[Request<()>]) -> f64 {
    let began = Instant::now();
    requests.iter().cycle().take(CALLS).for_each(|request| call(&mut service.clone(), request.clone()));
    began.elapsed().as_secs_f64() * 1e9 / CALLS as f64
}

fn in_two_threads(measure: impl Fn() -> f64 + Sync) -> f64 {
    let arrived = AtomicUsize::new(0);
    let run = || {
        arrived.fetch_add(1, Ordering::AcqRel);
        while arrived.load(Ordering::Acquire) < 2 {
            std::thread::yield_now();
        }
        measure()
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(run);
        (run() + other.join().unwrap()) / 2.0
    })
}

/// Calls a route that has hung, as fast as it can while `flooding`, and otherwise only spins.
fn flood(layer: &IssLayer, flooding: &AtomicBool, done: &AtomicBool) {
    let hangs = AtomicBool::new(false);
    let mut service = layer.layer(service_fn(|_: Request<()>| {
        let hangs = hangs.load(Ordering::Relaxed);
        std::future::poll_fn(move |_| {
            if hangs { std::task::Poll::Pending } else { Ok::<_, ()>(Response::new(())).into() }
        })
    }));
    let mut send = || Box::pin(service.call(Request::get("/hung").body(()).unwrap()));
    (0..100).for_each(|_| drop(send().now_or_never()));
    hangs.store(true, Ordering::Relaxed);
    let (cx, mut waiting) = (&mut Context::from_waker(Waker::noop()), std::collections::VecDeque::new());
    let _stuck = send();
    std::thread::sleep(Duration::from_secs(6));
    while !done.load(Ordering::Relaxed) {
        if flooding.load(Ordering::Relaxed) {
            let mut call = send();
            waiting.extend(call.as_mut().poll(cx).is_pending().then_some(call));
            drop(if waiting.len() > 20_000 { waiting.pop_front() } else { None });
        }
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
