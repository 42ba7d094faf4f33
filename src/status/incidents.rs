//! An incident on the page.

use std::time::SystemTime;

use maud::{Markup, html};

use super::routes::{cell, heading};
use crate::snapshot::sentence::{figure, span};
use crate::snapshot::{Incident, IncidentKind};

/// The JSON has the rest.
const ROUTES_SHOWN: usize = 100;
const COLUMNS: [&str; 5] = ["Calls a second before", "At the peak", "Answered", "Delayed", "Refused"];

/// How long ago it ended.
pub(super) fn ago(incident: &Incident, now: SystemTime) -> String {
    span(now.duration_since(incident.start()).unwrap_or_default().as_secs_f64() - incident.seconds)
}

pub(super) fn card(incident: &Incident, now: SystemTime, is_open: bool) -> Markup {
    let kind = match incident.kind() {
        IncidentKind::DemandRose => "Demand rose",
        IncidentKind::CapacityFell => "Capacity fell",
        IncidentKind::StoppedAnswering => "A route stopped answering",
    };
    let is_serious = incident.refused() > 0 && !incident.is_shadow();
    let tone = if incident.is_over() {
        "past"
    } else if is_serious {
        "bad"
    } else {
        "fair"
    };
    let routes = incident.routes();
    html! {
        article.incident.(tone) id={ "incident-" (incident.number) } {
            @if incident.is_over() {
                h3 { (kind) ", until " (ago(incident, now)) " ago" }
            } @else {
                h2 { (kind) ", and it is still under way" }
            }
            p.sentence { (incident) }
            @if let Some(pool) = incident.pool() { p { "Its routes share the pool " code { bdi { (pool) } } "." } }
            @if !incident.tenants().is_empty() {
                p {
                    "Tenants that sent the most:"
                    @for tenant in incident.tenants() { " " code { bdi { (tenant.name()) } } " " (figure(tenant.calls() as f64)) }
                }
            }
            details open[is_open] {
                summary { "Capacity " (figure(incident.capacity())) " calls a second, peak demand " (figure(incident.peak_demand())) }
                p { (incident.evidence()) @if incident.is_shadow() { " These counts are what would have happened." } }
                table {
                    (heading(&COLUMNS))
                    tbody {
                        @for route in routes.iter().take(ROUTES_SHOWN) {
                            @let counts = [route.answered(), route.delayed(), route.refused()].map(|calls| Some(calls as f64));
                            @let figures = [route.demand_before(), Some(route.peak_demand())].into_iter().chain(counts);
                            tr {
                                th scope="row" { code { bdi { (route.name()) } } }
                                @for (title, value) in COLUMNS.into_iter().zip(figures) { (cell(title, value, "")) }
                            }
                        }
                    }
                }
                @if routes.len() > ROUTES_SHOWN { p { "And " (routes.len() - ROUTES_SHOWN) " more routes." } }
            }
            @if !incident.settings().is_empty() {
                details.advice {
                    summary { "State this in the settings" }
                    p.note { "Paste it at the end of the file, in place of any entries that these routes have." }
                    pre { (incident.settings()) }
                }
            }
        }
    }
}
