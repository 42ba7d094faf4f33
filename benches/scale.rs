//! How cost and memory grow with waiters and with calls: `cargo bench --bench scale`.

#[path = "../tests/support/allocator.rs"]
mod allocator;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::{pending, ready};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::Either;
use http::{Request, Response};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tower::{Layer, Service, service_fn};
use tower_iss::{Class, IssConfig, IssConfigBuilder, IssLayer, RouteEntry};

const ROUNDS: usize = 7;
const OPERATIONS: usize = 200_000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let best = |waiters| (0..ROUNDS).map(move |_| waiter_cost(waiters));
    let (few, many) =
        best(10_000).zip(best(100_000)).fold((f64::MAX, f64::MAX), |a, b| (a.0.min(b.0), a.1.min(b.1)));
    println!(
        "queue, wait and finish: {few:.0} ns among 10,000 waiters, {many:.0} ns among 100,000: {:.2}x",
        many / few
    );

    for (size, pool) in
        [("of 8", IssConfig::builder().pool_size("db", 8)), ("with no size", IssConfig::builder())]
    {
        let config = pool.route(RouteEntry::new("/*").pool("db")).build().unwrap();
        let best = |routes| {
            let rounds = (0..ROUNDS).map(|_| {
                std::thread::scope(|scope| scope.spawn(|| flood_cost(&config, routes)).join().unwrap())
            });
            rounds.fold(f64::MAX, f64::min)
        };
        let (one, many) = (best(1), best(300));
        println!(
            "a call in a flood of a pool {size}: {one:.0} ns with one route, {many:.0} ns with 300: {:.2}x",
            many / one
        );
    }

    for (name, step) in [
        ("a release behind expired waiters", release as fn(usize) -> f64),
        ("the end of a call that holds up records", completion),
        ("cancelling a waiting job", cancel),
    ] {
        let best = |size| {
            (0..ROUNDS)
                .map(|_| std::thread::spawn(move || step(size)).join().unwrap())
                .fold(f64::MAX, f64::min)
        };
        let (usual, tenfold) = (best(10_000), best(100_000));
        println!(
            "{name}: {usual:.1} µs among 10,000, {tenfold:.1} µs among 100,000: {:.2}x",
            tenfold / usual
        );
    }

    let mut service = IssLayer::default().layer(service_fn(|n: u64| ready(Ok::<_, Infallible>(n))));
    let mut calls = |count| (0..count).for_each(|n| assert!(service.call(n).now_or_never().is_some()));
    calls(1_000);
    let before = allocator::thread_usage();
    calls(10_000_000);
    let after = allocator::thread_usage();
    println!("10 million calls: {} allocations, {} bytes more", after.0 - before.0, after.1 - before.1);

    let layer = IssLayer::default();
    let _forgotten = layer.handle().events();
    let hang_on_zero =
        |n: u64| if n == 0 { Either::Left(pending()) } else { Either::Right(ready(Ok::<_, Infallible>(n))) };
    let mut service = layer.layer(service_fn(hang_on_zero));
    let (_hung, before) = (service.call(0), allocator::live_bytes());
    let served = (1..=1_000_000).filter(|n| matches!(service.call(*n).now_or_never(), Some(Ok(_)))).count();
    let grown = (allocator::live_bytes() - before) as f64 / 1e6;
    println!("behind a hung call, with a forgotten listener: {served} calls served, {grown:.1} MB more");
}

/// Nanoseconds for one call to join a queue that holds `waiters`, and for the oldest to be served.
fn waiter_cost(waiters: usize) -> f64 {
    let config = IssConfig::builder().fixed_threshold(1).strict_fifo(true).max_wait(Duration::from_secs(600));
    let layer = IssLayer::new(config.queue_capacity(waiters + 1).build().unwrap());
    let mut service = layer.layer(service_fn(|n: u64| ready(Ok::<_, Infallible>(n))));
    let cx = &mut Context::from_waker(Waker::noop());
    let mut queue = VecDeque::from([service.call(0)]);
    let mut join = |queue: &mut VecDeque<_>, cx: &mut Context<'_>| {
        let mut call = service.call(1);
        assert!(tokio::task::unconstrained(&mut call).poll_unpin(cx).is_pending());
        queue.push_back(call);
    };
    (0..waiters).for_each(|_| join(&mut queue, cx));
    let began = Instant::now();
    for _ in 0..OPERATIONS {
        join(&mut queue, cx);
        assert!(queue.pop_front().unwrap().poll_unpin(cx).is_ready());
    }
    began.elapsed().as_nanos() as f64 / OPERATIONS as f64
}

