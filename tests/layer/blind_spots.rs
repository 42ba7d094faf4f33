//! Overloads in which a route's usual latency is unknown or misleads, with the default layer and with none.

use tokio::join;
use tower_iss::{IssConfig, RouteEntry};

use crate::rig::ms;
use crate::traffic::{
    Fates, Handler, Site, Stream, answer, batch, handler, pool, querying, sharing, stream, taking,
};

/// Runs the streams with no layer, and then with the probes' grid in each of several places.
async fn beside_bare<const N: usize>(
    config: IssConfig,
    streams: impl Fn() -> [Stream; N],
    check: impl Fn(&[Fates; N], &[Fates; N]),
) {
    let bare = Site::bare().run(streams()).await;
    for shift_ms in [0, 2_700, 5_400] {
        check(&Site::shifted(config.clone(), ms(shift_ms)).run(streams()).await, &bare);
    }
}

#[track_caller]
fn assert_spared(guarded: &Fates, bare: &Fates) {
    let [guarded, bare] = [guarded, bare].map(Fates::share_lost);
    assert!(guarded < 0.05 && bare > 0.5, "{guarded:.3} lost, and bare {bare:.3}");
}

/// Does the work, and then answers with `status`.
fn ending_in(status: u16, work: Handler) -> Handler {
    handler(move |at, random| {
        let work = work(at, random);
        async move { work.await.and(answer(status, 0, random).await) }
    })
}

/// Changes from one handler to another at that second.
fn from(second: f64, before: Handler, after: Handler) -> Handler {
    handler(move |at, random| if at < second { before(at, random) } else { after(at, random) })
}

