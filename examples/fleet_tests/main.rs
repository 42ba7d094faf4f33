//! Checks a fleet of real processes. `examples/fleet/run` starts it.

mod cluster;
mod crowd;
mod incidents;
mod overloads;
mod process;
mod store;
mod traffic;

use futures::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};
use tower::BoxError;

/// Whether a check's figures meet its bars.
type Passes = Result<bool, BoxError>;
type Check = fn(Options) -> LocalBoxFuture<'static, Passes>;

const CHECKS: [(&str, Check); 7] = [
    ("restarts", |options| Box::pin(overloads::restarts_in_a_flood(options))),
    ("autoscale", |options| Box::pin(overloads::one_pool_among_changing_replicas(options))),
    ("tenant", |options| Box::pin(overloads::flood_of_one_tenant(options))),
    ("outage", |options| Box::pin(overloads::store_stops(options))),
    ("rollout", |options| Box::pin(overloads::rolling_restart(options))),
    ("incidents", |options| Box::pin(incidents::outlive_their_replica(options))),
    ("crowd", |options| Box::pin(crowd::traffic_to_the_store(options))),
];

#[derive(Clone, Copy)]
struct Options {
    is_short: bool,
    has_layer: bool,
    has_store: bool,
}

impl Options {
    fn length<T>(self, short: T, full: T) -> T {
        if self.is_short { short } else { full }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // A check that is dropped stops its processes.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = run() => result,
        _ = terminate.recv() => Err("terminated".into()),
    }
}

async fn run() -> Result<(), BoxError> {
    let mut names = Vec::from_iter(std::env::args().skip(1));
    let [is_short, is_alone, is_bare] =
        ["short", "alone", "bare"].map(|word| names.extract_if(.., |name| name == word).count() > 0);
    let options = Options { is_short, has_layer: !is_bare, has_store: !is_bare && !is_alone };
    if let Some(name) = names.iter().find(|name| CHECKS.iter().all(|check| check.0 != *name)) {
        return Err(format!("{name} is none of {:?}", CHECKS.map(|check| check.0)).into());
    }
    let mut missed = Vec::new();
    for (name, check) in CHECKS {
        if names.is_empty() || names.iter().any(|chosen| chosen == name) {
            println!("{name}");
            missed.extend((!check(options).await?).then_some(name));
        }
    }
    // Runs without the store are for comparison, and have no bars.
    if missed.is_empty() || !options.has_store { Ok(()) } else { Err(format!("missed: {missed:?}").into()) }
}

/// A value that `examples/fleet/run` passes on.
fn setting(name: &str) -> Result<String, BoxError> {
    Ok(std::env::var(name).map_err(|_| format!("run examples/fleet/run, which sets {name}"))?)
}
