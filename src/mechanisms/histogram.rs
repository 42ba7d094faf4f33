//! Items counted into buckets by age, and the cursors that pin each bucket.

use std::collections::VecDeque;

use crate::types::Nanos;

/// Beyond this the last bucket grows instead. Only a pin that outlives many spans gets here.
const MAX_BUCKETS: usize = 4_096;

/// Buckets are numbered consecutively, and a number is never used again.
pub(crate) type BucketId = u64;

/// When a bucket is complete.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) bucket_items: usize,
    pub(crate) bucket_span: Nanos,
}

impl Shape {
    pub(crate) fn new(capacity: usize, span: Nanos, buckets: usize) -> Self {
        let buckets = buckets.max(1);
        Self { bucket_items: (capacity / buckets).max(1), bucket_span: span / buckets as Nanos }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    pub(crate) items: usize,
    pub(crate) cursors: usize,
    pub(crate) oldest: Nanos,
    pub(crate) newest: Nanos,
}

#[derive(Debug)]
pub(crate) struct Histogram {
    buckets: VecDeque<Bucket>,
    first: BucketId,
    len: usize,
    pub(crate) shape: Shape,
}

impl Default for Histogram {
    fn default() -> Self {
        Self::new(Shape::new(1, 0, 1))
    }
}

impl Histogram {
    pub(crate) fn new(shape: Shape) -> Self {
        Self { buckets: VecDeque::with_capacity(16), first: 0, len: 0, shape }
    }

    /// The number of items in all buckets.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn oldest(&self) -> Option<&Bucket> {
        self.buckets.front()
    }

    #[inline]
    pub(crate) fn newest(&self) -> Option<&Bucket> {
        self.buckets.back()
    }

    #[inline]
    pub(crate) fn oldest_id(&self) -> BucketId {
        self.first
    }

    pub(crate) fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.buckets.iter()
    }

    /// Counts some items, in a new bucket if the last is complete or `apart` asks for one.
    #[inline]
    pub(crate) fn add(&mut self, at: Nanos, items: usize, apart: bool) -> BucketId {
        let Shape { bucket_items, bucket_span } = self.shape;
        let crowded = self.buckets.len() >= MAX_BUCKETS;
        let complete = |last: &Bucket| {
            apart || last.items >= bucket_items || last.newest.saturating_sub(last.oldest) > bucket_span
        };
        match self.buckets.back_mut() {
            Some(last) if crowded || !complete(last) => {
                last.items += items;
                last.newest = last.newest.max(at);
            }
            _ => self.buckets.push_back(Bucket { items, cursors: 0, oldest: at, newest: at }),
        }
        self.len += items;
        self.first + self.buckets.len() as BucketId - 1
    }

    #[inline]
    pub(crate) fn pin(&mut self, id: BucketId, cursors: usize) {
        if let Some(bucket) = self.get_mut(id) {
            bucket.cursors += cursors;
        }
    }

    /// Releases cursors. Returns `false` if their bucket is gone.
    #[inline]
    pub(crate) fn unpin(&mut self, id: BucketId, cursors: usize) -> bool {
        self.get_mut(id).map(|bucket| bucket.cursors = bucket.cursors.saturating_sub(cursors)).is_some()
    }

    #[inline]
    pub(crate) fn remove_oldest_bucket(&mut self) -> Option<Bucket> {
        let bucket = self.buckets.pop_front()?;
        self.first += 1;
        self.len -= bucket.items;
        Some(bucket)
    }

    /// Takes one item out of the oldest bucket. `next` is the timestamp of the item after it.
    pub(crate) fn remove_oldest_item(&mut self, next: Nanos) {
        match self.buckets.front_mut() {
            Some(bucket) if bucket.items > 1 => {
                bucket.items -= 1;
                bucket.oldest = next;
                self.len -= 1;
            }
            _ => drop(self.remove_oldest_bucket()),
        }
    }

    #[inline]
    fn get_mut(&mut self, id: BucketId) -> Option<&mut Bucket> {
        self.buckets.get_mut(usize::try_from(id.checked_sub(self.first)?).ok()?)
    }
}
