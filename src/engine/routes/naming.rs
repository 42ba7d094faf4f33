//! From what a request says to the key and the name of its route.

use std::fmt::Write;

use foldhash::HashSet;

use super::segments::first_segment;
use crate::engine::hash::chain;
use crate::types::label;

/// Deeper segments do not tell routes apart.
const MOST_SEGMENTS: usize = 8;
/// Beyond this many, all that was learned about parameters is forgotten.
const MOST_PARAMETERS: usize = 4_096;

/// What a request says about its route.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Address<'a> {
    pub(crate) source: Source,
    /// The host that a client calls. Empty on a server, where the peer chooses it.
    pub(crate) host: &'a str,
    /// The HTTP method. Empty where it tells nothing.
    pub(crate) method: &'a str,
    pub(crate) text: &'a str,
    /// Whether `text` also names the call's group.
    pub(crate) is_group: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Source {
    /// A classifier's group, a router's pattern, or nothing at all.
    #[default]
    Named,
    /// A gRPC method, as the client sent it.
    Method,
    /// A path as the client sent it, with its parameters still in it.
    Path,
}

/// One segment of a route's path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    /// The hash of the path before it, and of the path up to its end.
    pub(super) before: u64,
    pub(super) through: u64,
    /// The hash of its own text, unless it is a parameter.
    pub(super) word: Option<u64>,
}

/// The places in paths that have been seen to hold a parameter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Parameters {
    after: HashSet<u64>,
    /// Words at such a place that are routes of their own all the same.
    kept: HashSet<u64>,
}

impl Parameters {
    pub(super) fn add(&mut self, after: u64, kept: impl Iterator<Item = u64>) {
        if self.after.len() + self.kept.len() >= MOST_PARAMETERS {
            *self = Self::default();
        }
        self.after.insert(after);
        self.kept.extend(kept);
    }

    /// The first word of a path that is taken for a value, as the hashes before it and through it.
    pub(super) fn first_value(&self, address: &Address<'_>) -> Option<(u64, u64)> {
        let (mut segments, mut first) = (address.text.split('/').filter(|text| !text.is_empty()), None);
        address.walk(self, |before, _, word| {
            let value =
                segments.next().map(str::as_bytes).filter(|text| word.is_none() && first_segment(text).1);
            first = first.or(value.map(|value| (before, chain(before, value))));
        });
        first
    }

    pub(super) fn is_empty(&self) -> bool {
        self.after.is_empty()
    }

    fn includes(&self, before: u64, word: &[u8]) -> bool {
        self.after.contains(&before) && !is_probe(word) && !self.kept.contains(&chain(before, word))
    }
}

impl Address<'_> {
    /// The key of the request's route. It is never zero.
    #[inline]
    pub(crate) fn key(&self, parameters: &Parameters) -> u64 {
        let path = match self.source {
            Source::Path => self.path_key(parameters),
            _ => chain(self.host_key() ^ (1 + u64::from(self.is_group)), self.text.as_bytes()),
        };
        // The methods that have a name differ in their first two letters.
        let method = self.method.as_bytes().first_chunk().map_or(0, |letters| u16::from_le_bytes(*letters));
        (path ^ u64::from(method) << 32).max(1)
    }

    #[inline(never)] // Amid a whole call its loop would run out of registers.
    fn path_key(&self, parameters: &Parameters) -> u64 {
        self.walk(parameters, |_, _, _| ())
    }

    #[inline]
    pub(super) fn host_key(&self) -> u64 {
        if self.host.is_empty() { 0 } else { chain(0, self.host.as_bytes()) }
    }

    /// The route's name, with none of a client's text that is not a word, and the segments of its path.
    pub(super) fn describe(&self, parameters: &Parameters) -> (String, Vec<Segment>) {
        let (mut name, mut segments) = (String::new(), Vec::new());
        // A router's pattern stands alone for the usual method.
        if !self.method.is_empty() && (self.source == Source::Path || self.method != "GET") {
            let _ = write!(name, "{} ", self.method);
        }
        name.push_str(self.host);
        if self.source != Source::Named {
            self.walk(parameters, |before, through, word| {
                segments.push(Segment { before, through, word: word.map(|word| chain(0, word)) });
                let _ = write!(name, "/{}", String::from_utf8_lossy(word.unwrap_or(b"{}")));
            });
            if segments.is_empty() {
                name.push('/');
            }
            // A service may have any number of methods, and none is a parameter.
            if self.source == Source::Method {
                segments.clear();
            }
        } else {
            if !self.host.is_empty() && !self.text.starts_with('/') {
                name.push(' ');
            }
            name.push_str(self.text);
        }
        (label(if name.is_empty() { "all" } else { &name }).into_owned(), segments)
    }

    /// Hashes the path, and shows `visit` each segment: the hashes around it, and its word if it is one.
    #[inline]
    fn walk(&self, parameters: &Parameters, mut visit: impl FnMut(u64, u64, Option<&[u8]>)) -> u64 {
        let (mut before, mut rest) = (self.host_key(), self.text.as_bytes());
        for _ in 0..MOST_SEGMENTS {
            while let [b'/', tail @ ..] = rest {
                rest = tail;
            }
            let (segment, is_word) = first_segment(rest);
            if segment.is_empty() {
                break;
            }
            let is_parameter = !is_word || !parameters.is_empty() && parameters.includes(before, segment);
            let word = (!is_parameter).then_some(segment);
            let through = word.map_or(before.rotate_left(1) ^ 1, |word| chain(before, word));
            visit(before, through, word);
            before = through;
            rest = rest.get(segment.len()..).unwrap_or_default();
        }
        before
    }
}

/// A route's name as the pattern of an entry.
pub(super) fn pattern(name: &str, source: Source) -> Option<String> {
    let (before, path) = name.split_at(name.find('/')?);
    let method = match before.split_once(' ') {
        Some((method, _host)) => method,
        None if source == Source::Method => "",
        None => "GET",
    };
    let segments = path.split('/').map(|segment| match segment {
        _ if segment.starts_with("{*") => "*",
        _ if segment.contains('{')
            && (segment == "{}" || !segment.starts_with('{') || !segment.ends_with('}')) =>
        {
            "{id}"
        }
        _ => segment,
    });
    let segments = Vec::from_iter(segments);
    let rest = if source == Source::Path && segments.len() > MOST_SEGMENTS { "/*" } else { "" };
    Some(format!("{method} {}{rest}", segments.join("/")).trim_start().into())
}

/// Probes are too rare to stand out among a parameter's values, and must never share their route.
fn is_probe(word: &[u8]) -> bool {
    matches!(
        word,
        b"health"
            | b"healthz"
            | b"healthcheck"
            | b"live"
            | b"livez"
            | b"ready"
            | b"readyz"
            | b"ping"
            | b"status"
            | b"metrics"
    )
}
