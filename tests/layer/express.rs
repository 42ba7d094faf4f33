//! Calls in express lanes, which must look like any others. Lanes need a clock that runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio_test::{assert_pending, assert_ready, task::spawn};
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, service_fn};
use tower_iss::{
    Event, IssConfig, IssConfigBuilder, IssHandle, IssService, Outcome, PlainRequest, Reason, Rejection,
    ResponseFuture,
};

use crate::metrics_export::{assert_shows, recorder};
use crate::rig::{fixed, layer, shedding};

#[derive(Clone, Copy)]
enum Work {
    Answer,
    Slow,
    Fail,
    Panic,
    Hang,
}

impl PlainRequest for Work {}

type Inner = BoxCloneService<Work, (), BoxError>;

async fn serve(work: Work) -> Result<(), BoxError> {
    match work {
        Work::Answer => {}
        Work::Slow => std::thread::sleep(Duration::from_micros(100)),
        Work::Fail => return Err("failed".into()),
        Work::Panic => panic!("on purpose"),
        Work::Hang => std::future::pending().await,
    }
    Ok(())
}

fn is_express(call: &impl std::fmt::Debug) -> bool {
    format!("{call:?}").contains("express: true")
}

struct Quick {
    service: IssService<Inner>,
    handle: IssHandle,
    answered: u64,
}

impl Quick {
    fn new(config: IssConfigBuilder) -> Self {
        let layer = layer(config);
        Self { service: layer.layer(Inner::new(service_fn(serve))), handle: layer.handle(), answered: 0 }
    }

    fn answer(&mut self, calls: u64) {
        (0..calls).for_each(|_| self.service.call(Work::Answer).now_or_never().unwrap().unwrap());
        self.answered += calls;
    }

    /// Answers calls until lanes open, and gives one that is in a lane and has not been polled.
    fn in_lane(&mut self, work: Work) -> Option<ResponseFuture<Inner, Work>> {
        (0..200).find_map(|_| {
            self.answer(100);
            let probe = self.service.call(Work::Answer);
            let open = is_express(&probe);
            probe.now_or_never().unwrap().unwrap();
            self.answered += 1;
            open.then(|| self.service.call(work))
        })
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
    let mut quick = Quick::new(IssConfig::builder().name("express"));
    drop(quick.in_lane(Work::Answer).unwrap());
    quick.answer(1_234);
    let lines =
        ["calls_total{name=\"express\",outcome=\"success\"}", "service_seconds_count{name=\"express\"}"]
            .map(|series| format!("iss_{series} {}", quick.answered));
    assert_shows(&recorder, &[&lines[0], &lines[1], "iss_in_flight{name=\"express\"} 0"]);
    let now = quick.handle.snapshot();
    assert_eq!((now.calls(Outcome::Success), now.calls(Outcome::Cancelled)), (quick.answered, 1));
    assert!(now.mean_service_time().is_some_and(|mean| !mean.is_zero()));
}

#[test]
fn each_way_to_end_has_its_outcome_and_frees_the_slot() {
    let cases = [
        (Work::Slow, Outcome::Success),
        (Work::Fail, Outcome::Failure),
        (Work::Panic, Outcome::Failure),
        (Work::Hang, Outcome::Cancelled),
    ];
    for (work, outcome) in cases {
        let mut quick = Quick::new(IssConfig::builder());
        let mut call = spawn(quick.in_lane(work).unwrap());
        let hangs = matches!(catch_unwind(AssertUnwindSafe(|| call.poll())), Ok(Poll::Pending));
        assert_eq!(quick.handle.snapshot().in_flight(), usize::from(hangs));
        drop(call);
        let now = quick.handle.snapshot();
        let earlier = if outcome == Outcome::Success { quick.answered } else { 0 };
        assert_eq!((now.calls(outcome), now.in_flight()), (earlier + 1, 0));
    }
}

#[test]
fn a_call_in_a_lane_holds_its_slot() {
    let mut quick = Quick::new(shedding(1));
    let held = quick.in_lane(Work::Answer).unwrap();
    assert_eq!(quick.refusal(), Reason::QueueFull);
    assert_eq!(quick.handle.snapshot().in_flight(), 1);
    held.now_or_never().unwrap().unwrap();
    quick.answer(1);
    assert_eq!(quick.handle.snapshot().calls(Outcome::Success), quick.answered + 1);
}

#[test]
fn a_drain_closes_the_lanes_and_waits_for_their_calls() {
    let mut quick = Quick::new(IssConfig::builder());
    let held = quick.in_lane(Work::Answer).unwrap();
    let mut drain = spawn(quick.handle.drain());
    assert_pending!(drain.poll());
    assert_eq!(quick.refusal(), Reason::Draining);
    held.now_or_never().unwrap().unwrap();
    assert!(drain.is_woken());
    assert_ready!(drain.poll());
}

#[test]
fn records_are_complete_and_in_order_and_wake_their_listener() {
    let mut quick = Quick::new(IssConfig::builder().event_capacity(100_000));
    let mut events = spawn(quick.handle.events());
    drop(quick.in_lane(Work::Answer).unwrap());
    quick.answer(1_000);
    for sequence in 1..=quick.answered + 1 {
        let Some(Event::Call(record)) = assert_ready!(events.poll_next()) else { panic!("no record") };
        assert_eq!(record.sequence(), sequence);
    }
    assert_pending!(events.poll_next());
    quick.answer(1);
    assert!(events.is_woken() && events.next().now_or_never().is_some());
}

#[test]
fn threads_never_pass_a_fixed_threshold_and_the_counts_add_up() {
    const CALLS_EACH: u64 = 100_000;
    let (running, layer) = (&AtomicUsize::new(0), layer(shedding(2)));
    let service = layer.layer(service_fn(|(): ()| async move {
        assert!(running.fetch_add(1, SeqCst) < 2);
        running.fetch_sub(1, SeqCst);
        Ok::<_, BoxError>(())
    }));
    let served: usize = std::thread::scope(|scope| {
        let callers = [(); 4].map(|()| {
            let mut service = service.clone();
            scope.spawn(move || {
                (0..CALLS_EACH).filter(|_| service.call(()).now_or_never().unwrap().is_ok()).count()
            })
        });
        callers.into_iter().map(|caller| caller.join().unwrap()).sum()
    });
    let now = layer.handle().snapshot();
    assert_eq!((now.calls(Outcome::Success), now.in_flight()), (served as u64, 0));
    assert_eq!(now.rejected_total(), 4 * CALLS_EACH - served as u64);
}

#[test]
fn settings_that_count_each_call_keep_the_lanes_closed() {
    for config in
        [IssConfig::classic().into_builder(), fixed(8).cache_capacity(100), fixed(8).write_off(false)]
    {
        assert!(Quick::new(config).in_lane(Work::Answer).is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_keeps_the_lanes_closed() {
    assert!(Quick::new(IssConfig::builder()).in_lane(Work::Answer).is_none());
}
