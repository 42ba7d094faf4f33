//! Background jobs and their tickets.

use std::future::pending;
use std::sync::{Arc, Mutex};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep};
use tower_iss::{IssConfig, JobError, JobState, Priority, Reason, Ticket};

use crate::rig::{Rig, State, fixed, ms, states};

fn endless(rig: &Rig, count: usize) -> Vec<Ticket<()>> {
    (0..count).map(|_| rig.handle.submit(pending()).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn jobs_run_in_order_within_a_priority_however_long_they_wait() {
    let (rig, order) = (Rig::new(fixed(8).max_workers(1).max_wait(ms(1))), Arc::new(Mutex::new(Vec::new())));
    let priorities = [Priority::Low, Priority::Low, Priority::Normal, Priority::High, Priority::Normal];
    let submit = |(number, priority)| {
        let order = order.clone();
        rig.handle
            .submit_with_priority(priority, async move {
                order.lock().unwrap().push(number);
                sleep(ms(40_000)).await;
            })
            .unwrap()
    };
    let tickets: Vec<_> = priorities.into_iter().enumerate().map(submit).collect();
    assert_eq!(
        Vec::from_iter(tickets.iter().map(Ticket::position)),
        [None, Some(4), Some(2), Some(1), Some(3)]
    );
    assert_eq!((tickets[0].state(), tickets[1].state()), (JobState::Running, JobState::Waiting));
    futures::future::try_join_all(tickets).await.unwrap();
    assert_eq!(*order.lock().unwrap(), [0, 3, 2, 4, 1]);
}

#[tokio::test(start_paused = true)]
async fn jobs_share_the_threshold_but_leave_a_slot() {
    let rig = Rig::new(fixed(4));
    let _jobs = endless(&rig, 10);
    assert_eq!((rig.now().jobs_running(), rig.now().jobs_waiting()), (3, 7));
    assert_eq!(states(&mut rig.calls(2)), [State::Running, State::Waiting]);

    let rig = Rig::new(fixed(1));
    let (mut call, job) = (rig.call(), rig.handle.submit(async { 7 }).unwrap());
    assert_eq!(job.position(), Some(1));
    call.succeed();
    assert_eq!(job.await, Ok(7));
}

#[tokio::test(start_paused = true)]
async fn a_job_holds_no_cursor_and_has_its_own_statistics() {
    let rig = Rig::new(IssConfig::builder().cache_capacity(10).cache_span(ms(1_000)).write_off(false));
    let export = rig.handle.submit(sleep(ms(40_000))).unwrap();
    rig.serve(100, 20).await;
    export.await.unwrap();
    assert_eq!((rig.now().mean_service_time(), rig.now().mean_job_time()), (Some(ms(20)), Some(ms(40_000))));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_at_once_and_a_cancel_makes_room() {
    let rig = Rig::new(fixed(8).max_workers(1).queue_capacity(2));
    let mut tickets = endless(&rig, 3);
    assert_eq!(rig.handle.submit(async {}).unwrap_err().reason(), Reason::QueueFull);
    tickets[1].cancel();
    assert_eq!((tickets[1].state(), tickets[2].position()), (JobState::Cancelled, Some(1)));
    tickets[0].cancel();
    assert_eq!([(&mut tickets[0]).await, (&mut tickets[1]).await], [Err(JobError::Cancelled); 2]);
    assert_eq!((tickets[2].state(), rig.now().in_flight()), (JobState::Running, 1));
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_its_own_ticket_and_a_dropped_ticket_changes_nothing() {
    let (rig, (sender, receiver)) = (Rig::new(fixed(1)), tokio::sync::oneshot::channel());
    let mut failing: Ticket<()> = rig.handle.submit(async { panic!("in a job") }).unwrap();
    drop(rig.handle.submit(async { sender.send(7) }));
    assert_eq!(((&mut failing).await, failing.state()), (Err(JobError::Panicked), JobState::Panicked));
    assert_eq!((receiver.await, rig.now().in_flight()), (Ok(7), 0));
}

#[test]
fn jobs_need_a_runtime_and_end_with_it() {
    let rig = Rig::new(fixed(1));
    assert_eq!(rig.handle.submit(async {}).unwrap_err().reason(), Reason::NoRuntime);
    let tickets = tokio::runtime::Runtime::new().unwrap().block_on(async { endless(&rig, 3) });
    assert_eq!(Vec::from_iter(tickets.iter().map(Ticket::state)), [JobState::Cancelled; 3]);
    assert_eq!((rig.now().in_flight(), rig.now().jobs_waiting()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn estimates_are_within_a_quarter_under_steady_load() {
    for (workers, backlog) in [(1, 5), (4, 14), (20, 100)] {
        let (rig, mut rng) = (Rig::new(fixed(50).max_workers(workers)), SmallRng::seed_from_u64(1));
        let mut queue = std::collections::VecDeque::new();
        for number in 0..500 {
            let (submitted, length) = (Instant::now(), ms(rng.random_range(8_000..12_000)));
            let ticket =
                rig.handle.submit(async move { (submitted.elapsed(), sleep(length).await).0 }).unwrap();
            queue.push_back((ticket.estimated_wait(), ticket));
            if queue.len() > workers + backlog {
                let (estimate, ticket) = queue.pop_front().unwrap();
                let waited = ticket.await.unwrap();
                let error =
                    estimate.map(|estimate| (estimate.as_secs_f64() / waited.as_secs_f64() - 1.0).abs());
                assert!(
                    number < 2 * (workers + backlog) + 20 || error.unwrap() <= 0.25,
                    "{estimate:?} for {waited:?}"
                );
            }
        }
    }
}
