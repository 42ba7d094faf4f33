//! A bounded queue that pushes back for its slowest reader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt};

use super::histogram::{BucketId, Histogram, Shape};
use crate::types::{Nanos, nanos};

/// A queue of numbered, timestamped items, read through cursors.
///
/// A full cache evicts its oldest item to take a new one. But when its oldest bucket holds a
/// cursor it is *under pressure*, and hands the new item back: no reader loses anything.
///
/// The cache has no clock. Timestamps and `now` are durations since any origin that you choose.
/// Adding and reading take time in proportion to the number of open cursors.
///
/// ```
/// use std::time::Duration;
/// use tower_iss::TimedQueueCache;
///
/// let now = Duration::ZERO;
/// let mut cache = TimedQueueCache::new(2, Duration::from_secs(60), 2);
/// let cursor = cache.cursor();
/// cache.add(1, now, "a").unwrap();
/// cache.add(2, now, "b").unwrap();
/// assert!(cache.under_pressure(now));
///
/// assert_eq!(cache.read(&cursor), Some((1, &"a")));
/// assert_eq!(cache.add(3, now, "c").unwrap(), Some("a"));
/// ```
#[derive(Debug)]
pub struct TimedQueueCache<T> {
    items: VecDeque<Item<T>>,
    histogram: Histogram,
    places: Vec<Place>,
    capacity: usize,
    span: Nanos,
    retention: bool,
    /// The sequence and timestamp of the last item added, even if it has gone since.
    newest: Option<(u64, Nanos)>,
    last_removed: Option<u64>,
}

#[derive(Debug)]
struct Item<T> {
    sequence: u64,
    at: Nanos,
    bucket: BucketId,
    value: T,
}

/// Where a cursor stands.
#[derive(Debug)]
struct Place {
    /// Shared with the cursor, so that the count tells when it has been dropped.
    token: Arc<()>,
    /// `None` once the highest possible sequence has been read.
    next: Option<u64>,
    pinned: Option<BucketId>,
}

impl Place {
    fn is_open(&self) -> bool {
        Arc::strong_count(&self.token) > 1
    }
}

/// A reader's place in a [`TimedQueueCache`]. It pins the bucket of its next item until dropped.
#[derive(Debug)]
pub struct Cursor {
    token: Arc<()>,
    missed: u64,
}

impl Cursor {
    /// How many sequence numbers, from the one asked for, had left the cache when this was opened.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

/// Why [`TimedQueueCache::add`] handed an item back.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AddError<T> {
    /// The cache is under pressure.
    Pressure(T),
    /// The sequence is not above that of the last item added.
    OutOfOrder(T),
}

impl<T> AddError<T> {
    /// The item that was not added.
    pub fn into_item(self) -> T {
        let (Self::Pressure(item) | Self::OutOfOrder(item)) = self;
        item
    }
}

impl<T> fmt::Display for AddError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pressure(_) => "the cache is full, and its oldest bucket is still needed",
            Self::OutOfOrder(_) => "the sequence is not above that of the last item added",
        })
    }
}

impl<T: fmt::Debug> error::Error for AddError<T> {}

impl<T> TimedQueueCache<T> {
    /// A cache of `capacity` items, in about `buckets` buckets over `span`. Zero counts as one.
    pub fn new(capacity: usize, span: Duration, buckets: usize) -> Self {
        Self {
            items: VecDeque::new(),
            histogram: Histogram::new(Shape::new(capacity, nanos(span), buckets)),
            places: Vec::new(),
            capacity: capacity.max(1),
            span: nanos(span),
            retention: false,
            newest: None,
            last_removed: None,
        }
    }

    /// With retention, items are kept for the whole span even if no cursor needs them.
    #[must_use]
    pub fn with_retention(mut self, retention: bool) -> Self {
        self.retention = retention;
        self
    }

    /// How many items the cache holds.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether the cache holds nothing.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// How many items each bucket holds, oldest first.
    pub fn bucket_sizes(&self) -> Vec<usize> {
        self.histogram.buckets().map(|bucket| bucket.items).collect()
    }

    /// Whether the cache is full, and its oldest bucket holds a cursor or is still retained.
    pub fn under_pressure(&self, now: Duration) -> bool {
        let retained = self.histogram.oldest().is_some_and(|bucket| self.retains(bucket.newest, nanos(now)));
        self.is_full() && (retained || self.oldest_is_pinned())
    }

