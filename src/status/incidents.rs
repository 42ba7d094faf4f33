//! An incident on the page.

use std::time::SystemTime;

use maud::{Markup, html};

use super::routes::{cell, heading};
use crate::snapshot::sentence::{figure, span};
use crate::snapshot::{Evidence, Incident, IncidentKind};

/// The JSON has the rest.
const ROUTES_SHOWN: usize = 100;
const COLUMNS: [&str; 7] =
    ["Calls a second before", "At the peak", "Answered", "Failed", "Unanswered", "Delayed", "Refused"];

/// How long ago it ended.
pub(super) fn ago(incident: &Incident, now: SystemTime) -> String {
    span(now.duration_since(incident.start()).unwrap_or_default().as_secs_f64() - incident.seconds)
}

/// In UTC, as in `2026-03-14`.
pub(super) fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().chars().take_while(|c| *c != 'T').collect()
}

pub(super) fn card(incident: &Incident, now: SystemTime, is_open: bool) -> Markup {
    let first = incident.routes().first();
    let has_risen =
        first.is_some_and(|first| first.demand_before().is_some_and(|before| before < first.peak_demand()));
    let kind = match incident.kind() {
        IncidentKind::DemandRose if has_risen => "Demand rose",
        IncidentKind::DemandRose => "Demand was over capacity",
        IncidentKind::CapacityFell => "Capacity fell",
        IncidentKind::StoppedAnswering => "A route stopped answering",
        IncidentKind::Failing => "A route failed",
        IncidentKind::LimitFell => "A limit fell",
        IncidentKind::NearLimit if incident.evidence() == Evidence::Memory => "Memory ran short",
        IncidentKind::NearLimit => "A signal was near its limit",
        IncidentKind::TenantCapped => "A tenant reached its cap",
    };
    let is_serious = incident.refused() > 0 && !incident.is_shadow()
        || matches!(incident.kind(), IncidentKind::StoppedAnswering | IncidentKind::Failing);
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
            h2 {
                (kind)
                @if incident.is_over() { " on " (date(incident.start())) ", until " (ago(incident, now)) " ago" } @else { ", and it is still under way" }
            }
            p.sentence { (incident) }
            @if let Some(pool) = incident.pool() { p { "Its routes share the pool " code { bdi { (pool) } } "." } }
            @if !incident.tenants().is_empty() {
                p {
                    "Tenants that sent the most:"
                    @for tenant in incident.tenants() { " " code { bdi { (tenant.name()) } } " " (figure(tenant.calls() as f64)) }
                }
            }
            details id={ "figures-" (incident.number) } open[is_open] {
                summary { "Capacity " (figure(incident.capacity())) " calls a second, peak demand " (figure(incident.peak_demand())) }
                p { (incident.evidence()) @if incident.is_shadow() { " These counts are what would have happened." } }
                table {
                    (heading(&COLUMNS))
                    tbody {
                        @for route in routes.iter().take(ROUTES_SHOWN) {
                            @let counts = [route.answered(), route.failed(), route.unanswered(), route.delayed(), route.refused()].map(|calls| Some(calls as f64));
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
            p { a href={ "?incident=" (incident.number) "#plots" } { "Plot it" } }
            @if !incident.advice().is_empty() { p { (incident.advice()) } }
            @if !incident.settings().is_empty() {
                details.advice id={ "advice-" (incident.number) } {
                    summary { "State this in the settings" }
                    p.note { "Paste it at the end of the TOML file. If that lists its routes or pools inline, add these there." }
                    pre { (incident.settings()) }
                }
            }
        }
    }
}
