//! Corners of the controller that no scenario reaches with the default settings.

use super::*;
use crate::time::SECOND;

#[test]
fn a_queue_is_cut_though_the_maximum_leaves_no_room_for_returning_calls() {
    let mut adaptive = Adaptive::new(Bounds { start: 40.0, min: 1.0, max: 40.0, passive: false, epoch: 0 });
    adaptive.state = State::Open;
    adaptive.baseline.measure(SECOND as f64 / 10.0);
    let demand = Demand {
        running: 40,
        waiting: 10,
        returning: 100,
        arrivals: 2,
        held_back: true,
        shedding: true,
        paused: false,
        mean: None,
    };
    let first_decision = (1..=200).find_map(|sequence| {
        let call = Ended { sequence, latency: SECOND, outcome: Outcome::Success };
        adaptive.ended(sequence * SECOND / 40, &call, &demand)
    });
    assert_eq!(first_decision, Some(Cause::Queueing));
    assert_eq!(adaptive.threshold(), 10);
}
