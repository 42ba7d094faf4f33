//! Shadow mode's count, beside what an enforcing layer does with the same traffic.

use tower_iss::IssConfig;

use crate::rig::Logs;
use crate::traffic::{Site, Stream, answer, batching, closed_loop, handler, pool, stream, using};

fn shadow() -> Site {
    Site::new(IssConfig::builder().shadow(true).build().unwrap())
}

/// A pool that answers 400 calls a second, beside a small route on the same pool.
fn flood(load: f64, patience_ms: u64) -> [Stream; 3] {
    let pool = pool(8);
    [
        stream("/login", 20, 0..50, using(&pool, 20)),
        stream("/search", 180, 0..50, using(&pool, 20)),
        stream("/search", (400.0 * load) as u32 - 200, 5..45, using(&pool, 20)),
    ]
    .map(|stream| stream.leaving_after(patience_ms))
}

#[tokio::test(start_paused = true)]
async fn its_count_is_within_a_quarter_of_the_refusals() {
    for (load, patience_ms) in [1.25, 2.0, 3.0].into_iter().flat_map(|load| [(load, 1_000), (load, 60_000)]) {
        let enforcing = Site::server();
        enforcing.run(flood(load, patience_ms)).await;
        let watching = shadow();
        let calls = watching.run(flood(load, patience_ms)).await;
        let (refused, counted) =
            (enforcing.handle().snapshot().rejected_total(), watching.handle().snapshot().shadow_rejected());
        assert!(
            4 * refused.abs_diff(counted) <= refused,
            "{counted} for {refused} at {load}, {patience_ms} ms"
        );
        assert_eq!(calls.map(|calls| calls.refused()), [0; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_counts_nothing_where_the_bare_service_copes() {
    let (pool, other, log) = (pool(8), pool(8), batching(10_000, 20.0, 1.0));
    let slower = handler(|at, random| answer(200, if at < 10.0 { 10 } else { 800 }, random));
    let streams = [
        stream("/tested", 80, 0..4, using(&pool, 30)),
        closed_loop("/tested", 1_024, 4..30, using(&pool, 30)),
        stream("/clumps", 320, 0..30, using(&other, 20)).in_clumps_of(20),
        stream("/log", 100, 0..10, log.clone()),
        stream("/log", 500, 10..30, log),
        stream("/slower", 200, 0..30, slower),
    ];
    let site = shadow();
    site.run(streams).await.iter().for_each(|calls| calls.assert_all_served());
    assert_eq!(site.handle().snapshot().shadow_rejected(), 0);
}

#[tokio::test(start_paused = true)]
async fn its_logs_say_would() {
    let (logs, _guard) = Logs::capture();
    shadow().run(flood(2.0, 1_000)).await;
    assert!(!logs.with("Shadow mode would hold back calls to").is_empty());
    assert_eq!(logs.with("Holding back"), [""; 0]);
}
