//! The command line of a benchmark in virtual time, and running its cases on all cores.

use std::env;
use std::error::Error;
use std::ops::Range;
use std::sync::Mutex;

pub(crate) struct Command {
    pub(crate) words: Vec<String>,
    /// `--check`: fail unless the results are what the manual says.
    pub(crate) checks: bool,
}

impl Command {
    pub(crate) fn read() -> Result<Self, Box<dyn Error>> {
        if !cfg!(target_os = "linux") {
            return Err("virtual time works on Linux only".into());
        }
        let words = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
        Ok(Self { words, checks: env::args().any(|word| word == "--check") })
    }

    /// Keeps the cases and the contenders that the words name, or all of those that they do not.
    pub(crate) fn choose<T, B>(
        &self,
        cases: &mut Vec<T>,
        name: fn(&T) -> &str,
        contenders: &mut Vec<(&str, B)>,
    ) -> Result<(), String> {
        let names_case = |word: &String| cases.iter().any(|case| name(case) == word);
        let names_contender = |word: &String| contenders.iter().any(|contender| contender.0 == word);
        if let Some(word) = self.words.iter().find(|word| !names_case(word) && !names_contender(word)) {
            return Err(format!("no case or contender is called {word}"));
        }
        let (some_cases, some_contenders) =
            (self.words.iter().any(names_case), self.words.iter().any(names_contender));
        cases.retain(|case| !some_cases || self.words.iter().any(|word| word == name(case)));
        contenders.retain(|contender| !some_contenders || self.words.iter().any(|word| word == contender.0));
        Ok(())
    }
}

/// `SEEDS` of them from `FIRST_SEED`, or `usual` of them from 1.
pub(crate) fn seeds(usual: u64) -> Result<Range<u64>, Box<dyn Error>> {
    let first: u64 = env::var("FIRST_SEED").map_or(Ok(1), |seed| seed.parse())?;
    Ok(first..first + env::var("SEEDS").map_or(Ok(usual), |seeds| seeds.parse())?)
}

/// Each thread has a virtual clock of its own. Results come in the order of the cases.
pub(crate) fn on_all_cores<T: Sync, R: Send>(cases: &[T], run: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (left, results) = (Mutex::new(cases.iter().enumerate()), Mutex::new(Vec::new()));
    let work = || {
        for (index, case) in std::iter::from_fn(|| left.lock().unwrap().next()) {
            let result = run(case);
            results.lock().unwrap().push((index, result));
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
