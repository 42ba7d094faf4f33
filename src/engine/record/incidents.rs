//! Which trouble belongs to which incident, and the incidents that have ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::advice::{Adviser, Finding};
use super::open_incident::OpenIncident;
use super::trouble::Trouble;
use crate::engine::ids::RouteId;
use crate::engine::limits::Limits;
use crate::engine::notice::Observation;
use crate::snapshot::{Evidence, Incident};
use crate::types::{NEVER, Nanos, SECOND, Tenant};

const KEPT: usize = 100;
/// Trouble that comes back to a route within this long is the same incident.
const BRIEF_GAP: Nanos = 5 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Incidents {
    /// The incidents that are under way or may yet go on, by number. A route is in one at most.
    open: BTreeMap<u64, OpenIncident>,
    of_route: BTreeMap<RouteId, u64>,
    ended: VecDeque<(Incident, Option<Finding>)>,
    last_number: u64,
}

impl Incidents {
    /// All incidents, the newest first.
    pub(crate) fn list(&self, limits: &Limits<'_>) -> Vec<Incident> {
        let found = Vec::from_iter(self.open.values().map(OpenIncident::finding));
        let open = self.open.iter().map(|(number, incident)| incident.tell(limits, *number)).zip(&found);
        let mut all =
            Vec::from_iter(open.chain(self.ended.iter().map(|(incident, found)| (incident.clone(), found))));
        all.sort_by_key(|(incident, _)| std::cmp::Reverse(incident.number));
        let (mut listed, mut over, mut adviser) = (Vec::new(), 0, Adviser::default());
        for (mut incident, finding) in all {
            // The settings may have changed since it ended, so its advice is not kept.
            if let Some(finding) = finding {
                adviser.advise(limits, finding, &mut incident);
            }
            over += usize::from(incident.is_over);
            if !incident.is_over || over <= KEPT {
                listed.push(incident);
            }
        }
        listed
    }

    pub(crate) fn count_sender(&mut self, route: RouteId, tenant: &Tenant) {
        let incident = self.of_route.get(&route).and_then(|number| self.open.get_mut(number));
        if let Some(incident) = incident.filter(|incident| !incident.is_over) {
            incident.senders.count(tenant, 1);
        }
    }

    /// Tells of the incidents that have ended for good.
    pub(super) fn observe(&mut self, limits: &Limits<'_>, troubles: &[Trouble]) -> Vec<Observation> {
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
        for (number, incident) in &mut self.open {
            incident.advance(limits, evidence.get(number).copied());
        }
        news
    }

    /// When the open incidents are next looked at, whether or not calls come.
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
            for own in self.of_route.values_mut().filter(|own| numbers.contains(own)) {
                *own = number;
            }
        }
        let incident = self.open.entry(number).or_insert_with(|| OpenIncident::begin(limits));
        for later in later {
            incident.merge(later);
        }
        incident.include(limits, trouble);
        for id in &trouble.routes {
            self.of_route.insert(*id, number);
        }
    }

    fn close(&mut self, limits: &Limits<'_>) -> Vec<Observation> {
        let mut news = Vec::new();
        self.open.retain(|number, incident| {
            let goes_on = !incident.is_over || limits.now - incident.until < BRIEF_GAP;
            if !goes_on {
                let told = incident.tell(limits, *number);
                news.push(Observation::Ended(Box::new(told.clone())));
                self.ended.truncate(KEPT - 1);
                self.ended.push_front((told, incident.finding()));
            }
            goes_on
        });
        self.of_route.retain(|_, number| self.open.contains_key(number));
        news
    }
}