#[tokio::test(start_paused = true)]
async fn a_process_that_starts_in_a_flood_spares_its_quick_route() {
    for quick_ms in [2, 5, 15] {
        let streams = || {
            let pool = pool(5);
            [
                stream("/quick", 30, 0..90, querying(&pool, quick_ms)),
                batch("/orders", 450, 0, querying(&pool, 30)),
                stream("/orders", 380, 0..90, querying(&pool, 30)),
            ]
            .map(|stream| stream.leaving_after(30_000))
        };
        beside_bare(IssConfig::default(), streams, |[quick, _, flood], [bare, ..]| {
            assert_spared(quick, bare);
            assert!(flood.within(0.0..5.0).refused() > 0);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_thrashes_on_its_backlog_recovers() {
    for (workers, mean_ms) in [(4, 20), (8, 40), (16, 100), (2, 50)] {
        let capacity = workers * 1_000 / mean_ms;
        let streams = || {
            let work = sharing(workers, 0.05, mean_ms.into());
            [stream("/", capacity / 2, 0..40, work.clone()), batch("/", 2 * capacity as usize, 0, work)]
                .map(|stream| stream.leaving_after(2_000).retrying(2))
        };
        beside_bare(IssConfig::default(), streams, |[calls, _], [bare, _]| {
            calls.within(10.0..40.0).assert_all_served();
            assert!(bare.within(10.0..40.0).share_lost() > 0.9);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn errors_that_do_all_the_work_are_a_flood_like_any_other() {
    for (status, good_from) in [(401, 0), (404, 0), (500, 0), (401, 15)] {
        let streams = || {
            let hash = querying(&pool(4), 100);
            [
                stream("/login", 1, good_from..400, hash.clone()),
                stream("/login", 120, 15..400, ending_in(status, hash)),
            ]
            .map(|stream| stream.leaving_after(5_000))
        };
        beside_bare(IssConfig::default(), streams, |[good, wrong], [bare, _]| {
            let [good, wrong, bare] = [good, wrong, bare].map(|calls| calls.within(15.0..400.0));
            let goodput = (good.answered() + wrong.answered()) as f64 / (385.0 * 40.0);
            let (lost, bare) = (good.share_lost(), bare.share_lost());
            assert!(goodput > 0.9 && lost < 0.75 && bare > 0.9, "{status}: {goodput}, {lost}, {bare}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn pages_that_compute_are_held_before_their_work_outlasts_their_callers() {
    for (cores, page_ms) in [(1, 100), (2, 100), (1, 40), (4, 200)] {
        let capacity = cores * 1_000 / page_ms;
        let streams = || {
            let work = sharing(cores, 0.0, page_ms.into());
            let page = handler(move |at, random| work(at, 0.45 + 0.1 * random));
            [stream("/", 3 * capacity, 10..25, page.clone()), stream("/", capacity * 3 / 10, 0..10, page)]
                .map(|stream| stream.leaving_after(3_000))
        };
        beside_bare(IssConfig::default(), streams, |[pages, _], [bare, _]| {
            let [pages, bare] =
                [pages, bare].map(|calls| calls.succeeded() as f64 / f64::from(15 * capacity));
            assert!(pages > 0.7 && bare < 0.3, "{cores} cores, {page_ms} ms: {pages:.2}, and bare {bare:.2}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_becomes_slow_pays_and_its_quick_neighbour_does_not() {
    let stated = IssConfig::builder().route(RouteEntry::new("/*").pool("db")).pool_size("db", 16);
    for config in [IssConfig::default(), stated.build().unwrap()] {
        for (quick_ms, patience_ms) in [(100, 30_000), (10, 30_000), (100, 10_000)] {
            let streams = || {
                let pool = pool(16);
                [
                    stream("/quick", 20, 0..110, querying(&pool, quick_ms)),
                    stream("/slow", 20, 0..110, from(20.0, querying(&pool, 100), querying(&pool, 2_000))),
                ]
                .map(|stream| stream.leaving_after(patience_ms))
            };
            beside_bare(config.clone(), streams, |[quick, slow], [bare, _]| {
                assert_spared(&quick.within(20.0..110.0), &bare.within(20.0..110.0));
                assert!(slow.within(20.0..110.0).succeeded() > 550, "the pool must stay busy");
            })
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn quick_reads_outlast_a_flood_of_reports_whichever_route_was_called_first() {
    for (reads_from, reports_from) in [(0, 2), (2, 0)] {
        let streams = || {
            let pool = pool(8);
            [
                stream("/read", 200, reads_from..40, querying(&pool, 3)),
                stream("/report", 3, reports_from..10, querying(&pool, 300)),
                stream("/report", 80, 10..40, querying(&pool, 300)),
            ]
            .map(|stream| stream.leaving_after(3_000))
        };
        beside_bare(IssConfig::default(), streams, |[reads, ..], [bare, ..]| {
            assert_spared(&reads.within(10.0..40.0), &bare.within(10.0..40.0));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_costs_the_other_shards_no_call() {
    for (workers, mean_ms, patience_ms) in [(1, 5, 5_000), (4, 20, 2_000), (4, 20, 5_000), (10, 50, 30_000)] {
        let streams = || {
            let hot = querying(&pool(workers), mean_ms);
            [
                stream("/kv/8", 350, 0..45, querying(&pool(7 * workers), mean_ms)),
                stream("/kv/7", 50, 0..10, hot.clone()),
                stream("/kv/7", 650, 10..45, hot),
            ]
            .map(|stream| stream.leaving_after(patience_ms))
        };
        beside_bare(IssConfig::default(), streams, |[others, ..], [bare, ..]| {
            bare.assert_all_served();
            others.assert_all_served();
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_goes_cold_is_held_unless_that_answers_fewer_calls() {
    // With hits at 68%, the misses are 1.9, 1.6 and 1.2 times the capacity. The last has few hits left.
    for (rate, miss_ms, hits, is_held) in
        [(2_400, 20, 0.68, false), (1_000, 40, 0.68, false), (1_000, 30, 0.68, true), (1_000, 20, 0.2, true)]
    {
        let streams = || {
            let miss = querying(&pool(8), miss_ms);
            let cached = handler(move |at, random| {
                let is_hit = (random * 1e3).fract() < if at < 8.0 { 0.9 } else { hits };
                if is_hit { taking(1)(at, 0.5) } else { miss(at, random) }
            });
            [stream("/", rate, 0..50, cached).leaving_after(3_000)]
        };
        beside_bare(IssConfig::default(), streams, |[guarded], [bare]| {
            let left = bare.0.iter().find(|fate| !fate.succeeded).unwrap().at + 3.0;
            let [soon, late, bare] =
                [guarded.within(0.0..left + 2.0), guarded.within(30.0..50.0), bare.within(30.0..50.0)];
            assert_eq!(soon.refused() > 0, is_held, "{miss_ms} ms");
            assert!(
                100 * late.succeeded() >= 99 * bare.succeeded(),
                "{miss_ms} ms: {} and {}",
                late.succeeded(),
                bare.succeeded()
            );
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_that_loses_answers_is_undone() {
    // No queue, but calls have become so slow that many of them time out.
    for (rate, slower_ms) in [(300, 800), (300, 1_100), (50, 900), (1_000, 1_000)] {
        let streams =
            || [stream("/", rate, 0..50, from(10.0, taking(50), taking(slower_ms))).leaving_after(1_000)];
        beside_bare(IssConfig::default(), streams, |[guarded], [bare]| {
            let [guarded, bare] = [guarded, bare].map(|calls| calls.within(20.0..50.0).succeeded());
            assert!(100 * guarded >= 99 * bare, "{slower_ms} ms: {guarded}, and bare {bare}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_quick_tenant_keeps_its_calls_from_the_start_of_a_slow_ones_flood() {
    for (rate, calm_rate) in [(100, 0), (150, 0), (150, 5), (400, 0), (1_000, 0)] {
        let streams = || {
            let pool = pool(16);
            [
                stream("/", 200, 0..25, querying(&pool, 10)).tenant("quick"),
                stream("/", calm_rate, 0..10, querying(&pool, 300)).tenant("slow"),
                stream("/", rate, 10..25, querying(&pool, 300)).tenant("slow"),
            ]
            .map(|stream| stream.leaving_after(5_000))
        };
        beside_bare(IssConfig::default(), streams, |[quick, ..], [bare, ..]| {
            let [quick, bare] = [quick, bare].map(|calls| calls.within(10.0..20.0).share_lost());
            assert!(quick < 0.05 && bare > 0.3, "at {rate}: {quick:.3} lost, and bare {bare:.3}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn replicas_that_restart_in_turn_keep_most_of_their_databases_goodput() {
    for (workers, mean_ms, patience_ms) in
        [(24, 20, 2_000), (8, 30, 2_000), (8, 30, 5_000), (8, 30, 1_000), (16, 50, 3_000)]
    {
        let capacity = workers * 1_000 / mean_ms;
        let streams = || {
            let work = querying(&pool(workers as usize), mean_ms.into());
            let flood = stream("/", 2 * capacity, 10..100, work.clone()).leaving_after(patience_ms);
            [stream("/", capacity / 2, 0..10, work), flood]
        };
        let site = Site::replicas(6);
        let restarts = async {
            for turn in 0..12 {
                site.until(15.0 + 5.0 * turn as f64).await;
                site.restart(turn % 6);
            }
        };
        let ([_, guarded], ()) = join!(site.run(streams()), restarts);
        let [_, bare] = Site::bare().run(streams()).await;
        let [guarded, bare] =
            [guarded, bare].map(|calls| calls.succeeded() as f64 / f64::from(90 * capacity));
        assert!(
            guarded > 0.75 && bare < 0.15,
            "{workers}, {patience_ms} ms: {guarded:.2}, and bare {bare:.2}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn small_routes_do_not_keep_a_thrashing_resource_down() {
    for (routes, busiest, slower) in [(12, 400, 6.0), (16, 420, 6.0), (24, 380, 5.0)] {
        let streams = || {
            let work = sharing(15, 0.05, 8);
            let slowed = work.clone();
            let slowed = handler(move |at, random| slowed(at, slower * (0.5 + random) - 0.5));
            let work = from(10.0, work.clone(), from(40.0, slowed, work));
            let route = |(rank, letter): (u32, char)| {
                stream(&format!("/{letter}"), busiest / rank, 0..46, work.clone())
            };
            Vec::from_iter((1..=routes).zip('a'..).map(route).map(|stream| stream.leaving_after(5_000)))
        };
        let (guarded, bare) =
            (Site::server().run_all(streams()).await, Site::bare().run_all(streams()).await);
        assert_spared(&guarded[0].within(42.0..46.0), &bare[0].within(42.0..46.0));
    }
}