    /// How many items a producer should fetch next.
    pub fn room(&self, now: Duration) -> usize {
        if self.under_pressure(now) {
            0
        } else if self.is_full() {
            self.histogram.oldest().map_or(0, |bucket| bucket.items)
        } else {
            (self.capacity - self.len()).min(self.histogram.shape.bucket_items)
        }
    }

    /// Adds an item, and returns the one that it evicted. Sequences must rise, and may have gaps.
    /// A timestamp before the last one counts as equal to it.
    ///
    /// # Errors
    ///
    /// Hands the item back under pressure, or if its sequence does not rise.
    pub fn add(&mut self, sequence: u64, timestamp: Duration, item: T) -> Result<Option<T>, AddError<T>> {
        if self.newest.is_some_and(|(newest, _)| sequence <= newest) {
            return Err(AddError::OutOfOrder(item));
        }
        if self.under_pressure(timestamp) {
            return Err(AddError::Pressure(item));
        }
        let evicted = if self.is_full() { self.remove_oldest() } else { None };
        self.append(sequence, nanos(timestamp), item);
        Ok(evicted)
    }

    /// Removes the oldest items that no cursor pins and retention does not keep, and returns them.
    pub fn purge(&mut self, now: Duration) -> Vec<T> {
        let mut purged = Vec::new();
        while self.items.front().is_some_and(|item| !self.retains(item.at, nanos(now)))
            && !self.oldest_is_pinned()
        {
            purged.extend(self.remove_oldest());
        }
        purged
    }

    /// Opens a cursor after the newest item.
    pub fn cursor(&mut self) -> Cursor {
        let next = self.newest.map_or(Some(0), |(newest, _)| newest.checked_add(1));
        self.open(next, 0)
    }

    /// Opens a cursor on the first item at or after `sequence`, which need not have been added yet.
    pub fn cursor_at(&mut self, sequence: u64) -> Cursor {
        let missed = self.last_removed.and_then(|last| last.checked_sub(sequence));
        self.open(Some(sequence), missed.map_or(0, |before_last| before_last.saturating_add(1)))
    }

    /// The cursor's next item and its sequence. `None` at the end, or for another cache's cursor.
    pub fn read(&mut self, cursor: &Cursor) -> Option<(u64, &T)> {
        let place = self.place_of(cursor)?;
        let index = self.seek(self.places.get(place)?.next?);
        let sequence = self.items.get(index)?.sequence;
        self.set_place(place, sequence.checked_add(1));
        self.items.get(index).map(|item| (sequence, &item.value))
    }

    /// The first item at or after `sequence`, for readers that pin nothing.
    pub(crate) fn get_from(&self, sequence: u64) -> Option<&T> {
        self.items.get(self.seek(sequence)).map(|item| &item.value)
    }

    pub(crate) fn move_cursor(&mut self, cursor: &Cursor, sequence: u64) {
        if let Some(place) = self.place_of(cursor) {
            self.set_place(place, Some(sequence));
        }
    }

    /// The items that cannot be evicted: those from the oldest pinned bucket on.
    pub(crate) fn pinned_len(&self) -> usize {
        let pins = self.places.iter().filter(|place| place.is_open()).filter_map(|place| place.pinned);
        let Some(first) = pins.min() else { return 0 };
        let unpinned = first.saturating_sub(self.histogram.oldest_id()) as usize;
        self.histogram.buckets().skip(unpinned).map(|bucket| bucket.items).sum()
    }

    /// Adds an item whose room was reserved earlier, past the capacity if the oldest is pinned.
    pub(crate) fn add_reserved(&mut self, sequence: u64, at: Nanos, item: T) {
        // Two, so that a cache which went past its capacity comes back to it.
        for _ in 0..2 {
            if self.is_full() && !self.oldest_is_pinned() {
                self.remove_oldest();
            }
        }
        self.append(sequence, at, item);
    }

