//! What a layer's methods have asked it to read from requests, and to write into them.

use http::HeaderName;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) priority: Option<HeaderName>,
    pub(crate) tenant: Option<HeaderName>,
    pub(crate) deadline: Option<HeaderName>,
    pub(crate) routes: bool,
    pub(crate) limits_health_checks: bool,
}

impl Options {
    /// Those of a layer that has set none.
    #[inline]
    pub(crate) fn or_default(options: Option<&Self>) -> &Self {
        static NONE: Options = Options {
            priority: None,
            tenant: None,
            deadline: None,
            routes: false,
            limits_health_checks: false,
        };
        options.unwrap_or(&NONE)
    }
}
