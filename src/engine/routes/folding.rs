//! Telling a parameter from a word, by the values that have succeeded at one place in a path.

use std::collections::BTreeMap;

use super::naming::Segment;

/// A place with this many values holds names or keys.
const MANY_VALUES: usize = 48;
/// This many values with the same word after them are customers, regions or the like.
const VALUES_WITH_ONE_SEQUEL: usize = 24;
/// A value is busy in its own right with this multiple of the median value's successes, and at least twice as many.
const BUSY: u64 = 4;
const MOST_KEPT: usize = 64;
/// A folded value becomes a word again with a lead of this many calls, which takes a ninth of its route's.
const CANDIDATES: usize = 8;
const LEAD: u32 = 32;

#[derive(Default)]
struct Value {
    successes: u64,
    sequels: Vec<u64>,
}

/// Judges the place at which `paths` all begin, given each with its successes. If it holds a
/// parameter, returns the values that stay words.
pub(super) fn judge<'a>(paths: impl Iterator<Item = (&'a [Segment], u64)>) -> Option<Vec<u64>> {
    let (mut values, mut sequels) = (BTreeMap::<u64, Value>::new(), BTreeMap::<u64, usize>::new());
    for (path, successes) in paths {
        let Some(first) = path.first().filter(|first| first.word.is_some()) else { continue };
        let value = values.entry(first.through).or_default();
        value.successes += successes;
        if let Some(sequel) =
            path.get(1).and_then(|next| next.word).filter(|next| !value.sequels.contains(next))
        {
            value.sequels.push(sequel);
            *sequels.entry(sequel).or_default() += 1;
        }
    }
    let share_a_sequel = sequels.values().any(|values| *values >= VALUES_WITH_ONE_SEQUEL);
    if !share_a_sequel && values.len() < MANY_VALUES {
        return None;
    }
    let mut successes = Vec::from_iter(values.values().map(|value| value.successes));
    let median = *successes.select_nth_unstable(values.len() / 2).1;
    let stays = |value: &Value| {
        value.successes >= BUSY * median.max(2) && (!share_a_sequel || value.sequels.is_empty())
    };
    let mut kept = Vec::from_iter(values.iter().filter(|(_, value)| stays(value)));
    kept.sort_by_key(|(_, value)| std::cmp::Reverse(value.successes));
    Some(kept.into_iter().take(MOST_KEPT).map(|(through, _)| *through).collect())
}

/// Finds the values that are a large part of a folded route's calls (Misra and Gries's summary).
#[derive(Debug, Default)]
pub(super) struct Frequent([(u64, u32); CANDIDATES]);

impl Frequent {
    /// Counts a value, and tells whether it has turned out to be busy.
    pub(super) fn count(&mut self, value: u64) -> bool {
        let known = self.0.iter().position(|(other, _)| *other == value);
        let place = known.or_else(|| self.0.iter().position(|(_, lead)| *lead == 0));
        let Some((candidate, lead)) = place.and_then(|place| self.0.get_mut(place)) else {
            for (_, lead) in &mut self.0 {
                *lead -= 1;
            }
            return false;
        };
        *candidate = value;
        *lead = (*lead + 1) % LEAD;
        *lead == 0
    }
}
