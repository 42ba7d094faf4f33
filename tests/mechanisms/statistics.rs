use std::time::Duration;

use tower_iss::ServiceStatistics;

fn add(statistics: &mut ServiceStatistics, samples: impl IntoIterator<Item = u64>) -> Option<u128> {
    samples.into_iter().for_each(|ms| _ = statistics.add(Duration::from_millis(ms)));
    statistics.mean().map(|mean| mean.as_millis())
}

#[test]
fn the_mean_is_that_of_the_closed_groups() {
    let mut statistics = ServiceStatistics::new(2, 3);
    assert_eq!(add(&mut statistics, [10, 20]), None);
    assert_eq!(add(&mut statistics, [30]), Some(20));
    assert_eq!(add(&mut statistics, [40, 50]), Some(20));
    assert_eq!(add(&mut statistics, [60]), Some(35));
    assert_eq!(add(&mut statistics, [70, 80, 90]), Some(65));
}

#[test]
fn the_default_covers_the_last_hundred_calls() {
    let mut statistics = ServiceStatistics::default();
    assert_eq!(add(&mut statistics, [100; 100].into_iter().chain([1_100; 19])), Some(100));
    assert_eq!(add(&mut statistics, [1_100]), Some(300));
}

#[test]
fn extreme_samples_and_shapes_do_not_overflow() {
    let mut statistics = ServiceStatistics::new(0, 0);
    assert!(statistics.add(Duration::ZERO));
    assert_eq!(statistics.mean(), Some(Duration::ZERO));
    let mut statistics = ServiceStatistics::new(usize::MAX, 2);
    (0..10).for_each(|_| _ = statistics.add(Duration::MAX));
    assert_eq!(statistics.mean(), Some(Duration::from_nanos(u64::MAX)));
}
