//! The span of time that the plots cover, and the reader's choice of it.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};

use super::samples::Sample;
use crate::snapshot::sentence::time_of_day;
use crate::snapshot::{Incident, Snapshot};

const MINUTES: [u64; 5] = [1, 2, 5, 15, 30];
/// A chosen incident is shown with this much before and after it.
const MARGIN: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Choice {
    /// The newest incident under way, or else all that has been sampled.
    #[default]
    Automatic,
    Minutes(u64),
    Incident(u64),
}

impl Choice {
    pub(super) fn of(query: &str) -> Self {
        let read = |pair: &str| match pair.split_once('=')? {
            ("minutes", minutes) => {
                minutes.parse().ok().filter(|own| MINUTES.contains(own)).map(Self::Minutes)
            }
            ("incident", number) => number.parse().ok().map(Self::Incident),
            _ => None,
        };
        query.split('&').find_map(read).unwrap_or_default()
    }

    pub(super) fn links(self) -> Markup {
        let current = |choice| (self == choice).then_some("true");
        html! {
            nav #spans aria-label="Span of the plots" {
                a href="?" aria-current=[current(Self::Automatic)] { "Automatic" }
                @for minutes in MINUTES {
                    " " a href={ "?minutes=" (minutes) "#plots" } aria-current=[current(Self::Minutes(minutes))] { (minutes) " min" }
                }
            }
        }
    }
}

pub(super) struct Window {
    pub(super) title: String,
    pub(super) end: SystemTime,
    pub(super) length: Duration,
}

impl Window {
    pub(super) fn new(choice: Choice, samples: &[Sample], snapshot: &Snapshot) -> Self {
        let (now, mut incidents) = (snapshot.time(), snapshot.incidents().iter());
        if let Some(chosen) = incidents.clone().find(|incident| choice == Choice::Incident(incident.number)) {
            return Self::around(chosen, now);
        }
        let minutes = match choice {
            Choice::Minutes(minutes) => minutes,
            _ => {
                let incident = incidents
                    .find(|incident| !incident.is_over())
                    .map(|incident| incident.duration() + MARGIN);
                let sampled = samples.first().and_then(|first| now.duration_since(first.time).ok());
                let needed = incident.or(sampled).unwrap_or_default().as_secs();
                MINUTES
                    .into_iter()
                    .find(|minutes| needed <= 60 * minutes)
                    .unwrap_or(MINUTES[MINUTES.len() - 1])
            }
        };
        Self { title: format!("The last {minutes} min"), end: now, length: Duration::from_secs(60 * minutes) }
    }

    fn around(incident: &Incident, now: SystemTime) -> Self {
        Self {
            title: format!("The incident of {} UTC", time_of_day(incident.start())),
            end: now.min(incident.start() + incident.duration() + MARGIN),
            length: incident.duration() + 2 * MARGIN,
        }
    }

    pub(super) fn start(&self) -> SystemTime {
        self.end.checked_sub(self.length).unwrap_or(self.end)
    }
}
