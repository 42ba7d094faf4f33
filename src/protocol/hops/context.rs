//! The headers that carry a call's context from one service to the next.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::protocol::exchange::Exchange;
use crate::protocol::{grpc, headers};
use crate::types::{CallContext, Priority, Tenant};

static PRIORITY: HeaderName = HeaderName::from_static("iss-priority");
static TENANT: HeaderName = HeaderName::from_static("iss-tenant");
static TIMEOUT: HeaderName = HeaderName::from_static("iss-timeout-ms");

/// Besides all that is not ASCII. A space at either end would be trimmed, and a comma ends a list's item.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b',');

pub(crate) fn priority(fields: &HeaderMap) -> Option<Priority> {
    fields.get(&PRIORITY).and_then(headers::priority)
}

pub(crate) fn tenant(fields: &HeaderMap) -> Option<Tenant> {
    let name = fields.get(&TENANT).filter(|name| !name.is_empty())?;
    Some(Tenant::new(percent_decode(name.as_bytes()).decode_utf8_lossy()))
}

pub(crate) fn timeout(fields: &HeaderMap) -> Option<Duration> {
    fields.get(&TIMEOUT).and_then(headers::milliseconds)
}

pub(crate) fn remove(fields: &mut HeaderMap) {
    for name in [&PRIORITY, &TENANT, &TIMEOUT] {
        drop(fields.remove(name));
    }
}

pub(crate) fn write(fields: &mut HeaderMap, context: &CallContext, exchange: Exchange) {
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
