//! Reading the bodies of waiting HTTP/2 requests. Unread, they would hold their connection's
//! flow-control window and starve the calls that run, and h2 would close it for their many small frames.

use std::collections::VecDeque;
use std::fmt;
use std::panic::RefUnwindSafe;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Version};
use http_body::{Body, Frame, SizeHint};

/// The most that a layer buffers, for all requests together.
const MOST_BYTES: usize = 64 << 20;
/// What a frame counts for besides its data, so that empty ones are bounded too.
const FRAME_BYTES: usize = 128;

/// The bytes that a layer has buffered.
pub(crate) type Budget = Arc<AtomicUsize>;
/// The body of a waiting request, which is being read ahead.
pub(crate) type Upload = Arc<dyn ReadAhead>;

/// Sealed.
pub trait ReadAhead: Send + Sync + RefUnwindSafe {
    /// Reads what has come, and tells whether there was room for it.
    fn read_ahead(&self, cx: &mut Context<'_>) -> bool;
}

/// The body of a request that had to wait, for
/// [`IssLayer::buffer_bodies`](crate::IssLayer::buffer_bodies): first what was read meanwhile, then the rest.
pub struct BufferedBody<B: Body>(Arc<Mutex<Buffer<B>>>);

struct Buffer<B: Body> {
    frames: VecDeque<Result<Frame<Bytes>, B::Error>>,
    /// `None` once it has ended.
    rest: Option<Pin<Box<B>>>,
    data_bytes: usize,
    all_bytes: Budget,
}

/// Puts a buffer in the place of an unfinished HTTP/2 body. `wrap` makes a body of it again.
pub(crate) fn buffer<B>(
    request: &mut Request<B>,
    wrap: impl Fn(BufferedBody<B>) -> B,
    budget: &Budget,
) -> Option<Upload>
where
    B: Body<Data = Bytes, Error: Send> + Default + Send + 'static,
{
    if request.version() != Version::HTTP_2 || request.body().is_end_stream() {
        return None;
    }
    let (rest, all_bytes) = (Some(Box::pin(std::mem::take(request.body_mut()))), budget.clone());
    let buffer = Arc::new(Mutex::new(Buffer { frames: VecDeque::new(), rest, data_bytes: 0, all_bytes }));
    *request.body_mut() = wrap(BufferedBody(buffer.clone()));
    Some(buffer)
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
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(read));
        }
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
