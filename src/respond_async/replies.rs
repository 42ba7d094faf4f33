//! The answers that the layer gives itself. No text in them comes from a client.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, LOCATION, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use super::limits::Limits;

/// 128 random bits.
pub(super) type Id = u128;

pub(super) type Reply = Response<Bytes>;

/// Clients are asked to poll at least this often, since an estimate can be too long and a drain waits only a while.
const LONGEST_POLL_SECS: u64 = 10;

pub(super) fn accepted(id: Id, place: Option<(usize, Option<Duration>)>, limits: &Limits) -> Reply {
    let mut reply = progress(id, place, limits);
    reply.headers_mut().insert("preference-applied", HeaderValue::from_static("respond-async"));
    reply
}

pub(super) fn progress(id: Id, place: Option<(usize, Option<Duration>)>, limits: &Limits) -> Reply {
    let or_null = |number: Option<u128>| number.map_or("null".into(), |number| number.to_string());
    let state = if place.is_some() { "waiting" } else { "running" };
    let wait = place.and_then(|(_, wait)| wait);
    let position = or_null(place.map(|(position, _)| position as u128));
    let wait_ms = or_null(wait.map(|wait| wait.as_millis()));
    let body = format!(r#"{{"state":"{state}","position":{position},"estimated_wait_ms":{wait_ms}}}"#);
    let mut reply = json(StatusCode::ACCEPTED, body);
    let poll_after = wait.map_or(1, |wait| wait.as_secs().clamp(1, LONGEST_POLL_SECS));
    reply.headers_mut().insert(RETRY_AFTER, poll_after.into());
    if let Ok(location) = HeaderValue::try_from(format!("{}{id:032x}", limits.prefix)) {
        reply.headers_mut().insert(LOCATION, location);
    }
    reply
}

pub(super) fn deleted() -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = StatusCode::NO_CONTENT;
    reply
}

pub(super) fn not_found() -> Reply {
    error(StatusCode::NOT_FOUND, "no such job: it has expired, was deleted, or never existed")
}

pub(super) fn wrong_method() -> Reply {
    let mut reply = error(StatusCode::METHOD_NOT_ALLOWED, "a job takes GET, HEAD and DELETE");
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD, DELETE"));
    reply
}

/// `cause` needs no escaping.
pub(super) fn error(status: StatusCode, cause: &str) -> Reply {
    json(status, format!(r#"{{"error":"{cause}"}}"#))
}

fn json(status: StatusCode, body: String) -> Reply {
    let mut reply = Reply::new((body + "\n").into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply
}
