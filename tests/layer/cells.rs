//! Calls of free routes, which are counted in cells and must look like any others. The clock runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use tokio_test::{assert_pending, assert_ready, task::spawn};
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, service_fn};
use tower_iss::{
    Event, IssConfig, IssConfigBuilder, IssHandle, IssService, Outcome, PlainRequest, Reason, Rejection,
    ResponseFuture,
};

use crate::metrics_export::{assert_shows, recorder};
use crate::rig::{layer, shedding};

#[derive(Clone, Copy)]
enum Work {
    Answer,
    Fail,
    Panic,
    Hang,
}

impl PlainRequest for Work {}

type Inner = BoxCloneService<Work, (), BoxError>;

async fn serve(work: Work) -> Result<(), BoxError> {
    match work {
        Work::Answer => Ok(()),
        Work::Fail => Err("failed".into()),
        Work::Panic => panic!("on purpose"),
        Work::Hang => std::future::pending().await,
    }
}

struct Busy {
    service: IssService<Inner>,
    handle: IssHandle,
    answered: u64,
}

impl Busy {
    fn new(config: IssConfigBuilder) -> Self {
        let layer = layer(config);
        Self { service: layer.layer(Inner::new(service_fn(serve))), handle: layer.handle(), answered: 0 }
    }

    fn answer(&mut self, calls: u64) {
        (0..calls).for_each(|_| self.service.call(Work::Answer).now_or_never().unwrap().unwrap());
        self.answered += calls;
    }

    /// A call amid counted ones, which has not been polled.
    fn amid_traffic(&mut self, work: Work) -> ResponseFuture<Inner, Work> {
        self.answer(1_000);
        self.service.call(work)
    }

    fn refusal(&mut self) -> Reason {
        let error = self.service.call(Work::Answer).now_or_never().unwrap().unwrap_err();
        error.downcast_ref::<Rejection>().unwrap().reason()
    }
}

#[test]
fn every_call_is_counted_timed_and_exported() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut busy = Busy::new(IssConfig::builder().name("cells"));
    drop(busy.amid_traffic(Work::Answer));
    let _running = busy.amid_traffic(Work::Hang);
    let lines = ["calls_total{name=\"cells\",outcome=\"success\"}", "service_seconds_count{name=\"cells\"}"]
        .map(|series| format!("iss_{series} {}", busy.answered));
    assert_shows(&recorder, &[&lines[0], &lines[1]]);
    let now = busy.handle.snapshot();
    assert_shows(&recorder, &["iss_in_flight{name=\"cells\"} 1"]);
    assert_eq!((now.calls(Outcome::Success), now.calls(Outcome::Cancelled)), (busy.answered, 1));
    assert!(now.mean_service_time().is_some_and(|mean| !mean.is_zero()));
}

#[test]
fn each_way_to_end_has_its_outcome_and_frees_the_slot_on_any_thread() {
    for (work, outcome) in
        [(Work::Fail, Outcome::Failure), (Work::Panic, Outcome::Failure), (Work::Hang, Outcome::Cancelled)]
    {
        let mut busy = Busy::new(IssConfig::builder());
        let mut call = spawn(busy.amid_traffic(work));
        let hangs = matches!(catch_unwind(AssertUnwindSafe(|| call.poll())), Ok(Poll::Pending));
        assert_eq!(busy.handle.snapshot().in_flight(), usize::from(hangs));
        std::thread::spawn(|| drop(call)).join().unwrap();
        let now = busy.handle.snapshot();
        assert_eq!((now.calls(outcome), now.in_flight()), (1, 0));
    }
}

