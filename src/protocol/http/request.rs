//! Reading an HTTP request, a gRPC one too, and bringing it up to date as it goes on.

use std::borrow::Cow;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::uri::Scheme;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request};

use crate::engine::{Address, Source};
use crate::protocol::exchange::Departure;
use crate::protocol::facts::Facts;
use crate::protocol::hops::context;
use crate::protocol::options::Options;
use crate::protocol::{grpc, headers};
use crate::types::CallInfo;

/// The parts of a request that are read, whichever crate's it is.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub(crate) method: &'a Method,
    /// Empty on a server, where the peer chooses it.
    pub(crate) authority: &'a str,
    pub(crate) path: &'a str,
    pub(crate) fields: &'a HeaderMap,
    pub(crate) content_type: Option<&'a HeaderValue>,
}

#[inline(always)]
pub(crate) fn read<'a, B, E>(request: &'a Request<B>, options: &Options, facts: &mut Facts<'a>) {
    let (uri, extensions) = (request.uri(), request.extensions());
    let content_type = content_type(request.headers());
    facts.exchange.outgoing |=
        is_tonic_channel::<E>() || content_type.is_some() && has_tonic_mark(extensions);
    let authority =
        uri.authority().filter(|_| facts.exchange.outgoing).map_or("", |authority| authority.as_str());
    if facts.exchange.outgoing {
        facts.is_secure = uri.scheme() == Some(&Scheme::HTTPS);
        facts.has_one_destination = authority.is_empty() || is_tonic_channel::<E>();
    }
    read_head(
        Head {
            method: request.method(),
            authority,
            path: uri.path(),
            fields: request.headers(),
            content_type,
        },
        options,
        facts,
    );
    if !extensions.is_empty() {
        read_extensions(facts, extensions, options);
    }
}

#[inline(always)]
pub(crate) fn read_head<'a>(head: Head<'a>, options: &Options, facts: &mut Facts<'a>) {
    let Head { method, authority, path, fields, content_type } = head;
    // A password must not reach a route's name.
    let host = if authority.is_empty() { "" } else { authority.rsplit('@').next().unwrap_or_default() };
    facts.address =
        Address { source: Source::Path, host, method: method_name(method), text: path, is_group: false };
    facts.target = Some((method, path));
    facts.exchange.head = method == Method::HEAD;
    facts.exchange.get = method == Method::GET;
    if let Some(content_type) = content_type {
        read_content_type(facts, content_type, head, options);
    }
    if options.trusts_any_header() {
        read_trusted(facts, fields, options);
    }
}

#[inline(always)]
pub(crate) fn content_type(fields: &HeaderMap) -> Option<&HeaderValue> {
    // Hashing the name costs more than comparing it with a request's few others.
    if fields.keys().any(|name| name == CONTENT_TYPE) { fields.get(CONTENT_TYPE) } else { None }
}

#[inline(always)]
fn read_content_type(facts: &mut Facts<'_>, content_type: &HeaderValue, head: Head<'_>, options: &Options) {
    let grpc = grpc::is_grpc(content_type);
    facts.exchange.grpc = grpc;
    facts.exchange.any_grpc = grpc || grpc::is_web(content_type);
    if grpc && grpc::is_method(head.path) {
        facts.address =
            Address { source: Source::Method, method: "", is_group: options.routes, ..facts.address };
        facts.exempt =
            head.method == Method::POST && !options.limits_health_checks && grpc::is_health_check(head.path);
    }
    if grpc && let Some(timeout) = head.fields.get(&grpc::TIMEOUT).and_then(grpc::timeout) {
        facts.set_timeout(timeout);
    }
}

/// Reads the headers that the layer has been told to trust.
fn read_trusted(facts: &mut Facts<'_>, fields: &HeaderMap, options: &Options) {
    let named = |name: &Option<HeaderName>| fields.get(name.as_ref()?);
    let trusted = options.trusts_callers.then_some(fields);
    facts.sent_priority =
        named(&options.priority).and_then(headers::priority).or_else(|| context::priority(trusted?));
    facts.tenant = named(&options.tenant)
        .and_then(headers::tenant)
        .or_else(|| context::tenant(trusted?))
        .map(Cow::Owned);
    let timeouts =
        [named(&options.deadline).and_then(headers::milliseconds), trusted.and_then(context::timeout)];
    for timeout in timeouts.into_iter().flatten() {
        facts.set_timeout(timeout);
    }
}

