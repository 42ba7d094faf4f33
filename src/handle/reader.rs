//! Reading the log of calls, on behalf of any kind of listener.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{error, fmt};

use tokio::task::coop;

use crate::events::{CallRecord, Event, Hub, MAX_LISTENERS, MAX_LOSSLESS, Origin, Progress};
use crate::runtime::Shared;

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
        origin: Origin,
        lossless: bool,
        filter: Option<Filter>,
    ) -> Result<Arc<Self>, TooManyListeners> {
        let key = loop {
            let attempt = |hub: &mut Hub, now| (!hub.tidy(now)).then(|| hub.subscribe(origin, lossless));
            if let Some(key) = shared.update_events(attempt) {
                break key.ok_or(TooManyListeners)?;
            }
        };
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
        self.shared.update_events(|hub, _| hub.unsubscribe(self.key));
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
    progress: Progress,
}

impl Reader {
    /// Becomes the subscription's one reader, from its first unacknowledged event.
    pub(super) fn take_over(attachment: Arc<Attachment>, acknowledges: bool) -> Self {
        let reader = attachment.shared.update_events(|hub, _| hub.take_over(attachment.key));
        let progress = Progress {
            subscription: attachment.key,
            reader,
            bookmark: None,
            owed: acknowledges.then_some(0),
        };
        Self { attachment, ready: VecDeque::new(), progress }
    }

    pub(super) fn acknowledge(&self, position: u64) {
        self.attachment.shared.update_events(|hub, _| hub.acknowledge(self.attachment.key, position));
    }

    /// Reads on until `wanted` events are ready, or at least one and the log has no more.
    /// `false` says that the stream has ended.
    pub(super) fn poll_fill(&mut self, wanted: usize, cx: &mut Context<'_>) -> Poll<bool> {
        // The log can be always ready, and must not keep the thread from other tasks.
        ready!(coop::poll_proceed(cx)).made_progress();
        while self.ready.len() < wanted {
            let before = self.ready.len();
            let most = if self.progress.owed.is_some() {
                EVENTS_PER_TURN.min(wanted - before)
            } else {
                EVENTS_PER_TURN
            };
            match self.poll_fetch(most, cx) {
                Poll::Ready(true) => {}
                _ if before > 0 => break,
                other => return other,
            }
            if self.attachment.filter.is_some() {
                let fetched = self.ready.split_off(before);
                self.ready.extend(fetched.into_iter().filter(|event| self.attachment.admits(event)));
            }
            if let (Some(owed), Some(last)) = (&mut self.progress.owed, self.ready.back()) {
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
        let waker = cx.waker().clone();
        let (poll, _spare_waker) = self.attachment.shared.update_events(|hub, now| {
            let poll = hub.fetch(now, &mut self.progress, most, &mut self.ready);
            (poll, if poll.is_pending() { hub.park(self.progress.reader, waker) } else { Some(waker) })
        });
        poll
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.attachment.shared.update_events(|hub, _| hub.unpark(self.progress.reader));
    }
}
