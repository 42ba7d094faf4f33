//! Limiters in front of one simulated resource, in virtual time. Linux only.
//!
//! `cargo bench --bench scenarios -- [arena|fleet|classes|wider] [scenario...] [contender...] [--check]`
//! `FIRST_SEED` and `SEEDS` choose the seeds, which are 1 to 3 unless set.

mod backend;
#[path = "../support/clock.rs"]
mod clock;
#[path = "../support/command.rs"]
mod command;
mod contenders;
#[path = "../support/executor.rs"]
mod executor;
mod scenario;
#[path = "../support/schedule.rs"]
mod schedule;
mod score;
mod trial;

use std::{error::Error, fs, path::Path};

use command::Command;
use score::Score;

type Request = http::Request<String>;
type Response = http::Response<String>;

fn main() -> Result<(), Box<dyn Error>> {
    let mut command = Command::read()?;
    let path =
        |set: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/scenarios/{set}.toml"));
    let names_set = command.words.first().is_some_and(|set| path(set).exists());
    let set = if names_set { command.words.remove(0) } else { "arena".into() };
    let (mut scenarios, mut contenders) =
        (scenario::parse(&fs::read_to_string(path(&set))?)?, contenders::ALL.to_vec());
    command.choose(&mut scenarios, |scenario| &scenario.name, &mut contenders)?;
    let seeds = command::seeds(3)?;
    let results = command::on_all_cores(&scenarios, |scenario| {
        let runs = Vec::from_iter(seeds.clone().map(|seed| scenario.calls(seed)));
        Vec::from_iter(contenders.iter().map(|(_, build)| {
            let score = |calls: &Vec<_>| Score::of(scenario, &mut trial::run(scenario, calls, *build));
            Score::mean(&Vec::from_iter(runs.iter().map(score)))
        }))
    });

    println!(
        "{:<24}{:<22}{:>8}{:>8}{:>14}{:>9}",
        "scenario", "contender", "goodput", "p99", "calm refused", "refusal"
    );
    let (mut totals, mut unexpected) = (vec![(0, f64::MAX); contenders.len()], Vec::new());
    for (scenario, scores) in scenarios.iter().zip(&results) {
        for (((name, _), score), (passed, worst)) in contenders.iter().zip(scores).zip(&mut totals) {
            let passes = score.passes(scenario);
            (*passed, *worst) = (*passed + usize::from(passes), worst.min(score.goodput));
            let is_excused = scenario.falls_short.is_some() && score.spares_calm_calls(scenario);
            unexpected.extend((!passes && !is_excused).then_some(&scenario.name));
            println!(
                "{:<24}{name:<22}{:>7.1}%{:>7.2}x{:>13.2}%{:>8.1}x  {}",
                scenario.name,
                score.goodput * 100.0,
                score.p99,
                score.calm_refused * 100.0,
                score.refusal,
                if passes { "pass" } else { "FAIL" },
            );
        }
    }
    for ((name, _), (passed, worst)) in contenders.iter().zip(totals) {
        println!("{name} passes {passed} of {}; worst goodput {:.0}%", scenarios.len(), worst * 100.0);
    }
    if command.checks && !unexpected.is_empty() {
        return Err(format!("these miss their bars: {unexpected:?}").into());
    }
    Ok(())
}
