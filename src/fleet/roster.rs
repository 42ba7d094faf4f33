//! What the other replicas have told. A few are read each second, in turn, however many there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use redis::RedisResult;

use super::report::{MINUTE, MOST_INCIDENT_BYTES, MOST_INCIDENTS, MOST_RECORD_BYTES, ROUTES_NAMED};
use super::store::{A_DAY, Store};
use crate::snapshot::fleet::{IncidentSummary, Replica};
use crate::types::{is_control, label};

/// Beyond this many, those that were seen longest ago are dropped.
const MOST_REPLICAS: isize = 1_024;
/// Each round looks at this many ids in the list, and reads up to `READ` of them, passing over those known to have gone.
const LOOKED_AT: isize = 32;
const READ: usize = 8;
const GONE_AFTER_SECS: u32 = 5;
const LONGEST_SENTENCE: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// Each with the last pass over the list that found it there.
    known: BTreeMap<String, (Arc<Replica>, u64)>,
    pass: u64,
    place: isize,
}

impl Roster {
    /// The live ones first, and the oldest first among them.
    pub(super) fn list(&self) -> Vec<Arc<Replica>> {
        let mut all = Vec::from_iter(self.known.values().map(|(replica, _)| replica.clone()));
        all.sort_by_key(|replica| (replica.is_gone, replica.started));
        all
    }

    /// Reads the next few, and gives them.
    pub(super) async fn read_on(&mut self, store: &mut Store, now: u32) -> RedisResult<Vec<Arc<Replica>>> {
        let list = store.key("replicas");
        let page = redis::pipe().zrevrange_withscores(&list, self.place, self.place + LOOKED_AT - 1).clone();
        let (page,): (Vec<(Vec<u8>, f64)>,) = store.run(&page).await?;
        let (end, mut due) = (self.place + page.len() as isize, Vec::new());
        for (id, minute) in &page {
            let id = label(&String::from_utf8_lossy(id)).into_owned();
            // One that was only cut off comes back soon, and after a day a record has expired.
            let is_long_gone = (2.0..f64::from(A_DAY / MINUTE)).contains(&(f64::from(now / MINUTE) - minute));
            match self.known.get_mut(&id) {
                Some((known, pass)) if known.is_gone && is_long_gone => *pass = self.pass,
                _ if due.len() == READ => break,
                _ => due.push(id),
            }
            self.place += 1;
        }
        let mut removals = redis::pipe();
        for id in self.read(store, now, &due).await? {
            self.known.remove(&id);
            removals.zrem(&list, id);
        }
        if self.place == end && (page.len() as isize) < LOOKED_AT || self.place >= MOST_REPLICAS {
            if self.place >= MOST_REPLICAS {
                removals.zremrangebyrank(&list, 0, -MOST_REPLICAS - 1);
            }
            // The list can shift during one pass.
            self.known.retain(|_, (_, pass)| *pass + 1 >= self.pass);
            self.pass += 1;
            self.place = 0;
        }
        if !removals.is_empty() {
            store.run::<()>(&removals).await?;
        }
        Ok(due.iter().filter_map(|id| Some(self.known.get(id)?.0.clone())).collect())
    }

    /// Reads these replicas, and gives those whose records have expired.
    async fn read(&mut self, store: &mut Store, now: u32, ids: &[String]) -> RedisResult<Vec<String>> {
        let keys = Vec::from_iter(ids.iter().map(|id| store.key(&format!("replica:{id}"))));
        let (mut expired, mut changed) = (Vec::new(), Vec::new());
        for (id, json) in ids.iter().cloned().zip(store.read(&keys, MOST_RECORD_BYTES).await?) {
            let Ok(record) = serde_json::from_slice::<Replica>(&json) else {
                expired.push(id);
                continue;
            };
            let is_gone = now.saturating_sub(record.seen) > GONE_AFTER_SECS;
            let mut replica = Replica { id, is_gone, state: label(&record.state).into(), ..record };
            replica.shedding =
                replica.shedding.iter().take(ROUTES_NAMED).map(|route| label(route).into()).collect();
            replica.process.host = label(&replica.process.host).into();
            match self.known.get(&replica.id).map(|(known, _)| known) {
                Some(known) if known.revision == replica.revision => {
                    self.keep(replica, known.incidents.clone())
                }
                _ if replica.revision == 0 => self.keep(replica, Vec::new()),
                _ => changed.push(replica),
            }
        }
        let keys =
            Vec::from_iter(changed.iter().map(|replica| store.key(&format!("incidents:{}", replica.id))));
        for (replica, json) in changed.into_iter().zip(store.read(&keys, MOST_INCIDENT_BYTES).await?) {
            self.keep(replica, serde_json::from_slice(&json).unwrap_or_default());
        }
        Ok(expired)
    }

    fn keep(&mut self, replica: Replica, incidents: Vec<IncidentSummary>) {
        let as_text = |incident: IncidentSummary| IncidentSummary {
            is_over: incident.is_over || replica.is_gone,
            sentence: incident.sentence.chars().filter(|c| !is_control(*c)).take(LONGEST_SENTENCE).collect(),
            routes: incident.routes.iter().take(ROUTES_NAMED).map(|route| label(route).into()).collect(),
            ..incident
        };
        let incidents = incidents.into_iter().take(MOST_INCIDENTS).map(as_text).collect();
        self.known.insert(replica.id.clone(), (Arc::new(Replica { incidents, ..replica }), self.pass));
    }
}
