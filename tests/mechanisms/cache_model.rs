use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tower_iss::{Cursor, TimedQueueCache};

/// The rules as written, with every figure computed afresh. An item is a sequence and a timestamp.
struct Model {
    buckets: Vec<Vec<(u64, u64)>>,
    cursors: Vec<(Cursor, u64)>,
    capacity: usize,
    bucket_size: usize,
    span: u64,
    bucket_span: u64,
    retention: bool,
}

impl Model {
    fn len(&self) -> usize {
        self.buckets.concat().len()
    }

    fn next(&self, position: u64) -> Option<u64> {
        self.buckets.concat().into_iter().map(|(sequence, _)| sequence).find(|sequence| *sequence >= position)
    }

    fn pinned(&self) -> bool {
        let in_oldest = |sequence| self.buckets[0].iter().any(|item| item.0 == sequence);
        self.cursors.iter().filter_map(|(_, position)| self.next(*position)).any(in_oldest)
    }

    fn retains(&self, (_, time): (u64, u64), now: u64) -> bool {
        self.retention && now - time <= self.span
    }

    fn pressure(&self, now: u64) -> bool {
        self.len() >= self.capacity && (self.pinned() || self.retains(*self.buckets[0].last().unwrap(), now))
    }

    fn room(&self, now: u64) -> usize {
        match self.capacity - self.len() {
            _ if self.pressure(now) => 0,
            0 => self.buckets[0].len(),
            free => free.min(self.bucket_size),
        }
    }

    fn remove_oldest(&mut self) -> u64 {
        let (sequence, _) = self.buckets[0].remove(0);
        self.buckets.retain(|bucket| !bucket.is_empty());
        sequence
    }

    fn add(&mut self, sequence: u64, now: u64) -> Result<Option<u64>, u64> {
        if self.pressure(now) {
            return Err(sequence);
        }
        let evicted = (self.len() >= self.capacity).then(|| self.remove_oldest());
        match self.buckets.last_mut() {
            Some(last)
                if last.len() < self.bucket_size
                    && last[last.len() - 1].1 - last[0].1 <= self.bucket_span =>
            {
                last.push((sequence, now));
            }
            _ => self.buckets.push(vec![(sequence, now)]),
        }
        Ok(evicted)
    }

    fn purge(&mut self, now: u64) -> Vec<u64> {
        let mut purged = Vec::new();
        while self.len() > 0 && !self.pinned() && !self.retains(self.buckets[0][0], now) {
            purged.push(self.remove_oldest());
        }
        purged
    }
}

#[test]
fn the_cache_agrees_with_a_naive_model() {
    let mut pressed = 0;
    for seed in 0..300 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (capacity, buckets, retention) = (rng.random_range(1..20), rng.random_range(1..6), rng.random());
        let mut cache =
            TimedQueueCache::new(capacity, Duration::from_secs(60), buckets).with_retention(retention);
        let (bucket_size, bucket_span) = ((capacity / buckets).max(1), 60 / buckets as u64);
        let mut model = Model {
            buckets: vec![],
            cursors: vec![],
            capacity,
            bucket_size,
            span: 60,
            bucket_span,
            retention,
        };
        let (mut now, mut sequence) = (0, 0);
        for _ in 0..400 {
            now += rng.random_range(0..5);
            let (time, cursor) = (Duration::from_secs(now), rng.random_range(0..model.cursors.len().max(1)));
            match rng.random_range(0..20) {
                0..8 => {
                    sequence += rng.random_range(1..4);
                    let added = cache.add(sequence, time, sequence).map_err(|error| error.into_item());
                    assert_eq!(added, model.add(sequence, now), "seed {seed}");
                }
                8 => assert_eq!(cache.purge(time), model.purge(now), "seed {seed}"),
                9 => {
                    let position = (sequence + 3).saturating_sub(rng.random_range(0..30));
                    model.cursors.push((cache.cursor_at(position), position));
                }
                _ if model.cursors.is_empty() => {}
                10 => drop(model.cursors.remove(cursor)),
                _ => {
                    let expected = model.next(model.cursors[cursor].1);
                    assert_eq!(
                        cache.read(&model.cursors[cursor].0).map(|(_, item)| *item),
                        expected,
                        "seed {seed}"
                    );
                    expected.inspect(|read| model.cursors[cursor].1 = read + 1);
                }
            }
            let sizes: Vec<_> = model.buckets.iter().map(Vec::len).collect();
            let state = (cache.bucket_sizes(), cache.under_pressure(time), cache.room(time));
            assert_eq!(state, (sizes, model.pressure(now), model.room(now)), "seed {seed}");
            pressed += usize::from(state.1);
        }
    }
    assert!(pressed > 1_000, "the runs must reach pressure");
}
