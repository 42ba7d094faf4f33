//! Waiting jobs in order, where any can leave or learn its position at a cost that hardly grows.

use std::collections::BTreeSet;

use foldhash::HashMap;

/// More jobs than a process lives to see: a million a second for nine years.
const SERIALS: u64 = 1 << 48;

/// Serial numbers, from 1.
#[derive(Debug, Default)]
pub(super) struct Waiting {
    serials: BTreeSet<u64>,
    /// A sparse Fenwick tree: each key counts the serials in a range that ends with it.
    counts: HashMap<u64, usize>,
}

impl Waiting {
    pub(super) fn len(&self) -> usize {
        self.serials.len()
    }

    pub(super) fn insert(&mut self, serial: u64) {
        self.serials.insert(serial);
        for end in ranges_with(serial) {
            *self.counts.entry(end).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, serial: u64) -> bool {
        let was_waiting = self.serials.remove(&serial);
        for end in ranges_with(serial).filter(|_| was_waiting) {
            if *self.counts.entry(end).and_modify(|count| *count -= 1).or_default() == 0 {
                self.counts.remove(&end);
            }
        }
        was_waiting
    }

    /// 1 for the first.
    pub(super) fn position(&self, serial: u64) -> Option<usize> {
        let ends = std::iter::successors(Some(serial), |end| Some(end & (end - 1)).filter(|end| *end > 0));
        self.serials.contains(&serial).then(|| ends.filter_map(|end| self.counts.get(&end)).sum())
    }
}

fn ranges_with(serial: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(serial), |end| {
        Some(end + (1 << end.trailing_zeros())).filter(|end| *end <= SERIALS)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_skip_those_that_have_left() {
        let mut waiting = Waiting::default();
        (1..=1_000).for_each(|serial| waiting.insert(serial));
        assert!((1..=1_000).filter(|serial| serial % 10 != 0).all(|serial| waiting.remove(serial)));
        assert_eq!(
            [10, 11, 520, 1_000].map(|serial| waiting.position(serial)),
            [Some(1), None, Some(52), Some(100)]
        );
        assert!((1..=100).all(|serial| waiting.remove(10 * serial)) && waiting.counts.is_empty());
    }
}
