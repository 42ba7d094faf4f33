//! The routes' entries, ready to be matched against each request.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use http::Method;

use super::IssConfig;
use super::pattern::Pattern;
use crate::words::{Nanos, Priority, nanos};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pool {
    pub(crate) name: Arc<str>,
    pub(crate) size: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Rule {
    /// The same for one pattern in any settings.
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
    /// Whether its routes' calls are counted together. All else that it says is about single calls.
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
    pub(crate) fn new(config: &IssConfig) -> Self {
        let mut this = Self { caps_tenants: config.tenant_max_in_flight.is_some(), ..Self::default() };
        for entry in &config.routes {
            let Ok(pattern) = Pattern::parse(&entry.pattern) else { continue };
            let end = pattern.segments.iter().fold(&mut this.root, |node, segment| match segment {
                Some(word) => node.words.entry(word.as_bytes().into()).or_default(),
                None => node.any.get_or_insert_default(),
            });
            if pattern.has_rest { &mut end.rests } else { &mut end.ends }.push(this.rules.len());
            let pool = |name: &String| Pool {
                name: name.as_str().into(),
                size: config.pools.get(name).copied().flatten(),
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

    /// The first rule that matches. As in a route's name, empty segments do not count.
    #[inline]
    pub(crate) fn find(&self, method: &Method, path: &str) -> Option<&Rule> {
        self.rules.get(self.first(&self.root, method, path.as_bytes())).map(|rule| &**rule)
    }

    fn first<'a>(&'a self, mut node: &'a Node, method: &Method, mut path: &[u8]) -> usize {
        let takes = |index: &usize| self.rules.get(*index).is_some_and(|rule| rule.pattern.takes(method));
        let among = |indices: &[usize]| indices.iter().copied().find(takes).unwrap_or(usize::MAX);
        let mut first = usize::MAX;
        loop {
            first = first.min(among(&node.rests));
            while let [b'/', rest @ ..] = path {
                path = rest;
            }
            if path.is_empty() {
                return first.min(among(&node.ends));
            }
            let segment;
            (segment, path) = path.split_at(path.iter().position(|byte| *byte == b'/').unwrap_or(path.len()));
            node = match (node.words.get(segment), node.any.as_deref()) {
                (Some(word), Some(any)) => {
                    first = first.min(self.first(any, method, path));
                    word
                }
                (Some(only), None) | (None, Some(only)) => only,
                (None, None) => return first,
            };
        }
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
            let book = Rulebook::new(&IssConfig { routes: routes.collect(), ..IssConfig::default() });
            let request =
                Pattern::parse(&draw(&["GET ", "HEAD ", "POST "], &["/a", "/b", "//c"], &["/"])).unwrap();
            let scanned = book.rules.iter().find(|rule| rule.pattern.hides(&request)).map(|rule| rule.key);
            assert_eq!(
                book.find(request.method.as_ref().unwrap(), &request.path).map(|rule| rule.key),
                scanned
            );
            matched += usize::from(scanned.is_some());
        }
        assert!((500..1_800).contains(&matched), "{matched}");
    }
}
