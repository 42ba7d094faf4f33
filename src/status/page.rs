//! The HTML, in the order of an operator's questions. maud escapes every value, so names stay text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::incidents::{ago, card, date};
use super::plot::{Chart, Series};
use super::state::{State, Status};
use super::window::{Choice, Window};
use super::{fleet, routes, stated};
use crate::snapshot::sentence::{figure, time_of_day};
use crate::snapshot::{Incident, RouteSnapshot};

/// Older incidents are folded away.
const INCIDENTS_SHOWN: usize = 2;

const CALLS: [Series; 4] = [
    ("demand", |sample| Some(sample.demand)),
    ("answered", |sample| Some(sample.answered)),
    ("refused", |sample| Some(sample.rejected)),
    ("failed", |sample| Some(sample.failed)),
];
const LATENCY: [Series; 1] = [("mean", |sample| sample.latency_ms)];
const INSIDE: [Series; 2] =
    [("running", |sample| Some(sample.in_flight as f64)), ("waiting", |sample| Some(sample.waiting as f64))];

pub(super) fn render(status: &Status, choice: Choice) -> Markup {
    let Status { name, state, snapshot, samples, .. } = status;
    let (earlier, under_way): (Vec<_>, Vec<_>) =
        snapshot.incidents().iter().partition(|incident| incident.is_over());
    let window = Window::new(choice, samples, snapshot);
    let chart = Chart::new(&window, samples, snapshot);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (name) ": " (state.headline()) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                p #stale role="alert" hidden {}
                p #paused role="status" hidden { "Updates are paused for the text that you have selected, and it is out of date. Click elsewhere to resume." }
                main #iss-status {
                    (header(status, earlier.first().copied().filter(|_| under_way.is_empty())))
                    section #now {
                        @for incident in under_way { (card(incident, snapshot.time(), true)) }
                        (routes::problems(snapshot))
                    }
                    section #fleet { @if let Some(view) = &status.fleet { (fleet::section(view)) } }
                    section #earlier { (history(&earlier, status)) }
                    section #plots {
                        h2 { (window.title) }
                        (choice.links())
                        p.note { "Times are UTC. A shaded band is an incident. A grey bar below a plot is a stall: calls ran, and none was answered." @if chart.is_empty() { " There are no figures for this time. They are kept for half an hour." } }
                        div.plots {
                            (chart.plot("Calls a second", &CALLS))
                            (chart.plot("Latency of successes with their wait, in ms", &LATENCY))
                            (chart.plot("Calls inside", &INSIDE))
                        }
                    }
                    section #all-routes { (routes::table(snapshot)) }
                    section #stated { (stated::list(&status.settings, snapshot)) }
                }
                footer { a href="?format=json" { "The same as JSON" } }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}

fn header(
    Status { name, process, state, settings, snapshot, samples, .. }: &Status,
    last: Option<&Incident>,
) -> Markup {
    let count = |calls: usize| figure(calls as f64);
    // The routes leave out paths that have only had answers such as 404.
    let latest =
        samples.last_chunk::<3>().map(|latest| latest.iter().map(|sample| sample.demand).sum::<f64>() / 3.0);
    let rate = latest.unwrap_or_else(|| snapshot.routes().iter().map(RouteSnapshot::rate).sum());
    html! {
        header #headline class=(state.tone()) {
            h1 { (state.headline()) }
            p {
                b { bdi { (name) } } " at " (time_of_day(snapshot.time())) " UTC: "
                (figure(rate)) " calls a second, "
                (count(snapshot.totals.running)) " running and " (count(snapshot.waiting())) " waiting. "
                @if settings.shadow {
                    (figure(snapshot.shadow_rejected() as f64)) " would have been refused since the start."
                } @else {
                    (figure(snapshot.rejected_total() as f64)) " refused since the start."
                }
            }
            p #process .note { "Process " (process.pid) " on " bdi { (process.host) } ", started " (date(snapshot.started())) " at " (time_of_day(snapshot.started())) " UTC." }
            @if let Some(last) = last { p { "The last incident ended " (ago(last, snapshot.time())) " ago." } }
            @if *state == State::Well { p.note { "The layer sees only the calls that pass through it, and each only until its response begins." } }
        }
    }
}

fn history(earlier: &[&Incident], Status { snapshot, .. }: &Status) -> Markup {
    let (latest, older) = earlier.split_at(earlier.len().min(INCIDENTS_SHOWN));
    html! {
        @if !latest.is_empty() { h2 { "Earlier incidents" } }
        @for (place, incident) in latest.iter().enumerate() { (card(incident, snapshot.time(), place == 0)) }
        @if !older.is_empty() {
            details #older {
                summary { (older.len()) " more" }
                @for incident in older { (card(incident, snapshot.time(), false)) }
            }
        }
    }
}
