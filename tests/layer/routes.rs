//! Routes, as they are found from requests.

use std::convert::Infallible;
use std::future::{pending, ready};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures::FutureExt;
use http::{Request, Response};
use tokio::join;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_iss::IssLayer;

use crate::rig::{Logs, advance, ms};
use crate::traffic::{Site, answer, handler, pool, stream, taking, using};

fn word(number: u32) -> String {
    number.to_string().bytes().map(|digit| char::from(b'a' + digit - b'0')).collect()
}

fn serve(layer: &IssLayer, path: &str, status: u16) {
    let respond = |_| ready(Ok::<_, Infallible>(Response::builder().status(status).body(()).unwrap()));
    let response = layer.layer(service_fn(respond)).call(Request::get(path).body(()).unwrap());
    assert_eq!(response.now_or_never().unwrap().unwrap().status(), status);
}

/// The names under which these paths show when they hang.
async fn names(layer: &IssLayer, paths: &[&str]) -> Vec<String> {
    let mut service = layer.layer(service_fn(|_| pending::<Result<Response<()>, Infallible>>()));
    let _hung = Vec::from_iter(paths.iter().map(|path| service.call(Request::get(*path).body(()).unwrap())));
    advance(61_000).await;
    let now = layer.handle().snapshot();
    let mut names =
        Vec::from_iter(now.bottlenecks().iter().flat_map(|hung| hung.routes()).map(|name| name.to_string()));
    names.sort();
    names
}

#[tokio::test(start_paused = true)]
async fn ids_are_folded_by_their_form() {
    let paths = [
        "/v2/users/7",
        "/v2/users/81?full=1",
        "/v2//users/9/",
        "/files/0b1e6f2c-77aa-4c1e-9d0a-5a1f/raw",
        "/",
    ];
    assert_eq!(names(&IssLayer::default(), &paths).await, ["GET /", "GET /files/{}/raw", "GET /v2/users/{}"]);
}

#[tokio::test(start_paused = true)]
async fn names_are_folded_by_their_number_and_words_are_not() {
    let layer = IssLayer::default();
    for number in 0..1_000 {
        serve(&layer, &format!("/profiles/{}", word(number)), 200);
        serve(&layer, &format!("/api/{}", word(number % 40)), 200);
    }
    assert_eq!(
        names(&layer, &["/profiles/ada", "/profiles/bob", "/api/b", "/api/c"]).await,
        ["GET /api/b", "GET /api/c", "GET /profiles/{}"]
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_not_shaped_like_a_word_is_folded_at_once() {
    let paths =
        ["/akiNWto5rso.rs", "/reset/kXqPzWmRtYvBnLcJhGfDsAeU", "/users/jo.doe@example.org", "/getUser"];
    assert_eq!(
        names(&IssLayer::default(), &paths).await,
        ["GET /getUser", "GET /reset/{}", "GET /users/{}", "GET /{}"]
    );
}

#[tokio::test(start_paused = true)]
async fn pages_that_are_each_read_often_are_folded_unless_one_is_busy_in_its_own_right() {
    let layer = IssLayer::default();
    for page in 0..60 {
        (0..10).for_each(|_| serve(&layer, &format!("/{}", word(page)), 200));
        serve(&layer, "/about", 200);
    }
    assert_eq!(names(&layer, &["/b", "/c", "/about"]).await, ["GET /about", "GET /{}"]);
}

#[tokio::test(start_paused = true)]
async fn a_path_that_a_scan_has_folded_regains_its_route_when_it_is_busy() {
    let (site, pool) = (Site::server(), pool(4));
    let streams = [
        stream("/{}", 100, 0..2, taking(1)),
        stream("/about", 5, 2..20, taking(1)),
        stream("/search", 50, 2..20, using(&pool, 20)),
        stream("/search", 600, 6..20, using(&pool, 20)),
    ];
    let ([_, about, _, flood], seen) = join!(site.run(streams), site.bottlenecks_at(15.0));
    about.assert_all_served();
    assert!(about.slowest() <= ms(2) && flood.refused() > 3_000);
    assert_eq!(seen, [["GET /search"]]);
}

#[tokio::test(start_paused = true)]
async fn a_customers_name_at_the_start_of_every_path_is_folded() {
    for customers in [30, 5_000] {
        let layer = IssLayer::default();
        (0..5_000).for_each(|number| {
            serve(
                &layer,
                &format!(
                    "/{}/{}",
                    word(number / 3 % customers),
                    ["orders", "search", ""][number as usize % 3]
                ),
                200,
            )
        });
        let found = names(&layer, &["/b/orders", "/new/orders", "/c/search", "/health"]).await;
        assert_eq!(found, ["GET /health", "GET /{}/orders", "GET /{}/search"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_scan_of_a_million_paths_crowds_out_no_real_route() {
    let layer = IssLayer::default().group_by_route();
    serve(&layer, "/search", 200);
    (0..1_000_000).for_each(|number| serve(&layer, &format!("/{}/x", word(number)), 404));
    serve(&layer, "/later", 200);
    assert_eq!(names(&layer, &["/search", "/later"]).await, ["GET /later", "GET /search"]);
    assert!(layer.handle().snapshot().groups().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_flood_during_a_scan_is_found_and_its_neighbour_spared() {
    let (site, pool) = (Site::server(), pool(4));
    let streams = [
        stream("/{}/orders", 200, 0..12, taking(10)),
        stream("/{}/search", 100, 0..12, using(&pool, 10)),
        stream("/{}/search", 1_500, 4..12, using(&pool, 10)),
        stream("/{}/{}/x", 2_000, 0..12, handler(|_, random| answer(404, 0, random))),
    ];
    let ([orders, .., scan], seen) = join!(site.run(streams), site.bottlenecks_at(10.0));
    orders.assert_all_served();
    assert_eq!(
        (seen, scan.refused(), orders.slowest() <= ms(16)),
        (vec![vec!["GET /{}/search".to_owned()]], 0, true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_routers_pattern_names_the_route() {
    let layer = IssLayer::default();
    let app = Router::new().route("/users/{name}", get(pending::<()>)).layer(layer.clone());
    let mut hung = app.oneshot(Request::get("/users/ada").body(Body::empty()).unwrap());
    assert!((&mut hung).now_or_never().is_none());
    assert_eq!(names(&layer, &[]).await, ["/users/{name}"]);
}

#[tokio::test(start_paused = true)]
async fn no_token_or_address_reaches_a_log_a_rejection_or_the_page() {
    let ((logs, _guard), layer) = (Logs::capture_from(tracing::Level::DEBUG), IssLayer::default());
    let paths = ["/reset/kXqPzWmRtYvBnLcJhGfDsAeU", "/users/jo.doe@example.org?key=kXq", "/a;jsessionid=kXq"];
    assert_eq!(names(&layer, &paths).await.len(), 3);
    layer.handle().force_overload(true);
    let mut shown =
        tower_iss::StatusPage::new(layer.handle()).call(Request::new(())).await.unwrap().into_body();
    for path in paths {
        let refusal =
            Router::new().layer(layer.clone()).oneshot(Request::get(path).body(Body::empty()).unwrap());
        shown += &format!("{:?}", refusal.await.unwrap().extensions().get::<tower_iss::Rejection>().unwrap());
    }
    shown += &logs.with("").concat();
    assert!(shown.contains("/reset/{}") && !shown.contains("kXq") && !shown.contains("jo.doe"));
}
