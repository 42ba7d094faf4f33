//! A duration as people write it.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer};

use super::ConfigError;

const EXPECTED: &str = "a duration with its unit, such as \"250ms\" or \"1.5s\"";

/// The text, which is read once its key is known, so that an error can name that.
#[derive(serde::Serialize)]
#[serde(transparent)]
pub(super) struct Span(String);

impl Span {
    pub(super) fn read(&self, key: &'static str) -> Result<Duration, ConfigError> {
        let wrong = |accepts: &str| ConfigError::new(key, accepts, &self.0);
        // Term by term, since humantime can panic on a sum that is too large.
        self.terms().try_fold(Duration::ZERO, |sum, term| {
            if term.trim_end().ends_with('M') {
                return Err(wrong("a duration in \"m\" for minutes, or else in \"months\""));
            }
            let term = humantime::parse_duration(term).map_err(|_| wrong(EXPECTED))?;
            sum.checked_add(term).ok_or_else(|| wrong("shorter than 584 billion years"))
        })
    }

    /// Each number with its unit.
    fn terms(&self) -> impl Iterator<Item = &str> {
        let mut rest = Some(self.0.as_str());
        std::iter::from_fn(move || {
            let text = rest.take()?;
            let unit = text.find(char::is_alphabetic).unwrap_or(text.len());
            let next = text.get(unit..)?.find(|c: char| c.is_ascii_digit());
            let (term, after) = text.split_at_checked(next.map_or(text.len(), |next| unit + next))?;
            rest = next.map(|_| after);
            Some(term)
        })
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(humantime::format_duration(duration).to_string())
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(SpanVisitor)
    }
}

struct SpanVisitor;

impl de::Visitor<'_> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        Ok(Span(text.into()))
    }
}
