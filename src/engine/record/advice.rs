//! What an incident found, as lines for the settings file.

use crate::config::Pattern;

/// An incident with more routes names only these.
const MOST_ENTRIES: usize = 100;
/// A cap that is to hold back only a hang leaves room for clumps of this many.
const LEAST_CAP: f64 = 16.0;

pub(super) fn pool<'a>(patterns: impl Iterator<Item = &'a str>, name: &str, in_use: f64) -> String {
    let entries = entries(patterns, &format!("pool = \"{name}\""));
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    // A slot too few costs more than one too many.
    let (key, size) =
        (if is_bare { name.into() } else { format!("\"{name}\"") }, (1.05 * in_use).round().max(1.0));
    if entries.is_empty() { entries } else { format!("{entries}\n[pools.{key}]\nsize = {size}\n") }
}

pub(super) fn cap<'a>(patterns: impl Iterator<Item = &'a str>, calls: f64) -> String {
    entries(patterns, &format!("max_in_flight = {}", (calls + LEAST_CAP).ceil()))
}

/// The narrowest first, so that none hides another. Names have no quote or backslash to escape.
fn entries<'a>(patterns: impl Iterator<Item = &'a str>, terms: &str) -> String {
    let mut patterns = Vec::from_iter(
        patterns.filter_map(|text| Some((text, Pattern::parse(text).ok()?))).take(MOST_ENTRIES),
    );
    patterns.sort_by_key(|(text, _)| {
        (text.ends_with('*'), std::cmp::Reverse(text.matches('/').count()), text.matches('{').count())
    });
    let is_hidden =
        |place: usize, pattern| patterns.iter().take(place).any(|(_, earlier)| earlier.hides(pattern));
    let shown = patterns.iter().enumerate().filter(|(place, (_, pattern))| !is_hidden(*place, pattern));
    Vec::from_iter(shown.map(|(_, (text, _))| format!("[[routes]]\nmatch = \"{text}\"\n{terms}\n")))
        .join("\n")
}
