//! The routes on the page.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::state::State;
use crate::snapshot::sentence::{figure, span, time_of_day};
use crate::snapshot::{RouteSnapshot, Snapshot};
use crate::types::{millis, seconds};

/// The table marks any more.
const PROBLEMS_SHOWN: usize = 10;
const COLUMNS: [&str; 7] =
    ["Calls a second", "Latency now", "Latency when calm", "Failing", "Running", "Waiting", "Refused so far"];

pub(super) fn heading(columns: &[&str]) -> Markup {
    html! { thead { tr { th scope="col" { "Route" } @for title in columns { th scope="col" { (title) } } } } }
}

/// A table's cell. It carries its column's title, which a narrow screen shows beside it.
pub(super) fn cell(title: &str, value: Option<f64>, unit: &str) -> Markup {
    html! { td data-title=(title) { @if let Some(value) = value { (figure(value)) (unit) } @else { "–" } } }
}

/// The routes that fail or are stuck, which need no overload.
pub(super) fn problems(snapshot: &Snapshot) -> Markup {
    let since = |span_ns| {
        let start =
            snapshot.time().checked_sub(std::time::Duration::from_nanos(span_ns)).unwrap_or(snapshot.time());
        format!("since {} UTC, for {}", time_of_day(start), span(seconds(span_ns)))
    };
    let has = |route, state| State::of(route).any(|own| own == state);
    let troubled =
        snapshot.routes().iter().filter(|route| has(route, State::Stuck) || has(route, State::Failing));
    html! {
        @for route in troubled.take(PROBLEMS_SHOWN) {
            p.problem.bad id={ "problem " (route.name()) } {
                code { bdi { (route.name()) } }
                @if let Some(span) = route.failing_for {
                    " has been failing " (since(span)) ": " (figure(100.0 * route.failure_share)) "% of its answers are errors."
                } @else if let Some(span) = route.stuck_for {
                    " has had no success " (since(span)) ", with " (figure((route.in_flight + route.written_off) as f64)) " running."
                } @else {
                    " has " (figure(route.written_off as f64)) " calls that have run far longer than its others."
                }
            }
        }
    }
}

/// Routes in trouble, then those of incidents, then the rest, each by name so that the rows hold still.
pub(super) fn table(snapshot: &Snapshot) -> Markup {
    let of = |is_over| {
        let incidents = snapshot.incidents().iter().filter(move |incident| incident.is_over() == is_over);
        BTreeSet::from_iter(incidents.flat_map(|incident| incident.routes.iter()))
    };
    let (now, earlier) = (of(false), of(true));
    let is_in_trouble = |route: &RouteSnapshot| {
        now.contains(&route.name) || State::of(route).any(|state| state < State::Holding)
    };
    let mut routes = Vec::from_iter(snapshot.routes());
    routes.sort_by_cached_key(|route| (!is_in_trouble(route), !earlier.contains(&route.name)));
    html! {
        h2 { "Routes" }
        p { label { "Filter " input #filter type="search" autocomplete="off"; } }
        table #routes {
            (heading(&COLUMNS))
            tbody { @for route in routes { (row(route, earlier.contains(&route.name))) } }
        }
        @if snapshot.routes().is_empty() {
            @match snapshot.tally.ended.iter().sum::<u64>() {
                0 => p { "No call has come yet." },
                calls => p { "None of the " (figure(calls as f64)) " calls so far has shown a route. Paths that only get answers such as 404 are not listed." },
            }
        }
    }
}

fn row(route: &RouteSnapshot, had_incident: bool) -> Markup {
    let figures = [
        (Some(route.rate), ""),
        (route.present_latency.map(millis), " ms"),
        (route.usual_latency.map(millis), " ms"),
        (Some(100.0 * route.failure_share), "%"),
        (Some((route.in_flight + route.written_off) as f64), ""),
        (Some(route.waiting as f64), ""),
        (Some(route.rejected as f64), ""),
    ];
    html! {
        tr id={ "route " (route.name()) } {
            th scope="row" {
                code { bdi { (route.name()) } }
                @for state in State::of(route) { " " span.tag.(state.tone()) { (state.word()) } }
                @if had_incident && State::of(route).next().is_none() { " " span.tag.past { "earlier incident" } }
            }
            @for (title, (value, unit)) in COLUMNS.into_iter().zip(figures) { (cell(title, value, unit)) }
        }
    }
}
