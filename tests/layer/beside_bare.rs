//! Everyday traffic, with the default layer and with none. The layer must lose no call that the bare service answers.

use std::sync::Arc;

use futures::future::join_all;
use tokio::join;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower_iss::Priority;

use crate::rig::{config, ms};
use crate::traffic::{
    Fates, Site, Stream, answer, batching, closed_loop, handler, pool, stream, taking, using,
};

/// Each stream's calls with the layer, and with none.
async fn both<const N: usize>(streams: impl Fn() -> [Stream; N]) -> [(Fates, Fates); N] {
    let guarded = Site::server().run(streams()).await;
    let mut bare = Site::bare().run(streams()).await.into_iter();
    guarded.map(|guarded| (guarded, bare.next().unwrap()))
}

#[track_caller]
fn assert_none_lost(streams: &[(Fates, Fates)]) {
    streams.iter().for_each(|(guarded, bare)| [bare, guarded].into_iter().for_each(Fates::assert_all_served));
}

#[track_caller]
fn assert_not_delayed((guarded, bare): &(Fates, Fates)) {
    guarded.assert_all_served();
    assert!(
        guarded.slowest() <= bare.slowest() + ms(1),
        "{:?}, and bare {:?}",
        guarded.slowest(),
        bare.slowest()
    );
}

