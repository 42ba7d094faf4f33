//! An incident, and its figures, in plain words.

use std::time::SystemTime;

use super::evidence::Evidence;
use super::incident::{Incident, IncidentKind, IncidentRoute};
use crate::types::label;

/// What a sentence says that an incident's figures do not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Circumstances {
    /// A stated limit before and after it was cut.
    pub(crate) limit: Option<(Option<usize>, usize)>,
    pub(crate) signal: Option<&'static str>,
}

impl Incident {
    pub(crate) fn to_sentence(&self, circumstances: Circumstances) -> String {
        let when = if self.is_over { "From" } else { "Since" };
        let (start, length) = (time_of_day(self.start), span(self.seconds));
        format!("{when} {start} UTC for {length}, {}. {}.", self.cause(circumstances), self.effect())
    }

    fn cause(&self, Circumstances { limit, signal }: Circumstances) -> String {
        let Some(first) = self.by_route.first() else { return String::new() };
        let all = match self.by_route.len() {
            1 => first.name.to_string(),
            2 => format!("{} and one more route", first.name),
            routes => format!("{} and {} more routes", first.name, routes - 1),
        };
        let (capacity, demand) = (figure(self.capacity), figure(self.peak_demand));
        match self.kind {
            IncidentKind::StoppedAnswering => {
                format!("{all} stopped answering, and got up to {demand} calls a second")
            }
            IncidentKind::Failing => format!("the calls of {all} were failing"),
            IncidentKind::NearLimit => match signal.filter(|_| self.evidence == Evidence::Signal) {
                Some(signal) => {
                    format!("the signal \"{}\" was near its limit, which held back {all}", label(signal))
                }
                None => format!("{} was near its limit, which held back {all}", self.evidence.as_str()),
            },
            IncidentKind::TenantCapped => format!("a tenant sent more calls to {all} than its cap allows"),
            IncidentKind::LimitFell => {
                let change = match limit {
                    Some((Some(from), to)) => format!("fell from {from} to {to}"),
                    other => format!("fell to {}", other.map_or(0, |(_, to)| to)),
                };
                format!("the limit on {all} {change}, and let {capacity} of {demand} calls a second through")
            }
            _ if self.evidence == Evidence::Pause => format!("the server behind {all} asked for a pause"),
            IncidentKind::CapacityFell => {
                let before = figure(self.by_route.iter().filter_map(|route| route.demand_before).sum());
                format!(
                    "the capacity of {all} fell to {capacity} calls a second, below the {before} that came before"
                )
            }
            IncidentKind::DemandRose => {
                let before = first
                    .demand_before
                    .filter(|rate| *rate < first.peak_demand)
                    .map(|rate| format!(", up from {},", figure(rate)));
                let (demand, capacity) = (figure(first.peak_demand), figure(first.capacity));
                format!(
                    "{} got {demand} calls a second{} and could answer {capacity}",
                    first.name,
                    before.unwrap_or_default()
                )
            }
        }
    }

    fn effect(&self) -> String {
        let calls = |count: u64| match (self.is_shadow, count) {
            (true, _) => format!("{} would have been", figure(count as f64)),
            (false, 1) => "1 was".into(),
            (false, _) => format!("{} were", figure(count as f64)),
        };
        let sum = |of: fn(&IncidentRoute) -> u64| figure(self.by_route.iter().map(of).sum::<u64>() as f64);
        match self.refused {
            0 if self.kind == IncidentKind::Failing => format!("{} failed", sum(IncidentRoute::failed)),
            0 if self.kind == IncidentKind::StoppedAnswering => {
                format!("{} got no answer, and none was refused", sum(IncidentRoute::unanswered))
            }
            0 => format!("{} delayed, and none refused", calls(self.delayed)),
            refused => format!("{} refused", calls(refused)),
        }
    }
}

/// In UTC, as in `14:02:10`.
pub(crate) fn time_of_day(time: SystemTime) -> String {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    format!("{:02}:{:02}:{:02}", seconds / 3_600 % 24, seconds / 60 % 60, seconds % 60)
}

pub(crate) fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{:.0} s", seconds.max(1.0)),
        ..7_200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3_600.0),
    }
}

/// A number for a reader: with a decimal if it is small, and its thousands set apart.
pub(crate) fn figure(value: f64) -> String {
    match value.round() as u64 {
        ..10 => format!("{}", (value.abs() * 10.0).round() / 10.0),
        whole @ ..1_000 => whole.to_string(),
        whole => format!("{},{:03}", figure((whole / 1_000) as f64), whole % 1_000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        let figures = [-0.0, 0.26, 3.0, 9.97, 267.4, 999.6, 15_900.0, 1_002_003.0].map(figure);
        assert_eq!(figures, ["0", "0.3", "3", "10", "267", "1,000", "15,900", "1,002,003"]);
        assert_eq!([0.2, 31.0, 600.0, 9_000.0].map(span), ["1 s", "31 s", "10 min", "2.5 h"]);
    }
}
