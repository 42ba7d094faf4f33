//! An incident names its true cause, with true figures.

use std::future::pending;

use tokio::join;
use tower_iss::{Evidence, IncidentKind, IssConfig};

use crate::incidents::{assert_near, only};
use crate::rig::{config, ms};
use crate::traffic::{
    Handler, Site, answer, batch, closed_loop, handler, pool, querying, stream, taking, using,
};

fn pool_of(size: usize) -> String {
    format!("routes = [{{ match = '/*', pool = 'db' }}]\npools.db.size = {size}")
}

fn cap_of(size: usize) -> String {
    format!("routes = [{{ match = '/*', max_in_flight = {size} }}]")
}

fn hanging_from(second: f64) -> Handler {
    handler(move |at, random| async move {
        if at < second { answer(200, 20, random).await } else { pending().await }
    })
}

#[tokio::test(start_paused = true)]
async fn a_flood_under_a_stated_limit_has_the_real_rate_before() {
    for settings in [pool_of(8), cap_of(8)] {
        let site = Site::new(config(&settings));
        site.run([stream("/", 150, 0..30, taking(30)), stream("/", 650, 10..20, taking(30))]).await;
        let now = site.handle().snapshot();
        assert_eq!(only(&now).kind(), IncidentKind::DemandRose);
        assert_near(only(&now).routes()[0].demand_before().unwrap(), 150.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_cut_under_steady_demand_has_fallen() {
    for settings in [pool_of, cap_of, |size| format!("fixed_threshold = {size}")] {
        let site = Site::new(config(&settings(4)));
        let cut =
            async { (site.until(10.0).await, site.handle().reconfigure(config(&settings(1))).unwrap()) };
        join!(site.run([stream("/", 70, 0..30, taking(30))]), cut);
        let now = site.handle().snapshot();
        assert_eq!(only(&now).kind(), IncidentKind::LimitFell, "{}", only(&now));
        assert!(only(&now).to_string().contains("the limit on GET / fell from 4 to 1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_hangs_under_a_stated_limit_has_stopped_answering() {
    for (settings, patience) in [pool_of(4), cap_of(4)].iter().flat_map(|own| [(own, 1_000), (own, 60_000)]) {
        let site = Site::new(config(settings));
        let look = async {
            for second in [16.0, 39.0] {
                site.until(second).await;
                let now = site.handle().snapshot();
                let told = (only(&now).kind(), only(&now).evidence());
                assert_eq!(
                    told,
                    (IncidentKind::StoppedAnswering, Evidence::Unanswered),
                    "{settings}, {patience}"
                );
            }
        };
        join!(site.run([stream("/", 50, 0..40, hanging_from(10.0)).leaving_after(patience)]), look);
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_for_a_signal_or_a_tenants_cap_say_so() {
    for settings in [String::new(), pool_of(8)] {
        let site = Site::new(config(&settings));
        let lag = async { (site.until(10.0).await, site.handle().report_load("lag", 0.95).unwrap()) };
        join!(site.run([stream("/", 100, 0..30, taking(20))]), lag);
        let now = site.handle().snapshot();
        assert_eq!((only(&now).kind(), only(&now).evidence()), (IncidentKind::NearLimit, Evidence::Signal));
        assert!(only(&now).to_string().contains("the signal \"lag\" was near its limit"));
        assert_eq!([only(&now).settings(), only(&now).advice()], [""; 2]);
    }
    let site = Site::new(config("tenants.max_in_flight = 2"));
    site.run([stream("/", 300, 0..10, taking(30)).tenant("bot")]).await;
    assert_eq!(only(&site.handle().snapshot()).kind(), IncidentKind::TenantCapped);
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_has_the_incident_and_the_signals_of_an_enforcing_layer() {
    let works = [using, querying];
    for (work, patience) in
        works.into_iter().flat_map(|work| [500, 1_000, 3_000, 10_000].map(|ms| (work, ms)))
    {
        let (site, pool) = (Site::new(IssConfig::builder().shadow(true).build().unwrap()), pool(8));
        let streams = [stream("/", 80, 0..40, work(&pool, 30)), stream("/", 720, 10..40, work(&pool, 30))];
        let look = async { (site.until(39.0).await, site.handle().snapshot()).1 };
        let (_, now) = join!(site.run(streams.map(|stream| stream.leaving_after(patience))), look);
        let incident = only(&now);
        println!("{patience} ms: {incident} {}", now.saturation());
        assert_eq!((incident.kind(), incident.evidence()), (IncidentKind::DemandRose, Evidence::Queue));
        assert!((2.3..4.0).contains(&now.saturation()));
        assert_eq!(now.routes()[0].rejected(), now.shadow_rejected());
        assert_near(now.shadow_rejected() as f64, 28.0 * (800.0 - 267.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hang_begins_when_the_answers_stopped_and_counts_its_calls() {
    for calm_seconds in [0, 10] {
        let site = Site::server();
        let began = site.handle().snapshot().time() + ms(10_000);
        let streams = [stream("/", 50, 0..calm_seconds, taking(20)), batch("/", 200, 10, hanging_from(0.0))];
        let look = async { (site.until(80.0).await, site.handle().snapshot()).1 };
        let (_, now) = join!(site.run(streams.map(|stream| stream.leaving_after(90_000))), look);
        let incident = only(&now);
        let late_by = incident.start().duration_since(began - ms(100)).unwrap();
        assert!(
            late_by < ms(200) && incident.kind() == IncidentKind::StoppedAnswering,
            "{late_by:?}: {incident}"
        );
        assert_eq!(incident.routes()[0].unanswered() + incident.refused(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_always_fails_or_times_out_is_a_steady_state_and_one_incident() {
    let fails = handler(|_, random| answer(500, 5, random));
    let cases = [
        (stream("/", 50, 0..200, fails.clone()), IncidentKind::Failing),
        (stream("/", 1, 0..200, fails).one_in(6), IncidentKind::Failing),
        (
            stream("/", 1, 0..200, hanging_from(0.0)).one_in(6).leaving_after(2_000),
            IncidentKind::StoppedAnswering,
        ),
    ];
    for (stream, kind) in cases {
        let site = Site::server();
        let watch = async {
            for second in 40..190 {
                site.until(second.into()).await;
                let now = site.handle().snapshot();
                let route = &now.routes()[0];
                let lasts =
                    if kind == IncidentKind::Failing { route.failing_for() } else { route.stuck_for() };
                assert!(
                    lasts.is_some() && !only(&now).is_over() && only(&now).kind() == kind,
                    "{kind:?} at {second}"
                );
            }
        };
        join!(site.run([stream]), watch);
        site.run([crate::traffic::stream("/", 50, 210..225, taking(5))]).await;
        assert!(only(&site.handle().snapshot()).is_over());
    }
}

#[tokio::test(start_paused = true)]
async fn saturation_counts_callers_who_loop() {
    for settings in [String::new(), pool_of(8)] {
        let (site, pool) = (Site::new(config(&settings)), pool(8));
        let look = async { (site.until(25.0).await, site.handle().snapshot().saturation()).1 };
        let streams =
            [stream("/", 50, 0..5, using(&pool, 30)), closed_loop("/", 80, 5..30, using(&pool, 30))];
        assert_near(join!(site.run(streams), look).1, 10.0);
    }
}