#[inline]
#[cfg_attr(not(feature = "axum-0_8"), allow(unused_variables))]
fn read_extensions<'a>(facts: &mut Facts<'a>, extensions: &'a Extensions, options: &Options) {
    facts.extensions = Some(extensions);
    if let Some(tenant) = extensions.get() {
        facts.tenant = Some(Cow::Borrowed(tenant));
    }
    // tonic routes a whole service by one such pattern.
    #[cfg(feature = "axum-0_8")]
    if let Some(text) = extensions.get().map(axum::extract::MatchedPath::as_str)
        && !(facts.address.source == Source::Method && text.ends_with("/{*rest}"))
    {
        facts.address = Address { source: Source::Named, text, is_group: options.routes, ..facts.address };
    }
}

/// A client can invent methods, so those outside the standard share a name.
#[inline]
fn method_name(method: &Method) -> &'static str {
    match *method {
        Method::GET => "GET",
        Method::POST => "POST",
        Method::PUT => "PUT",
        Method::DELETE => "DELETE",
        Method::PATCH => "PATCH",
        Method::HEAD => "HEAD",
        Method::OPTIONS => "OPTIONS",
        _ => "OTHER",
    }
}

/// Whether a generated tonic client has made the request. No peer can send that mark.
#[inline(always)]
#[cfg_attr(not(feature = "tonic-0_14"), allow(unused_variables))]
fn has_tonic_mark(extensions: &Extensions) -> bool {
    #[cfg(feature = "tonic-0_14")]
    return extensions.get::<tonic::GrpcMethod<'static>>().is_some();
    #[cfg(not(feature = "tonic-0_14"))]
    false
}

/// Whether the inner service is a tonic `Channel`. That goes by the name of its error, so that it needs no feature.
#[inline(always)]
fn is_tonic_channel<E>() -> bool {
    std::any::type_name::<E>().starts_with("tonic::transport::")
}

pub(crate) fn prepare<B>(request: &mut Request<B>, departure: &Departure<'_>) {
    prepare_fields(request.headers_mut(), departure);
    if let Some(context) = departure.context.filter(|_| departure.options.gives_call_info) {
        let Departure { waited: wait, is_overloaded, .. } = *departure;
        // A layer further out may have made the call wait too.
        let earlier = request.extensions().get::<CallInfo>();
        let wait = wait + earlier.map_or(Duration::ZERO, CallInfo::wait);
        let is_overloaded = is_overloaded || earlier.is_some_and(CallInfo::is_overloaded);
        request.extensions_mut().insert(CallInfo { context: context.clone(), wait, is_overloaded });
    }
}

pub(crate) fn prepare_fields(fields: &mut HeaderMap, departure: &Departure<'_>) {
    let Departure { options, exchange, waited, context, .. } = *departure;
    if exchange.outgoing && !waited.is_zero() {
        shorten_timeouts(fields, options.deadline.as_ref(), waited);
    }
    // A handler that forwards its request must not pass on what nobody has vouched for.
    if options.propagates && (exchange.outgoing || !options.trusts_callers) {
        context::remove(fields);
    }
    if let Some(context) = context.filter(|_| exchange.sends_context) {
        context::write(fields, context, exchange);
    }
}

/// Takes the time that a client has spent off the timeouts that it sends.
pub(crate) fn shorten_timeouts(fields: &mut HeaderMap, named: Option<&HeaderName>, spent: Duration) {
    if let Some(timeout) = fields.get(&grpc::TIMEOUT).and_then(grpc::timeout) {
        grpc::set_timeout(fields, timeout.saturating_sub(spent));
    }
    if let Some(name) = named
        && let Some(timeout) = fields.get(name).and_then(headers::milliseconds)
    {
        headers::set(fields, name, timeout.saturating_sub(spent).as_millis().to_string());
    }
}
