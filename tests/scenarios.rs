//! A quick seeded subset of the benchmark's scenarios, in virtual time.
#![cfg(target_os = "linux")]

#[path = "../benches/scenarios"]
mod harness {
    pub(crate) mod backend;
    pub(crate) mod contenders;
    pub(crate) mod scenario;
    pub(crate) mod score;
    pub(crate) mod trial;
}

#[path = "../benches/support"]
mod support {
    pub(crate) mod clock;
    pub(crate) mod executor;
    pub(crate) mod schedule;
}

use harness::score::Score;
use harness::{backend, contenders, scenario, trial};
use support::{clock, executor, schedule};

type Request = http::Request<String>;
type Response = http::Response<String>;

const SETS: [&str; 4] = [
    include_str!("../benches/scenarios/arena.toml"),
    include_str!("../benches/scenarios/fleet.toml"),
    include_str!("../benches/scenarios/classes.toml"),
    include_str!("../benches/scenarios/wider.toml"),
];

fn measure(contender: &str, name: &str) -> (scenario::Scenario, Score) {
    let mut scenarios = SETS.iter().flat_map(|set| scenario::parse(set).unwrap());
    let scenario = scenarios.find(|scenario| scenario.name == name).unwrap();
    let (_, build) = contenders::ALL.iter().find(|(name, _)| *name == contender).unwrap();
    let scores =
        [1, 2].map(|seed| Score::of(&scenario, &mut trial::run(&scenario, &scenario.calls(seed), *build)));
    (scenario, Score::mean(&scores))
}

fn assert_verdicts(contender: &str, names: &[&str], passes: bool) {
    for name in names {
        let (scenario, score) = measure(contender, name);
        let Score { goodput, p99, calm_refused, refusal } = score;
        assert_eq!(
            score.passes(&scenario),
            passes,
            "{name}: {goodput:.3}, {p99:.2}x, {calm_refused:.4}, {refusal:.1}x"
        );
    }
}

#[test]
fn the_default_survives_overload() {
    assert_verdicts(
        "iss",
        &["spike", "born-overloaded", "thrashing", "tiny-pool", "single-worker", "hang"],
        true,
    );
}

#[test]
fn the_default_leaves_a_healthy_service_alone() {
    assert_verdicts(
        "iss",
        &["slower-not-fuller", "bursts", "quiet-night", "fast-failures", "cache-goes-cold"],
        true,
    );
}

#[test]
fn slow_calls_that_join_a_healthy_mix_are_not_taken_for_a_queue() {
    assert_verdicts("iss", &["polls-come-to-count", "slow-polls-count", "mix-changes"], true);
}

#[test]
fn replicas_that_share_a_backend_keep_its_goodput_and_their_calm_calls() {
    assert_verdicts("iss", &["four-replicas"], true);
    let (scenario, score) = measure("iss", "fleet-capacity-drop");
    assert!(score.goodput >= 0.95 && score.spares_calm_calls(&scenario), "{:.3}", score.goodput);
}

#[test]
fn slow_failures_are_not_taken_for_timeouts() {
    assert_verdicts("iss", &["slow-failures"], true);
}

#[test]
fn cache_hits_do_not_hide_a_collapse() {
    let [guarded, bare] = ["iss", "none"].map(|contender| measure(contender, "hits-hide-overload").1.goodput);
    assert!(guarded >= 0.8 && bare < 0.2, "{guarded:.3} guarded, {bare:.3} bare");
}

#[test]
fn urgent_calls_and_small_tenants_get_through() {
    assert_verdicts("iss-classes", &["urgent-minority", "noisy-neighbour"], true);
}

#[test]
fn the_bars_fail_a_server_with_no_limiter() {
    assert_verdicts("none", &["spike"], false);
}
