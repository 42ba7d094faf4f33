//! Reading a refused request's body to its end.
//!
//! Over HTTP/1 that comes first: a socket that is closed with unread data is reset, and the client then
//! loses the refusal. Over HTTP/2 the answer comes first, but many streams that are reset end their connection.
#![cfg_attr(
    not(any(feature = "axum-0_8", feature = "tonic-0_14", feature = "respond-async")),
    allow(dead_code)
)]

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use http::header::EXPECT;
use http::{HeaderMap, Version};
use http_body::Body;
use tokio::runtime::Handle;

use crate::runtime::{Alarm, yield_once};
use crate::types::Deadline;

/// A larger or slower body is not worth what the layer spends on it. An open stream takes one of its connection's places.
const BEFORE_ANSWERING: (u64, Duration) = (64 << 20, Duration::from_secs(10));
const AFTER_ANSWERING: (u64, Duration) = (8 << 20, Duration::from_secs(2));
/// The most bodies that the process reads after answering, at one time.
const MOST_IN_BACKGROUND: usize = 4_096;
const FRAMES_PER_POLL: usize = 64;

/// Ends when the body has, or at one of the bounds. Sealed.
pub struct Discard {
    body: Box<dyn Frames>,
    bytes_left: u64,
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
    /// Gives what must be read before the answer. An HTTP/2 body is left to a task of its own.
    pub(crate) fn begin<B: Body + Send + 'static>(
        version: Version,
        fields: &HeaderMap,
        body: Pin<Box<B>>,
    ) -> Option<Self> {
        if version == Version::HTTP_2 {
            Self::within(AFTER_ANSWERING, body)?.spawn();
            return None;
        }
        // A client that expects `100 Continue` sends nothing until its body is read.
        let holds_back =
            fields.get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
        let is_needed = version < Version::HTTP_11 || version == Version::HTTP_11 && !holds_back;
        Self::within(BEFORE_ANSWERING, body).filter(|_| is_needed)
    }

    fn within<B: Body + Send + 'static>((bytes, time): (u64, Duration), body: Pin<Box<B>>) -> Option<Self> {
        (!body.is_end_stream() && body.size_hint().lower() <= bytes).then(|| Self {
            body: Box::new(Mutex::new(body)),
            bytes_left: bytes,
            until: Deadline::after(time),
            alarm: Alarm::default(),
        })
    }

    fn spawn(self) {
        static RUNNING: AtomicUsize = AtomicUsize::new(0);
        struct Place;
        impl Drop for Place {
            fn drop(&mut self) {
                RUNNING.fetch_sub(1, Relaxed);
            }
        }
        let (others, place) = (RUNNING.fetch_add(1, Relaxed), Place);
        if others < MOST_IN_BACKGROUND
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move {
                self.await;
                drop(place);
            });
        }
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
                Poll::Ready(Some(length)) if length as u64 <= this.bytes_left => {
                    this.bytes_left -= length as u64
                }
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
