//! From a request to a job, and from the job to a stored result.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::header::{CACHE_CONTROL, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Body;
use tower_service::Service;

use super::replies::{self, Id, Reply};
use super::store::{Claim, Store, header_bytes};
use crate::handle::ticket;
use crate::jobs::JobOptions;
use crate::protocol::hops::attempts::unmark_refused;
use crate::protocol::http::refusal;
use crate::protocol::{Discard, Exchange};
use crate::runtime::scope::Side;
use crate::runtime::{Shared, carry};
use crate::types::{Deadline, Tenant};

/// How long a client has to send its body.
const UPLOAD_TIME: Duration = Duration::from_secs(60);

enum Unbuffered {
    TooLarge,
    NoRoom,
    Broken,
}

pub(super) fn no_room(shared: &Shared) -> Reply {
    refusal(ticket::refuse(shared), Exchange::default())
}

/// Gives a reply to a request whose body has not been read to its end.
pub(super) fn turn_down<B: Body + Send + 'static>(
    head: &Parts,
    body: Pin<Box<B>>,
    reply: Reply,
) -> impl Future<Output = Reply> + use<B> {
    let unread = Discard::begin(head.version, &head.headers, body);
    async move {
        if let Some(unread) = unread {
            unread.await;
        }
        reply
    }
}

/// Buffers the request and queues its job. The answer is its result, if that comes within `wait`.
pub(super) async fn accept<S, ReqBody, ResBody>(
    service: S,
    request: Request<ReqBody>,
    (terms, wait): (JobOptions, Duration),
    mut claim: Claim,
    store: Arc<Store>,
) -> Reply
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>, Future: Send> + Send + 'static,
    ReqBody: Body + From<Bytes> + Send + 'static,
    ResBody: Body + Send + 'static,
{
    let (id, limits, (head, body)) = (claim.id, claim.limits.clone(), request.into_parts());
    let (shared, answer_by, mut body) = (store.shared(), Deadline::after(wait), Box::pin(body));
    if !claim.grow(head.uri.to_string().len() + header_bytes(&head.headers)) {
        return turn_down(&head, body, no_room(shared)).await;
    }
    let upload = buffer(body.as_mut(), limits.request_bytes, |bytes| claim.grow(bytes));
    let request = match tokio::time::timeout(UPLOAD_TIME, upload).await {
        Ok(Ok(body)) => Request::from_parts(head, ReqBody::from(body)),
        Ok(Err(Unbuffered::NoRoom)) => return turn_down(&head, body, no_room(shared)).await,
        Ok(Err(Unbuffered::TooLarge)) => {
            let cause = format!("a deferred request's body is at most {} bytes", limits.request_bytes);
            return turn_down(&head, body, replies::error(StatusCode::PAYLOAD_TOO_LARGE, &cause)).await;
        }
        Ok(Err(Unbuffered::Broken)) => {
            return replies::error(StatusCode::BAD_REQUEST, "the body could not be read");
        }
        Err(_) => return replies::error(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"),
    };
    claim.accepted = true;
    let mut unannounced = Unannounced { store: &store, id, tenant: claim.tenant.clone(), is_told: false };
    let job = async move {
        let reply = answer(service, request, claim.limits.response_bytes).await;
        claim.finish(reply);
    };
    let ticket = match ticket::submit(shared.clone(), terms, Some(Side::Server), carry(job)) {
        Ok(ticket) => ticket,
        Err(rejection) => return refusal(rejection, Exchange::default()),
    };
    store.issue(id, ticket);
    let result = poll_fn(|cx| store.poll_result(id, cx));
    if !wait.is_zero()
        && let Ok(reply) = tokio::time::timeout_at(answer_by.0, result).await
    {
        return reply;
    }
    unannounced.is_told = true;
    replies::accepted(id, store.place(id), &limits)
}

/// Deletes a job whose client is never told its URL.
struct Unannounced<'a> {
    store: &'a Store,
    id: Id,
    tenant: Option<Tenant>,
    is_told: bool,
}

impl Drop for Unannounced<'_> {
    fn drop(&mut self) {
        if !self.is_told {
            self.store.delete(self.id, self.tenant.as_ref());
        }
    }
}

async fn answer<S, Req, ResBody>(mut service: S, request: Req, max_bytes: usize) -> Reply
where
    S: Service<Req, Response = Response<ResBody>>,
    ResBody: Body,
{
    let failed = || replies::error(StatusCode::INTERNAL_SERVER_ERROR, "the service failed");
    if poll_fn(|cx| service.poll_ready(cx)).await.is_err() {
        return failed();
    }
    let Some(response) = service.call(request).await.ok() else { return failed() };
    let (mut head, body) = response.into_parts();
    head.extensions.clear();
    unmark_refused(&mut head.headers);
    head.headers.remove(TRANSFER_ENCODING);
    // The result belongs to one client, whatever the route says about caching its own URL.
    drop(head.headers.try_insert(CACHE_CONTROL, HeaderValue::from_static("no-store")));
    match buffer(pin!(body), max_bytes, |_| true).await {
        Ok(body) => Reply::from_parts(head, body),
        Err(Unbuffered::Broken) => failed(),
        Err(Unbuffered::TooLarge | Unbuffered::NoRoom) => {
            let cause =
                format!("the job ran, but its result is above the {max_bytes} bytes that can be stored");
            replies::error(StatusCode::INSUFFICIENT_STORAGE, &cause)
        }
    }
}

/// Reads a body whole. `reserve` is asked for room as each piece arrives.
async fn buffer<B: Body>(
    mut body: Pin<&mut B>,
    max_bytes: usize,
    mut reserve: impl FnMut(usize) -> bool,
) -> Result<Bytes, Unbuffered> {
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(Unbuffered::TooLarge);
    }
    let mut buffered = Vec::new();
    loop {
        let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await else { break };
        let Ok(data) = frame.map_err(|_| Unbuffered::Broken)?.into_data() else { continue };
        if data.remaining() > max_bytes - buffered.len() {
            return Err(Unbuffered::TooLarge);
        } else if !reserve(data.remaining()) {
            return Err(Unbuffered::NoRoom);
        }
        buffered.put(data);
    }
    Ok(buffered.into_boxed_slice().into())
}
