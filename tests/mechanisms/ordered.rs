use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tower_iss::{Delivery, OrderedBuffer};

fn push(buffer: &mut OrderedBuffer<u64>, counter: u64) -> Result<Vec<Delivery<u64>>, u64> {
    let mut delivered = Vec::new();
    buffer.push(counter, counter, |delivery| delivered.push(delivery)).map(|()| delivered)
}

fn event(counter: u64) -> Delivery<u64> {
    Delivery::Event(counter, counter)
}

#[test]
fn events_leave_in_order_and_repeats_are_handed_back() {
    let mut buffer = OrderedBuffer::new(20);
    let results = [2, 3, 3, 1, 2].map(|counter| push(&mut buffer, counter));
    assert_eq!(results, [Ok(vec![]), Ok(vec![]), Err(3), Ok([1, 2, 3].map(event).into()), Err(2)]);
}

#[test]
fn a_filtered_event_closes_its_number() {
    let mut buffer = OrderedBuffer::new(20);
    assert!(buffer.push_filtered(2, |_| panic!("nothing is due")));
    assert_eq!([3, 1].map(|counter| push(&mut buffer, counter)), [Ok(vec![]), Ok(vec![event(1), event(3)])]);
}

#[test]
fn the_bound_turns_a_missing_number_into_a_gap() {
    let mut buffer = OrderedBuffer::new(20);
    (2..21).for_each(|counter| assert_eq!(push(&mut buffer, counter), Ok(vec![])));
    assert_eq!(
        push(&mut buffer, 21),
        Ok([Delivery::Gap(1..=1)].into_iter().chain((2..=21).map(event)).collect())
    );
    assert_eq!(push(&mut buffer, 1), Err(1));
}

#[test]
fn the_bound_delivers_the_lowest_tenth() {
    let mut buffer = OrderedBuffer::new(20);
    (1..20).for_each(|half| assert_eq!(push(&mut buffer, 2 * half), Ok(vec![])));
    assert_eq!(
        push(&mut buffer, 40),
        Ok(vec![Delivery::Gap(1..=1), event(2), Delivery::Gap(3..=3), event(4)])
    );
    assert_eq!(buffer.len(), 18);
}

#[test]
fn the_highest_counter_does_not_overflow() {
    let mut buffer = OrderedBuffer::new(1);
    assert_eq!(push(&mut buffer, u64::MAX), Ok(vec![Delivery::Gap(1..=u64::MAX - 1), event(u64::MAX)]));
    assert_eq!(push(&mut buffer, 0), Err(0));
}

#[test]
fn the_buffer_agrees_with_a_naive_model() {
    let mut gaps = 0;
    for seed in 0..300 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let bound = rng.random_range(1..40);
        let (mut buffer, mut waiting, mut last) = (OrderedBuffer::new(bound), BTreeMap::new(), 0_u64);
        for _ in 0..400 {
            let (counter, filtered) =
                ((last + rng.random_range(0..60)).saturating_sub(3), rng.random_bool(0.2));
            let mut delivered = Vec::new();
            let deliver = |delivery| delivered.push(delivery);
            let accepted = if filtered {
                buffer.push_filtered(counter, deliver)
            } else {
                buffer.push(counter, counter, deliver).is_ok()
            };
            assert_eq!(accepted, counter > last && !waiting.contains_key(&counter), "seed {seed}");
            waiting.extend(accepted.then_some((counter, filtered)));
            let must_wait = accepted && counter != last + 1;
            let mut forced =
                if must_wait && waiting.len() >= bound { (waiting.len() / 10).max(1) } else { 0 };
            let mut expected = Vec::new();
            while let Some(lowest) =
                waiting.first_entry().filter(|lowest| forced > 0 || *lowest.key() == last + 1)
            {
                let (counter, filtered) = lowest.remove_entry();
                expected.extend((counter > last + 1).then(|| Delivery::Gap(last + 1..=counter - 1)));
                expected.extend((!filtered).then(|| event(counter)));
                gaps += usize::from(counter > last + 1);
                (last, forced) = (counter, forced.saturating_sub(1));
            }
            assert_eq!(
                (delivered, buffer.len(), buffer.last_delivered()),
                (expected, waiting.len(), last),
                "seed {seed}"
            );
            assert!(buffer.len() < bound);
        }
    }
    assert!(gaps > 1_000, "the runs must reach the bound");
}
