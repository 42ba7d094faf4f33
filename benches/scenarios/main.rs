//! Limiters against simulated overload, in virtual time. Linux only.
//!
//! `cargo bench --bench scenarios -- [arena|fleet|classes|wider] [scenario...] [contender...]`
//! `FIRST_SEED` and `SEEDS` choose the seeds, which are 1 to 3 unless set.

mod backend;
mod clock;
mod contenders;
mod scenario;
mod score;
mod trial;

use std::{env, error::Error, fs, path::Path};

use score::Score;

type Request = http::Request<String>;
type Response = http::Response<String>;

fn main() -> Result<(), Box<dyn Error>> {
    if !cfg!(target_os = "linux") {
        return Err("virtual time works on Linux only".into());
    }
    let mut args = env::args().skip(1).filter(|arg| !arg.starts_with('-')).peekable();
    let path =
        |set: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/scenarios/{set}.toml"));
    let set = args.next_if(|set| path(set).exists()).unwrap_or("arena".into());
    let scenarios = scenario::parse(&fs::read_to_string(path(&set))?)?;
    let names: Vec<String> = args.collect();
    let scenarios = chosen(scenarios.iter().collect(), |s| &s.name, &names);
    let contenders = chosen(contenders::ALL.iter().collect(), |c| c.0, &names);
    let known =
        |name: &String| scenarios.iter().any(|s| s.name == *name) || contenders.iter().any(|c| c.0 == name);
    if let Some(name) = names.iter().find(|name| !known(name)) {
        return Err(format!("no scenario or contender is called {name}").into());
    }
    let first_seed: u64 = env::var("FIRST_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let seeds: u64 = env::var("SEEDS").map_or(Ok(3), |seeds| seeds.parse())?;

    let mut totals = vec![(0, f64::MAX); contenders.len()];
    println!(
        "{:<24}{:<22}{:>8}{:>8}{:>14}{:>9}",
        "scenario", "contender", "goodput", "p99", "calm refused", "refusal"
    );
    for scenario in &scenarios {
        let runs: Vec<_> = (first_seed..first_seed + seeds).map(|seed| scenario.calls(seed)).collect();
        for ((name, build), (passed, worst)) in contenders.iter().zip(&mut totals) {
            let score = |calls: &Vec<_>| Score::of(scenario, &mut trial::run(scenario, calls, *build));
            let score = Score::mean(&runs.iter().map(score).collect::<Vec<_>>());
            let passes = score.passes(scenario);
            *passed += usize::from(passes);
            *worst = worst.min(score.goodput);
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
    Ok(())
}

/// The items that the command line names, or all of them if it names none.
fn chosen<'a, T>(all: Vec<&'a T>, name: fn(&T) -> &str, names: &[String]) -> Vec<&'a T> {
    let named: Vec<_> = all.iter().copied().filter(|item| names.iter().any(|n| n == name(item))).collect();
    if named.is_empty() { all } else { named }
}