/// Nanoseconds for each call of a threefold flood on 8 workers, spread over this many routes. It includes tokio's part.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn flood_cost(config: &IssConfig, routes: usize) -> f64 {
    let workers = Arc::new(Semaphore::new(8));
    let work = service_fn(move |_: Request<()>| {
        workers.clone().acquire_owned().then(async |_worker| {
            sleep(Duration::from_millis(4)).await;
            Ok::<_, Infallible>(Response::new(()))
        })
    });
    let group = |request: &Request<()>| Class::new().group(request.uri().path().to_owned());
    let layer = IssLayer::new(config.clone()).classify(group);
    let (mut service, mut began) = (layer.layer(work), Instant::now());
    let (calm, flood) = (OPERATIONS / 20, OPERATIONS / 2);
    for number in 0..calm + flood {
        if number == calm {
            began = Instant::now();
        }
        tokio::spawn(service.call(Request::get(format!("/{}", number * 7 % routes)).body(()).unwrap()));
        if number < calm || number % 6 == 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }
    assert!(layer.handle().snapshot().rejected_total() > flood as u64 / 2);
    began.elapsed().as_nanos() as f64 / flood as f64
}

fn micros(step: impl FnOnce()) -> f64 {
    let began = Instant::now();
    step();
    began.elapsed().as_secs_f64() * 1e6
}

/// Enters a runtime that nobody runs, so that the layer's timer does none of the work.
fn with_idle_runtime(measure: impl FnOnce() -> f64) -> f64 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    measure()
}

fn hanging(config: IssConfigBuilder) -> (IssLayer, impl FnMut() -> Box<dyn Send>) {
    let layer = IssLayer::new(config.build().unwrap());
    let mut service = layer.layer(service_fn(|_: u64| pending::<Result<(), Infallible>>()));
    (layer, move || Box::new(service.call(0)))
}

fn release(waiters: usize) -> f64 {
    // Long enough that, on a slow machine too, the first is still waiting when the last has joined.
    let wait = Duration::from_micros(30) * waiters as u32;
    with_idle_runtime(|| {
        let (layer, mut call) =
            hanging(IssConfig::builder().fixed_threshold(1).queue_capacity(waiters).max_wait(wait));
        let (running, _waiting) = (call(), Vec::from_iter((0..waiters).map(|_| call())));
        assert_eq!(layer.handle().snapshot().waiting(), waiters);
        std::thread::sleep(wait);
        micros(|| drop(running))
    })
}

/// At most 10,000 records wait behind one call, so the larger size only has a larger cache.
fn completion(records: usize) -> f64 {
    with_idle_runtime(|| {
        let (layer, mut call) = hanging(IssConfig::builder().event_capacity(2 * records));
        let _listener = layer.handle().events();
        (0..records).for_each(|_| drop(call()));
        let running = call();
        (0..9_999).for_each(|_| drop(call()));
        micros(|| drop(running))
    })
}

/// The mean, as all are cancelled from the middle outwards.
fn cancel(jobs: usize) -> f64 {
    with_idle_runtime(|| {
        let (layer, _) = hanging(IssConfig::builder().max_workers(1).job_queue_capacity(jobs));
        let mut tickets = Vec::from_iter((0..jobs).map(|_| layer.handle().submit(pending::<()>()).unwrap()));
        tickets.rotate_left(jobs / 2);
        micros(|| tickets.iter().for_each(|ticket| ticket.cancel())) / jobs as f64
    })
}
