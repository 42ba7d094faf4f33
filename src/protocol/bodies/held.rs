//! A response body that holds its call's slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::protocol::exchange::{Exchange, HeadVerdict, Verdict};
use crate::protocol::grpc;
use crate::protocol::hops::attempts;
use crate::runtime::{Permit, run};
use crate::snapshot::LoadReport;
use crate::types::Outcome;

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
    is_settled: bool,
    /// By `Content-Length`. A server stops polling when it has sent that much.
    bytes_left: Option<u64>,
    /// For a gRPC response's trailers.
    load: Option<Box<LoadReport>>,
}

impl<B: Body> HeldBody<B> {
    pub(crate) fn new(inner: B) -> Self {
        Self { inner, hold: None }
    }

    pub(crate) fn inner_mut(&mut self) -> &mut B {
        &mut self.inner
    }

    pub(crate) fn hold(&mut self, mut permit: Permit, head: HeadVerdict, length: Option<u64>) {
        let HeadVerdict { ending, is_settled, exchange } = head;
        let bytes_left = length.or(self.inner.size_hint().exact()).filter(|_| !exchange.grpc);
        let is_over = exchange.head || self.inner.is_end_stream() || bytes_left == Some(0);
        let load = (exchange.grpc && !is_over).then(|| exchange.load_report(permit.shared())).flatten();
        // An answer of overload may carry a hint, which must not wait for the body.
        let holds = !is_over && exchange.holds_stream && ending.is_plain();
        match holds {
            true => permit.set_outcome(if is_settled { ending.outcome } else { Outcome::Cancelled }),
            false => permit.end(ending),
        }
        let permit = holds.then_some(permit);
        if permit.is_some() || load.is_some() {
            self.hold = Some(Box::new(Hold { permit, exchange, is_settled, bytes_left, load }));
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
        let mut frame = ready!(match this.hold {
            Some(hold) => run(&mut hold.permit, || this.inner.as_mut().poll_frame(cx)),
            None => this.inner.as_mut().poll_frame(cx),
        });
        let Some(hold) = this.hold else { return Poll::Ready(frame) };
        if let Some(verdict) = hold.ends_with(&frame, this.inner.is_end_stream()) {
            if let Some(permit) = hold.permit.as_mut().filter(|_| !hold.is_settled) {
                permit.end(verdict.ending(hold.exchange));
            }
            let trailers = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut());
            if let Some(trailers) = trailers {
                if let Some(load) = hold.load.as_deref() {
                    grpc::report_load(trailers, load);
                }
                // A call that has a body has run.
                attempts::unmark_refused(trailers);
            }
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
