//! What a layer's methods have asked it to read from requests, and to write into them and their answers.

use std::fmt;
use std::sync::Arc;

use http::{HeaderName, Response};

use crate::types::Rejection;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) priority: Option<HeaderName>,
    pub(crate) tenant: Option<HeaderName>,
    pub(crate) deadline: Option<HeaderName>,
    pub(crate) routes: bool,
    pub(crate) limits_health_checks: bool,
    pub(crate) gives_call_info: bool,
    pub(crate) times_wait: bool,
    pub(crate) holds_streams: bool,
    pub(crate) reports_in_trailers: bool,
    pub(crate) propagates: bool,
    /// The only hosts that a client tells a call's context, if it has been given any.
    pub(crate) hosts: Option<Vec<String>>,
    pub(crate) trusts_callers: bool,
    pub(crate) refusal: Option<RefusalBuilder>,
}

impl Options {
    /// These options, or the defaults for a layer that has set none.
    #[inline]
    pub(crate) fn or_default(options: Option<&Self>) -> &Self {
        static NONE: Options = Options {
            priority: None,
            tenant: None,
            deadline: None,
            routes: false,
            limits_health_checks: false,
            gives_call_info: false,
            times_wait: false,
            holds_streams: false,
            reports_in_trailers: false,
            propagates: false,
            hosts: None,
            trusts_callers: false,
            refusal: None,
        };
        options.unwrap_or(&NONE)
    }

    #[inline]
    pub(crate) fn trusts_any_header(&self) -> bool {
        self.trusts_callers || self.priority.is_some() || self.tenant.is_some() || self.deadline.is_some()
    }

    /// Whether `authority` is one of the hosts, if any are named. A host with no port has any, and an
    /// authority its scheme's.
    pub(crate) fn names(&self, authority: &str, is_secure: bool) -> Option<bool> {
        let (hosts, (host, port)) = (self.hosts.as_ref()?, split_port(authority));
        let port = port.unwrap_or(if is_secure { "443" } else { "80" });
        let matches = |(name, only): (&str, Option<&str>)| {
            name.eq_ignore_ascii_case(host) && only.is_none_or(|only| only == port)
        };
        Some(!host.is_empty() && hosts.iter().map(|named| split_port(named)).any(matches))
    }
}

#[derive(Clone)]
pub(crate) struct RefusalBuilder(pub(crate) Arc<BuildRefusal>);

type BuildRefusal = dyn Fn(&Rejection) -> Response<String> + Send + Sync;

// It is only ever called, so a panic leaves nothing of ours half done.
impl std::panic::RefUnwindSafe for RefusalBuilder {}
impl std::panic::UnwindSafe for RefusalBuilder {}

impl fmt::Debug for RefusalBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RefusalBuilder")
    }
}

fn split_port(authority: &str) -> (&str, Option<&str>) {
    let parts = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
    parts.map_or((authority, None), |(host, port)| (host, Some(port)))
}
