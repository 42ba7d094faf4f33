//! What to change after an incident. Lines for the settings file are given only where they are sure to be
//! right beside the settings in force, and otherwise a sentence.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::config::{MOST_ENTRIES, MOST_POOLS, PROBES, Pattern, Pool};
use crate::engine::limits::Limits;
use crate::snapshot::Incident;

/// An incident with more routes gets no lines.
const MOST_ADVISED: usize = 100;
/// Only this many incidents are given advice, the newest ones.
const MOST_INCIDENTS: usize = 8;
/// A slot too few costs more than one too many.
const MARGIN: f64 = 1.05;

/// What a queue has shown.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    /// Each route's name, in order, with what an entry for it would match.
    pub(super) routes: Vec<(Arc<str>, Option<String>)>,
    /// The slots that they used, if that is known well.
    pub(super) slots: Option<f64>,
    /// The pool with no size that they were in, and one with a size whose calls were delayed along with theirs.
    pub(super) pool: Option<Arc<str>>,
    pub(super) delayed_pool: Option<Arc<str>>,
}

/// Advises on incidents from the newest back, so that all its lines can be appended together.
#[derive(Default)]
pub(super) struct Adviser {
    incidents: usize,
    routes: BTreeSet<Arc<str>>,
    entries: Vec<Pattern>,
    pools: BTreeSet<String>,
}

impl Adviser {
    pub(super) fn advise(&mut self, limits: &Limits<'_>, finding: &Finding, incident: &mut Incident) {
        let names = || finding.routes.iter().map(|(name, _)| name);
        if self.incidents >= MOST_INCIDENTS || names().any(|name| self.routes.contains(name)) {
            return;
        }
        self.incidents += 1;
        self.routes.extend(names().cloned());
        let mut present = limits.routes.iter().filter(|(id, _)| finding.has(limits.routes.name(*id)));
        let is_in_use =
            |pool: &&Arc<str>| limits.config.routes.iter().any(|entry| entry.pool.as_deref() == Some(pool));
        let has_size =
            |pool: &Pool| pool.size.is_some() || limits.config.fleet_sizes.contains_key(&*pool.name);
        if present.any(|(_, route)| route.pool().is_some_and(has_size)) {
            return;
        } else if let Some(pool) = finding.delayed_pool.as_ref().filter(is_in_use) {
            let advice =
                format!("The pool \"{pool}\" was delayed too. If these routes use it, put them into it.");
            incident.advice = advice.into();
            return;
        }
        let Some(size) = finding.slots.map(|slots| (MARGIN * slots).round().max(1.0)) else { return };
        if let Some(pool) = finding.pool.as_ref().filter(is_in_use) {
            incident.advice =
                format!("Give the pool \"{pool}\" all these routes, and its size: about {size}.").into();
            return;
        }
        incident.advice =
            format!("Put these routes into one pool, and give it its size: about {size}.").into();
        if let Some(lines) = self.lines(limits, finding, incident.number, size) {
            incident.settings = lines.into();
        }
    }

    fn lines(&mut self, limits: &Limits<'_>, finding: &Finding, number: u64, size: f64) -> Option<String> {
        let entries = finding.entries()?;
        let stated = &limits.config.routes;
        let mut pools = BTreeSet::from_iter(stated.iter().filter_map(|entry| entry.pool.as_ref()));
        pools.extend(&self.pools);
        let earlier = stated.iter().filter_map(|entry| Pattern::parse(&entry.pattern).ok());
        let mut earlier = earlier.chain(self.entries.iter().cloned());
        if limits.config.layout.is_closed
            || stated.len() + self.entries.len() + entries.len() > MOST_ENTRIES
            || pools.len() >= MOST_POOLS
            || earlier.any(|earlier| entries.iter().any(|(_, own)| own.overlaps(&earlier)))
            || finding.captures_another(limits, &entries)
        {
            return None;
        }
        let pool = (number..).map(|number| format!("pool-{number}")).find(|name| !pools.contains(name))?;
        // A pattern that parses has no space or control character, and a route's name no quote or backslash.
        let tables =
            entries.iter().map(|(text, _)| format!("\n[[routes]]\nmatch = \"{text}\"\npool = \"{pool}\"\n"));
        let lines = format!("{}\n[pools.{pool}]\nsize = {size}\n", String::from_iter(tables));
        self.entries.extend(entries.into_iter().map(|(_, pattern)| pattern));
        self.pools.insert(pool);
        Some(lines)
    }
}

impl Finding {
    fn has(&self, route: &str) -> bool {
        self.routes.binary_search_by(|(name, _)| (**name).cmp(route)).is_ok()
    }

    /// A pattern for each route, the narrowest first so that none hides another. `None` if one has no path.
    fn entries(&self) -> Option<Vec<(&str, Pattern)>> {
        if self.routes.len() > MOST_ADVISED {
            return None;
        }
        let mut texts = Option::<Vec<_>>::from_iter(self.routes.iter().map(|(_, text)| text.as_deref()))?;
        texts.sort_by_key(|text| {
            (text.ends_with('*'), std::cmp::Reverse(text.matches('/').count()), text.matches('{').count())
        });
        let mut entries = Vec::<(&str, Pattern)>::new();
        for text in texts {
            let pattern = Pattern::parse(text).ok()?;
            if !entries.iter().any(|(_, earlier)| earlier.hides(&pattern)) {
                entries.push((text, pattern));
            }
        }
        Some(entries)
    }

    /// Whether the entries would match calls of a probe, or of a route that is not among its own.
    fn captures_another(&self, limits: &Limits<'_>, entries: &[(&str, Pattern)]) -> bool {
        let others = limits
            .routes
            .iter()
            .filter(|(id, route)| route.successes() > 0 && !self.has(limits.routes.name(*id)));
        let others = others.filter_map(|(id, _)| limits.routes.pattern(id));
        // A HEAD goes to the handler of the same GET.
        let is_twin = |text: &String| {
            entries.iter().any(|(own, _)| text.replacen("HEAD ", "GET ", 1) == *own && text != own)
        };
        let probes = PROBES.iter().map(|path| format!("GET {path}"));
        let mut others =
            others.filter(|text| !is_twin(text)).chain(probes).filter_map(|text| Pattern::parse(&text).ok());
        // A router gives the narrower of two patterns its calls.
        others.any(|other| {
            entries.iter().any(|(_, own)| own.hides(&other) || own.overlaps(&other) && !other.hides(own))
        })
    }
}
