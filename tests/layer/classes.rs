//! Priorities, tenants, deadlines and groups.

use std::collections::HashMap;

use tower_iss::{Class, Deadline, IssConfig, Outcome, Priority, Reason, Tenant};

use crate::rig::{Call, Rig, State, advance, fixed, ms, states};

fn priority(priority: Priority) -> Class {
    Class::new().priority(priority)
}

fn tenant(name: &str) -> Class {
    Class::new().tenant(Tenant::new(name))
}

#[tokio::test(start_paused = true)]
async fn higher_priorities_are_served_first() {
    let rig = Rig::new(fixed(1));
    let mut first = rig.call();
    let mut calls = [Priority::Low, Priority::Normal, Priority::High, Priority::Critical]
        .map(|p| rig.call_as(priority(p)));
    first.succeed();
    calls.iter_mut().rev().for_each(Call::succeed);
    assert_eq!(rig.now().calls(Outcome::Success), 5);
}

#[tokio::test(start_paused = true)]
async fn the_lowest_priority_gives_up_its_place() {
    let rig = Rig::new(fixed(1).queue_capacity(2));
    let _running = rig.call();
    let mut calls =
        [Priority::Low, Priority::Normal, Priority::High, Priority::Low].map(|p| rig.call_as(priority(p)));
    assert!(calls[0].future.is_woken());
    let full = State::Refused(Reason::QueueFull);
    assert_eq!(states(&mut calls), [full, State::Waiting, State::Waiting, full]);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_fills_the_queue_loses_its_own_calls() {
    let rig = Rig::new(fixed(1).queue_capacity(10));
    let mut greedy: Vec<_> = (0..11).map(|_| rig.call_as(tenant("greedy"))).collect();
    let mut modest = [(); 3].map(|()| rig.call_as(tenant("modest")));
    greedy.push(rig.call_as(tenant("greedy")));
    assert_eq!(states(&mut modest), [State::Waiting; 3]);
    assert_eq!(states(&mut greedy[8..]), [State::Refused(Reason::QueueFull); 4]);
}

#[tokio::test(start_paused = true)]
async fn tenants_share_time_and_not_calls() {
    let rig = Rig::new(fixed(1).max_wait(ms(600_000)).strict_fifo(true));
    let queue = |name, each_ms| (0..400).map(move |_| (name, each_ms));
    let mut calls: Vec<_> = queue("slow", 100)
        .chain(queue("quick", 10))
        .map(|(name, each_ms)| (name, each_ms, rig.call_as(tenant(name))))
        .collect();
    let mut used = HashMap::new();
    for _ in 0..330 {
        let running = calls.iter_mut().position(|(.., call)| call.state() == State::Running).unwrap();
        let (name, each_ms, mut call) = calls.remove(running);
        advance(each_ms).await;
        call.succeed();
        *used.entry(name).or_insert(0_u64) += each_ms;
    }
    assert!(used["slow"].abs_diff(used["quick"]) <= 300, "{used:?}");
}

#[tokio::test(start_paused = true)]
async fn invented_names_do_not_starve_a_steady_tenant() {
    let rig = Rig::new(fixed(2).queue_capacity(100));
    let (mut live, mut steady_served) = (Vec::new(), 0);
    for round in 0..3_000 {
        live.extend((round % 2 == 0).then(|| (true, rig.call_as(tenant("steady")))));
        live.extend((0..20).map(|n| (false, rig.call_as(tenant(&format!("invented-{round}-{n}"))))));
        let running: Vec<_> = live.iter_mut().map(|(_, call)| call.state() == State::Running).collect();
        advance(10).await;
        for ((steady, call), _) in live.iter_mut().zip(running).filter(|(_, running)| *running) {
            call.succeed();
            steady_served += usize::from(*steady);
        }
        live.retain_mut(|(_, call)| matches!(call.state(), State::Waiting | State::Running));
    }
    assert!(steady_served >= 1_495, "{steady_served} of 1,500");
}

#[tokio::test(start_paused = true)]
async fn a_tenant_whose_calls_were_only_counted_does_not_wait_behind_invented_names() {
    let rig = Rig::new(IssConfig::builder());
    rig.serve(100, 10).await;
    let mut counted = rig.call_as(tenant("steady"));
    advance(10).await;
    counted.succeed();
    rig.handle.reconfigure(fixed(1).build().unwrap()).unwrap();
    let mut running = rig.call();
    let mut invented = Vec::from_iter((0..20).map(|n| rig.call_as(tenant(&format!("invented-{n}")))));
    let mut steady = rig.call_as(tenant("steady"));
    running.succeed();
    invented[0].succeed();
    assert_eq!(steady.state(), State::Running);
}

#[test]
fn long_tenant_names_are_bounded_and_stay_distinct() {
    let [a, b] = ["a", "b"].map(|end| Tenant::new("é".repeat(5_000) + end));
    assert!(a != b && a.as_str().len() <= 256);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_bounds_the_wait_and_a_hopeless_call_is_refused_at_once() {
    let rig = Rig::new(fixed(1));
    rig.serve(20, 100).await;
    let within = |limit_ms| rig.call_as(Class::new().deadline(Deadline::after(ms(limit_ms))));
    assert_eq!(within(1).state(), State::Running, "with room, the service decides");
    let _running = rig.call();
    assert_eq!(within(90).state(), State::Refused(Reason::Deadline));
    let mut call = within(300);
    advance(199).await;
    assert_eq!(call.state(), State::Waiting);
    advance(1).await;
    assert!(call.future.is_woken());
    assert_eq!(call.state(), State::Refused(Reason::Deadline));
}

#[tokio::test(start_paused = true)]
async fn groups_have_their_own_statistics_up_to_a_cap() {
    let rig = Rig::new(IssConfig::builder().max_groups(2).samples_per_group(1));
    for (name, each_ms) in [("a", 10), ("b", 30), ("c", 50), ("d", 70), ("a", 20)] {
        let mut call = rig.call_as(Class::new().group(name));
        advance(each_ms).await;
        call.succeed();
    }
    let now = rig.now();
    let groups = now
        .groups()
        .iter()
        .map(|group| (group.name(), group.calls(Outcome::Success), group.mean_service_time()));
    assert_eq!(
        Vec::from_iter(groups),
        [("a", 2, Some(ms(15))), ("b", 1, Some(ms(30))), ("other", 2, Some(ms(60)))]
    );
}
