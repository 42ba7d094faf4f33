//! The queue in front of one worker, with and without computing.

use crate::class::Priority;
use crate::config::IssConfig;
use crate::engine::{Arrival, Call, Engine, Notice, Slot};
use crate::outcome::Outcome;
use crate::time::{MILLISECOND, Nanos, SECOND};

const WORK: Nanos = 2 * MILLISECOND;
const TICK: Nanos = WORK / 4;

#[derive(Debug, Default)]
struct Run {
    served: usize,
    longest_queue: usize,
    last_queue: usize,
}

/// Runs for two seconds. `arrivals` gives the calls that come at each tick.
fn run(computes_for: Nanos, arrivals: impl Fn(Nanos) -> usize) -> Run {
    let mut engine = Engine::new(IssConfig::builder().fixed_threshold(1).build().unwrap(), 0);
    let call = Call {
        key: 0,
        priority: Priority::Normal,
        tenant: None,
        deadline: None,
        expected: None,
        computes_for,
    };
    let (mut running, mut run) = (None::<Slot>, Run::default());
    for tick in 0..2 * SECOND / TICK {
        engine.set_time(tick * TICK);
        if let Some(slot) = running.take_if(|slot| engine.now() - slot.started >= WORK) {
            engine.finish(&slot, Outcome::Success, || (None, Priority::Normal, None));
            run.served += 1;
        }
        while engine.dispatch() {}
        for _ in 0..arrivals(tick) {
            if let Arrival::Admitted(slot) = engine.arrive(&call) {
                running = Some(slot);
            }
        }
        for notice in engine.notices.drain(..) {
            if let Notice::Decided(_, Ok(slot)) = notice {
                running = Some(slot);
            }
        }
        run.last_queue = engine.levels().waiting;
        run.longest_queue = run.longest_queue.max(run.last_queue);
    }
    run
}

#[test]
fn overload_on_computing_handlers_is_shed_once_the_queue_holds_a_full_wait() {
    let run = run(WORK, |_| 1);
    assert_eq!(run.served, 999);
    assert!((490..=510).contains(&run.longest_queue) && run.last_queue <= 2, "{run:?}");
}

#[test]
fn handlers_that_mostly_wait_keep_the_full_wait_and_the_newest_calls() {
    let run = run(WORK / 10, |_| 1);
    assert_eq!(run.served, 999);
    assert!(run.longest_queue >= 1_490 && run.last_queue > 2, "{run:?}");
}

#[test]
fn computing_handlers_serve_as_much_of_a_burst_as_any_others() {
    for burst in [400, 2_000] {
        let arrivals = |tick| if tick == 100 { burst } else { usize::from(tick % 40 == 0) };
        assert_eq!(run(WORK, arrivals).served, run(0, arrivals).served);
    }
}
