//! A response body that holds its call's slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::exchange::{Exchange, Verdict};
use super::grpc;
use crate::load_report::LoadReport;
use crate::outcome::Outcome;
use crate::runtime::{Permit, run};

pin_project! {
    /// A response body that holds its call's slot until it ends or is dropped.
    #[derive(Debug, Default)]
    pub struct HeldBody<B> {
        #[pin]
        inner: B,
        hold: Option<Box<Hold>>,
    }
}

#[derive(Debug)]
struct Hold {
    permit: Option<Permit>,
    exchange: Exchange,
    /// By `Content-Length`. A server stops polling when it has sent that much.
    bytes_left: Option<u64>,
    /// For a gRPC response's trailers.
    load: Option<Box<LoadReport>>,
}

impl<B: Body> HeldBody<B> {
    pub(super) fn new(inner: B) -> Self {
        Self { inner, hold: None }
    }

    pub(super) fn hold(&mut self, mut permit: Permit, exchange: Exchange, length: Option<u64>) {
        let bytes_left = length.or(self.inner.size_hint().exact()).filter(|_| !exchange.grpc);
        if exchange.head || self.inner.is_end_stream() || bytes_left == Some(0) {
            return;
        }
        if !exchange.settled && !exchange.frees_early {
            permit.set_ending(Outcome::Cancelled.into());
        }
        let load = exchange.grpc.then(|| permit.shared().load_report()).flatten();
        let permit = Some(permit).filter(|_| !exchange.frees_early);
        if permit.is_some() || load.is_some() {
            self.hold = Some(Box::new(Hold { permit, exchange, bytes_left, load }));
        }
    }
}

impl Hold {
    /// The verdict, if the body ends with this frame.
    fn ends_with<D: Buf, E>(&mut self, frame: &Option<Result<Frame<D>, E>>, at_end: bool) -> Option<Verdict> {
        let frame = match frame {
            Some(Ok(frame)) => frame,
            Some(Err(_)) => return Some(Verdict::BROKEN),
            None => return Some(Outcome::Success.into()),
        };
        if let Some(trailers) = frame.trailers_ref() {
            return Some(grpc::judge(trailers).unwrap_or(Outcome::Success.into()));
        }
        let sent = frame.data_ref().map_or(0, |data| data.remaining() as u64);
        self.bytes_left = self.bytes_left.map(|left| left.saturating_sub(sent));
        (at_end || self.bytes_left == Some(0)).then(|| Outcome::Success.into())
    }
}

impl<B: Body> Body for HeldBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let Some(hold) = this.hold else { return this.inner.poll_frame(cx) };
        let mut frame = ready!(run(&mut hold.permit, || this.inner.as_mut().poll_frame(cx)));
        if let Some(verdict) = hold.ends_with(&frame, this.inner.is_end_stream()) {
            if let Some(permit) = hold.permit.as_mut().filter(|_| !hold.exchange.settled) {
                verdict.apply(permit, hold.exchange);
            }
            let trailers = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut());
            trailers
                .zip(hold.load.as_deref())
                .into_iter()
                .for_each(|(fields, load)| grpc::report_load(fields, load));
            *this.hold = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
