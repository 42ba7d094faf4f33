//! Handlers that call their own router.

use std::convert::Infallible;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use http::{Request, Response};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_iss::{IssLayer, Outcome, Tenant, carry};

use crate::rig::{Gauge, config, ms};

const POOL: &str = "pools.db.size = 8\nroutes = [{ match = '/query', pool = 'db' }";

/// `/query` works for 10 ms. The other paths each make two such calls.
fn call(layer: IssLayer, gauge: Gauge, path: &'static str) -> BoxFuture<'static, u16> {
    let inner = layer.clone();
    let service = service_fn(move |_: Request<()>| {
        let queries = [(); 2].map(|()| (inner.clone(), gauge.clone()));
        let gauge = gauge.clone();
        async move {
            let query = |(layer, gauge)| async move { call(layer, gauge, "/query").await };
            let spawn = |own| tokio::spawn(carry(query(own))).map(Result::unwrap);
            let statuses = match path {
                "/query" => vec![gauge.counting(1, sleep(ms(10))).map(|()| 200).await],
                "/await" => join_all(queries.map(query)).await,
                "/spawn" => join_all(queries.map(spawn)).await,
                // It ends once its calls have begun.
                _ => vec![(drop(queries.map(spawn)), sleep(ms(1)).await, 200).2],
            };
            Ok::<_, Infallible>(
                Response::builder().status(statuses.into_iter().max().unwrap()).body(()).unwrap(),
            )
        }
    });
    let request = Request::get(path).extension(Tenant::new("one")).body(()).unwrap();
    layer.layer(service).oneshot(request).map(|answer| answer.unwrap().status().as_u16()).boxed()
}

#[tokio::test(start_paused = true)]
async fn nested_calls_pass_no_stated_limit_and_lock_nothing_up() {
    let limits = [
        format!("{POOL}]"),
        format!("{POOL}, {{ match = '/*', pool = 'db' }}]"),
        "routes = [{ match = '/*', max_in_flight = 8 }]".into(),
        "tenants.max_in_flight = 8".into(),
        "fixed_threshold = 8".into(),
    ];
    for (text, path) in
        limits.iter().flat_map(|text| ["/await", "/spawn", "/forget"].map(|path| (text, path)))
    {
        let (layer, gauge) = (IssLayer::new(config(text)), Gauge::default());
        let calls =
            (0..20).map(|_| tokio::spawn(call(layer.clone(), gauge.clone(), path)).map(Result::unwrap));
        assert_eq!(timeout(ms(1_000), join_all(calls)).await.unwrap(), [200; 20], "{text}, {path}");
        timeout(ms(1_000), layer.handle().drain()).await.unwrap();
        assert_eq!(
            [gauge.most(), gauge.now(), layer.handle().snapshot().in_flight()],
            [8, 0, 0],
            "{text}, {path}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn they_run_side_by_side_where_there_is_room_and_count_as_part_of_their_parent() {
    for (text, millis) in [("", 10), ("fixed_threshold = 2", 10), ("fixed_threshold = 1", 20)] {
        let (layer, began) = (IssLayer::new(config(text)), Instant::now());
        assert_eq!(call(layer.clone(), Gauge::default(), "/await").await, 200);
        assert_eq!(
            (began.elapsed(), layer.handle().snapshot().calls(Outcome::Success)),
            (ms(millis), 1),
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_wait_ends_at_max_wait() {
    let layer = IssLayer::new(config("routes = [{ match = '/query', max_in_flight = 1, max_wait = '5ms' }]"));
    assert_eq!(call(layer, Gauge::default(), "/await").await, 503);
}
