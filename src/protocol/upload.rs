//! Reading the bodies of waiting HTTP/2 requests. Unread, they would hold their connection's
//! flow-control window, and starve the calls that run.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Version};
use http_body::{Body, Frame, SizeHint};

use super::rules::{Classify, ReadAhead, Upload};
use crate::class::Class;

/// The most that a layer buffers, for all requests together.
const MOST_BYTES: usize = 256 << 20;
/// What a frame counts for besides its data, so that empty ones are bounded too.
const FRAME_BYTES: usize = 128;

/// The body of a request that had to wait, after
/// [`IssLayer::buffer_bodies`](crate::IssLayer::buffer_bodies): first what was read meanwhile, then the rest.
pub struct BufferedBody<B: Body>(Arc<Mutex<Buffer<B>>>);

struct Buffer<B: Body> {
    frames: VecDeque<Result<Frame<Bytes>, B::Error>>,
    /// `None` once it has ended.
    rest: Option<Pin<Box<B>>>,
    data_bytes: usize,
    all_bytes: Arc<AtomicUsize>,
}

/// The rules of a layer that buffers.
pub(crate) struct Buffering<C, W> {
    earlier: C,
    wrap: W,
    all_bytes: Arc<AtomicUsize>,
}

impl<C, W> Buffering<C, W> {
    pub(crate) fn new(earlier: C, wrap: W) -> Self {
        Self { earlier, wrap, all_bytes: Arc::default() }
    }
}

impl<B, C, W> Classify<Request<B>> for Buffering<C, W>
where
    B: Body<Data = Bytes, Error: Send> + Default + Send + 'static,
    C: Classify<Request<B>>,
    W: Fn(BufferedBody<B>) -> B,
{
    fn classify(&self, request: &Request<B>) -> Option<Class> {
        self.earlier.classify(request)
    }

    fn buffer(&self, request: &mut Request<B>) -> Option<Upload> {
        if request.version() != Version::HTTP_2 || request.body().is_end_stream() {
            return None;
        }
        let (rest, all_bytes) = (Some(Box::pin(std::mem::take(request.body_mut()))), self.all_bytes.clone());
        let buffer = Arc::new(Mutex::new(Buffer { frames: VecDeque::new(), rest, data_bytes: 0, all_bytes }));
        *request.body_mut() = (self.wrap)(BufferedBody(buffer.clone()));
        Some(buffer)
    }
}

impl<B: Body<Data = Bytes, Error: Send> + Send> ReadAhead for Mutex<Buffer<B>> {
    fn read_ahead(&self, cx: &mut Context<'_>) -> bool {
        let buffer = &mut *lock(self);
        while let Some(Poll::Ready(frame)) = buffer.rest.as_mut().map(|rest| rest.as_mut().poll_frame(cx)) {
            buffer.rest.take_if(|_| !matches!(frame, Some(Ok(_))));
            let Some(frame) = frame else { break };
            let bytes = data_bytes(&frame);
            buffer.frames.push_back(frame);
            buffer.data_bytes += bytes;
            if buffer.all_bytes.fetch_add(bytes + FRAME_BYTES, Relaxed) + bytes > MOST_BYTES {
                return false;
            }
        }
        true
    }
}

impl<B: Body<Data = Bytes>> Body for BufferedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut buffer = lock(&self.0);
        let Some(frame) = buffer.frames.pop_front() else {
            return buffer.rest.as_mut().map_or(Poll::Ready(None), |rest| rest.as_mut().poll_frame(cx));
        };
        buffer.data_bytes -= data_bytes(&frame);
        buffer.all_bytes.fetch_sub(data_bytes(&frame) + FRAME_BYTES, Relaxed);
        Poll::Ready(Some(frame))
    }

    fn is_end_stream(&self) -> bool {
        let buffer = lock(&self.0);
        buffer.frames.is_empty() && buffer.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let buffer = lock(&self.0);
        let rest = buffer.rest.as_ref().map_or(SizeHint::with_exact(0), |rest| rest.size_hint());
        let (mut hint, read) = (SizeHint::new(), buffer.data_bytes as u64);
        hint.set_lower(rest.lower().saturating_add(read));
        rest.upper().inspect(|upper| hint.set_upper(upper.saturating_add(read)));
        hint
    }
}

impl<B: Body> Drop for Buffer<B> {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(self.data_bytes + self.frames.len() * FRAME_BYTES, Relaxed);
    }
}

impl<B: Body> fmt::Debug for BufferedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferedBody").finish_non_exhaustive()
    }
}

fn data_bytes<E>(frame: &Result<Frame<Bytes>, E>) -> usize {
    frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len)
}

fn lock<T>(buffer: &Mutex<T>) -> MutexGuard<'_, T> {
    buffer.lock().unwrap_or_else(PoisonError::into_inner)
}
