//! The promises, with default settings on a server.

use std::future::pending;
use std::sync::{Arc, Mutex};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::join;
use tower_iss::{IssConfig, Priority, Reason};

use crate::rig::ms;
use crate::traffic::{Handler, Site, answer, handler, pool, stream, taking, using};

fn hanging_within(seconds: std::ops::Range<f64>) -> Handler {
    handler(move |at, random| {
        let hangs = seconds.contains(&at);
        async move { if hangs { pending().await } else { answer(200, 20, random).await } }
    })
}

mod no_refusal_without_evidence {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_service_that_becomes_slower_loses_nothing() {
        for slower_ms in [60, 200, 600, 3_000] {
            let work = handler(move |at, random| answer(200, if at < 5.0 { 10 } else { slower_ms }, random));
            let [calls] = Site::server().run([stream("/", 300, 0..20, work)]).await;
            calls.assert_all_served();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn nor_does_an_uneven_one_whose_quick_calls_answer_first() {
        let work = handler(move |at, random| {
            let mean_ms = if at < 5.0 { 50.0 } else { 700.0 };
            answer(200, (mean_ms * (-random.ln()).min(2.5)) as u64, 0.5)
        });
        let [calls] = Site::server().run([stream("/", 540, 0..12, work).leaving_after(5_000)]).await;
        calls.assert_all_served();
    }

    #[tokio::test(start_paused = true)]
    async fn nor_is_more_than_a_second_of_its_calls_held_back() {
        let starts = Arc::new(Mutex::new([0; 100]));
        let counted = starts.clone();
        let work = handler(move |at, _| {
            counted.lock().unwrap()[(at * 4.0) as usize] += 1;
            answer(200, if at < 5.0 { 10 } else { 1_500 }, 0.5)
        });
        let [calls] = Site::server().run([stream("/", 400, 0..20, work)]).await;
        calls.assert_all_served();
        let busiest_quarter_second = starts.lock().unwrap().into_iter().max().unwrap();
        assert!(busiest_quarter_second < 600, "{busiest_quarter_second} calls, where a second has 400");
    }

    #[tokio::test(start_paused = true)]
    async fn nor_does_one_whose_latency_jumps_about() {
        for seed in (0..20).chain([202]) {
            let mut rng = SmallRng::seed_from_u64(seed);
            let (every, means) = (
                rng.random_range(1.0..4.0),
                Vec::from_iter((0..60).map(|_| *[5, 15, 40, 120, 400].choose(&mut rng).unwrap())),
            );
            let work = handler(move |at, random| answer(200, means[(at / every) as usize % 60], random));
            let [calls] = Site::server().run([stream("/graphql", 300, 0..50, work)]).await;
            calls.assert_all_served();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn nor_one_whose_calls_take_seconds_and_come_in_waves() {
        let work =
            || handler(|at, random| answer(200, (2_000.0 + 60.0 * (at % 200.0) * random) as u64, random));
        let waves = [(2, 0..600), (15, 100..130), (40, 300..310), (8, 400..500)];
        let all =
            Site::server().run(waves.map(|(rate, seconds)| stream("/chat", rate, seconds, work()))).await;
        all.iter().for_each(|calls| calls.assert_all_served());
    }

    #[tokio::test(start_paused = true)]
    async fn a_real_queue_on_one_path_is_shed_promptly_at_full_throughput() {
        let pool = pool(8);
        let streams = [
            stream("/graphql", 200, 0..15, using(&pool, 20)),
            stream("/graphql", 1_000, 5..15, using(&pool, 20)),
        ];
        let [steady, flood] = Site::server().run(streams).await.map(|calls| calls.within(8.0..15.0));
        assert!(steady.succeeded() + flood.succeeded() > 7 * 360 && flood.slowest() < ms(200));
        let prompt = flood.0.iter().filter(|fate| fate.refused && fate.latency < ms(60)).count();
        assert!(
            flood.refused() > 4_000 && 4 * prompt > 3 * flood.refused(),
            "{prompt} of {}",
            flood.refused()
        );
    }
}

mod trouble_stays_where_it_is {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn two_floods_get_a_bottleneck_each_and_other_routes_notice_neither() {
        let (site, index, renderer) = (Site::server(), pool(4), pool(16));
        let streams = [
            stream("/users/{}", 200, 0..25, taking(10)),
            stream("/health", 5, 0..25, taking(0)),
            stream("/search", 200, 0..25, using(&index, 5)),
            stream("/render", 30, 0..25, using(&renderer, 200)),
            stream("/search", 2_000, 8..18, using(&index, 5)),
            stream("/render", 200, 8..18, using(&renderer, 200)),
        ];
        let watch = async {
            [site.bottlenecks_at(7.0).await, site.bottlenecks_at(16.0).await, site.bottlenecks_at(24.0).await]
        };
        let ([users, health, .., search, render], seen) = join!(site.run(streams), watch);
        assert_eq!(seen, [vec![], vec![["GET /render"], ["GET /search"]], vec![]]);
        [&users, &health].iter().for_each(|calls| calls.assert_all_served());
        assert!(
            users.slowest() <= ms(16)
                && health.slowest().is_zero()
                && search.refused().min(render.refused()) > 500
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_route_comes_under_pressure_alone_and_is_shed_once_its_callers_give_up() {
        for (patience_ms, is_shed) in [(60_000, false), (6_000, true)] {
            let site = Site::server();
            let streams = [
                stream("/orders", 100, 0..20, taking(10)),
                stream("/quotes", 100, 0..20, hanging_within(3.0..15.0)).leaving_after(patience_ms),
            ];
            let ([orders, quotes], seen) = join!(site.run(streams), site.bottlenecks_at(12.0));
            orders.assert_all_served();
            quotes.within(16.0..20.0).assert_all_served();
            let refused = site.handle().snapshot().rejected(Reason::Backpressure);
            assert!(
                orders.slowest() <= ms(16) && if is_shed { refused > 400 } else { refused == 0 },
                "{refused}"
            );
            assert_eq!(seen, [["GET /quotes"]]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn its_waiters_fill_a_tenth_of_the_queue_at_most() {
        let site = Site::server();
        let quotes = stream("/quotes", 300, 0..20, hanging_within(3.0..20.0));
        let waiting = async {
            site.until(19.0).await;
            site.handle().snapshot().waiting()
        };
        let ([quotes], waiting) = join!(site.run([quotes]), waiting);
        assert!((990..=1_000).contains(&waiting) && quotes.refused() > 2_000, "{waiting}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_calls_that_hang_does_not_take_a_pool_on_its_way() {
        let pool = pool(8);
        let (first, then) = (using(&pool, 20), hanging_within(5.0..20.0));
        let export = handler(move |at, random| {
            let (first, then) = (first(at, random), then(at, random));
            async move { first.await.and(then.await) }
        });
        let streams = [
            stream("/users", 100, 0..20, using(&pool, 20)),
            stream("/export", 20, 0..20, export.clone()).leaving_after(5_000),
            stream("/export", 1_000, 5..20, export).leaving_after(5_000),
        ];
        let [users, ..] = Site::server().run(streams).await;
        users.assert_all_served();
        let under_pressure = users.within(16.0..20.0).slowest();
        assert!(under_pressure < ms(200), "{under_pressure:?}");
    }
}

mod errors_are_no_evidence {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn statuses_that_do_not_grow_with_load_cost_no_call_and_no_time() {
        for (status, mean_ms, rate) in [(429, 1, 1_000), (503, 5, 100), (504, 1_000, 100), (401, 150, 300)] {
            let errors = stream("/", rate, 0..15, handler(move |_, random| answer(status, mean_ms, random)));
            let [good, bad] = Site::server().run([stream("/", 200, 2..15, taking(20)), errors]).await;
            good.assert_all_served();
            assert_eq!((bad.refused(), good.within(5.0..15.0).slowest() <= ms(31)), (0, true), "{status}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_impatient_client_costs_the_others_nothing() {
        for rate in [1, 100] {
            let impatient = stream("/", 150, 20..60, taking(1_000)).leaving_after(150);
            let [usual, _] = Site::server().run([stream("/", rate, 0..60, taking(50)), impatient]).await;
            usual.assert_all_served();
        }
    }
}

mod every_restriction_expires {
    use super::*;

    /// Ten seconds of anything at all, on two routes that are healthy before and after.
    #[tokio::test(start_paused = true)]
    async fn after_any_history_healthy_traffic_is_soon_served_in_full() {
        let mut refused = 0;
        for seed in 0..40 {
            let (site, mut rng) = (Site::server(), SmallRng::seed_from_u64(seed));
            let mut streams = Vec::from(
                ["/a", "/b"].map(|path| stream(path, rng.random_range(20..400), 15..19, taking(20))),
            );
            streams.extend(["/a", "/b"].map(|path| stream(path, 100, 0..rng.random_range(1..5), taking(20))));
            for _ in 0..rng.random_range(1..6) {
                let (from, status, slow_ms) = (
                    rng.random_range(0..12),
                    *[429, 503, 504, 500].choose(&mut rng).unwrap(),
                    rng.random_range(0..600),
                );
                let trouble = match rng.random_range(0..4) {
                    0 => hanging_within(0.0..f64::MAX),
                    1 => handler(move |_, random| answer(status, slow_ms, random)),
                    2 => using(&pool(rng.random_range(1..8)), 20),
                    _ => taking(slow_ms),
                };
                let trouble = stream(
                    ["/a", "/b"][rng.random_range(0..2)],
                    rng.random_range(10..800),
                    from..rng.random_range(from + 1..=12),
                    trouble,
                );
                let hangs_for_good = rng.random_bool(0.3) && streams.len() == 4;
                streams.push(if hangs_for_good {
                    stream("/a", 50, from..12, hanging_within(0.0..f64::MAX))
                } else {
                    trouble.leaving_after(rng.random_range(5..1_000))
                });
            }
            let reconfigure = async {
                let others = [
                    IssConfig::classic(),
                    IssConfig::batch(),
                    IssConfig::builder().fixed_threshold(2).build().unwrap(),
                    IssConfig::default(),
                ];
                site.until(rng.random_range(0.0..12.0)).await;
                site.handle().reconfigure(others.choose(&mut rng).unwrap().clone()).unwrap();
                site.until(rng.random_range(0.0..13.0)).await;
                site.handle().reconfigure(IssConfig::default()).unwrap();
            };
            let (all, ()) = join!(site.run_all(streams), reconfigure);
            let lost =
                Vec::from_iter(all[..2].iter().flat_map(|calls| &calls.0).filter(|fate| !fate.succeeded));
            assert!(lost.is_empty(), "seed {seed}: {lost:?}");
            refused += site.handle().snapshot().rejected_total();
        }
        assert!(refused > 10_000, "the histories must cause restrictions");
    }
}

mod the_flood_pays {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_higher_priority_and_a_small_route_lose_nothing_to_a_flood_of_their_pool() {
        let pool = pool(16);
        let streams = [
            stream("/orders", 400, 0..20, using(&pool, 20)).priority(Priority::High),
            stream("/login", 20, 0..20, using(&pool, 10)),
            stream("/browse", 100, 0..20, using(&pool, 10)),
            stream("/browse", 2_500, 5..20, using(&pool, 10)),
        ];
        let [orders, login, _, flood] = Site::server().run(streams).await;
        [orders, login].iter().for_each(|calls| calls.assert_all_served());
        assert!(flood.refused() > 20_000);
    }

    #[tokio::test(start_paused = true)]
    async fn routes_share_by_time_used() {
        let pool = pool(16);
        let routes = [("/quick", 10, 200), ("/slow", 50, 40)];
        let calm = routes.map(|(path, mean_ms, rate)| stream(path, rate, 0..5, using(&pool, mean_ms)));
        let floods =
            routes.map(|(path, mean_ms, rate)| stream(path, 12 * rate, 5..20, using(&pool, mean_ms)));
        let all = Site::server().run_all([floods, calm].concat()).await;
        let [quick, slow] =
            [0, 1].map(|route| all[route].within(10.0..20.0).succeeded() as f64 * routes[route].1 as f64);
        assert!((0.8..1.25).contains(&(quick / slow)), "{quick} ms against {slow} ms");
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_with_slow_calls_does_not_cost_a_quick_one_its_calls() {
        for slow_path in ["/reports", "/items"] {
            let pool = pool(16);
            let streams = [
                stream("/items", 100, 0..30, using(&pool, 10)).tenant("quick"),
                stream(slow_path, 10, 0..30, using(&pool, 300)).tenant("slow"),
                stream(slow_path, 200, 10..30, using(&pool, 300)).tenant("slow"),
            ];
            let [quick, _, flood] = Site::server().run(streams).await;
            quick.assert_all_served();
            assert!(flood.refused() > 1_500, "{slow_path}: {}", flood.refused());
        }
    }
}
