//! Samples as an SVG picture.

use std::fmt::Write;

use maud::{Markup, html};

use super::samples::{MOST_SAMPLES, Sample};

const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 90.0;
/// A young page spreads its samples over this many seconds, and later over more.
const FEWEST_SECONDS: usize = 60;

/// A name, which is also its class in the style sheet, and its value in each sample.
pub(super) type Series = (&'static str, fn(&Sample) -> Option<f64>);

pub(super) fn plot(title: &str, samples: &[Sample], all: &[Series]) -> Markup {
    let top =
        round_up(all.iter().flat_map(|(_, value)| samples.iter().filter_map(value)).fold(0.0, f64::max));
    let seconds = samples.len().next_multiple_of(FEWEST_SECONDS).clamp(FEWEST_SECONDS, MOST_SAMPLES);
    html! {
        figure {
            figcaption {
                b { (title) }
                @for (name, value) in all {
                    span class=(name) {
                        (name) " " (samples.last().and_then(value).map_or("-".into(), number))
                    }
                }
            }
            div.scale { (number(top)) }
            svg viewBox={ "0 -2 " (WIDTH) " " (HEIGHT + 4.0) } preserveAspectRatio="none" role="img" aria-label=(title) {
                @for (name, value) in all {
                    path class=(name) d=(line(samples.iter().map(value), seconds, top)) {}
                }
            }
            div.scale { span { (seconds / 60) " min ago" } span { "now" } }
        }
    }
}

pub(super) fn number(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 10.0 && value.fract() != 0.0))
}

/// To 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|step| step * power).find(|top| *top >= value).unwrap_or(10.0 * power)
}

/// A path that ends at the right edge, with a gap for each missing value.
fn line(values: impl ExactSizeIterator<Item = Option<f64>>, seconds: usize, top: f64) -> String {
    let (first, mut path, mut pen) = (seconds.saturating_sub(values.len()), String::new(), 'M');
    for (index, value) in values.enumerate() {
        let x = (first + index + 1) as f64 * WIDTH / seconds as f64;
        if let Some(value) = value {
            let _ = write!(path, "{pen}{x:.1} {:.1}", HEIGHT * (1.0 - value / top));
        }
        pen = if value.is_some() { 'L' } else { 'M' };
    }
    path
}
