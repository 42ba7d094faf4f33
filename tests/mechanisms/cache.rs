use std::time::Duration;

use tower_iss::{AddError, Cursor, TimedQueueCache};

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn filled(capacity: usize, timestamps: &[u64]) -> TimedQueueCache<u64> {
    let mut cache = TimedQueueCache::new(capacity, at(30), 3).with_retention(true);
    (1..).zip(timestamps).for_each(|(item, time)| assert_eq!(cache.add(item, at(*time), item), Ok(None)));
    cache
}

fn holding_3_to_6() -> TimedQueueCache<u64> {
    let mut cache = filled(6, &[0, 0, 5, 5, 5, 5]);
    assert_eq!(cache.purge(at(31)), [1, 2]);
    cache
}

fn read_all(cache: &mut TimedQueueCache<u64>, cursor: &Cursor) -> Vec<u64> {
    std::iter::from_fn(|| cache.read(cursor).map(|(_, item)| *item)).collect()
}

#[test]
fn buckets_close_by_size() {
    let cache = filled(6, &[0; 5]);
    assert_eq!(
        (cache.bucket_sizes(), cache.under_pressure(at(0)), cache.room(at(0))),
        (vec![2, 2, 1], false, 1)
    );
}

#[test]
fn buckets_close_by_span() {
    assert_eq!(filled(30, &[0, 10, 25, 25]).bucket_sizes(), [3, 1]);
}

#[test]
fn retention_presses_until_the_span_is_over() {
    let mut cache = filled(6, &[0; 6]);
    assert_eq!((cache.under_pressure(at(30)), cache.room(at(30))), (true, 0));
    assert!(cache.purge(at(30)).is_empty());
    assert_eq!(cache.add(7, at(30), 7), Err(AddError::Pressure(7)));
    assert_eq!((cache.under_pressure(at(31)), cache.room(at(31))), (false, 2));
    assert_eq!(cache.purge(at(31)), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_cursor_in_the_oldest_bucket_presses_until_it_moves_on() {
    let mut cache = filled(6, &[0; 6]);
    let cursor = cache.cursor_at(2);
    assert!(cache.under_pressure(at(31)));
    assert_eq!(cache.read(&cursor), Some((2, &2)));
    assert!(!cache.under_pressure(at(31)));
    assert_eq!(cache.purge(at(31)), [1, 2]);
}

#[test]
fn a_dropped_cursor_pins_nothing() {
    let mut cache = filled(6, &[0; 6]);
    drop(cache.cursor_at(1));
    assert_eq!(cache.add(7, at(31), 7), Ok(Some(1)));
}

#[test]
fn purging_part_of_a_bucket_lifts_pressure() {
    let mut cache = filled(6, &[0, 5, 5, 5, 5, 5]);
    assert!(cache.under_pressure(at(31)));
    assert_eq!(cache.purge(at(31)), [1]);
    assert_eq!((cache.under_pressure(at(31)), cache.room(at(31))), (false, 1));
}

#[test]
fn a_cursor_that_is_too_old_is_told_what_it_missed() {
    let mut cache = holding_3_to_6();
    let cursor = cache.cursor_at(1);
    assert_eq!((cursor.missed(), read_all(&mut cache, &cursor)), (2, vec![3, 4, 5, 6]));
}

#[test]
fn a_cursor_that_is_too_new_waits_for_its_item() {
    let mut cache = holding_3_to_6();
    let cursor = cache.cursor_at(8);
    [7, 8].into_iter().for_each(|item| assert_eq!(cache.add(item, at(31), item), Ok(None)));
    assert_eq!(read_all(&mut cache, &cursor), [8]);
}

#[test]
fn a_cursor_with_no_position_starts_after_the_newest() {
    for (mut cache, added) in [(holding_3_to_6(), vec![7]), (filled(6, &[]), vec![1, 2])] {
        let cursor = cache.cursor();
        added.iter().for_each(|item| assert_eq!(cache.add(*item, at(31), *item), Ok(None)));
        assert_eq!(read_all(&mut cache, &cursor), added);
    }
}

#[test]
fn a_cursor_seeks_past_a_gap() {
    let mut cache = filled(6, &[0, 0]);
    [5, 6].into_iter().for_each(|item| assert_eq!(cache.add(item, at(0), item), Ok(None)));
    let cursor = cache.cursor_at(3);
    assert_eq!((cursor.missed(), read_all(&mut cache, &cursor)), (0, vec![5, 6]));
}

#[test]
fn a_sequence_that_does_not_rise_is_handed_back() {
    assert_eq!(filled(6, &[0, 0]).add(2, at(0), 9).map_err(AddError::into_item), Err(9));
}
