//! Which trouble belongs to which incident, and the incidents that have ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::open_incident::OpenIncident;
use super::trouble::Trouble;
use crate::engine::ids::RouteId;
use crate::engine::limits::Limits;
use crate::engine::notice::Notice;
use crate::snapshot::{Evidence, Incident};
use crate::types::{NEVER, Nanos, SECOND, Tenant};

const KEPT: usize = 100;
/// Trouble that comes back to a route within this long is the same incident.
const BRIEF_GAP: Nanos = 5 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Incidents {
    /// By number: those under way, and those that may yet go on. A route is in one at most.
    open: BTreeMap<u64, OpenIncident>,
    of_route: BTreeMap<RouteId, u64>,
    ended: VecDeque<Incident>,
    last_number: u64,
}

impl Incidents {
    /// The newest first.
    pub(crate) fn list(&self, limits: &Limits<'_>) -> Vec<Incident> {
        let open = self.open.iter().map(|(number, story)| story.tell(limits, *number));
        let (mut all, mut over) = (Vec::from_iter(open.chain(self.ended.iter().cloned())), 0);
        all.sort_by_key(|incident| std::cmp::Reverse(incident.number));
        all.retain(|incident| {
            over += usize::from(incident.is_over);
            !incident.is_over || over <= KEPT
        });
        all
    }

    pub(crate) fn count_sender(&mut self, route: RouteId, tenant: &Tenant) {
        let story = self.of_route.get(&route).and_then(|number| self.open.get_mut(number));
        if let Some(story) = story.filter(|story| !story.is_over) {
            story.senders.count(tenant, 1);
        }
    }

    /// Tells of the incidents that have ended for good.
    pub(super) fn observe(&mut self, limits: &Limits<'_>, troubles: &[Trouble]) -> Vec<Notice> {
        let news = self.close(limits);
        for trouble in troubles {
            self.assign(limits, trouble);
        }
        let number_of = |trouble: &Trouble| self.of_route.get(trouble.routes.first()?).copied();
        let evidence: BTreeMap<u64, Evidence> = troubles
            .iter()
            .rev()
            .filter_map(|trouble| Some((number_of(trouble)?, trouble.evidence)))
            .collect();
        for (number, story) in &mut self.open {
            story.advance(limits, evidence.get(number).copied());
        }
        news
    }

    /// While any is open it is looked at, whether or not calls come.
    pub(super) fn next_time(&self, now: Nanos) -> Nanos {
        if self.open.is_empty() { NEVER } else { now.saturating_add(SECOND / 2) }
    }

    /// Puts a trouble's routes into the oldest incident that any of them is in, or else a new one.
    fn assign(&mut self, limits: &Limits<'_>, trouble: &Trouble) {
        let mut numbers =
            BTreeSet::from_iter(trouble.routes.iter().filter_map(|id| self.of_route.get(id).copied()));
        let number = numbers.pop_first().unwrap_or(self.last_number + 1);
        self.last_number = self.last_number.max(number);
        let later = Vec::from_iter(numbers.iter().filter_map(|later| self.open.remove(later)));
        if !later.is_empty() {
            self.of_route.values_mut().filter(|own| numbers.contains(own)).for_each(|own| *own = number);
        }
        let story = self.open.entry(number).or_insert_with(|| OpenIncident::begin(limits));
        for later in later {
            story.merge(later);
        }
        story.pool = trouble.pool.clone().or(story.pool.take());
        for id in &trouble.routes {
            story.include(limits, *id);
            self.of_route.insert(*id, number);
        }
    }

    fn close(&mut self, limits: &Limits<'_>) -> Vec<Notice> {
        let mut news = Vec::new();
        self.open.retain(|number, story| {
            let goes_on = !story.is_over || limits.now - story.until < BRIEF_GAP;
            if !goes_on {
                let incident = story.tell(limits, *number);
                news.push(Notice::Ended(Box::new(incident.clone())));
                self.ended.truncate(KEPT - 1);
                self.ended.push_front(incident);
            }
            goes_on
        });
        self.of_route.retain(|_, number| self.open.contains_key(number));
        news
    }
}