#[tokio::test(start_paused = true)]
async fn a_load_test_only_waits() {
    for connections in [64, 256, 1_024] {
        let streams = both(|| {
            let pool = pool(8);
            [stream("/", 80, 0..4, using(&pool, 30)), closed_loop("/", connections, 4..16, using(&pool, 30))]
        });
        let streams = streams.await;
        assert_none_lost(&streams);
        assert!(100 * streams[1].0.succeeded() >= 98 * streams[1].1.succeeded());
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_commit_gets_the_calls_that_make_it_quicker() {
    let streams = both(|| {
        let log = batching(usize::MAX >> 1, 20.0, 1.0);
        [stream("/", 100, 0..10, log.clone()), stream("/", 500, 10..30, log)]
    });
    assert_none_lost(&streams.await);
}

#[tokio::test(start_paused = true)]
async fn clumps_are_no_overload() {
    assert_none_lost(&both(|| [stream("/", 320, 0..60, using(&pool(8), 20)).in_clumps_of(20)]).await);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_may_join_a_quiet_path() {
    let streams = || {
        let slow = stream("/", 100, 20..50, handler(|_, _| answer(200, 3_000, 0.5)));
        [stream("/", 2, 0..50, taking(50)), slow].map(|stream| stream.leaving_after(5_000))
    };
    assert_none_lost(&both(streams).await);
}

#[tokio::test(start_paused = true)]
async fn one_users_limit_holds_nobody_else_back() {
    let streams = both(|| {
        let allowed = Arc::new(Semaphore::new(2));
        let limited = handler(move |_, random| {
            let permit = allowed.clone().try_acquire_owned();
            async move {
                if let Ok(_held) = permit {
                    answer(200, 100, random).await
                } else {
                    answer(429, 0, 0.0).await
                }
            }
        });
        [stream("/", 10, 0..30, taking(100)).leaving_after(1_000), closed_loop("/", 6, 5..30, limited)]
    });
    assert_not_delayed(&streams.await[0]);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_holds_its_first_calls_is_not_shut_for_good() {
    let [(guarded, bare)] = both(|| {
        let (work, opens) = (using(&pool(100), 100), Instant::now() + ms(3_000));
        let held = handler(move |at, random| {
            let work = work.clone();
            async move {
                tokio::time::sleep_until(opens).await;
                work(at, random).await
            }
        });
        [stream("/", 500, 0..20, held).leaving_after(1_000)]
    })
    .await;
    assert_none_lost(&[(guarded.within(3.0..20.0), bare.within(3.0..20.0))]);
}

#[tokio::test(start_paused = true)]
async fn urgent_calls_lose_nothing_to_background_loops() {
    let streams = both(|| {
        let pool = pool(16);
        [
            stream("/orders", 400, 0..30, using(&pool, 10)).priority(Priority::High),
            closed_loop("/export", 200, 5..30, using(&pool, 100)).priority(Priority::Low),
        ]
    });
    assert_none_lost(&streams.await);
}

#[tokio::test(start_paused = true)]
async fn polls_that_go_quiet_are_late_and_not_lost() {
    let poll = || handler(|at, _| answer(200, if at < 10.0 { 20 } else { 30_000 }, 0.5));
    assert_none_lost(&both(|| [stream("/", 20, 0..150, poll())]).await);
}

#[tokio::test(start_paused = true)]
async fn callers_who_leave_early_delay_nobody() {
    for mean_ms in [20, 200, 2_000] {
        let impatient = || stream("/", 50, 10..60, taking(mean_ms)).leaving_after(mean_ms / 10);
        assert_not_delayed(&both(|| [stream("/", 2, 0..60, taking(mean_ms)), impatient()]).await[0]);
    }
}

#[tokio::test(start_paused = true)]
async fn nor_do_callers_whose_grpc_timeout_is_tiny() {
    let streams = both(|| {
        let call = |rate, seconds| stream("/shop.Orders/Get", rate, seconds, taking(200));
        [call(2, 0..40).grpc_timeout("10S"), call(50, 10..40).grpc_timeout("1m").leaving_after(1)]
    });
    assert_not_delayed(&streams.await[0]);
}

#[tokio::test(start_paused = true)]
async fn jobs_run_as_with_no_flood() {
    let mut took = Vec::new();
    for flood in [0, 1_000] {
        let (site, pool) = (Site::server(), pool(4));
        let jobs = async {
            site.until(10.0).await;
            let began = Instant::now();
            join_all((0..100).map(|_| site.handle().submit(async { sleep(ms(2_000)).await }).unwrap())).await;
            began.elapsed()
        };
        let streams =
            [stream("/", 100, 0..20, using(&pool, 20)), stream("/", flood, 5..20, using(&pool, 20))];
        took.push(join!(site.run(streams), jobs).1);
    }
    assert_eq!(took, [ms(4_000); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_quick_tenant_keeps_its_calls_in_a_slow_ones_flood() {
    let [(quick, bare), (flood, _)] = both(|| {
        let pool = pool(16);
        let quick = stream("/", 200, 0..40, using(&pool, 10)).tenant("quick");
        [quick, stream("/", 150, 10..40, using(&pool, 300)).tenant("slow")]
            .map(|stream| stream.leaving_after(5_000))
    })
    .await;
    assert!(100 * quick.lost() < quick.0.len() && flood.refused() > 2_000, "{} lost", quick.lost());
    assert!(10 * quick.percentile(50) < bare.percentile(50));
}

#[tokio::test(start_paused = true)]
async fn a_flooded_back_end_that_batches_gets_full_batches() {
    let [_, (guarded, bare)] = both(|| {
        let model = batching(64, 68.0, 0.5);
        [stream("/", 100, 0..10, model.clone()), stream("/", 1_500, 10..100, model).leaving_after(5_000)]
    })
    .await;
    let rate = guarded.succeeded() / 90;
    assert!(rate >= 576 && guarded.succeeded() > bare.succeeded(), "{rate} a second");
}

#[tokio::test(start_paused = true)]
async fn a_busy_route_whose_own_short_queue_looks_like_a_floods_loses_nothing() {
    for (workers, rate, mean_ms) in [(2, 110, 12), (4, 250, 12), (4, 100, 30)] {
        let [_, _, busy] = both(|| {
            let flooded = using(&pool(8), 20);
            [
                stream("/search", 100, 0..10, flooded.clone()),
                stream("/search", 1_200, 10..40, flooded).leaving_after(1_000),
                stream("/teams", rate, 0..40, using(&pool(workers), mean_ms)),
            ]
        })
        .await;
        assert_none_lost(&[busy]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_start_loses_nothing_and_delays_calls_only_until_they_are_measured() {
    for (rate, mean_ms, seconds) in [(4_000, 200, 6), (1_000, 50, 4), (200, 1_000, 15), (10, 6_000, 60)] {
        let calls = || [stream("/", rate, 0..seconds, taking(mean_ms)).leaving_after(1_000 + 2 * mean_ms)];
        let [(guarded, bare)] = both(calls).await;
        guarded.assert_all_served();
        let settled = 2.0 + 4e-3 * mean_ms as f64..f64::MAX;
        assert_not_delayed(&(guarded.within(settled.clone()), bare.within(settled)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_surge_of_slow_calls_gets_through_the_longer_wait_if_its_callers_can_bear_it() {
    for rate in [40, 100, 400] {
        for (slow_ms, patience_ms) in [(300, 2_000), (450, 2_500), (600, 3_000), (800, 4_000), (1_100, 5_000)]
        {
            let streams = || {
                [stream("/", 2, 0..35, taking(50)), stream("/", rate, 20..35, taking(slow_ms))]
                    .map(|stream| stream.leaving_after(patience_ms))
            };
            let [quick, (guarded, bare)] = both(streams).await;
            bare.assert_all_served();
            let lost = guarded.lost() + quick.0.lost();
            assert!(1_000 * lost <= guarded.0.len(), "{lost} of {slow_ms} ms at {rate} a second");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_slows_behind_quiet_routes_loses_nothing() {
    for rate in (10..60).step_by(4) {
        let drifts = || {
            let mean_ms = |at: f64| (60.0 * (at - 15.0)).clamp(7.0, 900.0) as u64;
            handler(move |at, random| answer(200, mean_ms(at), random))
        };
        let jumps =
            |usual_ms| handler(move |at, _| answer(200, usual_ms + 1_100 * u64::from(at > 15.0), 0.5));
        let one = || [stream("/own", rate, 0..45, drifts()).leaving_after(5_000)];
        let several = || {
            [("/items", rate / 2, 2), ("/feeds", 5, 3), ("/rooms", 5, 18)]
                .map(|(path, rate, usual_ms)| stream(path, rate, 0..60, jumps(usual_ms)).leaving_after(5_000))
        };
        assert_none_lost(&both(one).await);
        assert_none_lost(&both(several).await);
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_one_that_slows_by_degrees_and_so_mimics_a_queue() {
    // The busier route's rate, each route's latency before and after, and the seconds that the change takes.
    let cases = [(87, [(19.0, 900.0), (24.0, 1_130.0)], 1.2), (82, [(4.0, 880.0), (65.0, 940.0)], 2.0)];
    for (rate, [first, second], seconds) in cases {
        let slowing = |(before, after): (f64, f64)| {
            let mean_ms = move |at: f64| before + (after - before) * ((at - 20.0) / seconds).clamp(0.0, 1.0);
            handler(move |at, _| answer(200, mean_ms(at) as u64, 0.5))
        };
        let streams = || {
            [stream("/a", rate, 0..70, slowing(first)), stream("/b", rate / 2, 0..70, slowing(second))]
                .map(|stream| stream.leaving_after(5_000))
        };
        assert_none_lost(&both(streams).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_growing_load_test_leaves_a_route_that_needs_most_of_their_pool_its_calls() {
    let stated = "routes = [{ match = '/*', pool = 'db' }]\npools.db.size = 8";
    for orders in [36, 42, 48] {
        for site in [|_| Site::bare(), |_| Site::server(), |text| Site::new(config(text))] {
            let pool = pool(8);
            let streams = (0..32).map(|place| match place {
                0 => stream("/orders", orders, 0..45, using(&pool, 120)),
                1 => stream("/items", 20, 0..45, using(&pool, 20)),
                step => closed_loop("/items", 4, 13 + step..45, using(&pool, 20)),
            });
            for calls in
                site(stated).run_all(streams.map(|stream| stream.leaving_after(5_000)).collect()).await
            {
                calls.assert_all_served();
            }
        }
    }
}
