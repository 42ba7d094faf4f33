//! A layer that starts from what another has learned.

use serde_json::{Value, json};
use tokio::join;
use tower_iss::{IssLayer, Learned};

use crate::incidents::assert_near;
use crate::traffic::{Site, Stream, closed_loop, pool, stream, taking, using};

fn knowing(routes: &[(&str, f64, f64)]) -> Learned {
    let routes = routes
        .iter()
        .map(|(name, ms, rate)| json!({ "name": name, "usual_latency_ms": ms, "calm_rate": rate }));
    serde_json::from_value(json!({ "version": 1, "routes": Vec::from_iter(routes) })).unwrap()
}

fn figures(site: &Site) -> [f64; 2] {
    let route = &serde_json::to_value(site.handle().learned()).unwrap()["routes"][0];
    ["usual_latency_ms", "calm_rate"].map(|key| route[key].as_f64().unwrap())
}

#[test]
fn version_1_opens_whole_and_passes_through_a_layer_unchanged() {
    let (text, handle) = (include_str!("../fixtures/learned-v1.json"), IssLayer::default().handle());
    handle
        .learn_from(&serde_json::from_str(&text.replace("\"version\"", "\"added\":[],\"version\"")).unwrap());
    assert_eq!(serde_json::to_value(handle.learned()).unwrap(), serde_json::from_str::<Value>(text).unwrap());
    for (from, to, cause) in
        [(":1,", ":2,", "`version` must be 1"), ("30.5", "-1", "`usual_latency_ms` of \"GET /search\"")]
    {
        let error = serde_json::from_str::<Learned>(&text.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_well_known_routes_are_kept_and_with_their_calm_figures() {
    let (site, pool) = (Site::server(), pool(8));
    let streams = [
        stream("/", 80, 0..30, using(&pool, 30)),
        stream("/", 700, 10..30, using(&pool, 30)),
        stream("/rare", 1, 0..30, taking(5)),
    ];
    join!(site.run(streams), async {
        site.until(25.0).await;
        let [usual, rate] = figures(&site);
        assert_near(usual, 31.0);
        assert_near(rate, 80.0);
        assert!(!format!("{:?}", site.handle().learned()).contains("rare"));
    });
}

#[tokio::test(start_paused = true)]
async fn values_that_are_ten_times_off_cost_no_call_and_are_replaced() {
    type Traffic = fn() -> Stream;
    // With their usual latency, their rate, and how long their callers wait. The slow ones need that with no prior too.
    let cases: [(Traffic, f64, f64, u64); 7] = [
        (|| stream("/", 200, 0..40, using(&pool(8), 30)), 30.0, 200.0, 1_000),
        (|| stream("/", 2_000, 0..40, using(&pool(80), 30)), 30.0, 2_000.0, 1_000),
        (|| stream("/", 1_000, 0..40, taking(100)), 100.0, 1_000.0, 1_000),
        (|| stream("/", 200, 0..40, taking(500)), 500.0, 200.0, 3_000),
        (|| stream("/", 10, 0..40, taking(20)), 20.0, 10.0, 1_000),
        (|| closed_loop("/", 100, 0..40, using(&pool(8), 30)), 30.0, 260.0, 1_000),
        (|| stream("/", 30, 0..40, taking(500)), 500.0, 30.0, 1_000),
    ];
    for (number, (traffic, usual, rate, patience)) in cases.into_iter().enumerate() {
        for (slower, busier) in [(0.1, 0.1), (0.1, 1.0), (0.1, 10.0), (1.0, 0.1), (10.0, 0.1), (10.0, 10.0)] {
            let site = Site::server();
            site.handle().learn_from(&knowing(&[("GET /", slower * usual, busier * rate)]));
            let [calls] = site.run([traffic().leaving_after(patience)]).await;
            let [now_usual, now_rate] = figures(&site);
            let case =
                format!("case {number}, {slower} and {busier}: {now_usual:.0} ms, {now_rate:.0} a second");
            assert_eq!(calls.lost(), 0, "{case}");
            // A load test is never calm.
            let is_replaced =
                [now_usual / usual, now_rate / rate].iter().all(|ratio| (0.7..1.5).contains(ratio));
            assert!(number == 5 || is_replaced, "{case}");
        }
    }
}

/// With no store, so that no replica hears of the others' shedding. `examples/fleet/run` has one.
#[tokio::test(start_paused = true)]
async fn replicas_that_restart_in_turn_under_a_flood_do_better_warm_than_cold() {
    let run = async |patience, is_warm| {
        let (site, pool) = (Site::replicas(6), pool(6));
        let streams = [
            stream("/small", 15, 0..110, using(&pool, 20)),
            stream("/", 150, 0..110, using(&pool, 20)),
            stream("/", 435, 50..110, using(&pool, 20)),
        ];
        let restarts = async {
            site.until(49.0).await;
            let learned = if is_warm { site.handle().learned() } else { Learned::default() };
            for turn in 0..11 {
                site.until(55.0 + 5.0 * turn as f64).await;
                site.restart_from(turn % 6, &learned);
            }
        };
        let (calls, ()) = join!(site.run(streams.map(|stream| stream.leaving_after(patience))), restarts);
        let calls = calls.map(|calls| calls.within(55.0..110.0));
        (
            calls.iter().map(|calls| calls.succeeded()).sum::<usize>() as f64 / 55.0 / 293.0,
            calls[0].share_lost(),
        )
    };
    for patience in [1_000, 5_000] {
        let (warm, cold) = (run(patience, true).await, run(patience, false).await);
        assert!(warm.0 > cold.0.max(0.9) && warm.1 < cold.1, "{patience} ms: {warm:?} against {cold:?}");
    }
}
