//! The headers that carry a call's context from one service to the next.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::exchange::Exchange;
use super::{grpc, headers};
use crate::class::{Priority, Tenant};
use crate::context::CallContext;

static PRIORITY: HeaderName = HeaderName::from_static("iss-priority");
static TENANT: HeaderName = HeaderName::from_static("iss-tenant");
static TIMEOUT: HeaderName = HeaderName::from_static("iss-timeout-ms");

/// Besides all that is not ASCII. A space at either end would be trimmed, and a comma ends a list's item.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b',');

pub(super) fn priority(fields: &HeaderMap) -> Option<Priority> {
    fields.get(&PRIORITY).and_then(headers::priority)
}

pub(super) fn tenant(fields: &HeaderMap) -> Option<Tenant> {
    let name = fields.get(&TENANT).filter(|name| !name.is_empty())?;
    Some(Tenant::new(percent_decode(name.as_bytes()).decode_utf8_lossy()))
}

pub(super) fn timeout(fields: &HeaderMap) -> Option<Duration> {
    fields.get(&TIMEOUT).and_then(headers::milliseconds)
}

pub(super) fn remove(fields: &mut HeaderMap) {
    [&PRIORITY, &TENANT, &TIMEOUT].into_iter().for_each(|name| drop(fields.remove(name)));
}

pub(super) fn write(fields: &mut HeaderMap, context: &CallContext, exchange: Exchange) {
    drop(fields.try_insert(&PRIORITY, HeaderValue::from_static(context.priority.as_str())));
    if let Some(tenant) = context.tenant.as_ref().filter(|_| exchange.sends_tenant) {
        headers::set(fields, &TENANT, utf8_percent_encode(tenant.as_str(), ESCAPED).to_string());
    }
    match context.deadline.map(|deadline| deadline.time_left()) {
        Some(left) if exchange.grpc => grpc::set_timeout(fields, left),
        Some(left) => headers::set(fields, &TIMEOUT, left.as_millis().to_string()),
        None => {}
    }
}

/// Whether `authority` is one of `hosts`. A host with no port has any, and an authority its scheme's.
pub(super) fn is_among(authority: &str, is_secure: bool, hosts: &[String]) -> bool {
    let (host, port) = split_port(authority);
    let port = port.unwrap_or(if is_secure { "443" } else { "80" });
    let matches = |(name, only): (&str, Option<&str>)| {
        name.eq_ignore_ascii_case(host) && only.is_none_or(|only| only == port)
    };
    !host.is_empty() && hosts.iter().map(|named| split_port(named)).any(matches)
}

fn split_port(authority: &str) -> (&str, Option<&str>) {
    let parts = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
    parts.map_or((authority, None), |(host, port)| (host, Some(port)))
}
