//! Closures, recorders, subscribers, wakers and destructors that call the layer back, or panic.

use std::convert::Infallible;
use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use futures::{FutureExt, StreamExt};
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use tower::{Layer, Service, service_fn};
use tower_iss::{Class, IssConfig, IssHandle, Outcome};

use crate::rig::{Rig, State, fixed, layer};

/// Takes a snapshot whenever it is used or dropped, which would deadlock under the lock.
#[derive(Clone)]
struct Meddler {
    handle: IssHandle,
    panics: bool,
    uses: Arc<AtomicUsize>,
}

impl Meddler {
    fn new(handle: &IssHandle, panics: bool) -> Self {
        Self { handle: handle.clone(), panics, uses: Arc::default() }
    }

    fn meddle(&self) {
        self.uses.fetch_add(1, SeqCst);
        self.handle.snapshot();
        assert!(!self.panics, "foreign code panics");
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        self.handle.snapshot();
    }
}

impl Wake for Meddler {
    fn wake(self: Arc<Self>) {
        self.meddle();
    }
}

macro_rules! meddles {
    ($($trait:ident: $($method:ident($value:ty)),*;)*) => {
        $(impl $trait for Meddler { $(fn $method(&self, _: $value) { self.meddle() })* })*
    };
}

meddles! {
    CounterFn: increment(u64), absolute(u64);
    GaugeFn: increment(f64), decrement(f64), set(f64);
    HistogramFn: record(f64);
}

impl Recorder for Meddler {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Arc::new(self.clone()))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Arc::new(self.clone()))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(self.clone()))
    }
}

#[test]
fn a_recorder_costs_no_slot() {
    for panics in [false, true] {
        let rig = Rig::new(fixed(1));
        let recorder = Meddler::new(&rig.handle, panics);
        let calls =
            || [(); 2].map(|()| rig.call_as(Class::new().group("route"))).map(|mut call| call.succeed());
        metrics::with_local_recorder(&recorder, calls);
        assert_eq!((rig.now().in_flight(), recorder.uses.load(SeqCst) > 4), (0, true));
    }
}

#[test]
fn a_subscriber_costs_no_slot() {
    for panics in [false, true] {
        let (rig, _logs) = (Rig::new(IssConfig::classic().into_builder()), crate::rig::Logs::capture());
        let meddler = Meddler::new(&rig.handle, panics);
        let uses = meddler.uses.clone();
        let subscriber =
            tracing_subscriber::fmt().with_writer(move || (meddler.meddle(), std::io::sink()).1).finish();
        tracing::subscriber::with_default(subscriber, || (0..200).for_each(|_| rig.call().succeed()));
        assert_eq!((rig.now().calls(Outcome::Success), uses.load(SeqCst)), (200, 2));
    }
}

#[test]
fn a_waker_costs_no_other_wake_up() {
    for panics in [false, true] {
        let rig = Rig::new(fixed(1));
        let waker = || Waker::from(Arc::new(Meddler::new(&rig.handle, panics)));
        let (mut calls, mut events) = (rig.calls(3), rig.handle.events());
        // Twice, so that the layer drops the last reference to a waker.
        for _ in 0..2 {
            assert!(calls[1].future.poll_unpin(&mut Context::from_waker(&waker())).is_pending());
            assert!(events.poll_next_unpin(&mut Context::from_waker(&waker())).is_pending());
        }
        rig.handle.reconfigure(fixed(3).build().unwrap()).unwrap();
        assert!(calls[2].future.is_woken());
        assert_eq!(calls[1].state(), State::Running);
    }
}

#[test]
fn closures_and_destructors_cost_no_slot() {
    let layer = layer(fixed(1));
    let (handle, inner) =
        (layer.handle(), service_fn(|request: Meddler| ready(Ok::<_, Infallible>(request))));
    let classify = |request: &Meddler| (request.meddle(), Class::new()).1;
    let judge =
        |result: &Result<Meddler, Infallible>| result.as_ref().map(Meddler::meddle).map_or(None, |()| None);
    let mut classified = layer.clone().with_errors().classify(classify).layer(inner);
    let mut judged = layer.with_errors().outcome(judge).layer(inner);
    for panics in [true, false] {
        let request = || Meddler::new(&handle, panics);
        assert_eq!(
            catch_unwind(AssertUnwindSafe(|| classified.call(request()).now_or_never())).is_err(),
            panics
        );
        assert_eq!(catch_unwind(AssertUnwindSafe(|| judged.call(request()).now_or_never())).is_err(), panics);
    }
    drop([judged.call(Meddler::new(&handle, false)), judged.call(Meddler::new(&handle, false))]);
    assert_eq!((handle.snapshot().in_flight(), handle.snapshot().calls(Outcome::Success)), (0, 2));
}
