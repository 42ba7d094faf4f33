//! The record of calls in admission order, and who still has to read it.

use std::collections::VecDeque;
use std::time::Duration;

use super::event::{CallRecord, Event, Gap, Missed};
use crate::config::IssConfig;
use crate::mechanisms::{Cursor, Delivery, OrderedBuffer, TimedQueueCache};
use crate::types::{NEVER, Nanos, nanos};

/// The most records that wait behind a call that has not ended.
const GAP_BOUND: usize = 10_000;
/// The gap timeout is kept to within one part in this many.
const MARKS: Nanos = 16;
/// The most records that are delivered or let go at one turn of the lock.
const RECORDS_PER_TURN: usize = 32;

/// A listener's place in the log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bookmark {
    pub(super) next: u64,
    /// How many gap events came before `next`, so that they are not counted as missed records.
    gaps_before: Option<u64>,
}

/// Where a listener begins.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    Newest,
    Oldest,
    At(u64),
}

#[derive(Debug)]
struct LoggedEvent {
    event: Event,
    gaps_before: u64,
}

/// The calls admitted between two moments, ending with `sequence`.
#[derive(Debug)]
struct Mark {
    first: Nanos,
    last: Nanos,
    sequence: u64,
}

#[derive(Debug)]
pub(super) struct Log {
    order: OrderedBuffer<CallRecord>,
    store: Store,
    marks: VecDeque<Mark>,
    /// The calls up to this one are no longer waited for.
    given_up: u64,
    /// Recorded calls that are still running.
    running: usize,
    listeners: usize,
    lossless: usize,
    capacity: usize,
    retention: Nanos,
    gap_timeout: Nanos,
}

#[derive(Debug)]
struct Store {
    cache: TimedQueueCache<LoggedEvent>,
    position: u64,
    gaps: u64,
    /// In shadow mode no listener is lossless.
    shadow: bool,
}

impl Store {
    fn deliver(&mut self, now: Nanos, delivery: Delivery<CallRecord>) {
        self.position += 1;
        let (position, gaps_before) = (self.position, self.gaps);
        let event = match delivery {
            Delivery::Event(_, record) => Event::Call(CallRecord { position, ..record }),
            Delivery::Gap(skipped) => {
                self.gaps += 1;
                Event::Gap(Gap { position, first: *skipped.start(), last: *skipped.end() })
            }
        };
        if self.shadow {
            self.cache.unpin_oldest_bucket();
        }
        self.cache.add_reserved(position, now, LoggedEvent { event, gaps_before });
    }
}

impl Log {
    pub(super) fn new(config: &IssConfig) -> Self {
        let mut this = Self {
            order: OrderedBuffer::default(),
            store: Store {
                cache: TimedQueueCache::new(1, Duration::MAX, 1),
                position: 0,
                gaps: 0,
                shadow: false,
            },
            marks: VecDeque::new(),
            given_up: 0,
            running: 0,
            listeners: 0,
            lossless: 0,
            capacity: 0,
            retention: 0,
            gap_timeout: 0,
        };
        this.configure(config);
        this
    }

    pub(super) fn configure(&mut self, config: &IssConfig) {
        self.capacity = config.event_capacity;
        self.retention = nanos(config.event_retention);
        self.gap_timeout = nanos(config.event_gap_timeout);
        self.store.shadow = config.shadow;
        self.store.cache.resize(config.event_capacity, config.cache_buckets);
        // Less than the capacity, so that the records behind a hung call cannot reserve the whole cache.
        self.order.set_bound(GAP_BOUND.min(self.capacity - self.capacity / 3));
    }

    pub(super) fn is_recording(&self) -> bool {
        self.listeners > 0 || self.retention > 0
    }

    /// Whether a lossless listener's cursor leaves no room to reserve for another record.
    pub(super) fn under_pressure(&self) -> bool {
        self.lossless > 0
            && !self.store.shadow
            && self.store.cache.pinned_len() + self.order.len() + self.running >= self.capacity
    }

    /// How many lossless listeners are attached.
    pub(super) fn lossless(&self) -> usize {
        self.lossless
    }

    /// The position of the newest event.
    pub(super) fn position(&self) -> u64 {
        self.store.position
    }

    /// Notes an admitted call, and returns whether it will be recorded.
    pub(super) fn admitted(&mut self, now: Nanos, sequence: u64) -> bool {
        if !self.is_recording() {
            return false;
        }
        if self.marks.back().map_or(self.given_up, |mark| mark.sequence) + 1 != sequence {
            self.resume(now, sequence - 1);
        }
        match self.marks.back_mut() {
            Some(mark) if now - mark.first < self.gap_timeout / MARKS => {
                mark.last = now;
                mark.sequence = sequence;
            }
            _ => self.marks.push_back(Mark { first: now, last: now, sequence }),
        }
        self.running += 1;
        true
    }

