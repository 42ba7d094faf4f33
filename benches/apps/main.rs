//! Limiters in front of whole simulated applications, in virtual time. Linux only.
//!
//! `cargo bench --bench apps -- [RANGE] [application...] [contender...] [print] [--check]`
//! A range such as `0..100`, `copes:0..140`, `slows:0..200`, `storms:0..80` or `blind:0..80` draws random
//! applications in place of those in `apps.toml`, and `print` shows them as TOML. With `WHY=1` it says which
//! calls were lost or late, and with `TRACE=1` what the layer's bottlenecks do in each second.

mod app;
mod base;
#[path = "../support/clock.rs"]
mod clock;
#[path = "../support/command.rs"]
mod command;
mod contenders;
#[path = "../support/executor.rs"]
mod executor;
mod random;
mod regret;
#[path = "../support/schedule.rs"]
mod schedule;
mod score;
mod tracer;
mod trial;
mod world;

use std::error::Error;
use std::sync::Arc;

use app::{App, Call};
use command::Command;
use contenders::Build;
use regret::Regret;
use score::{HARM_BAR, Score};

/// What `--check` asks of a family: of `among` applications, how many must pass, and how many may be
/// harmed or collapse.
struct Bars {
    family: &'static str,
    among: usize,
    passed: usize,
    harmed: usize,
    collapsed: usize,
}

const BARS: [Bars; 5] = [
    Bars { family: "copes:", among: 140, passed: 136, harmed: 1, collapsed: 0 },
    Bars { family: "slows:", among: 200, passed: 194, harmed: 2, collapsed: 0 },
    Bars { family: "storms:", among: 80, passed: 60, harmed: 2, collapsed: 10 },
    Bars { family: "blind:", among: 80, passed: 40, harmed: 24, collapsed: 15 },
    Bars { family: "", among: 100, passed: 90, harmed: 1, collapsed: 5 },
];

struct Verdict {
    figures: String,
    passes: bool,
    harms: bool,
    collapses: bool,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut command = Command::read()?;
    let drawn = command.words.first().and_then(|word| drawn(word));
    let (range, seeds) = if drawn.is_some() { (command.words.remove(0), 1) } else { (String::new(), 3) };
    let text = drawn.unwrap_or_else(|| include_str!("apps.toml").into());
    if command.words == ["print"] {
        print!("{text}");
        return Ok(());
    }
    let (mut apps, mut contenders) = (app::parse(&text)?, contenders::ALL.to_vec());
    command.choose(&mut apps, |app| &app.name, &mut contenders)?;
    let seeds = command::seeds(seeds)?;
    let results = command::on_all_cores(&apps, |app| {
        let runs = Vec::from_iter(seeds.clone().map(|seed| app.calls(seed)));
        Vec::from_iter(contenders.iter().map(|(_, build)| judge(app, &runs, *build)))
    });

    for (app, verdicts) in apps.iter().zip(&results) {
        for ((name, _), Verdict { figures, passes, .. }) in contenders.iter().zip(verdicts) {
            println!("{:<26}{name:<16}{figures}  {}", app.name, if *passes { "pass" } else { "FAIL" });
        }
    }
    let bars = BARS.iter().find(|bars| range.starts_with(bars.family)).unwrap();
    for (index, (name, _)) in contenders.iter().enumerate() {
        let count = |test: fn(&Verdict) -> bool| results.iter().filter(|all| test(&all[index])).count();
        let (passed, harmed) = (count(|verdict| verdict.passes), count(|verdict| verdict.harms));
        let collapsed = count(|verdict| verdict.collapses);
        println!("{name} passes {passed} of {}; harms {harmed}; collapses {collapsed}", apps.len());
        let most = |bar: usize| (bar * apps.len()).div_ceil(bars.among);
        let misses = passed < bars.passed * apps.len() / bars.among
            || harmed > most(bars.harmed)
            || collapsed > most(bars.collapsed);
        if command.checks && misses {
            return Err(format!("{name} misses the bars").into());
        }
    }
    Ok(())
}

/// The applications of a range such as `storms:0..80`.
fn drawn(range: &str) -> Option<String> {
    random::FAMILIES.iter().find_map(|(prefix, family)| {
        let (first, end) = range.strip_prefix(prefix)?.split_once("..")?;
        Some((first.parse().ok()?..end.parse().ok()?).map(family).collect())
    })
}

fn judge(app: &App, runs: &[Vec<Arc<Call>>], build: Build) -> Verdict {
    if app.copes {
        let regret = |calls: &Vec<_>| {
            Regret::of(&trial::run(app, calls, build), &trial::run(app, calls, contenders::NONE))
        };
        let regret = runs.iter().map(regret).reduce(Regret::worst).unwrap();
        let figures = format!("lost {:>5.1}%  slower {:>5.2}x", regret.lost * 100.0, regret.slower);
        return Verdict { figures, passes: regret.passes(), harms: regret.loses(), collapses: false };
    }
    let scores = Vec::from_iter(runs.iter().map(|calls| Score::of(app, &trial::run(app, calls, build))));
    let score = Score::mean(&scores);
    let (harm, goodput, share) = (100.0 * score.harm, 100.0 * score.goodput, 100.0 * score.share);
    let figures =
        format!("harm {harm:>5.1}%  goodput {goodput:>5.1}%  p99 {:>6.2}x  share {share:>3.0}%", score.p99);
    Verdict { figures, passes: score.passes(), harms: score.harm > HARM_BAR, collapses: score.collapses() }
}
