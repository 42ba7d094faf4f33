//! The record of overloads, and the metrics of each bottleneck.

use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use http::Request;
use tokio::join;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_iss::{Class, Evidence, Incident, IncidentKind, IssConfig, IssLayer, Snapshot};

use crate::metrics_export::{assert_shows, recorder};
use crate::rig::{Logs, Rig, fixed, ms, shedding};
use crate::traffic::{Site, Stream, answer, closed_loop, handler, pool, stream, taking, using};

#[track_caller]
pub(crate) fn assert_near(value: f64, expected: f64) {
    assert!((value / expected - 1.0).abs() < 0.15, "{value} is not near {expected}");
}

#[track_caller]
pub(crate) fn only(now: &Snapshot) -> &Incident {
    let [incident] = now.incidents() else { panic!("{:#?}", now.incidents()) };
    incident
}

/// A pool that answers 267 calls a second, flooded from the tenth second to the fortieth.
fn flood() -> [Stream; 4] {
    let pool = pool(8);
    [
        stream("/about", 50, 0..50, taking(5)),
        stream("/login", 20, 0..50, using(&pool, 30)).tenant("small"),
        stream("/search", 80, 0..50, using(&pool, 30)),
        stream("/search", 720, 10..40, using(&pool, 30)).tenant("bot\u{202e}").leaving_after(5_000),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_told_with_its_routes_its_figures_and_its_senders() {
    let ((logs, _guard), site) = (Logs::capture(), Site::server());
    let began = site.handle().snapshot().time();
    let during = async { (site.until(30.0).await, site.handle().snapshot()).1 };
    let ([_, _, usual, bot], during) = join!(site.run(flood()), during);
    assert!(!only(&during).is_over() && only(&during).to_string().starts_with("Since "));
    assert_near(during.saturation(), 820.0 / 267.0);

    let now = site.handle().snapshot();
    let (incident, [search, login]) = (only(&now), only(&now).routes()) else { panic!("{now:?}") };
    assert_eq!((incident.kind(), incident.evidence()), (IncidentKind::DemandRose, Evidence::Queue));
    assert_eq!([search.name(), login.name()], ["GET /search", "GET /login"]);
    assert_eq!([search.refused(), login.refused()], [(usual.refused() + bot.refused()) as u64, 0]);
    assert!((ms(10_000)..ms(12_000)).contains(&incident.start().duration_since(began).unwrap()));
    assert_near(incident.duration().as_secs_f64(), 31.0);
    assert_near(incident.capacity(), 267.0);
    assert_near(incident.peak_demand(), 820.0);
    assert_near(search.demand_before().unwrap(), 80.0);
    assert_near(incident.answered() as f64, 30.0 * 267.0);
    assert!(incident.is_over() && incident.delayed() > 1_000 && now.saturation() == 0.0);
    assert_eq!(Vec::from_iter(incident.tenants().iter().map(|tenant| tenant.name())), ["bot_", "small"]);

    let words = incident.to_string().replace(|c: char| c.is_ascii_digit(), "");
    assert_eq!(
        words,
        "From :: UTC for  s, GET /search got  calls a second, up from , and could answer . , were refused."
    );
    assert_eq!(logs.with(&incident.to_string()).len(), 1);
    let json = &serde_json::to_value(&now).unwrap()["incidents"][0];
    assert_eq!((&json["routes"][0], &json["refused"]), (&"GET /search".into(), &incident.refused().into()));
    assert!(["seconds", "capacity", "peak_demand"].iter().all(|key| json[key].is_number()));
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_records_what_would_have_happened() {
    let site = Site::new(IssConfig::builder().shadow(true).build().unwrap());
    site.run(flood()).await;
    let now = site.handle().snapshot();
    let incident = only(&now);
    assert!(incident.is_shadow() && incident.to_string().ends_with("would have been refused."), "{incident}");
    assert_eq!((incident.kind(), incident.refused()), (IncidentKind::DemandRose, now.shadow_rejected()));
    assert_near(incident.capacity(), 267.0);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_shrinks_or_slows_down_is_capacity_that_fell() {
    for (workers, mean_ms) in [(3, 30), (8, 80)] {
        let (site, before, after) = (Site::server(), using(&pool(8), 30), using(&pool(workers), mean_ms));
        let changing =
            handler(move |at, random| if at < 10.0 { before(at, random) } else { after(at, random) });
        site.run([stream("/", 200, 0..40, changing)]).await;
        let now = site.handle().snapshot();
        assert_eq!(only(&now).kind(), IncidentKind::CapacityFell, "{}", only(&now));
        assert_near(only(&now).capacity(), 100.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hang_and_a_flood_are_an_incident_each() {
    let (site, pool) = (Site::server(), pool(8));
    let hangs =
        handler(async |at, random| if at < 10.0 { answer(200, 20, random).await } else { pending().await });
    let streams = [
        stream("/hang", 50, 0..30, hangs).leaving_after(1_000),
        stream("/", 80, 0..30, using(&pool, 30)),
        stream("/", 700, 15..30, using(&pool, 30)),
    ];
    site.run(streams).await;
    let now = site.handle().snapshot();
    let told =
        Vec::from_iter(now.incidents().iter().map(|incident| (incident.kind(), incident.routes()[0].name())));
    assert_eq!(told, [(IncidentKind::DemandRose, "GET /"), (IncidentKind::StoppedAnswering, "GET /hang")]);
}

#[tokio::test(start_paused = true)]
async fn brief_gaps_are_joined_and_a_load_test_only_delays() {
    let (site, pool) = (Site::server(), pool(8));
    let mut streams =
        Vec::from([5..10, 13..18, 40..45].map(|seconds| closed_loop("/", 200, seconds, using(&pool, 30))));
    streams.push(stream("/", 80, 0..55, using(&pool, 30)));
    site.run_all(streams).await;
    let now = site.handle().snapshot();
    let [second, first] = now.incidents() else { panic!("{:#?}", now.incidents()) };
    assert!(first.duration() > ms(12_000) && second.duration() < ms(8_000));
    assert!(second.to_string().ends_with("were delayed, and none refused."), "{second}");
}

#[tokio::test(start_paused = true)]
async fn a_stated_limit_has_incidents_too_and_the_last_hundred_are_kept() {
    let rig = Rig::new(shedding(1));
    for refused in 1..=120 {
        sleep(ms(10_000)).await;
        rig.calls(1 + refused)[0].succeed();
    }
    let now = rig.now();
    assert!(now.incidents().iter().map(Incident::refused).eq((20..=120).rev()));
    assert!(!now.incidents()[0].is_over() && now.incidents()[0].evidence() == Evidence::Limit);
}

#[tokio::test(start_paused = true)]
async fn each_bottleneck_is_exported_and_a_guessed_name_is_no_label() {
    let (recorder, site) = (recorder(), Site::server());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let (_, page) =
        join!(site.run(flood()), async { (site.until(30.0).await, recorder.handle().render()).1 });
    let value = |series: &str| -> f64 {
        page.lines()
            .find(|line| line.starts_with(series))
            .expect(series)
            .rsplit(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let [threshold, in_flight, waiting, capacity, demand] =
        ["threshold", "in_flight", "waiting", "capacity", "demand"].map(|gauge| {
            value(&format!(r#"iss_bottleneck_{gauge}{{name="default",bottleneck="unnamed-1"}}"#))
        });
    assert!(
        (8.0..20.0).contains(&threshold) && in_flight >= 8.0 && waiting > 0.0 && !page.contains("search")
    );
    assert_near(capacity, 267.0);
    assert_near(demand, 820.0);
    assert_near(value("iss_saturation"), 820.0 / 267.0);
    let refused = format!(
        r#"iss_route_rejected_total{{name="default",route="other"}} {}"#,
        site.handle().snapshot().rejected_total()
    );
    assert_shows(
        &recorder,
        &[
            r#"iss_bottleneck_demand{name="default",bottleneck="unnamed-1"} 0"#,
            r#"iss_saturation{name="default"} 0"#,
            &refused,
        ],
    );
    let mut names = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(
        names.find(|name| !include_str!("../../docs/metrics.md").contains(&format!("`{name}`"))),
        None
    );
}

#[tokio::test(start_paused = true)]
async fn a_route_has_one_name_everywhere() {
    let ((logs, _guard), recorder) = (Logs::capture_from(tracing::Level::DEBUG), recorder());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let layer = IssLayer::new(shedding(1).build().unwrap());
    let app = Router::new().route("/orders/{id}", post(|| sleep(ms(10)))).layer(layer.clone());
    let call = || app.clone().oneshot(Request::post("/orders/7").body(Body::empty()).unwrap());
    drop(join!(call(), call()));
    sleep(ms(10_000)).await;
    let name = "POST /orders/{id}";
    assert_eq!((only(&layer.handle().snapshot()).routes()[0].name(), logs.with(name).len()), (name, 2));
    let series = [
        format!(r#"iss_route_rejected_total{{name="default",route="{name}"}} 1"#),
        format!(r#"iss_bottleneck_waiting{{name="default",bottleneck="{name}"}} 0"#),
    ];
    assert_shows(&recorder, &series.each_ref().map(String::as_str));
}

#[tokio::test(start_paused = true)]
async fn routes_beyond_the_bound_share_a_label() {
    let (rig, recorder) = (Rig::new(fixed(1).max_wait(ms(0)).max_groups(3)), recorder());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let _calls = Vec::from_iter((0..=50).map(|number| rig.call_as(Class::new().group(number.to_string()))));
    sleep(ms(1_000)).await;
    assert_eq!(recorder.handle().render().matches("iss_route_rejected_total{").count(), 4);
    assert_shows(&recorder, &[r#"iss_route_rejected_total{name="default",route="other"} 47"#]);
}
