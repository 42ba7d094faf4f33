//! The events under the layer's lock: the log, its subscriptions, and the wakers of their readers.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Poll, Waker};

use slab::Slab;

use super::event::{CallRecord, Event};
use super::log::{Bookmark, Log, Origin};
use crate::config::IssConfig;
use crate::mechanisms::Cursor;
use crate::types::{NEVER, Nanos};

pub(crate) const MAX_LISTENERS: usize = 4_096;
/// Each of these costs every call a little time.
pub(crate) const MAX_LOSSLESS: usize = 64;

/// What a listener and its backups have in common.
#[derive(Debug)]
struct Subscription {
    cursor: Option<Cursor>,
    /// The first event that is not acknowledged.
    resume: Bookmark,
    /// The highest position that has been read.
    read: u64,
    /// The one reader that is current.
    reader: u64,
}

/// A reader's side of its subscription.
#[derive(Debug)]
pub(crate) struct Progress {
    pub(crate) subscription: usize,
    pub(crate) reader: u64,
    pub(crate) bookmark: Option<Bookmark>,
    /// The last position that needs an acknowledgement. `None` where reading is enough.
    pub(crate) owed: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Hub {
    log: Log,
    subscriptions: Slab<Subscription>,
    last_reader: u64,
    /// Readers that have seen every event, and those of them that are yet to be woken.
    parked: BTreeMap<u64, Waker>,
    stirred: BTreeMap<u64, Waker>,
    /// The newest event when they parked.
    position: u64,
    is_drained: bool,
}

impl Hub {
    pub(crate) fn new(config: &IssConfig) -> Self {
        Self {
            log: Log::new(config),
            subscriptions: Slab::new(),
            last_reader: 0,
            parked: BTreeMap::new(),
            stirred: BTreeMap::new(),
            position: 0,
            is_drained: false,
        }
    }

    pub(crate) fn configure(&mut self, config: &IssConfig) {
        self.log.configure(config);
    }

    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.log.is_recording()
    }

    #[inline]
    pub(crate) fn under_pressure(&self) -> bool {
        self.log.under_pressure()
    }

    /// Notes an admitted call, and returns whether it will be recorded.
    #[inline]
    pub(crate) fn admitted(&mut self, now: Nanos, sequence: u64) -> bool {
        self.log.admitted(now, sequence)
    }

    pub(crate) fn ended(&mut self, now: Nanos, record: CallRecord) {
        self.log.ended(now, record);
    }

    /// When a running call next becomes a gap that a reader waits to hear of.
    pub(crate) fn next_time(&self) -> Nanos {
        if self.parked.is_empty() { NEVER } else { self.log.next_gap() }
    }

    /// Delivers a few records that can leave in order, and tells whether there are more.
    #[inline]
    pub(crate) fn advance(&mut self, now: Nanos, is_drained: bool) -> bool {
        self.is_drained = is_drained;
        let has_more = self.log.advance(now);
        if !self.parked.is_empty() && (self.log.position() != self.position || is_drained) {
            self.stir();
        }
        has_more
    }

    /// Has every parked reader look again.
    pub(crate) fn stir(&mut self) {
        self.position = self.log.position();
        self.stirred.append(&mut self.parked);
    }

    /// The next reader to wake.
    #[inline]
    pub(crate) fn next_stirred(&mut self) -> Option<Waker> {
        self.stirred.pop_first().map(|(_, waker)| waker)
    }

    /// Lets go of a few records that nobody may read any more, and tells whether there are more.
    pub(crate) fn tidy(&mut self, now: Nanos) -> bool {
        self.log.tidy(now)
    }

    pub(crate) fn subscribe(&mut self, origin: Origin, lossless: bool) -> Option<usize> {
        if self.subscriptions.len() >= MAX_LISTENERS || lossless && self.log.lossless() >= MAX_LOSSLESS {
            return None;
        }
        let (resume, cursor) = self.log.attach(origin, lossless);
        Some(self.subscriptions.insert(Subscription { cursor, resume, read: 0, reader: 0 }))
    }

    pub(crate) fn unsubscribe(&mut self, key: usize) {
        if let Some(subscription) = self.subscriptions.try_remove(key) {
            self.log.detach(subscription.cursor);
        }
    }

    /// Makes a new reader the subscription's only one, and gives its number.
    pub(crate) fn take_over(&mut self, key: usize) -> u64 {
        self.last_reader += 1;
        let former = self
            .subscriptions
            .get_mut(key)
            .map(|subscription| std::mem::replace(&mut subscription.reader, self.last_reader));
        self.stirred.extend(former.and_then(|former| self.parked.remove_entry(&former)));
        self.last_reader
    }

    pub(crate) fn acknowledge(&mut self, key: usize, position: u64) {
        let Some(subscription) = self.subscriptions.get_mut(key) else { return };
        let position = position.min(subscription.read);
        if position >= subscription.resume.next {
            self.log.skip(&mut subscription.resume, position);
            if let Some(cursor) = &subscription.cursor {
                self.log.release(cursor, position + 1);
            }
        }
    }

    /// Copies up to `most` events into `ready`. `false` says that the stream has ended.
    pub(crate) fn fetch(
        &mut self,
        now: Nanos,
        progress: &mut Progress,
        most: usize,
        ready: &mut VecDeque<Event>,
    ) -> Poll<bool> {
        self.advance(now, self.is_drained);
        let subscription = self.subscriptions.get_mut(progress.subscription);
        let Some(subscription) = subscription.filter(|subscription| subscription.reader == progress.reader)
        else {
            ready.clear();
            return Poll::Ready(false);
        };
        let start = progress.bookmark.filter(|bookmark| bookmark.next >= subscription.resume.next);
        let (start, before) = (start.unwrap_or(subscription.resume), ready.len());
        let mut end = start;
        ready.extend(std::iter::from_fn(|| self.log.read(&mut end)).take(most));
        progress.bookmark = Some(end);
        subscription.read = subscription.read.max(end.next - 1);
        subscription.resume = match progress.owed {
            None => end,
            // All that was read since the last acknowledged event has been filtered out.
            Some(owed) if owed < subscription.resume.next => start,
            Some(_) => subscription.resume,
        };
        if let Some(cursor) = &subscription.cursor {
            self.log.release(cursor, subscription.resume.next);
        }
        if ready.len() > before || self.is_drained {
            Poll::Ready(ready.len() > before)
        } else {
            Poll::Pending
        }
    }

    /// Parks a reader that has seen every event so far. Hands back the waker that this replaces.
    pub(crate) fn park(&mut self, reader: u64, waker: Waker) -> Option<Waker> {
        self.position = self.log.position();
        self.parked.insert(reader, waker)
    }

    pub(crate) fn unpark(&mut self, reader: u64) -> Option<Waker> {
        self.parked.remove(&reader)
    }
}
