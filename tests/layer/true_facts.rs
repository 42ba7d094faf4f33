//! Stating a true fact loses no call that would have been answered without it.

use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures::FutureExt;
use futures::future::join_all;
use http::Request;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;
use tower_iss::{IssLayer, Reason};

use crate::rig::{Gauge, config, ms};
use crate::traffic::{Site, answer, batch, handler, pool, stream, taking, using};

#[tokio::test(start_paused = true)]
async fn a_hung_route_in_a_pool_with_no_size_does_as_with_no_settings() {
    let mut answered = Vec::new();
    for settings in [None, Some(""), Some("routes = [{ match = '/db/*', pool = 'db' }]\npools.db = {}")] {
        let (site, pool) = (settings.map_or_else(Site::bare, |text| Site::new(config(text))), pool(8));
        let hangs = handler(
            async |at, random| if at > 8.0 { pending().await } else { answer(200, 20, random).await },
        );
        let streams = [
            stream("/db/read", 100, 0..30, using(&pool, 20)),
            stream("/db/read", 700, 5..30, using(&pool, 20)),
            stream("/other", 100, 0..30, using(&pool, 20)),
            stream("/db/hang", 50, 0..30, hangs),
        ];
        let calls = site.run(streams.map(|stream| stream.leaving_after(3_000))).await;
        answered.push(calls.iter().map(|calls| calls.within(15.0..30.0).succeeded()).sum::<usize>() / 15);
    }
    let [bare, unstated, stated] = answered[..] else { unreachable!() };
    assert!(unstated > 360 && 100 * stated > 97 * unstated && bare < stated, "{answered:?}");
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_no_surplus_of_demand() {
    let limits = [
        "routes = [{ match = '/*', pool = 'db' }]\npools.db.size = 8",
        "routes = [{ match = '/*', max_in_flight = 8 }]",
        "tenants.max_in_flight = 8",
        "fixed_threshold = 8",
    ];
    for (text, pause) in limits.into_iter().flat_map(|text| [(text, 2.2), (text, 4.5)]) {
        let pauses = handler(move |at, random| async move {
            if (10.0..10.0 + pause).contains(&at) {
                sleep(ms(1_000).mul_f64(10.0 + pause - at)).await;
            }
            answer(200, 20, random).await
        });
        let [calls] = Site::new(config(text)).run([stream("/read", 100, 0..20, pauses).tenant("one")]).await;
        assert_eq!(calls.lost(), 0, "{text}, {pause} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_wait_is_granted_in_full_though_some_callers_leave() {
    let limits = [
        "routes = [{ match = '/*', max_in_flight = 8, max_wait = '30s' }]",
        "routes = [{ match = '/*', pool = 'db', max_wait = '30s' }]\npools.db.size = 8",
        "fixed_threshold = 8\nmax_wait = '30s'",
    ];
    for text in limits {
        let streams = [
            stream("/read", 100, 0..30, taking(20)),
            stream("/read", 900, 5..11, taking(20)),
            stream("/read", 1, 0..30, taking(20)).leaving_after(1_000),
        ];
        let [steady, surge, hasty] = Site::new(config(text)).run(streams).await;
        assert!(steady.lost() + surge.lost() == 0 && hasty.lost() > 0, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_costly_call_that_does_not_fit_bears_the_wait() {
    for (light_cost, costly_rate) in [(1, 1), (1, 5), (2, 1)] {
        let text = format!(
            "routes = [{{ match = '/big', pool = 'db', cost = 8 }}, {{ match = '/read', pool = 'db', cost = {light_cost} }}, {{ match = '/*', pool = 'db' }}]\npools.db.size = 8"
        );
        let gauge = Gauge::default();
        let long = handler(|_, _| answer(200, 20_000, 0.5));
        let streams = [
            stream("/read", 150 / light_cost as u32, 0..40, gauge.around(light_cost, taking(20)))
                .leaving_after(1_000),
            stream("/big", costly_rate, 0..40, gauge.around(8, taking(50))),
            batch("/long", 1, 5, gauge.around(1, long)),
        ];
        let [reads, big, _] = Site::new(config(&text)).run(streams).await;
        assert_eq!([reads.lost(), big.lost(), gauge.most()], [0, 0, 8], "{light_cost}, {costly_rate}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_limits_nothing_where_the_service_has_no_limit() {
    for cost in [1_000, 65_536] {
        let site = Site::new(config(&format!("routes = [{{ match = '/*', cost = {cost} }}]")));
        let some_hang = handler(
            async |_, random| if random < 0.01 { pending().await } else { answer(200, 500, random).await },
        );
        let streams = [stream("/batch", 500, 0..20, taking(500)), stream("/other", 200, 0..20, some_hang)];
        let [plain, beside_hangs] = site.run(streams).await;
        assert_eq!([plain.lost(), beside_hangs.refused()], [0, 0]);
        assert!(plain.within(10.0..20.0).slowest() < ms(760));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_written_off_gives_its_cost_back() {
    let site = Site::new(config("threshold_range = [1, 12]\nroutes = [{ match = '/*', cost = 4 }]"));
    let hang = || handler(|_, _| pending());
    let streams = [
        stream("/batch", 30, 0..30, taking(20)),
        batch("/batch", 1, 5, hang()),
        batch("/batch", 1, 12, hang()),
        batch("/batch", 1, 19, hang()),
    ];
    let [calls, ..] = site.run(streams).await;
    calls.assert_all_served();
}

#[tokio::test(start_paused = true)]
async fn the_waiters_of_a_hung_route_use_up_no_tenants_cap() {
    let site =
        Site::new(config("tenants.max_in_flight = 5\nroutes = [{ match = '/hang', max_in_flight = 2 }]"));
    let streams =
        [stream("/hang", 50, 0..10, handler(|_, _| pending())), stream("/read", 50, 0..10, taking(10))];
    let [_, reads] = site.run(streams.map(|stream| stream.tenant("one"))).await;
    assert!(reads.lost() == 0 && reads.slowest() < ms(40));
}

#[tokio::test(start_paused = true)]
async fn requests_that_become_jobs_take_their_routes_limits_and_spare_a_small_route() {
    for (text, most) in [("", 12), ("routes = [{ match = '/*', pool = 'db' }]\npools.db.size = 2", 2)] {
        let (layer, workers, gauge) = (IssLayer::new(config(text)), pool(2), Gauge::default());
        let using = |millis, gauge: Gauge| {
            let workers = workers.clone();
            get(move || {
                gauge.counting(
                    1,
                    workers.acquire_owned().then(move |worker| sleep(ms(millis)).map(|()| drop(worker))),
                )
            })
        };
        let routes = Router::new()
            .route("/flood", using(50, gauge.clone()))
            .route("/small", using(10, Gauge::default()));
        let app = routes.layer(layer.clone().respond_async());
        let send = async |path, gap: u64, prefer, from: u64| {
            let began = Instant::now();
            let calls = (0..(30_000 - from) / gap).map(|number| {
                let app = app.clone();
                tokio::spawn(async move {
                    tokio::time::sleep_until(began + ms(from + number * gap)).await;
                    let request = Request::get(path).header("prefer", prefer).body(Body::empty()).unwrap();
                    timeout(ms(1_000), app.oneshot(request))
                        .await
                        .ok()
                        .map(|answer| answer.unwrap().status().as_u16())
                })
            });
            Vec::from_iter(join_all(calls).await.into_iter().map(Result::unwrap))
        };
        let late = async {
            sleep(ms(15_000)).await;
            gauge.restart();
        };
        let (_, flood, small, ()) = tokio::join!(
            send("/flood", 100, "respond-async", 0),
            send("/flood", 8, "respond-async", 5_000),
            send("/small", 100, "", 0),
            late
        );
        let count = |answers: &[Option<u16>], status| {
            answers.iter().filter(|answer| **answer == Some(status)).count()
        };
        assert!(count(&flood, 202) > 2_500 && count(&flood, 503) == 0, "{text}");
        assert!(
            count(&small, 200) >= 285 && gauge.most() <= most,
            "{text}: {}, {}",
            count(&small, 200),
            gauge.most()
        );
        timeout(ms(200_000), layer.handle().drain()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn probes_are_refused_for_a_drain_and_never_for_a_signal() {
    let layer = IssLayer::default();
    let app = Router::new().fallback(async || ()).layer(layer.clone());
    let refusal = async |path| {
        let answer = app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap();
        answer.extensions().get::<tower_iss::Rejection>().map(tower_iss::Rejection::reason)
    };
    layer.handle().report_load("lag", 2.0).unwrap();
    let probes = ["/health", "/healthz", "/livez", "/ready", "/readyz", "/metrics"];
    assert_eq!(join_all(probes.map(&refusal)).await, [None; 6]);
    assert_eq!(refusal("/health/report").await, Some(Reason::Signal));
    layer.handle().drain().await;
    assert_eq!(refusal("/ready").await, Some(Reason::Draining));
}
