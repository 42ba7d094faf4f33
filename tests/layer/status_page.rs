//! The status page. `.ci/servers` opens it in a browser too.

use axum::body::Body;
use http::Request;
use serde_json::Value;
use tokio::time::sleep;
use tower::Service;
use tower_iss::{Class, StatusPage};

use crate::rig::{Rig, ms, shedding};

async fn fetch(page: &mut StatusPage, request: http::request::Builder) -> http::Response<String> {
    page.call(request.body(Body::empty()).unwrap()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_says_what_is_shed_and_keeps_names_as_text() {
    let rig = Rig::new(shedding(1).name("<i>api"));
    let mut page = StatusPage::new(rig.handle.clone());
    assert!(fetch(&mut page, Request::get("/")).await.body().contains("<h1>All is well</h1>"));
    let _calls = [(); 2].map(|()| rig.call_as(Class::new().group("<script>alert('x')</script>")));
    let html = fetch(&mut page, Request::get("/")).await.into_body();
    assert!(html.contains("<h1>Overloaded") && html.contains("being shed</td>"));
    assert!(html.contains("&lt;script&gt;alert") && !html.contains("<script>alert") && !html.contains("<i>"));
    assert!(!html.contains("http://") && !html.contains("https://"), "it needs nothing from the network");
}

#[tokio::test(start_paused = true)]
async fn its_json_has_five_minutes_of_samples_and_it_is_read_only() {
    let rig = Rig::new(shedding(1));
    let mut page = StatusPage::new(rig.handle.clone());
    sleep(ms(400_500)).await;
    rig.calls(4)[0].succeed();
    sleep(ms(1_000)).await;
    for request in [Request::get("/?format=json"), Request::get("/").header("accept", "application/json")] {
        let json: Value = serde_json::from_str(fetch(&mut page, request).await.body()).unwrap();
        let samples = json["samples"].as_array().unwrap();
        assert_eq!(
            (samples.len(), &samples[299]["calls"], &samples[299]["rejected"]),
            (300, &1.0.into(), &3.0.into())
        );
        assert_eq!(json["snapshot"]["routes"][0]["rejected"], 3);
    }
    assert!(fetch(&mut page, Request::head("/")).await.body().is_empty());
    assert_eq!(fetch(&mut page, Request::post("/")).await.status(), 405);
    drop(page);
    sleep(ms(5_000)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}
