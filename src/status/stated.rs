//! What the settings state, on the page.

use maud::{Markup, html};

use crate::config::{IssConfig, MemoryLimit, RouteEntry};
use crate::snapshot::Snapshot;
use crate::snapshot::sentence::figure;

/// The JSON has the rest.
const WEIGHTS_SHOWN: usize = 50;

pub(super) fn list(config: &IssConfig, snapshot: &Snapshot) -> Markup {
    let name = |name: &str| html! { code { bdi { (crate::types::label(name)) } } };
    let items = html! {
        @for entry in &config.routes { li { (name(&entry.pattern)) " " (terms(entry)) } }
        @for (pool, size) in &config.pools {
            @if let Some(size) = size { li { "The pool " (name(pool)) " has " (size) " slots." } }
        }
        @for (pool, size) in &config.fleet_sizes { li { "The pool " (name(pool)) " has " (size) " slots for all replicas together." } }
        @if let Some(calls) = config.tenant_fleet_max_in_flight { li { "Each tenant runs at most " (calls) " calls on all replicas together." } }
        @if let Some(calls) = config.tenant_max_in_flight { li { "Each tenant runs at most " (calls) " calls." } }
        @if !config.tenant_weights.is_empty() {
            li { "Tenants' weights:" @for (tenant, weight) in config.tenant_weights.iter().take(WEIGHTS_SHOWN) { " " (name(tenant)) " " (weight) } }
        }
        @match config.memory_limit {
            Some(MemoryLimit::Bytes(bytes)) => li { "The limit on memory is " (bytesize::ByteSize(bytes)) "." },
            Some(MemoryLimit::Percent(percent)) => li { "The limit on memory is " (percent) "% of what there is." },
            None => {},
        }
        @for (signal, level) in &snapshot.signals { li { (name(signal)) " is at " (figure(100.0 * level)) "% of its limit." } }
    };
    html! { @if !items.0.is_empty() { h2 { "Stated in the settings" } ul { (items) } } }
}

fn terms(entry: &RouteEntry) -> String {
    let terms = [
        entry.pool.as_ref().map(|pool| format!("pool {}", crate::types::label(pool))),
        entry.priority.map(|priority| format!("{} priority", priority.as_str())),
        entry.max_in_flight.map(|calls| format!("at most {calls} running")),
        entry.max_wait.map(|wait| format!("waits at most {}", humantime::format_duration(wait))),
        entry.cost.map(|slots| format!("cost {slots}")),
        entry.exempt.then(|| "exempt".into()),
    ];
    Vec::from_iter(terms.into_iter().flatten()).join(", ")
}
