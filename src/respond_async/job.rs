//! From a request to a job, and from the job to a stored result.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::header::{CACHE_CONTROL, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Body;
use tower_service::Service;

use super::replies;
use super::store::{Claim, Reply, Store, header_bytes};
use crate::class::Priority;
use crate::jobs;
use crate::protocol::{Exchange, refusal};
use crate::runtime::Shared;

/// How long a client has to send its body.
const UPLOAD_TIME: Duration = Duration::from_secs(60);
/// How often a finished job looks for room to store its result.
const ROOM_CHECK: Duration = Duration::from_secs(1);

enum Unbuffered {
    TooLarge,
    NoRoom,
    Broken,
}

pub(super) fn no_room(shared: &Shared) -> Reply {
    refusal(jobs::refuse(shared), Exchange::default())
}

/// Buffers the request and queues its job.
pub(super) async fn accept<S, ReqBody, ResBody>(
    service: S,
    request: Request<ReqBody>,
    priority: Priority,
    mut claim: Claim,
    (shared, store): (Arc<Shared>, Arc<Store>),
) -> Reply
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>, Future: Send> + Send + 'static,
    ReqBody: Body + From<Bytes> + Send + 'static,
    ResBody: Body + Send + 'static,
{
    let (id, limits, (head, body)) = (claim.id, claim.limits.clone(), request.into_parts());
    if !claim.grow(header_bytes(&head.headers)) {
        return no_room(&shared);
    }
    let upload = buffer(body, limits.request_bytes, |bytes| claim.grow(bytes));
    let request = match tokio::time::timeout(UPLOAD_TIME, upload).await {
        Ok(Ok(body)) => Request::from_parts(head, ReqBody::from(body)),
        Ok(Err(Unbuffered::NoRoom)) => return no_room(&shared),
        Ok(Err(Unbuffered::TooLarge)) => {
            let cause = format!("a deferred request's body is at most {} bytes", limits.request_bytes);
            return replies::error(StatusCode::PAYLOAD_TOO_LARGE, &cause);
        }
        Ok(Err(Unbuffered::Broken)) => {
            return replies::error(StatusCode::BAD_REQUEST, "the body could not be read");
        }
        Err(_) => return replies::error(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"),
    };
    claim.accepted = true;
    let tenant = claim.tenant.clone();
    let job = async move {
        let reply = answer(service, request, claim.limits.response_bytes).await;
        while !claim.store(&reply) {
            tokio::time::sleep(ROOM_CHECK).await;
        }
    };
    match jobs::submit(shared, priority, job) {
        Ok(ticket) => {
            let reply = replies::accepted(id, ticket.place(), &limits);
            store.issue(id, ticket);
            reply
        }
        Err(rejection) => {
            store.delete(id, tenant.as_ref());
            refusal(rejection, Exchange::default())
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
    head.headers.remove(TRANSFER_ENCODING);
    // The result belongs to one client, whatever the route says about caching its own URL.
    drop(head.headers.try_insert(CACHE_CONTROL, HeaderValue::from_static("no-store")));
    match buffer(body, max_bytes, |_| true).await {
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
    body: B,
    max_bytes: usize,
    mut reserve: impl FnMut(usize) -> bool,
) -> Result<Bytes, Unbuffered> {
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(Unbuffered::TooLarge);
    }
    let (mut body, mut buffered) = (pin!(body), Vec::new());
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
