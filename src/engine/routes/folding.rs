//! Telling a parameter from a word, by the values that have succeeded at one place in a path.

use std::collections::BTreeMap;

use super::naming::Segment;

/// This many values that were each seen once, and are most of all values, are names or keys.
const FRESH_VALUES: usize = 48;
/// This many values with the same word after them are customers, regions or the like.
const VALUES_WITH_ONE_SEQUEL: usize = 24;
/// More words than any one place in an API has.
const MOST_WORDS: usize = 128;
/// A value with this many successes is likely to be a word among the parameters.
const RECURRING: u64 = 4;
const MOST_KEPT: usize = 64;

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
    let fresh = values.values().filter(|value| value.successes == 1).count();
    let share_a_sequel = sequels.values().any(|values| *values >= VALUES_WITH_ONE_SEQUEL);
    if !share_a_sequel && values.len() <= MOST_WORDS && (fresh < FRESH_VALUES || 4 * fresh < 3 * values.len())
    {
        return None;
    }
    let stays = |value: &Value| value.successes >= RECURRING && (!share_a_sequel || value.sequels.is_empty());
    let mut kept = Vec::from_iter(values.iter().filter(|(_, value)| stays(value)));
    kept.sort_by_key(|(_, value)| std::cmp::Reverse(value.successes));
    Some(kept.into_iter().take(MOST_KEPT).map(|(through, _)| *through).collect())
}
