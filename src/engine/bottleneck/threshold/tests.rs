//! The controller in front of a service whose latency is a known function of its calls in flight.

use super::{Controller, Load, Proof};
use crate::engine::routes::Sample;
use crate::time::{MILLISECOND, Nanos};

const USUAL: f64 = (10 * MILLISECOND) as f64;
const CALM: f64 = 8.0;

/// Keeps the threshold full for 20,000 calls, under a demand for `demand` calls of usual length.
/// Gives the controller, and the most evidence that it ever had.
fn run(demand: f64, latency_at: impl Fn(f64) -> f64) -> (Controller, Proof) {
    let (mut controller, mut now, mut most) = (Controller::new(0, 40, CALM), 0.0, Proof::None);
    for _ in 0..20_000 {
        let limit = controller.threshold() as f64;
        let level = limit.min(demand * latency_at(limit));
        let (latency, present) = (latency_at(level), (demand * latency_at(level)) as usize);
        let gap = USUAL * latency / level;
        now += gap;
        (0..16).for_each(|_| controller.arrived(demand * gap / 16.0));
        let lateness = latency / 1.3;
        let sample = Sample {
            root: latency.sqrt(),
            variance: 0.02,
            usual: USUAL,
            lateness: Some(lateness),
            is_prompt: false,
        };
        let load = Load {
            now: now as Nanos,
            started: (now - USUAL * latency) as Nanos,
            level,
            latency: USUAL * latency,
            weight: 1.0,
            vouches_for: 0.0,
            in_flight: level as usize,
            present,
            is_shedding: controller.proof() == Proof::Confirmed,
            is_flat: false,
            time_of_day: now as Nanos,
            is_passive: false,
        };
        controller.succeeded(&sample, &load);
        most = most.max(controller.proof());
    }
    (controller, most)
}

#[test]
fn a_pool_is_held_a_little_above_its_size() {
    for workers in [4.0, 16.0, 100.0] {
        let (controller, _) = run(400.0, |level| (level / workers).max(1.0));
        let share = controller.threshold() as f64 / workers;
        assert!((1.0..1.7).contains(&share), "{workers} workers: {share}");
        assert_eq!(controller.proof(), Proof::Confirmed);
    }
}

#[test]
fn a_slower_service_is_given_the_calls_that_it_needs_and_never_blamed() {
    let (controller, most) = run(CALM, |_| 20.0);
    assert!(controller.threshold() >= 160 && most == Proof::None, "{controller:?}");
}

#[test]
fn a_pool_that_is_slower_and_full_gets_a_new_baseline() {
    let (controller, _) = run(CALM, |level| 5.0 * (level / 16.0).max(1.0));
    assert!((16..28).contains(&controller.threshold()), "{controller:?}");
    assert!((5.0..6.0).contains(&controller.baseline()));
}
