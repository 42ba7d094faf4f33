//! All replicas and their incidents, on the page.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};

use super::incidents::date;
use super::routes::cell;
use super::state::State;
use crate::snapshot::fleet::{FleetView, IncidentSummary, Replica};
use crate::snapshot::sentence::time_of_day;

/// The JSON has the rest.
const INCIDENTS_SHOWN: usize = 200;
const COLUMNS: [&str; 4] = ["Calls a second", "Running", "Waiting", "Refused so far"];

pub(super) fn section(FleetView { store_is_up, replicas }: &FleetView) -> Markup {
    let live = replicas.iter().filter(|replica| !replica.is_gone).count();
    let mut incidents = Vec::from_iter(
        replicas.iter().flat_map(|replica| replica.incidents.iter().map(move |own| (&**replica, own))),
    );
    incidents.sort_by_key(|(_, incident)| (incident.is_over, std::cmp::Reverse(incident.start)));
    let under_way = incidents.iter().filter(|(_, incident)| !incident.is_over).count();
    html! {
        h2 { "All replicas" }
        @if !store_is_up {
            p #store-away .problem.fair {
                "The fleet's store is away, or has only just come back. This replica keeps its last shares, and this list may be out of date."
            }
        }
        details #replicas open {
            summary { (live) " live, and " (replicas.len() - live) " gone" }
            table {
                thead { tr { th scope="col" { "Replica" } @for title in COLUMNS { th scope="col" { (title) } } } }
                tbody { @for replica in replicas { (row(replica)) } }
            }
        }
        details #fleet-incidents {
            summary { "Their incidents: " (under_way) " under way, and " (incidents.len() - under_way) " over" }
            @for (replica, incident) in incidents.into_iter().take(INCIDENTS_SHOWN) { (line(replica, incident)) }
        }
    }
}

fn time(unix_time: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(unix_time.into())
}

fn name(replica: &Replica) -> Markup {
    html! { code { bdi { (replica.process.host) } ", process " (replica.process.pid) } }
}

fn row(replica: &Replica) -> Markup {
    let when = |unix_time| format!("{} {} UTC", date(time(unix_time)), time_of_day(time(unix_time)));
    let figures = [replica.rate, replica.running as f64, replica.waiting as f64]
        .map(|value| (!replica.is_gone).then_some(value));
    let state = serde_json::from_value::<State>(replica.state.as_str().into()).ok();
    html! {
        tr id={ "replica " (replica.id) } {
            th scope="row" {
                (name(replica))
                p.note {
                    "Started " (when(replica.started)) ". "
                    @if replica.is_gone { "Gone since " (when(replica.seen)) "." } @else { (state.map_or(&*replica.state, |state| state.headline())) "." }
                }
            }
            @for (title, value) in COLUMNS.into_iter().zip(figures.into_iter().chain([Some(replica.refused as f64)])) { (cell(title, value, "")) }
        }
    }
}

fn line(replica: &Replica, incident: &IncidentSummary) -> Markup {
    html! {
        p.problem.(if incident.is_over { "past" } else { "fair" }) {
            (name(replica)) @if replica.is_gone { " (gone)" } ", " (date(time(incident.start))) ": " bdi { (incident.sentence) }
        }
    }
}
