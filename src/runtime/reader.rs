//! Reading the log of calls, on behalf of any kind of listener.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{error, fmt};

use tokio::task::coop;

use super::state::{State, Subscription};
use super::{Alarm, Shared};
use crate::engine::{Bookmark, Start};
use crate::event::{CallRecord, Event};

const MAX_LISTENERS: usize = 4_096;
/// Each of these costs every call a little time.
const MAX_LOSSLESS: usize = 64;
/// Events copied out at each turn of the lock.
const EVENTS_PER_TURN: usize = 32;

pub(super) type Filter = Box<dyn Fn(&CallRecord) -> bool + Send + Sync>;

/// A layer has at most 4,096 listeners, of which 64 can be lossless.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TooManyListeners;

impl fmt::Display for TooManyListeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a layer has at most {MAX_LISTENERS} listeners, of which {MAX_LOSSLESS} can be lossless")
    }
}

impl error::Error for TooManyListeners {}

/// Keeps a subscription attached for as long as its reader or a backup lives.
pub(super) struct Attachment {
    shared: Arc<Shared>,
    key: usize,
    filter: Option<Filter>,
}

impl Attachment {
    pub(super) fn new(
        shared: Arc<Shared>,
        start: Start,
        lossless: bool,
        filter: Option<Filter>,
    ) -> Result<Arc<Self>, TooManyListeners> {
        let key = shared.update(|State { engine, subscriptions, .. }| {
            if subscriptions.len() >= MAX_LISTENERS || lossless && engine.log().lossless() >= MAX_LOSSLESS {
                return Err(TooManyListeners);
            }
            let now = engine.now();
            let (resume, cursor) = engine.log().attach(now, start, lossless);
            Ok(subscriptions.insert(Subscription { cursor, resume, read: 0, reader: 0 }))
        })?;
        Ok(Arc::new(Self { shared, key, filter }))
    }

    fn admits(&self, event: &Event) -> bool {
        match (event, &self.filter) {
            (Event::Call(record), Some(filter)) => filter(record),
            _ => true,
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.shared.update(|state| {
            if let Some(subscription) = state.subscriptions.try_remove(self.key) {
                state.engine.log().detach(subscription.cursor);
            }
        });
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attachment").field("filtered", &self.filter.is_some()).finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(super) struct Reader {
    pub(super) attachment: Arc<Attachment>,
    /// Events that passed the filter, and have not been handed on.
    pub(super) ready: VecDeque<Event>,
    id: u64,
    bookmark: Option<Bookmark>,
    /// The last position that needs an acknowledgement. `None` where reading is enough.
    owed: Option<u64>,
    alarm: Alarm,
}

impl Reader {
    /// Becomes the subscription's one reader, from its first unacknowledged event.
    pub(super) fn take_over(attachment: Arc<Attachment>, acknowledges: bool) -> Self {
        let id = attachment.shared.update(|state| {
            let id = state.watchers.new_id();
            let subscription = state.subscriptions.get_mut(attachment.key);
            if subscription.is_some_and(|subscription| std::mem::replace(&mut subscription.reader, id) != 0) {
                state.wake_watchers();
            }
            id
        });
        let owed = acknowledges.then_some(0);
        Self { attachment, ready: VecDeque::new(), id, bookmark: None, owed, alarm: Alarm::default() }
    }

    pub(super) fn acknowledge(&self, position: u64) {
        self.attachment.shared.update(|State { engine, subscriptions, .. }| {
            let Some(subscription) = subscriptions.get_mut(self.attachment.key) else { return };
            let position = position.min(subscription.read);
            if position >= subscription.resume.next {
                engine.log().skip(&mut subscription.resume, position);
                subscription.cursor.as_ref().inspect(|cursor| engine.log().release(cursor, position + 1));
            }
        });
    }

    /// Reads on until `wanted` events are ready, or at least one and the log has no more.
    /// `false` says that the stream has ended.
    pub(super) fn poll_fill(&mut self, wanted: usize, cx: &mut Context<'_>) -> Poll<bool> {
        // The log can be always ready, and must not keep the thread from other tasks.
        ready!(coop::poll_proceed(cx)).made_progress();
        while self.ready.len() < wanted {
            let before = self.ready.len();
            let most =
                if self.owed.is_some() { EVENTS_PER_TURN.min(wanted - before) } else { EVENTS_PER_TURN };
            match self.poll_fetch(most, cx) {
                Poll::Ready(true) => {}
                _ if before > 0 => break,
                other => return other,
            }
            if self.attachment.filter.is_some() {
                let fetched = self.ready.split_off(before);
                self.ready.extend(fetched.into_iter().filter(|event| self.attachment.admits(event)));
            }
            if let (Some(owed), Some(last)) = (&mut self.owed, self.ready.back()) {
                *owed = last.position();
            }
            if self.ready.len() == before {
                ready!(coop::poll_proceed(cx)).made_progress();
            }
        }
        Poll::Ready(true)
    }

    fn poll_fetch(&mut self, most: usize, cx: &mut Context<'_>) -> Poll<bool> {
        self.ready.reserve(most);
        let (shared, before) = (&self.attachment.shared, self.ready.len());
        let mut waker = Some(cx.waker().clone());
        let (poll, look_again) = shared.update(|state| {
            let subscription = state.subscriptions.get_mut(self.attachment.key);
            let Some(subscription) = subscription.filter(|subscription| subscription.reader == self.id)
            else {
                self.ready.clear();
                return (Poll::Ready(false), 0);
            };
            let now = state.engine.now();
            let log = state.engine.log();
            let look_again = log.advance(now);
            let start = self.bookmark.filter(|bookmark| bookmark.next >= subscription.resume.next);
            let start = start.unwrap_or(subscription.resume);
            let mut end = start;
            self.ready.extend(std::iter::from_fn(|| log.read(&mut end)).take(most));
            (self.bookmark, subscription.read) = (Some(end), subscription.read.max(end.next - 1));
            subscription.resume = match self.owed {
                None => end,
                // All that was read since the last acknowledged event has been filtered out.
                Some(owed) if owed < subscription.resume.next => start,
                Some(_) => subscription.resume,
            };
            subscription.cursor.as_ref().inspect(|cursor| log.release(cursor, subscription.resume.next));
            if self.ready.len() > before || state.engine.is_drained() {
                return (Poll::Ready(self.ready.len() > before), look_again);
            }
            waker = waker.take().and_then(|waker| state.park(self.id, waker));
            (Poll::Pending, look_again)
        });
        if poll.is_pending() {
            self.alarm.set(shared, look_again, cx);
        }
        poll
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.attachment.shared.update(|state| state.watchers.parked.remove(&self.id));
    }
}
