//! The routes' entries, ready to be matched against each request.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use http::Method;
use percent_encoding::percent_decode_str;

use super::IssConfig;
use super::pattern::Pattern;
use crate::types::{Nanos, Priority, nanos};

/// An index beyond every rule.
const NO_RULE: usize = usize::MAX;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pool {
    /// A hash of the pool's name, which outlives a reload.
    pub(crate) key: u64,
    pub(crate) name: Arc<str>,
    pub(crate) size: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Rule {
    /// A hash of the entry's pattern, which outlives a reload.
    pub(crate) key: u64,
    pub(crate) pattern: Pattern,
    pub(crate) priority: Option<Priority>,
    pub(crate) max_wait: Option<Nanos>,
    pub(crate) cost: Option<u32>,
    pub(crate) exempt: bool,
    pub(crate) max_in_flight: Option<usize>,
    pub(crate) pool: Option<Pool>,
}

impl Rule {
    /// Whether the rule's routes have their calls counted together. All else in a rule is about single calls.
    #[inline]
    pub(crate) fn binds_routes(&self) -> bool {
        self.max_in_flight.is_some() || self.pool.is_some()
    }
}

/// The patterns as a tree of segments. A router's matcher would take the closest match, and not the first.
#[derive(Debug, Default)]
struct Node {
    words: HashMap<Box<[u8]>, Node>,
    any: Option<Box<Node>>,
    /// The rules that end here, and those that take any rest.
    ends: Vec<usize>,
    rests: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Rulebook {
    rules: Vec<Arc<Rule>>,
    root: Node,
    pub(crate) caps_tenants: bool,
}

impl Rulebook {
    /// The rules of a configuration. Each pool in `sizes` has at most so many slots, whatever the settings say.
    pub(crate) fn new(config: &IssConfig, sizes: &BTreeMap<String, usize>) -> Self {
        let mut this = Self { caps_tenants: config.tenant_cap().is_some(), ..Self::default() };
        for entry in &config.routes {
            let Ok(pattern) = Pattern::parse(&entry.pattern) else { continue };
            let end = pattern.segments.iter().fold(&mut this.root, |node, segment| match segment {
                Some(word) => node.words.entry(percent_decode_str(word).collect()).or_default(),
                None => node.any.get_or_insert_default(),
            });
            if pattern.has_rest { &mut end.rests } else { &mut end.ends }.push(this.rules.len());
            let pool = |name: &String| Pool {
                key: FixedState::default().hash_one(name),
                name: name.as_str().into(),
                size: config.pools.get(name).into_iter().flatten().chain(sizes.get(name)).min().copied(),
            };
            this.rules.push(Arc::new(Rule {
                key: FixedState::default().hash_one(&entry.pattern),
                pattern,
                priority: entry.priority,
                max_wait: entry.max_wait.map(nanos),
                cost: entry.cost,
                exempt: entry.exempt,
                max_in_flight: entry.max_in_flight,
                pool: entry.pool.as_ref().map(pool),
            }));
        }
        this
    }

    pub(crate) fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// The first rule that matches a path, or the `original` one that a router has stripped it from.
    #[inline]
    pub(crate) fn find(&self, method: &Method, path: &str, original: Option<&str>) -> Option<&Rule> {
        let of_original = original.map_or(NO_RULE, |original| self.first(method, original));
        self.rules.get(self.first(method, path).min(of_original)).map(|rule| &**rule)
    }

    /// A limit matches every spelling that a router or a handler could take for its path. An exemption
    /// matches only its own.
    fn first(&self, method: &Method, path: &str) -> usize {
        let takes =
            |rule: &Rule| rule.pattern.takes(method) && (!rule.exempt || rule.pattern.is_spelled_by(path));
        let bytes = path.as_bytes();
        if !bytes.windows(2).any(|pair| matches!(pair, [b'/', b'/' | b'.'] | [_, b'%'])) {
            let segments = bytes.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty());
            return self.walk(&self.root, segments, &takes);
        }
        // A router splits first, and lets a parameter be empty. A handler of any rest splits what has been decoded.
        let segments = Vec::from_iter(
            path.split_terminator('/').skip(1).map(|text| Cow::from(percent_decode_str(text))),
        );
        let as_routed = self.walk(&self.root, segments.iter(), &takes);
        let parts = segments.iter().flat_map(|segment| segment.split(|byte| *byte == b'/'));
        let as_cleaned = self.walk(&self.root, parts.filter(|part| !matches!(part, [] | [b'.'])), &takes);
        let binds = |index: usize| self.rules.get(index).is_some_and(|rule| rule.binds_routes());
        let is_whole = |index: usize| self.rules.get(index).is_some_and(|rule| !rule.pattern.has_rest);
        match (binds(as_routed), binds(as_cleaned)) {
            (true, true) if is_whole(as_routed) => as_routed,
            (true, false) => as_routed,
            (false, true) if !is_whole(as_routed) => as_cleaned,
            _ => as_routed.min(as_cleaned),
        }
    }

    fn walk(
        &self,
        node: &Node,
        mut segments: impl Iterator<Item: AsRef<[u8]>> + Clone,
        takes: &impl Fn(&Rule) -> bool,
    ) -> usize {
        let among = |indices: &[usize]| {
            indices.iter().copied().find(|index| self.rules.get(*index).is_some_and(|rule| takes(rule)))
        };
        let deeper = match segments.next() {
            None => among(&node.ends),
            Some(segment) => {
                let next = node.words.get(segment.as_ref()).into_iter().chain(node.any.as_deref());
                next.map(|node| self.walk(node, segments.clone(), takes)).min()
            }
        };
        among(&node.rests).unwrap_or(NO_RULE).min(deeper.unwrap_or(NO_RULE))
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;
    use crate::config::RouteEntry;

    #[test]
    fn the_tree_finds_what_a_scan_of_the_list_does() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut draw = |methods: &[&str], segments: &[&str], ends: &[&str]| {
            let path =
                String::from_iter((0..rng.random_range(0..4)).map(|_| *segments.choose(&mut rng).unwrap()));
            [*methods.choose(&mut rng).unwrap(), &path, ends.choose(&mut rng).unwrap()].concat()
        };
        let mut matched = 0;
        for _ in 0..2_000 {
            let routes = (0..6).map(|_| {
                RouteEntry::new(draw(&["", "GET ", "post "], &["/a", "/b", "/{x}"], &["/", "/", "/*"]))
            });
            let book = Rulebook::new(
                &IssConfig { routes: routes.collect(), ..IssConfig::default() },
                &BTreeMap::new(),
            );
            let request =
                Pattern::parse(&draw(&["GET ", "HEAD ", "POST "], &["/a", "/b", "//c"], &["/"])).unwrap();
            // A router may take the gap in a doubled slash for a parameter.
            let method = request.method.as_ref().unwrap();
            let as_routed =
                Pattern::parse(&format!("{method} {}", request.path.replace("//c", "/gap/c"))).unwrap();
            let matches = |rule: &&Arc<Rule>| rule.pattern.hides(&request) || rule.pattern.hides(&as_routed);
            let scanned = book.rules.iter().find(matches).map(|rule| rule.key);
            assert_eq!(book.find(method, &request.path, None).map(|rule| rule.key), scanned);
            matched += usize::from(scanned.is_some());
        }
        assert!((500..1_800).contains(&matched), "{matched}");
    }
}
