//! Reading a refused HTTP/1 request's body to its end. A socket that is closed with unread data is
//! reset, and the client then loses the refusal.
#![cfg_attr(
    not(any(feature = "axum-0_8", feature = "tonic-0_14", feature = "respond-async")),
    allow(dead_code)
)]

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use http::header::EXPECT;
use http::{HeaderMap, Version};
use http_body::Body;

use crate::runtime::{Alarm, yield_once};
use crate::types::Deadline;

/// A larger or slower body is not worth what the layer spends on it.
const MOST_BYTES: u64 = 64 << 20;
const LONGEST: Duration = Duration::from_secs(10);
const FRAMES_PER_POLL: usize = 64;

/// Ends when the body has, or at one of the bounds. Sealed.
pub struct Discard {
    body: Box<dyn Frames>,
    bytes: u64,
    until: Deadline,
    alarm: Alarm,
}

trait Frames: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// Drops a frame, and gives its length.
    fn poll_length(&mut self, cx: &mut Context<'_>) -> Poll<Option<usize>>;
}

/// The mutex is never locked. It makes a body that is only `Send` as harmless as the rest of a call's future.
impl<B: Body + Send> Frames for Mutex<Pin<Box<B>>> {
    fn poll_length(&mut self, cx: &mut Context<'_>) -> Poll<Option<usize>> {
        let frame = self.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll_frame(cx);
        frame.map(|frame| Some(frame?.ok()?.data_ref().map_or(0, Buf::remaining)))
    }
}

impl Discard {
    /// A client that expects `100 Continue` sends nothing until its body is read.
    pub(crate) fn is_needed(version: Version, fields: &HeaderMap) -> bool {
        let holds_back =
            fields.get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
        version < Version::HTTP_11 || version == Version::HTTP_11 && !holds_back
    }

    pub(crate) fn of<B: Body + Send + 'static>(body: Pin<Box<B>>) -> Option<Self> {
        (!body.is_end_stream() && body.size_hint().lower() <= MOST_BYTES).then(|| Self {
            body: Box::new(Mutex::new(body)),
            bytes: 0,
            until: Deadline::after(LONGEST),
            alarm: Alarm::default(),
        })
    }
}

impl Future for Discard {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = &mut *self;
        if this.until.time_left().is_zero() {
            return Poll::Ready(());
        }
        for _ in 0..FRAMES_PER_POLL {
            match this.body.poll_length(cx) {
                Poll::Ready(Some(length)) if this.bytes <= MOST_BYTES => this.bytes += length as u64,
                Poll::Ready(_) => return Poll::Ready(()),
                Poll::Pending => {
                    this.alarm.set(this.until.0, cx);
                    return Poll::Pending;
                }
            }
        }
        yield_once(cx);
        Poll::Pending
    }
}

impl fmt::Debug for Discard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Discard").finish_non_exhaustive()
    }
}
