//! The HTML. maud escapes every value, so names stay text.

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot::{number, plot};
use super::samples::Sample;
use crate::snapshot::{BottleneckSnapshot, Decision, Evidence, RouteSnapshot, Snapshot};

/// The page has room for this many routes and decisions. The JSON has all.
const ROUTES: usize = 50;
const DECISIONS: usize = 8;

/// All that the page shows, which is also its JSON.
#[derive(serde::Serialize)]
pub(super) struct Status {
    pub(super) name: String,
    pub(super) state: State,
    pub(super) snapshot: Snapshot,
    pub(super) samples: Vec<Sample>,
}

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Well,
    Shadow,
    Holding,
    Overloaded,
    Draining,
}

impl State {
    /// Its class in the style sheet, and its headline.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Well => ("good", "All is well"),
            Self::Shadow => ("fair", "Shadow mode: no call is held back"),
            Self::Holding => ("fair", "Some calls are delayed, and none refused"),
            Self::Overloaded => ("bad", "Overloaded: calls are being shed"),
            Self::Draining => ("bad", "Draining: new calls are refused"),
        }
    }
}

pub(super) fn render(status: &Status) -> Markup {
    let Status { name, state, snapshot, samples } = status;
    let (tone, headline) = state.words();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (name) ": " (headline) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                p #stale hidden { "The server does not answer. These figures are old." }
                main {
                    header class=(tone) {
                        h1 { (headline) }
                        p {
                            (name) ": " (snapshot.in_flight()) " running, " (snapshot.waiting()) " waiting, "
                            (snapshot.rejected_total()) " refused since the start"
                            @if snapshot.shadow_rejected() > 0 {
                                ", and shadow mode would have refused " (snapshot.shadow_rejected())
                            }
                        }
                    }
                    @for found in snapshot.bottlenecks() { (bottleneck(found)) }
                    div.plots {
                        (plot("Calls a second", samples, &[("served", |s| Some(s.calls)), ("refused", |s| Some(s.rejected))]))
                        (plot("Service time, ms", samples, &[("mean", |s| s.service_time_ms)]))
                        (plot("Calls at once", samples, &[
                            ("threshold", |s| s.threshold.map(|calls| calls as f64)),
                            ("running", |s| Some(s.in_flight as f64)),
                        ]))
                    }
                    (routes(snapshot.routes()))
                    (decisions(snapshot.decisions()))
                }
                footer { a href="?format=json" { "The same as JSON" } }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}

fn bottleneck(bottleneck: &BottleneckSnapshot) -> Markup {
    html! {
        section.bottleneck.(if bottleneck.evidence() == Evidence::Suspected { "fair" } else { "bad" }) {
            h2 { "Bottleneck" @for route in bottleneck.routes() { " " code { (&**route) } } }
            p { (bottleneck.evidence()) }
            p {
                "Threshold " b { (bottleneck.threshold()) } ", with " (bottleneck.in_flight()) " running and "
                (bottleneck.waiting()) " waiting. Calls take " b { (latency(bottleneck.present_latency())) }
                ", and usually " (latency(bottleneck.usual_latency())) "."
            }
        }
    }
}

fn routes(all: &[RouteSnapshot]) -> Markup {
    let mut routes = Vec::from_iter(all);
    routes.sort_by(|a, b| b.is_overloaded().cmp(&a.is_overloaded()).then(b.rate().total_cmp(&a.rate())));
    html! {
        h2 { "Routes" }
        table #routes {
            tr { @for title in ["Route", "", "Calls a second", "Latency", "Usual", "Running", "Waiting", "Refused"] { th { (title) } } }
            @for route in routes.iter().take(ROUTES) {
                tr {
                    td { code { (route.name()) } }
                    td.refused { @if route.is_overloaded() { "being shed" } }
                    td { (number(route.rate())) }
                    td { (latency(route.present_latency())) }
                    td { (latency(route.usual_latency())) }
                    td { (route.in_flight()) }
                    td { (route.waiting()) }
                    td { (route.rejected()) }
                }
            }
        }
        @if all.is_empty() { p { "No call has come yet." } }
        @if all.len() > ROUTES { p { "And " (all.len() - ROUTES) " quieter routes." } }
    }
}

fn decisions(all: &[Decision]) -> Markup {
    html! {
        @if !all.is_empty() {
            h2 { "Last decisions" }
            table {
                tr { th { "Route" } th { "Time" } th { "Reason" } th { "Threshold" } }
                @for decision in all.iter().rev().take(DECISIONS) {
                    tr {
                        td { code { (decision.route().unwrap_or("all")) } }
                        td { (humantime::format_rfc3339_seconds(decision.time())) }
                        td { (decision.reason()) }
                        td { (decision.threshold()) }
                    }
                }
            }
        }
    }
}

fn latency(span: Option<Duration>) -> String {
    span.map_or("-".into(), |span| format!("{} ms", number(span.as_secs_f64() * 1e3)))
}
