//! Run by `.ci/package` in a project that has only `metrics` 0.24.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tower::{Layer, ServiceExt, service_fn};

/// Adds up `iss_calls_total`.
struct Calls(Arc<AtomicU64>);

impl Recorder for Calls {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        if key.name() == "iss_calls_total" { Counter::from_arc(self.0.clone()) } else { Counter::noop() }
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::main]
async fn main() {
    let calls = Arc::new(AtomicU64::new(0));
    metrics::set_global_recorder(Calls(calls.clone())).unwrap();
    let service = tower_iss::IssLayer::default().layer(service_fn(async |()| Ok::<_, Infallible>(())));
    service.oneshot(()).await.unwrap();
    assert_eq!(calls.load(Ordering::Acquire), 1);
}
