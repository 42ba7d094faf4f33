//! What a route's entry matches: a method, and a path with `{name}` and a final `*`.

use http::Method;

/// An orchestrator restarts a process that fails these, and a refusal of them frees nothing.
pub(crate) const PROBES: [&str; 6] = ["/health", "/healthz", "/livez", "/ready", "/readyz", "/metrics"];
const MOST_BYTES: usize = 256;
const MOST_SEGMENTS: usize = 32;
const METHODS: [Method; 9] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
    Method::OPTIONS,
    Method::CONNECT,
    Method::TRACE,
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern {
    pub(super) method: Option<Method>,
    /// `None` stands for any one segment.
    pub(super) segments: Vec<Option<Box<str>>>,
    /// Whether any number of segments may follow.
    pub(super) has_rest: bool,
    pub(crate) path: Box<str>,
}

impl Pattern {
    /// The error says what a pattern must be.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() > MOST_BYTES || text.matches('/').count() > MOST_SEGMENTS {
            return Err("at most 256 bytes and 32 segments");
        }
        let (method, path) = match *Vec::from_iter(text.split_whitespace()) {
            [path] if path.starts_with('/') => (None, path),
            [method, path] if path.starts_with('/') => {
                let known = METHODS.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(method));
                (Some(known.ok_or("a path, with one standard HTTP method before it or none")?), path)
            }
            _ => return Err("a path that begins with `/` and has no space, as in \"GET /users/{id}\""),
        };
        let mut texts = Vec::from_iter(path.split('/').filter(|text| !text.is_empty()));
        let has_rest = texts.pop_if(|last| *last == "*").is_some();
        Ok(Self {
            method,
            segments: texts.into_iter().map(segment).collect::<Result<_, _>>()?,
            has_rest,
            path: path.into(),
        })
    }

    /// Routers send a HEAD to the handler of GET.
    #[inline]
    pub(super) fn takes(&self, method: &Method) -> bool {
        self.method.as_ref().is_none_or(|own| own == method || own == Method::GET && method == Method::HEAD)
    }

    /// Whether this pattern matches every request that `other` does.
    pub(crate) fn hides(&self, other: &Self) -> bool {
        let (own, others) = (self.segments.len(), other.segments.len());
        other.method.as_ref().map_or(self.method.is_none(), |method| self.takes(method))
            && if self.has_rest { own <= others } else { own == others && !other.has_rest }
            && self.segments.iter().zip(&other.segments).all(|(own, other)| own.is_none() || own == other)
    }

    /// Whether some request matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let takes = |own: &Self, other: &Self| other.method.as_ref().is_none_or(|method| own.takes(method));
        let reaches = |own: &Self, other: &Self| own.has_rest || own.segments.len() >= other.segments.len();
        let mut pairs = self.segments.iter().zip(&other.segments);
        (takes(self, other) || takes(other, self))
            && reaches(self, other)
            && reaches(other, self)
            && pairs.all(|(own, other)| own.is_none() || other.is_none() || own == other)
    }

    /// Whether a router would take this path for it: with the same slashes, and nothing decoded.
    pub(super) fn is_spelled_by(&self, path: &str) -> bool {
        let mut segments = path.split('/');
        let mut own = self.path.split('/').take_while(|own| *own != "*");
        own.all(|own| segments.next().is_some_and(|text| text == own || own.starts_with('{')))
            && (self.has_rest || segments.next().is_none())
    }

    /// Whether a route of this name has all its words, and so is not wider than it.
    pub(crate) fn covers(&self, route: &str) -> bool {
        self.segments.iter().flatten().all(|word| route.split('/').any(|segment| segment == &**word))
    }
}

fn segment(text: &str) -> Result<Option<Box<str>>, &'static str> {
    let name = text.strip_prefix('{').and_then(|text| text.strip_suffix('}'));
    if text.contains('*') {
        Err("a pattern whose only `*` is its whole last segment")
    } else if name.unwrap_or(text).contains(['{', '}']) || text.starts_with(':') {
        Err("a pattern in which each parameter is a whole segment, written `{name}`")
    } else if text.contains(['?', '#']) {
        Err("a path with no query or fragment")
    } else if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        Err("a path as it is sent, with all but plain ASCII percent-encoded")
    } else {
        Ok(name.is_none().then(|| text.into()))
    }
}
