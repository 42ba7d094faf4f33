//! The chain's traffic, and its figures.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::sleep;

use crate::load::{self, Figures, Sample, Verdict};
use crate::services::{CONNECTIONS, Counts, QUERY_MS};

/// The seconds at three times capacity. Before them the load is half of it.
const OVERLOAD: Range<f64> = 4.0..16.0;
/// tokio rounds each sleep up to its next millisecond.
const MEAN_QUERY_MS: f64 = (QUERY_MS.start + QUERY_MS.end) as f64 / 2.0;
const CAPACITY: f64 = CONNECTIONS as f64 * 1e3 / MEAN_QUERY_MS;

pub(crate) const NAMES: [&str; 5] = [
    "The backend's goodput, over its capacity",
    "Arrivals at the backend, over calls admitted by the front",
    "Urgent calls answered",
    "The front's local calls answered",
    "Calls that the backend began after their edge deadline",
];

/// When each call is due, and its path. A tenth of the orders are urgent.
pub(crate) fn calls() -> Vec<(f64, &'static str)> {
    let orders =
        load::arrivals(&[(OVERLOAD.start, 0.5 * CAPACITY), (OVERLOAD.end - OVERLOAD.start, 3.0 * CAPACITY)]);
    let paths = ["/order?urgent"].into_iter().chain(["/order"; 9]).cycle();
    let mut calls = Vec::from_iter(orders.into_iter().zip(paths));
    calls.extend(load::arrivals(&[(OVERLOAD.end, 50.0)]).into_iter().map(|at| (at, "/local")));
    calls.sort_by(|a, b| a.0.total_cmp(&b.0));
    calls
}

/// The figures of the overload, in the order of `NAMES`.
pub(crate) async fn measure(counts: &Counts, traffic: impl Future<Output = Vec<Sample>>) -> [f64; 5] {
    let all = [&counts.admitted_by_front, &counts.arrived_at_backend, &counts.begun, &counts.begun_late];
    let forget_the_calm = async {
        sleep(Duration::from_secs_f64(OVERLOAD.start)).await;
        all.iter().for_each(|count| count.store(0, Relaxed));
    };
    let (samples, ()) = tokio::join!(traffic, forget_the_calm);
    let [admitted, arrived, begun, late] = all.map(|count: &AtomicUsize| count.load(Relaxed) as f64);
    let orders = Vec::from_iter(samples.iter().filter(|sample| sample.path != "/local").cloned());
    let answered = |path| {
        let calls = Vec::from_iter(
            samples.iter().filter(|sample| sample.path == path && OVERLOAD.contains(&sample.at)),
        );
        calls.iter().filter(|sample| sample.verdict == Verdict::Answered).count() as f64 / calls.len() as f64
    };
    [
        Figures::of(&orders, OVERLOAD).goodput / CAPACITY,
        arrived / admitted,
        answered("/order?urgent"),
        answered("/local"),
        late / begun,
    ]
}