    pub(super) fn ended(&mut self, now: Nanos, record: CallRecord) {
        self.running -= 1;
        let (sequence, store) = (record.sequence, &mut self.store);
        if let Err(record) = self.order.hold(sequence, record, |delivery| store.deliver(now, delivery)) {
            store.deliver(now, Delivery::Event(sequence, CallRecord { late: true, ..record }));
        }
        if self.listeners == 0 {
            self.expire(now, 2);
        }
    }

    /// Delivers a few of the records that can leave, with calls that have run for too long as gaps.
    /// Tells whether there may be more.
    #[inline]
    pub(super) fn advance(&mut self, now: Nanos) -> bool {
        while let Some(mark) = self.marks.front().filter(|_| now >= self.next_gap()) {
            self.given_up = mark.sequence;
            self.marks.pop_front();
        }
        let store = &mut self.store;
        (0..RECORDS_PER_TURN).all(|_| self.order.step(self.given_up, |delivery| store.deliver(now, delivery)))
    }

    /// When the oldest calls that may still be running become a gap.
    pub(super) fn next_gap(&self) -> Nanos {
        self.marks.front().map_or(NEVER, |mark| mark.last.saturating_add(self.gap_timeout))
    }

    /// While nobody listens, lets go of a few records that are past keeping. Tells whether there may be more.
    pub(super) fn tidy(&mut self, now: Nanos) -> bool {
        if !self.is_recording() {
            self.given_up = self.marks.drain(..).next_back().map_or(self.given_up, |mark| mark.sequence);
        }
        self.listeners == 0 && (self.advance(now) | self.expire(now, RECORDS_PER_TURN))
    }

    pub(super) fn attach(&mut self, origin: Origin, lossless: bool) -> (Bookmark, Option<Cursor>) {
        self.listeners += 1;
        self.lossless += usize::from(lossless);
        let end = Bookmark { next: self.store.position + 1, gaps_before: Some(self.store.gaps) };
        let oldest = self.store.cache.get_from(0).map(|entry| entry.event.position());
        let bookmark = match (origin, oldest) {
            (Origin::At(position), _) if position < end.next => {
                Bookmark { next: position.max(1), gaps_before: None }
            }
            // A position beyond the end is from an earlier run of the process: all here is new.
            (Origin::At(position), _) if position > end.next => Bookmark { next: 1, gaps_before: Some(0) },
            (Origin::Oldest, Some(next)) => Bookmark { next, gaps_before: None },
            _ => end,
        };
        (bookmark, lossless.then(|| self.store.cache.cursor_at(bookmark.next)))
    }

    pub(super) fn detach(&mut self, cursor: Option<Cursor>) {
        self.listeners -= 1;
        self.lossless -= usize::from(cursor.is_some());
    }

    /// Lets go of everything before `position` for a lossless listener.
    pub(super) fn release(&mut self, cursor: &Cursor, position: u64) {
        self.store.cache.move_cursor(cursor, position);
    }

    pub(super) fn read(&self, bookmark: &mut Bookmark) -> Option<Event> {
        let entry = self.store.cache.get_from(bookmark.next);
        let (available, gaps) = entry.map_or((self.store.position + 1, self.store.gaps), |entry| {
            (entry.event.position(), entry.gaps_before)
        });
        if available > bookmark.next {
            let records = (available - bookmark.next) - (gaps - bookmark.gaps_before.unwrap_or(gaps));
            *bookmark = Bookmark { next: available, gaps_before: Some(gaps) };
            return Some(Event::Missed(Missed { position: available - 1, records }));
        }
        let event = entry?.event.clone();
        let gaps_before = Some(gaps + u64::from(matches!(event, Event::Gap(_))));
        *bookmark = Bookmark { next: available + 1, gaps_before };
        Some(event)
    }

    /// Makes `bookmark` the place after `position`.
    pub(super) fn skip(&self, bookmark: &mut Bookmark, position: u64) {
        let next = position + 1;
        let gaps_before = match self.store.cache.get_from(next) {
            Some(entry) => (entry.event.position() == next).then_some(entry.gaps_before),
            None => (position == self.store.position).then_some(self.store.gaps),
        };
        *bookmark = Bookmark { next, gaps_before };
    }

    /// Goes on after `sequence`. Calls admitted while nothing was recorded are no gap.
    fn resume(&mut self, now: Nanos, sequence: u64) {
        let last = self.marks.back().map_or(self.given_up, |mark| mark.sequence);
        let store = &mut self.store;
        self.order.skip_through(last, |delivery| store.deliver(now, delivery));
        self.marks.clear();
        self.order.skip_through(sequence, drop);
    }

    fn expire(&mut self, now: Nanos, most: usize) -> bool {
        let cutoff = if self.retention == 0 { Nanos::MAX } else { now.saturating_sub(self.retention) };
        (0..most).all(|_| self.store.cache.expire_oldest(cutoff))
    }
}
