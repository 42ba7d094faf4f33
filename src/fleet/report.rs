//! What this replica tells the others of its state and its incidents.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use redis::RedisResult;

use super::store::{A_DAY, Store};
use crate::snapshot::fleet::{IncidentSummary, Replica};
use crate::snapshot::process::Process;
use crate::snapshot::{Evidence, Incident, RouteSnapshot, Snapshot};
use crate::status::State;

pub(super) const MOST_RECORD_BYTES: usize = 4 << 10;
pub(super) const MOST_INCIDENT_BYTES: usize = 160 << 10;
/// Each takes at most 1.2 KB.
pub(super) const MOST_INCIDENTS: usize = 128;
pub(super) const ROUTES_NAMED: usize = 5;
/// A replica that has gone with no incident is listed for this many seconds.
const BRIEFLY: u32 = 60;
/// The list of replicas is ordered by the minute in which each was last seen, so that it holds still while it is read.
pub(super) const MINUTE: u32 = 60;

#[derive(Debug)]
pub(super) struct Report {
    pub(super) id: String,
    process: Process,
    revision: u64,
    written: Vec<IncidentSummary>,
}

impl Report {
    pub(super) fn new(id: u64) -> Self {
        Self { id: format!("{id:016x}"), process: Process::this(), revision: 0, written: Vec::new() }
    }

    /// Has its incidents written again, since the store may have lost them.
    pub(super) fn start_again(&mut self) {
        self.written.clear();
    }

    pub(super) async fn write(
        &mut self,
        store: &mut Store,
        now: u32,
        snapshot: &Snapshot,
        state: State,
    ) -> RedisResult<()> {
        let incidents = Vec::from_iter(snapshot.incidents().iter().take(MOST_INCIDENTS).map(summary));
        let (list, incidents_key) = (store.key("replicas"), store.key(&format!("incidents:{}", self.id)));
        let mut commands = redis::pipe();
        if incidents != self.written {
            self.revision += 1;
            commands.set_ex(incidents_key, serde_json::to_vec(&incidents).unwrap_or_default(), A_DAY.into());
        } else if !incidents.is_empty() {
            commands.expire(incidents_key, A_DAY.into());
        }
        let record = Replica {
            id: self.id.clone(),
            process: self.process.clone(),
            started: unix_time(snapshot.started()),
            seen: now,
            state: serde_json::to_value(state)
                .ok()
                .and_then(|name| Some(name.as_str()?.into()))
                .unwrap_or_default(),
            rate: snapshot.routes().iter().fold(0.0, |rate, route| rate + route.rate()),
            running: snapshot.totals.running as u64,
            waiting: snapshot.waiting() as u64,
            refused: snapshot.rejected_total(),
            shedding: shedding(snapshot),
            revision: self.revision,
            ..Replica::default()
        };
        let (key, kept) =
            (store.key(&format!("replica:{}", self.id)), if incidents.is_empty() { BRIEFLY } else { A_DAY });
        commands.set_ex(key, serde_json::to_vec(&record).unwrap_or_default(), kept.into());
        commands.zadd(&list, &self.id, now / MINUTE).expire(&list, A_DAY.into());
        store.run::<()>(commands.atomic()).await?;
        self.written = incidents;
        Ok(())
    }
}

fn shedding(snapshot: &Snapshot) -> Vec<Arc<str>> {
    let queues = snapshot.bottlenecks().iter().filter(|bottleneck| bottleneck.evidence() == Evidence::Queue);
    let queued: HashSet<_> = queues.flat_map(|queue| queue.routes()).collect();
    let is_shed = |route: &&RouteSnapshot| route.is_refusing && queued.contains(&route.name);
    let mut routes = Vec::from_iter(snapshot.routes().iter().filter(is_shed));
    routes.sort_by(|one, other| other.rate().total_cmp(&one.rate()));
    routes.into_iter().take(ROUTES_NAMED).map(|route| route.name.clone()).collect()
}

/// Without its tenants, whose names may be secrets.
fn summary(incident: &Incident) -> IncidentSummary {
    IncidentSummary {
        start: unix_time(incident.start()),
        seconds: incident.seconds,
        is_over: incident.is_over(),
        sentence: incident.to_string(),
        routes: incident.routes().iter().take(ROUTES_NAMED).map(|route| route.name().into()).collect(),
        refused: incident.refused(),
        capacity: incident.capacity(),
        peak_demand: incident.peak_demand(),
    }
}

fn unix_time(time: SystemTime) -> u32 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs() as u32)
}