    /// Moves the cursors in a full cache's oldest bucket on to the next, so that it can be evicted.
    pub(crate) fn unpin_oldest_bucket(&mut self) {
        let Some(bucket) = self.histogram.oldest().filter(|_| self.is_full() && self.oldest_is_pinned())
        else {
            return;
        };
        let next = self.items.get(bucket.items - 1).and_then(|last| last.sequence.checked_add(1));
        for index in 0..self.places.len() {
            if self.places[index].pinned == Some(self.histogram.oldest_id()) {
                self.set_place(index, next);
            }
        }
    }

    /// Removes the oldest item if it came before `cutoff` and is not pinned.
    pub(crate) fn expire_oldest(&mut self, cutoff: Nanos) -> bool {
        self.items.front().is_some_and(|item| item.at < cutoff)
            && !self.oldest_is_pinned()
            && self.remove_oldest().is_some()
    }

    pub(crate) fn resize(&mut self, capacity: usize, buckets: usize) {
        self.capacity = capacity.max(1);
        self.histogram.shape = Shape::new(capacity, self.span, buckets);
    }

    fn is_full(&self) -> bool {
        self.len() >= self.capacity
    }

    fn retains(&self, at: Nanos, now: Nanos) -> bool {
        self.retention && now.saturating_sub(at) <= self.span
    }

    fn oldest_is_pinned(&self) -> bool {
        // A dropped cursor stays in its bucket's count until the next sweep.
        let oldest = Some(self.histogram.oldest_id());
        self.histogram.oldest().is_some_and(|bucket| bucket.cursors > 0)
            && self.places.iter().any(|place| place.pinned == oldest && place.is_open())
    }

    /// The index of the first item at or after `sequence`.
    fn seek(&self, sequence: u64) -> usize {
        let offset = self.items.front().map_or(0, |first| sequence.saturating_sub(first.sequence));
        match usize::try_from(offset) {
            Ok(index) if self.items.get(index).is_some_and(|item| item.sequence == sequence) => index,
            _ if self.newest.is_some_and(|(newest, _)| sequence > newest) => self.len(),
            _ => self.items.partition_point(|item| item.sequence < sequence),
        }
    }

    fn append(&mut self, sequence: u64, at: Nanos, value: T) {
        let at = self.newest.map_or(at, |(_, newest)| at.max(newest));
        let bucket = self.histogram.add(at, 1, false);
        self.items.push_back(Item { sequence, at, bucket, value });
        self.newest = Some((sequence, at));
        self.sweep();
        for place in &mut self.places {
            if place.pinned.is_none() && place.next.is_some_and(|next| next <= sequence) {
                place.pinned = Some(bucket);
                self.histogram.pin(bucket, 1);
            }
        }
    }

    fn remove_oldest(&mut self) -> Option<T> {
        let item = self.items.pop_front()?;
        self.histogram.remove_oldest_item(self.items.front().map_or(item.at, |next| next.at));
        self.last_removed = Some(item.sequence);
        Some(item.value)
    }

    fn open(&mut self, next: Option<u64>, missed: u64) -> Cursor {
        self.sweep();
        let token = Arc::new(());
        self.places.push(Place { token: token.clone(), next, pinned: None });
        self.set_place(self.places.len() - 1, next);
        Cursor { token, missed }
    }

    fn place_of(&self, cursor: &Cursor) -> Option<usize> {
        self.places.iter().position(|place| Arc::ptr_eq(&place.token, &cursor.token))
    }

    fn set_place(&mut self, index: usize, next: Option<u64>) {
        let bucket = next.and_then(|next| self.items.get(self.seek(next))).map(|item| item.bucket);
        let Some(place) = self.places.get_mut(index) else { return };
        place.next = next;
        if let Some(left) = std::mem::replace(&mut place.pinned, bucket) {
            self.histogram.unpin(left, 1);
        }
        if let Some(bucket) = bucket {
            self.histogram.pin(bucket, 1);
        }
    }

    fn sweep(&mut self) {
        let histogram = &mut self.histogram;
        self.places.retain(|place| {
            let open = place.is_open();
            if let Some(bucket) = place.pinned.filter(|_| !open) {
                histogram.unpin(bucket, 1);
            }
            open
        });
    }
}

impl<T> Default for TimedQueueCache<T> {
    /// A cache of 16,384 items in 10 buckets over 60 s, without retention.
    fn default() -> Self {
        Self::new(16_384, Duration::from_secs(60), 10)
    }
}
