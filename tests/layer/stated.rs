//! What an operator states: entries for routes, pools, tenants and signals.

use std::convert::Infallible;
use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use futures::FutureExt;
use http::{Request, Response};
use tokio::join;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_iss::{CallInfo, Class, IssConfig, IssLayer, Priority, Reason, StatusPage, Tenant};

use crate::metrics_export::recorder;
use crate::rig::{Gauge, Rig, State, advance, config, fixed, ms, states};
use crate::traffic::{Fates, Site, answer, closed_loop, handler, pool, stream, taking, using};

const POOL: &str =
    "routes = [{ match = '/reports/*', pool = 'db' }, { match = '/read', pool = 'db' }]\npools.db.size = 8";

#[tokio::test]
async fn the_first_entry_that_matches_gives_the_priority_unless_a_classifier_does() {
    let text = "routes = [{ match = 'post /a/{x}', priority = 'High' }, { match = '/a/*', priority = 'low' }, { match = '/shop.Reports/*', priority = 'critical' }]";
    let classify = |request: &Request<Body>| {
        if request.uri().query().is_some() { Class::new().priority(Priority::Normal) } else { Class::new() }
    };
    let layer = IssLayer::new(config(text)).classify(classify).call_info();
    let tell = any(async |request: Request<Body>| {
        axum::Extension(request.extensions().get::<CallInfo>().unwrap().priority())
    });
    let routes = Router::new().route("/{*all}", tell);
    let cases = [
        ("POST", "/a/7/", "high"),
        ("GET", "/a/7", "low"),
        ("POST", "/a/7/8", "low"),
        ("POST", "/a/7?own", "normal"),
        ("GET", "/ab", "normal"),
        ("POST", "/shop.Reports/Get", "critical"),
    ];
    for app in [routes.clone().layer(layer.clone()), Router::new().fallback_service(layer.layer(routes))] {
        for (method, path, expected) in cases {
            let response =
                app.clone().oneshot(Request::builder().method(method).uri(path).body(Body::empty()).unwrap());
            assert_eq!(
                response.await.unwrap().extensions().get::<Priority>().unwrap().as_str(),
                expected,
                "{method} {path}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_holds_only_what_its_entry_matches_and_refuses_at_its_own_wait() {
    let text = "routes = [{ match = '/users/7', max_in_flight = 2, max_wait = '300ms' }, { match = '/ready', exempt = true }]";
    let layer = IssLayer::new(config(text));
    let mut service = layer.layer(service_fn(|_| pending::<Result<Response<()>, Infallible>>()));
    let mut call = |path| Box::pin(service.call(Request::get(path).body(()).unwrap()));
    let mut calls =
        ["/users/8", "/users/7", "/users/7", "/users/9", "/ready", "/users/8", "/users/7"].map(&mut call);
    let (now, began) = (layer.handle().snapshot(), tokio::time::Instant::now());
    assert_eq!(
        Vec::from_iter(now.routes().iter().map(|route| (route.name(), route.in_flight()))),
        [("/users/7", 2), ("GET /users/{}", 3)]
    );
    assert_eq!(calls[6].as_mut().await.unwrap().headers()["iss-refused"], "route_cap");
    assert_eq!(began.elapsed(), ms(300));
}

#[tokio::test(start_paused = true)]
async fn a_stated_pool_is_protected_from_its_first_call_and_has_its_name_everywhere() {
    let (site, pool, gauge, recorder) = (Site::new(config(POOL)), pool(8), Gauge::default(), recorder());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let streams = [
        stream("/reports/{}", 60, 0..30, gauge.around(1, using(&pool, 400))),
        stream("/read", 200, 0..30, gauge.around(1, using(&pool, 2))).leaving_after(1_000),
        stream("/about", 50, 0..30, taking(5)),
    ];
    let watch = async {
        site.until(20.0).await;
        (
            StatusPage::new(site.handle()).call(Request::new(())).await.unwrap().into_body(),
            recorder.handle().render(),
        )
    };
    let ([reports, reads, about], (page, metrics)) = join!(site.run(streams), watch);
    reads.assert_all_served();
    assert!(
        reports.succeeded() > 30 * 17 && reports.refused() > 1_000 && gauge.most() == 8,
        "{}",
        reports.succeeded()
    );
    assert!(
        about.slowest() <= ms(8)
            && metrics.contains(r#"iss_bottleneck_threshold{name="default",bottleneck="db"} 8"#)
    );
    assert!(
        page.contains("share the pool <code><bdi>db<")
            && page.contains("has 8 slots")
            && page.contains("/reports/*")
    );
}

#[tokio::test(start_paused = true)]
async fn a_load_test_only_waits_for_a_pool_or_a_cap_and_a_calm_pool_is_no_bottleneck() {
    for text in [POOL, "routes = [{ match = '/read', max_in_flight = 8 }]", "tenants.max_in_flight = 8"] {
        let (site, gauge) = (Site::new(config(text)), Gauge::default());
        let read = || gauge.around(1, taking(30));
        let streams = [stream("/read", 50, 0..10, read()), closed_loop("/read", 1_000, 10..25, read())];
        let calm = async { (site.until(9.0).await, site.handle().snapshot()).1 };
        let (calls, calm) = join!(site.run(streams.map(|stream| stream.tenant("one"))), calm);
        calls.iter().for_each(|calls| calls.assert_all_served());
        assert!(gauge.most() == 8 && calm.bottlenecks().is_empty() && calm.incidents().is_empty(), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_capped_flood_holds_up_nobody_else_in_its_pool() {
    let (site, gauge) = (Site::new(config(&POOL.replace("*',", "*', max_in_flight = 2,"))), Gauge::default());
    let streams = [
        stream("/reports/{}", 100, 0..20, gauge.around(1, taking(200))),
        stream("/read", 100, 0..20, taking(5)),
    ];
    let [reports, reads] = site.run(streams).await;
    reads.assert_all_served();
    assert!(
        reads.slowest() < ms(12) && gauge.most() == 2 && reports.succeeded() > 180,
        "{:?}, {}, {}",
        reads.slowest(),
        gauge.most(),
        reports.succeeded()
    );
    assert!(
        site.handle().snapshot().rejected(Reason::RouteCap) > 1_500
            && reports.within(10.0..20.0).percentile(99) < ms(600)
    );
}

#[tokio::test(start_paused = true)]
async fn routes_of_a_pool_with_no_size_are_one_bottleneck_whatever_their_delays() {
    let (site, pool) = (Site::new(config(&POOL.replace(".size = 8", " = {}"))), pool(8));
    let streams = [
        stream("/reports/all", 100, 0..20, using(&pool, 30)),
        stream("/reports/all", 700, 5..20, using(&pool, 30)),
        stream("/read", 50, 0..20, taking(2)),
    ];
    let ([_, flood, reads], seen) = join!(site.run(streams), site.bottlenecks_at(15.0));
    reads.assert_all_served();
    assert_eq!(
        (seen, flood.refused() > 5_000),
        (vec![vec!["GET /read".to_owned(), "GET /reports/all".into()]], true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hung_route_passes_its_pool_by_no_trial_and_no_write_off() {
    let (site, gauge) = (Site::new(config(POOL)), Gauge::default());
    let hangs =
        handler(
            async |at, random| {
                if at > 5.0 && random < 0.02 { pending().await } else { answer(200, 20, random).await }
            },
        );
    let streams = [stream("/read", 100, 0..60, gauge.around(1, hangs))];
    let [reads] = site.run(streams).await;
    assert!(gauge.most() == 8 && reads.refused() > 1_000);
}

#[tokio::test(start_paused = true)]
async fn a_costly_call_takes_its_slots_and_is_not_starved() {
    let (site, gauge) = (Site::new(config(&POOL.replace("*',", "*', cost = 6,"))), Gauge::default());
    let streams = [
        stream("/reports/all", 1, 0..30, gauge.around(6, taking(50))),
        stream("/read", 1_200, 0..30, gauge.around(1, taking(20))),
    ];
    let [reports, reads] = site.run(streams).await;
    reports.assert_all_served();
    assert!(
        reports.slowest() < ms(300) && reads.succeeded() > 30 * 340 && gauge.most() == 8,
        "{:?}",
        reports.slowest()
    );
}

#[tokio::test(start_paused = true)]
async fn one_that_costs_more_than_the_threshold_runs_alone() {
    let rig = Rig::new(fixed(4));
    let mut calls = [1, 100, 1].map(|slots| rig.call_as(Class::new().cost(slots)));
    assert_eq!(states(&mut calls), [State::Running, State::Waiting, State::Waiting]);
    calls[0].succeed();
    assert_eq!(states(&mut calls[1..]), [State::Running, State::Waiting]);
    calls[1].succeed();
    calls[2].succeed();
}

#[tokio::test(start_paused = true)]
async fn costs_count_under_a_threshold_that_is_found() {
    let (site, pool) = (Site::new(config("routes = [{ match = '/batch', cost = 4 }]")), pool(32));
    let batch = handler(move |_, random| {
        pool.clone().acquire_many_owned(4).then(async move |_held| answer(200, 20, random).await)
    });
    let streams = [stream("/batch", 150, 0..20, batch.clone()), stream("/batch", 1_000, 5..20, batch)];
    let threshold =
        async { (site.until(15.0).await, site.handle().snapshot().bottlenecks()[0].threshold()).1 };
    let (calls, threshold) = join!(site.run(streams), threshold);
    let served: usize = calls.iter().map(|calls| calls.within(10.0..20.0).succeeded()).sum();
    assert!((32..64).contains(&threshold) && served > 3_500, "{threshold}, {served}");
}

#[tokio::test(start_paused = true)]
async fn weights_share_a_bottleneck_and_an_idle_tenants_share_goes_to_the_others() {
    let answered = |calls: &Fates| {
        calls
            .0
            .iter()
            .filter(|call| call.succeeded && (10.0..22.0).contains(&(call.at + call.latency.as_secs_f64())))
            .count() as f64
    };
    for (text, rates) in [
        ("", [600, 600]),
        (POOL, [600, 600]),
        ("", [400, 2_000]),
        ("", [2_000, 200]),
        ("fixed_threshold = 8", [600, 600]),
    ] {
        let (site, pool) = (Site::new(config(&format!("{text}\ntenants.weights = {{ gold = 3 }}"))), pool(8));
        let of = |tenant, rate, seconds| stream("/read", rate, seconds, using(&pool, 20)).tenant(tenant);
        let [_, gold, plain] = site
            .run([of("plain", 100, 0..5), of("gold", rates[0], 5..25), of("plain", rates[1], 5..40)])
            .await;
        let ratio = answered(&gold) / answered(&plain);
        assert!((2.7..3.3).contains(&ratio), "{text} {rates:?}: {ratio}");
        assert!(plain.within(30.0..40.0).succeeded() as u32 > 9 * rates[1].min(380));
    }
}

#[tokio::test(start_paused = true)]
async fn each_tenant_is_capped_by_itself() {
    let (site, gauge) = (Site::new(config("tenants.max_in_flight = 5")), Gauge::default());
    let streams = [
        stream("/", 500, 0..20, gauge.around(1, taking(50))).tenant("big"),
        stream("/", 5, 0..20, taking(50)).tenant("small"),
        stream("/", 300, 0..20, taking(50)),
    ];
    let [big, small, nameless] = site.run(streams).await;
    assert!(
        gauge.most() == 5
            && big.succeeded() > 1_800
            && site.handle().snapshot().rejected(Reason::TenantCap) > 7_000
    );
    assert!(
        [small, nameless]
            .iter()
            .all(|calls| calls.lost() == 0 && calls.within(2.0..20.0).slowest() <= ms(76))
    );
}

#[tokio::test(start_paused = true)]
async fn an_incidents_settings_load_and_apply_in_the_middle_of_the_flood_and_can_be_taken_back() {
    let (site, pool) = (Site::server(), pool(8));
    let streams = [
        stream("/users/7/posts", 20, 0..40, using(&pool, 30)),
        stream("/search", 80, 0..40, using(&pool, 30)),
        stream("/search", 700, 5..30, using(&pool, 30)),
    ];
    let operate = async {
        site.until(15.0).await;
        let settings = site.handle().snapshot().incidents()[0].settings().to_owned();
        site.handle().reconfigure(config(&settings)).unwrap();
        site.until(20.0).await;
        let now = site.handle().snapshot();
        site.handle().reconfigure(IssConfig::default()).unwrap();
        site.until(28.0).await;
        (settings, now, site.handle().snapshot())
    };
    let ([posts, ..], (settings, stated, after)) = join!(site.run(streams), operate);
    let entry = |path| format!("[[routes]]\nmatch = \"GET {path}\"\npool = \"pool-1\"\n\n");
    assert!(
        settings.starts_with(&format!(
            "\n{}{}[pools.pool-1]\nsize = ",
            entry("/users/{id}/posts"),
            entry("/search")
        )),
        "{settings}"
    );
    let ([stated], [after]) = (stated.bottlenecks(), after.bottlenecks()) else {
        panic!("{stated:?}\n{after:?}")
    };
    assert!(
        stated.pool() == Some("pool-1")
            && stated.routes().len() == 2
            && (8..=9).contains(&stated.in_flight())
    );
    assert!(after.pool().is_none() && after.threshold() < 30 && posts.lost() == 0);
}

#[tokio::test(start_paused = true)]
async fn a_signal_refuses_the_lowest_priorities_first_and_expires() {
    let rig = Rig::new(IssConfig::builder());
    rig.serve(50, 1).await;
    let all = [Priority::Low, Priority::Normal, Priority::High, Priority::Critical];
    let refused = || {
        all.iter()
            .filter(|priority| {
                rig.call_as(Class::new().priority(**priority)).state() == State::Refused(Reason::Signal)
            })
            .count()
    };
    let counts = [0.5, 0.85, 0.92, 0.97, 3.0]
        .map(|level| (rig.handle.report_load("lag", level).unwrap(), refused()).1);
    assert_eq!((counts, rig.now().signal("lag")), ([0, 1, 2, 3, 4], Some(3.0)));
    assert!(rig.handle.report_load("lag", f64::NAN).is_err());
    advance(10_000).await;
    assert_eq!(refused(), 0);
}

#[tokio::test]
async fn a_process_above_its_limit_on_memory_is_seen_and_not_shut() {
    let rig = Rig::new(IssConfig::builder().memory_limit(1 << 20));
    crate::sockets::until(|| rig.now().signal("memory") > Some(1.0)).await;
    rig.call_as(Class::new().tenant(Tenant::new("any"))).succeed();
    rig.handle.reconfigure(IssConfig::default()).unwrap();
    crate::sockets::until(|| rig.now().signal("memory").is_none()).await;
}

#[test]
fn a_wrong_entry_is_named_with_its_cause() {
    let many = format!(
        "routes = [{}]",
        String::from_iter((0..1_025).map(|number| format!("{{ match = '/{number}' }},")))
    );
    let cases = [
        (
            "routes = [{ match = 'reports' }]",
            r#"`match` of entry 1 of [[routes]] ("reports") must be a path that begins with `/`"#,
        ),
        ("routes = [{ match = '/a/*/b' }]", "whole last segment"),
        ("routes = [{ match = '/a/{id' }]", "written `{name}`"),
        ("routes = [{ match = '/a/:id' }]", "written `{name}`"),
        ("routes = [{ match = 'GTE /a' }]", "standard HTTP method"),
        ("routes = [{ match = '/a?b=1' }]", "no query"),
        (
            "routes = [{ match = '/a/{x}' }, { match = 'GET /a/b' }]",
            r#"entry 2 of [[routes]] ("GET /a/b") must be placed before entry 1 of [[routes]] ("/a/{x}"), which hides it"#,
        ),
        (
            "routes = [{ match = '/a', pool = 'db', cost = 9 }]\npools.db.size = 8",
            r#"`cost` of entry 1 of [[routes]] ("/a") must be at most 8, the size of the pool "db", but is 9"#,
        ),
        ("routes = [{ match = '/a', cost = 0 }]", "`cost` of entry 1"),
        ("routes = [{ match = '/a', max_in_flight = 0 }]", "`max_in_flight` of entry 1"),
        ("routes = [{ match = '/a', max_wait = '5' }]", "`max_wait` of entry 1"),
        ("routes = [{ match = '/a', priority = 'urgent' }]", "`priority` of entry 1"),
        ("routes = [{ match = '/a', exempt = true, pool = 'db' }]", "`exempt` of entry 1"),
        ("routes = [{ match = '/a', pol = 'db' }]", "unknown field `pol`"),
        ("pools.db = {}", r#"some entry of [[routes]] names, but is given "db""#),
        ("routes = [{ match = '/a', pool = 'db' }]\npools.db.size = 0", r#"`size` of the pool "db""#),
        ("tenants.weights.gold = 0", r#"`weights` of the tenant "gold""#),
        ("tenants.weights.gold = -1", r#"`weights` of the tenant "gold""#),
        ("tenants.weights.gold = nan", r#"`weights` of the tenant "gold""#),
        ("memory.limit = '120%'", "`limit` of [memory] must be from 1% to 100%"),
        ("memory.limit = '512'", "at least 1 MiB"),
        ("memory.limit = 'lots'", "a size such as"),
        (&many, "`routes` must be at most 1024"),
    ];
    for (text, expected) in cases {
        let error = toml::from_str::<IssConfig>(text).unwrap_err();
        assert!(error.message().contains(expected), "{}", error.message());
    }
}

#[test]
fn every_key_is_written_out_and_loads_again() {
    let text = include_str!("../../examples/incident/iss.toml");
    for config in [config(text), config(&text.replace("90%", "1.5 GiB"))] {
        assert_eq!(toml::from_str::<IssConfig>(&toml::to_string(&config).unwrap()).unwrap(), config);
    }
    assert_eq!(config("memory.limit = '2GiB'"), IssConfig::builder().memory_limit(2 << 30).build().unwrap());
}
