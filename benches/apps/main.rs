//! Limiters in front of whole simulated applications, in virtual time. Linux only.
//!
//! `cargo bench --bench apps -- [FIRST..END] [application...] [contender...] [print] [harmless] [--check]`
//! A range draws random applications in place of those in `apps.toml`, and `print` shows them as TOML.
//! With `harmless`, `--check` asks only that none is harmed.

mod app;
#[path = "../support/clock.rs"]
mod clock;
#[path = "../support/command.rs"]
mod command;
mod contenders;
#[path = "../support/executor.rs"]
mod executor;
mod random;
#[path = "../support/schedule.rs"]
mod schedule;
mod score;
mod trial;
mod world;

use std::error::Error;
use std::ops::Range;

use command::Command;
use score::{HARM_BAR, Score};

/// Of random applications, the shares that must pass and that may be harmed, and the most harm.
const RANDOM_PASSES: f64 = 0.9;
const RANDOM_HARMED: f64 = 0.02;
const BAD_HARM: f64 = 0.1;

fn main() -> Result<(), Box<dyn Error>> {
    let mut command = Command::read()?;
    let drawn = command.words.first().and_then(|word| range(word)).inspect(|_| drop(command.words.remove(0)));
    let text = drawn
        .clone()
        .map_or(include_str!("apps.toml").into(), |seeds| String::from_iter(seeds.map(random::app)));
    if command.words == ["print"] {
        print!("{text}");
        return Ok(());
    }
    let checks_only_harm = command.words.pop_if(|word| word == "harmless").is_some();
    let (mut apps, mut contenders) = (app::parse(&text)?, contenders::ALL.to_vec());
    command.choose(&mut apps, |app| &app.name, &mut contenders)?;
    let seeds = command::seeds(if drawn.is_some() { 1 } else { 3 })?;
    let results = command::on_all_cores(&apps, |app| {
        let runs = Vec::from_iter(seeds.clone().map(|seed| app.calls(seed)));
        Vec::from_iter(contenders.iter().map(|(_, build)| {
            Score::mean(&Vec::from_iter(
                runs.iter().map(|calls| Score::of(app, &trial::run(app, calls, *build))),
            ))
        }))
    });

    println!(
        "{:<26}{:<16}{:>8}{:>9}{:>9}{:>7}",
        "application", "contender", "harm", "goodput", "p99", "share"
    );
    for (app, scores) in apps.iter().zip(&results) {
        for ((name, _), score) in contenders.iter().zip(scores) {
            let Score { harm, goodput, p99, share } = *score;
            let (harm, goodput, share) = (100.0 * harm, 100.0 * goodput, 100.0 * share);
            let verdict = if score.passes() { "pass" } else { "FAIL" };
            println!(
                "{:<26}{name:<16}{harm:>7.1}%{goodput:>8.1}%{p99:>8.2}x{share:>6.0}%  {verdict}",
                app.name
            );
        }
    }
    for (index, (name, _)) in contenders.iter().enumerate() {
        let count = |test: fn(&Score) -> bool| results.iter().filter(|scores| test(&scores[index])).count();
        let (passed, harmed, badly) =
            (count(Score::passes), count(|s| s.harm > HARM_BAR), count(|s| s.harm > BAD_HARM));
        println!("{name} passes {passed} of {}; harms {harmed}, {badly} of them by over 10%", apps.len());
        let share = |count: usize| count as f64 / apps.len() as f64;
        let meets_bars =
            drawn.is_some() && share(passed) >= RANDOM_PASSES && share(harmed) <= RANDOM_HARMED && badly == 0;
        let misses = if checks_only_harm { harmed > 0 } else { passed < apps.len() && !meets_bars };
        if command.checks && misses {
            return Err(format!("{name} misses the bars").into());
        }
    }
    Ok(())
}

fn range(word: &str) -> Option<Range<u64>> {
    word.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?))
}
