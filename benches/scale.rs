//! How cost and memory grow with waiters and with calls: `cargo bench --bench scale`.

#[path = "../tests/support/allocator.rs"]
mod allocator;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::{pending, ready};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::Either;
use tower::{Layer, Service, service_fn};
use tower_iss::{IssConfig, IssLayer};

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
