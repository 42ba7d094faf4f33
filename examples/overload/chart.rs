//! The picture of both runs.

use plotters::coord::Shift;
use plotters::prelude::*;
use tower::BoxError;

use crate::load::{Figures, Sample, TIMEOUT};
use crate::{FLOODED, PHASES, Run, SECONDS, STEADY};

const BARE: RGBColor = RGBColor(213, 94, 0);
const GUARDED: RGBColor = RGBColor(0, 114, 178);
const REFERENCE: RGBColor = RGBColor(120, 120, 120);
const STEP_SECS: f64 = 0.5;

type Line<'a> = (&'a str, RGBColor, Vec<(f64, f64)>);

pub(crate) fn draw(path: &str, bare: &Run, guarded: &Run, capacity: f64) -> Result<(), BoxError> {
    let root = SVGBackend::new(path, (860, 660)).into_drawing_area();
    root.fill(&WHITE)?;
    let panels = root.split_evenly((3, 1));
    let both = |path: &str, figure: fn(&Figures) -> f64| {
        Vec::from(
            [(bare, BARE), (guarded, GUARDED)]
                .map(|(run, colour)| (run.name, colour, series(&run.of(path), figure))),
        )
    };
    let mut goodput = both(FLOODED, |figures| figures.goodput);
    goodput.insert(0, ("capacity", REFERENCE, vec![(0.0, capacity), (SECONDS, capacity)]));
    panel(&panels[0], "/search, flooded (shaded): answers a second", 1.25 * capacity, goodput)?;

    // With no answer at all, every client has waited for its whole timeout.
    let p99 = |figures: &Figures| figures.percentile(99).min(TIMEOUT.as_secs_f64() * 1e3);
    let top = 1.05 * TIMEOUT.as_secs_f64() * 1e3;
    panel(
        &panels[1],
        "/login, on the same pool: p99 in ms (clients give up at 1,000)",
        top,
        both(STEADY[0].0, p99),
    )?;
    let unrelated = both(STEADY[1].0, |figures| figures.goodput);
    panel(&panels[2], "/about, unrelated: answers a second", 3.0 * STEADY[1].1, unrelated)?;
    Ok(root.present()?)
}

fn series(samples: &[Sample], figure: fn(&Figures) -> f64) -> Vec<(f64, f64)> {
    let starts = (0..(SECONDS / STEP_SECS) as u32).map(|step| f64::from(step) * STEP_SECS);
    starts.map(|at| (at + STEP_SECS / 2.0, figure(&Figures::of(samples, at..at + STEP_SECS)))).collect()
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    top: f64,
    lines: Vec<Line<'_>>,
) -> Result<(), BoxError> {
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 19))
        .margin(10)
        .x_label_area_size(24)
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..SECONDS, 0.0..top)?;
    let overload = &PHASES[1].1;
    chart.draw_series([Rectangle::new(
        [(overload.start, 0.0), (overload.end, top)],
        BLACK.mix(0.06).filled(),
    )])?;
    chart
        .configure_mesh()
        .disable_mesh()
        .label_style(("sans-serif", 15))
        .y_labels(5)
        .x_label_formatter(&|seconds| format!("{seconds:.0} s"))
        .y_label_formatter(&|value| format!("{value:.0}"))
        .draw()?;
    for (name, colour, points) in lines {
        let style = colour.stroke_width(2);
        let line = chart.draw_series(LineSeries::new(points, style))?;
        line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::Coordinate(665, 95)).label_font(("sans-serif", 15)).draw()?)
}
