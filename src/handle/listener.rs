//! The three kinds of listener: in the process, remote, and backup.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::reader::{Attachment, Filter, Reader, TooManyListeners};
use crate::events::{CallRecord, Event, Origin};
use crate::runtime::Shared;

/// Chooses what a listener gets. From [`IssHandle::listener`](crate::IssHandle::listener).
#[must_use]
pub struct ListenerBuilder {
    shared: Arc<Shared>,
    origin: Origin,
    lossless: bool,
    filter: Option<Filter>,
}

impl ListenerBuilder {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, origin: Origin::Newest, lossless: false, filter: None }
    }

    /// Delivers only the records that `keep` accepts. Gaps and missed records are always reported.
    pub fn filter(mut self, keep: impl Fn(&CallRecord) -> bool + Send + Sync + 'static) -> Self {
        self.filter = Some(match self.filter {
            Some(earlier) => Box::new(move |record| earlier(record) && keep(record)),
            None => Box::new(keep),
        });
        self
    }

    /// Starts at the event with this position, and reports any that have gone since as missed.
    ///
    /// A position beyond the next one is taken to be from an earlier run of the process, and
    /// replays this run from its start.
    pub fn replay_from(mut self, position: u64) -> Self {
        self.origin = Origin::At(position);
        self
    }

    /// Starts at the oldest event that is still kept.
    pub fn replay_all(mut self) -> Self {
        self.origin = Origin::Oldest;
        self
    }

    /// Loses no record: if this listener falls a whole cache behind, calls are deferred or shed.
    pub fn lossless(mut self) -> Self {
        self.lossless = true;
        self
    }

    /// Attaches a listener that takes one event at a time.
    ///
    /// # Errors
    ///
    /// If the layer has too many listeners.
    pub fn events(self) -> Result<Events, TooManyListeners> {
        Ok(Events(Some(Reader::take_over(self.attach()?, false))))
    }

    /// Attaches a listener that takes up to `max_len` events at a time, and acknowledges them.
    ///
    /// # Errors
    ///
    /// If the layer has too many listeners.
    pub fn batches(self, max_len: usize) -> Result<Batches, TooManyListeners> {
        Ok(Backup { attachment: self.attach()?, max_len: max_len.max(1) }.take_over())
    }

    fn attach(self) -> Result<Arc<Attachment>, TooManyListeners> {
        Attachment::new(self.shared, self.origin, self.lossless, self.filter)
    }
}

impl fmt::Debug for ListenerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("ListenerBuilder");
        builder.field("origin", &self.origin).field("lossless", &self.lossless).finish_non_exhaustive()
    }
}

/// A stream of [`Event`]s in the order of admission. It ends when the layer has drained.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Events(Option<Reader>);

impl Events {
    pub(crate) fn ended() -> Self {
        Self(None)
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let Some(reader) = &mut self.0 else { return Poll::Ready(None) };
        ready!(reader.poll_fill(1, cx));
        Poll::Ready(reader.ready.pop_front())
    }
}

/// A stream of batches of [`Event`]s, for a reader that passes them on and can fail.
///
/// It ends when the layer has drained, or a [`Backup`] has taken over.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Batches {
    reader: Reader,
    max_len: usize,
}

impl Batches {
    /// Says that every event up to `position` is safe. Positions not yet read are left out.
    pub fn acknowledge(&self, position: u64) {
        self.reader.acknowledge(position);
    }

    /// A backup for this listener. While it lives, the listener's place is kept, and so is the
    /// pressure of a lossless one.
    pub fn backup(&self) -> Backup {
        Backup { attachment: self.reader.attachment.clone(), max_len: self.max_len }
    }
}

impl Stream for Batches {
    type Item = Vec<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Vec<Event>>> {
        let Self { reader, max_len } = &mut *self;
        ready!(reader.poll_fill(*max_len, cx));
        Poll::Ready((!reader.ready.is_empty()).then(|| reader.ready.drain(..).collect()))
    }
}

/// Holds what a [`Batches`] listener has not acknowledged.
#[derive(Clone, Debug)]
pub struct Backup {
    attachment: Arc<Attachment>,
    max_len: usize,
}

impl Backup {
    /// Ends the current listener, and goes on from its first unacknowledged event.
    pub fn take_over(&self) -> Batches {
        Batches { reader: Reader::take_over(self.attachment.clone(), true), max_len: self.max_len }
    }
}
