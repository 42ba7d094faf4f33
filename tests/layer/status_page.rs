//! The status page. `.ci/servers` opens it in a browser too.

use axum::body::Body;
use http::Request;
use serde_json::Value;
use tokio::time::sleep;
use tower::Service;
use tower_iss::{Class, StatusPage};

use crate::rig::{Rig, ms, shedding};
use crate::traffic::{Site, answer, handler, stream, taking};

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
