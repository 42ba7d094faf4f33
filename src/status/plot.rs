//! Samples as SVG pictures. Their labels are HTML, so that they keep their size on any screen.

use std::fmt::Write;
use std::ops::Range;
use std::time::SystemTime;

use maud::{Markup, html};

use super::samples::Sample;
use super::window::Window;
use crate::snapshot::Snapshot;
use crate::snapshot::sentence::{figure, time_of_day};

/// Samples are averaged into at most this many points.
const POINTS: u64 = 300;

/// A name, which is also its class in the style sheet, and its value in each sample.
pub(super) type Series = (&'static str, fn(&Sample) -> Option<f64>);

/// What all plots share. Both axes run from 0 to 100.
pub(super) struct Chart<'a> {
    window: &'a Window,
    points: Vec<&'a [Sample]>,
    incidents: Vec<Range<f64>>,
    stalls: Vec<Range<f64>>,
}

impl<'a> Chart<'a> {
    pub(super) fn new(window: &'a Window, samples: &'a [Sample], snapshot: &Snapshot) -> Self {
        let until = |time| samples.partition_point(|sample| sample.time <= time);
        let samples = samples.get(until(window.start())..until(window.end)).unwrap_or_default();
        // By the clock, so that each point keeps its samples as the picture moves.
        let point = |sample: &Sample| {
            sample.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
                / window.length.as_secs().div_ceil(POINTS).max(1)
        };
        let points = samples.chunk_by(|a, b| point(a) == point(b)).collect();
        let chart = Self { window, points, incidents: Vec::new(), stalls: Vec::new() };
        let incidents = snapshot
            .incidents()
            .iter()
            .map(|incident| chart.x(incident.start())..chart.x(incident.start() + incident.duration()));
        let stalled = samples
            .chunk_by(|a, b| a.is_stalled == b.is_stalled)
            .filter_map(|run| run.first().zip(run.last()));
        let stalls = stalled
            .filter(|(first, _)| first.is_stalled)
            .map(|(first, last)| chart.x(first.began())..chart.x(last.time));
        Self {
            incidents: incidents.filter(|band| band.end > 0.0 && band.start < 100.0).collect(),
            stalls: stalls.collect(),
            ..chart
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub(super) fn plot(&self, title: &str, all: &[Series]) -> Markup {
        let top = round_up(
            all.iter()
                .flat_map(|(_, value)| self.means(*value))
                .filter_map(|(_, mean)| mean)
                .fold(0.0, f64::max),
        );
        let band = |class, x: &Range<f64>, y, height| {
            html! {
                rect class=(class) x=(format!("{:.2}", x.start)) width=(format!("{:.2}", (x.end - x.start).max(0.4))) y=(y) height=(height) {}
            }
        };
        html! {
            figure {
                figcaption { b { (title) } @for (name, _) in all { span.key.(name) { (name) } } @if !self.stalls.is_empty() { span.key.stalled { "stall" } } }
                div.y { @for share in [1.0, 0.5, 0.0] { span { (figure(share * top)) } } }
                svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(title) {
                    g { @for x in &self.incidents { (band("during", x, 0, 100)) } }
                    g { @for x in &self.stalls { (band("stall", x, 102, 4)) } }
                    path.grid d="M0 0H100M0 50H100M0 100H100M50 0V100" {}
                    @for (name, value) in all { path class=(name) d=(self.line(*value, top)) {} }
                }
                div.x {
                    @for halves in [0, 1, 2] {
                        span { (time_of_day(self.window.start() + self.window.length * halves / 2)) }
                    }
                }
            }
        }
    }

    fn x(&self, time: SystemTime) -> f64 {
        let since = time.duration_since(self.window.start()).unwrap_or_default();
        (100.0 * since.div_duration_f64(self.window.length)).min(100.0)
    }

    fn means(&self, value: fn(&Sample) -> Option<f64>) -> impl Iterator<Item = (f64, Option<f64>)> {
        self.points.iter().filter_map(move |samples| {
            let (sum, count) = samples
                .iter()
                .filter_map(value)
                .fold((0.0, 0.0), |sums, value| (sums.0 + value, sums.1 + 1.0));
            Some((self.x(samples.last()?.time), (count > 0.0).then(|| sum / count)))
        })
    }

    /// An SVG path, with a gap for each missing value, and a dot for one that stands alone.
    fn line(&self, value: fn(&Sample) -> Option<f64>, top: f64) -> String {
        let (mut path, mut is_down) = (String::new(), false);
        for (x, mean) in self.means(value) {
            if let Some(mean) = mean {
                let (pen, dot) = if is_down { ('L', "") } else { ('M', "h0") };
                let _ = write!(path, "{pen}{x:.2} {:.1}{dot}", 100.0 - 100.0 * mean / top);
            }
            is_down = mean.is_some();
        }
        path
    }
}

/// To a figure whose half is round too.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * power)
        .find(|top| *top >= value)
        .unwrap_or(10.0 * power)
}
