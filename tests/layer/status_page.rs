//! The status page. `.ci/servers` opens it in a browser too.

use axum::body::Body;
use http::Request;
use serde_json::Value;
use tokio::time::sleep;
use tower::Service;
use tower_iss::{Class, StatusPage, Tenant};

use crate::rig::{Rig, config, ms, shedding};
use crate::traffic::{Site, answer, handler, pool, stream, taking, using};

async fn fetch(page: &mut StatusPage, request: http::request::Builder) -> http::Response<String> {
    page.call(request.body(Body::empty()).unwrap()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_says_what_is_refused_and_keeps_names_as_text() {
    let rig = Rig::new(shedding(1).name("<i>api"));
    let mut page = StatusPage::new(rig.handle.clone());
    assert!(fetch(&mut page, Request::get("/")).await.body().contains("<h1>No overload is seen</h1>"));
    let _calls = [(); 2].map(|()| rig.call_as(Class::new().group("<script>alert('x')</script>\u{202e}")));
    let html = fetch(&mut page, Request::get("/")).await.into_body();
    assert!(
        html.contains("<h1>Calls are being refused")
            && html.contains(">refused</span>")
            && !html.contains('\u{202e}')
    );
    assert!(html.contains("&lt;script&gt;alert") && !html.contains("<script>alert") && !html.contains("<i>"));
    assert!(!html.contains("http://") && !html.contains("https://"), "it needs nothing from the network");
}

#[tokio::test(start_paused = true)]
async fn its_json_has_half_an_hour_of_samples_and_it_is_read_only() {
    let rig = Rig::new(shedding(1));
    let mut page = StatusPage::new(rig.handle.clone());
    sleep(ms(2_000_500)).await;
    rig.calls(4)[0].succeed();
    sleep(ms(1_000)).await;
    for request in [Request::get("/?format=json"), Request::get("/").header("accept", "application/json")] {
        let json: Value = serde_json::from_str(fetch(&mut page, request).await.body()).unwrap();
        let samples = json["samples"].as_array().unwrap();
        assert_eq!(
            (samples.len(), &samples[1_799]["calls"], &samples[1_799]["rejected"]),
            (1_800, &1.0.into(), &3.0.into())
        );
        assert_eq!(json["snapshot"]["routes"][0]["rejected"], 3);
    }
    assert!(fetch(&mut page, Request::head("/")).await.body().is_empty());
    assert_eq!(fetch(&mut page, Request::post("/")).await.status(), 405);
    drop(page);
    sleep(ms(10_000)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn it_shows_routes_that_fail_or_are_stuck_and_not_callers_mistakes() {
    let with = |status| handler(move |_, random| answer(status, 5, random));
    let cases = [
        (with(500), "failing", "has been failing since"),
        (handler(|_, _| std::future::pending()), "stuck", "has had no success since"),
        (with(404), "well", "No overload is seen"),
    ];
    for (handler, state, words) in cases {
        let site = Site::server();
        let mut page = StatusPage::new(site.handle());
        let look = async {
            site.until(4.0).await;
            let json: Value =
                serde_json::from_str(fetch(&mut page, Request::get("/?format=json")).await.body()).unwrap();
            assert_eq!(json["state"], state);
            assert!(fetch(&mut page, Request::get("/")).await.body().contains(words), "{words}");
        };
        tokio::join!(
            site.run([stream("/about", 50, 0..5, taking(5)), stream("/orders", 600, 0..5, handler)]),
            look
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_routes_rate_is_steady() {
    let site = Site::server();
    let watch = async {
        for second in 15..120 {
            site.until(second.into()).await;
            let rate = site.handle().snapshot().routes()[0].rate();
            assert!((2.0..4.0).contains(&rate), "{rate} at {second} s");
        }
    };
    tokio::join!(site.run([stream("/", 3, 0..120, taking(5))]), watch);
}

#[tokio::test(start_paused = true)]
async fn tenants_that_the_settings_do_not_name_are_hashes_unless_names_are_asked_for() {
    let rig = Rig::new(shedding(1).tenant_weight("gold", 2.0));
    let mut calls = rig.calls(2);
    rig.now();
    calls.extend(["sk-secret", "gold"].map(|name| rig.call_as(Class::new().tenant(Tenant::new(name)))));
    let mut page = StatusPage::new(rig.handle.clone());
    for path in ["/", "/?format=json"] {
        let text = fetch(&mut page, Request::get(path)).await.into_body();
        assert!(
            text.contains("#34c076b2") && !text.contains("sk-secret") && text.matches("gold").count() == 2,
            "{text}"
        );
        assert!(
            fetch(&mut page.clone().show_tenant_names(), Request::get(path))
                .await
                .body()
                .contains("sk-secret")
        );
    }
    assert_eq!(rig.now().incidents()[0].tenants()[0].name(), "sk-secret");
}

#[tokio::test(start_paused = true)]
async fn the_plots_fit_the_incident_under_way_or_what_the_reader_chooses() {
    let rig = Rig::new(shedding(1));
    let mut page = StatusPage::new(rig.handle.clone());
    let mut shows = async |path, text: &str| {
        let html = fetch(&mut page, Request::get(path)).await.into_body();
        assert!(html.contains(text), "{path} lacks {text}");
    };
    sleep(ms(1_000_000)).await;
    shows("/", "<h2>The last 30 min").await;
    let calls = rig.calls(2);
    shows("/", "<h2>The last 1 min").await;
    shows("/?minutes=15", "<h2>The last 15 min").await;
    shows("/?minutes=99999999999999999999&incident=7", "<h2>The last 1 min").await;
    drop(calls);
    sleep(ms(100_000)).await;
    shows("/?incident=1", "<h2>The incident of 08:16:44 UTC").await;
    shows("/", " on 2027-01-15, until ").await;
    shows("/", &format!("Process {} on ", std::process::id())).await;
    shows("/", "started 2027-01-15 at 08:00:04 UTC").await;
    sleep(ms(2_000_000)).await;
    shows("/?incident=1", "There are no figures for this time").await;
}

#[tokio::test(start_paused = true)]
async fn it_tells_of_calls_that_show_no_route_of_an_overload_in_shadow_mode_and_of_a_shutdown() {
    let missing = stream("/{}", 300, 0..10, handler(|_, random| answer(404, 0, random)));
    let cases = [
        ("", missing, "calls so far has shown a route"),
        ("shadow = true", stream("/", 800, 0..10, using(&pool(8), 30)), "<h1>Overload in shadow mode"),
    ];
    for (settings, stream, text) in cases {
        let site = Site::new(config(settings));
        let mut page = StatusPage::new(site.handle());
        let look = async { (site.until(9.5).await, fetch(&mut page, Request::get("/")).await.into_body()).1 };
        let (_, html) = tokio::join!(site.run([stream]), look);
        assert!(html.contains(text) && !html.contains("UTC: 0 calls a second"), "{html}");
        drop(site.handle().drain_after(ms(1_000)));
        assert!(fetch(&mut page, Request::get("/")).await.body().contains("not ready, and still serving"));
    }
}
