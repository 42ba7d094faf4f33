//! A response body that keeps its call's place under an entry's cap, since its work may go on while it streams.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::runtime::{KeptCap, Permit};

type Polled<B> = Option<Result<Frame<Bytes>, <B as Body>::Error>>;

pub(super) struct CappedBody<B: Body> {
    /// What has been read ahead of `inner`.
    first: Option<Box<Polled<B>>>,
    inner: B,
    cap: Option<KeptCap>,
}

impl<B: Body<Data = Bytes> + Unpin> CappedBody<B> {
    /// A body that is in memory already keeps no place, however slowly its client reads.
    pub(super) fn new(mut inner: B, permit: &Permit) -> Self {
        let mut first = None;
        if inner.size_hint().exact().is_some()
            && let Poll::Ready(frame) =
                Pin::new(&mut inner).poll_frame(&mut Context::from_waker(Waker::noop()))
        {
            first = Some(Box::new(frame));
        }
        let cap = if inner.is_end_stream() { None } else { permit.keep_cap() };
        Self { first, inner, cap }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for CappedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled<B>> {
        let frame = match self.first.take() {
            Some(first) => *first,
            None => ready!(Pin::new(&mut self.inner).poll_frame(cx)),
        };
        if self.inner.is_end_stream() || !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            self.cap = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let ahead = self.first.as_deref().and_then(|first| first.as_ref()?.as_ref().ok()?.data_ref());
        match (ahead, self.inner.size_hint()) {
            (Some(ahead), rest) => {
                rest.exact().map_or(rest, |rest| SizeHint::with_exact(rest + ahead.len() as u64))
            }
            (None, rest) => rest,
        }
    }
}