#[test]
fn a_busy_route_s_overlapping_calls_add_up_however_and_whenever_they_end() {
    let (mut busy, rng) = (Busy::new(IssConfig::builder()), &mut SmallRng::seed_from_u64(1));
    let (mut running, mut expected) = (Vec::new(), [0; 3]);
    // So that a sweep falls among the calls.
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(300) {
        busy.answer(100);
    }
    for step in 1..=200_000 {
        let kind = [0, 0, 0, 0, 0, 0, 1, 2][rng.random_range(0..8)];
        running.push((kind, busy.service.call([Work::Answer, Work::Fail, Work::Hang][kind])));
        while running.len() > rng.random_range(0..12) {
            let (kind, call) = running.swap_remove(rng.random_range(0..running.len()));
            // A thread that has lost its processor seems to compute, and its calls then yield once.
            let mut call = std::pin::pin!(call);
            let result = (0..2).find_map(|_| call.as_mut().now_or_never());
            assert_eq!(
                result.map(|result| result.is_ok()),
                [Some(true), Some(false), None][kind],
                "{:?}",
                busy.handle.snapshot()
            );
            expected[kind] += 1;
        }
        if step % 9_973 == 0 {
            let now = busy.handle.snapshot();
            let counted = [Outcome::Success, Outcome::Failure, Outcome::Cancelled].map(|end| now.calls(end));
            assert_eq!(counted, [busy.answered + expected[0], expected[1], expected[2]]);
            assert_eq!(now.in_flight() + now.written_off(), running.len());
        }
    }
}

#[test]
fn a_call_in_a_cell_counts_against_new_settings() {
    let mut busy = Busy::new(IssConfig::builder());
    let held = busy.amid_traffic(Work::Answer);
    busy.handle.reconfigure(shedding(1).build().unwrap()).unwrap();
    assert_eq!(busy.refusal(), Reason::QueueFull);
    held.now_or_never().unwrap().unwrap();
    busy.answer(1);
}

#[test]
fn a_stated_ceiling_or_range_is_exact_however_large() {
    for (config, reason) in [
        (IssConfig::builder().ceiling(3_000), Reason::Ceiling),
        (IssConfig::builder().threshold_range(1, 3_000), Reason::QueueFull),
    ] {
        let mut busy = Busy::new(config.max_wait(Duration::ZERO));
        busy.answer(1_000);
        let _held = Vec::from_iter((0..3_000).map(|_| busy.service.call(Work::Hang)));
        assert_eq!((busy.refusal(), busy.handle.snapshot().rejected_total()), (reason, 1));
    }
}

#[test]
fn a_drain_waits_for_the_calls_in_cells() {
    let mut busy = Busy::new(IssConfig::builder());
    let held = busy.amid_traffic(Work::Answer);
    let mut drain = spawn(busy.handle.drain());
    assert_pending!(drain.poll());
    assert_eq!(busy.refusal(), Reason::Draining);
    held.now_or_never().unwrap().unwrap();
    assert!(drain.is_woken());
    assert_ready!(drain.poll());
}

#[test]
fn a_listener_that_comes_amid_traffic_gets_every_later_record_in_order() {
    let mut busy = Busy::new(IssConfig::builder());
    let earlier = busy.amid_traffic(Work::Answer);
    let mut events = spawn(busy.handle.events());
    busy.answer(1_000);
    drop(earlier);
    for sequence in 1_002..=2_001 {
        let Some(Event::Call(record)) = assert_ready!(events.poll_next()) else { panic!("no record") };
        assert_eq!(record.sequence(), sequence);
    }
    assert_pending!(events.poll_next());
    busy.answer(1);
    assert!(events.is_woken() && events.next().now_or_never().is_some());
}

#[test]
fn threads_never_pass_a_fixed_threshold_and_the_counts_add_up() {
    const CALLS_EACH: u64 = 100_000;
    for (config, most) in [(shedding(2), 2), (IssConfig::builder(), 4)] {
        let (running, layer) = (&AtomicUsize::new(0), layer(config));
        let service = layer.layer(service_fn(|(): ()| async move {
            assert!(running.fetch_add(1, SeqCst) < most);
            running.fetch_sub(1, SeqCst);
            Ok::<_, BoxError>(())
        }));
        let call = || {
            tokio_test::block_on(async {
                let mut served = 0;
                for _ in 0..CALLS_EACH {
                    served += u64::from(service.clone().call(()).await.is_ok());
                }
                served
            })
        };
        let served: u64 = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(call)).map(|caller| caller.join().unwrap()).iter().sum()
        });
        let now = layer.handle().snapshot();
        assert_eq!((now.calls(Outcome::Success), now.in_flight()), (served, 0));
        assert_eq!(now.rejected_total(), 4 * CALLS_EACH - served);
    }
}
