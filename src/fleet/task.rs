//! The task that talks to the store once a second.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use redis::RedisResult;
use tokio::time::{Instant, sleep_until, timeout};

use super::demand::{Claims, Demand};
use super::priors::Priors;
use super::report::Report;
use super::roster::Roster;
use super::shares::Shares;
use super::store::Store;
use crate::config::IssConfig;
use crate::handle::IssHandle;
use crate::snapshot::fleet::FleetView;
use crate::status::State;

const ROUND: Duration = Duration::from_secs(1);
const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// A store that takes longer over a round counts as away.
const PATIENCE: Duration = Duration::from_millis(1_500);
/// After the store has been away or emptied, the other replicas have this many rounds to come back.
const ROUNDS_TO_REJOIN: u32 = 5;

/// Makes the replicas whose layers have the same name act as one, through Valkey or Redis.
///
/// A new replica starts from what the others have learned, `fleet_size` and `fleet_max_in_flight` are
/// divided among them by their demand, and the [`StatusPage`](crate::StatusPage) lists them all. No call waits for
/// the store. While that is away, each replica keeps its last shares.
///
/// ```no_run
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> redis::RedisResult<()> {
/// use tower_iss::{Fleet, IssLayer};
///
/// let layer = IssLayer::default();
/// tokio::spawn(Fleet::new(layer.handle(), redis::Client::open("redis://127.0.0.1")?).run());
/// # Ok(()) }
/// ```
#[must_use = "it does nothing until it is run"]
pub struct Fleet {
    handle: IssHandle,
    client: redis::Client,
    store: Option<Store>,
    /// When in each round it takes part. Replicas spread out, and keep clear of a round's ends.
    phase: Duration,
    /// The rounds that must yet succeed before its shares may grow again.
    rejoining: u32,
    has_joined: bool,
    shares: Shares,
    priors: Priors,
    report: Report,
    roster: Roster,
}

impl Fleet {
    /// Makes the layer of `handle` a replica of the fleet on this store. Nothing connects until [`run`](Self::run).
    pub fn new(handle: IssHandle, client: redis::Client) -> Self {
        let id = RandomState::new().hash_one(());
        Self {
            handle,
            client,
            store: None,
            phase: Duration::from_millis(100 + id % 500),
            rejoining: 0,
            has_joined: false,
            shares: Shares::default(),
            priors: Priors::default(),
            report: Report::new(id),
            roster: Roster::default(),
        }
    }

    /// Takes part in the fleet until this future is dropped.
    pub async fn run(mut self) {
        let mut demand = Demand::default();
        loop {
            let (config, held) = (self.handle.config(), self.shares.held().clone());
            let mut next = Instant::now() + ROUND;
            match timeout(PATIENCE, self.take_part(&config, demand.claims(&config))).await {
                Ok(Ok(next_round)) => next = next_round,
                // The error's own text may have the store's address.
                Ok(Err(error)) => self.lose_store(error.category()),
                Err(_) => self.lose_store("timed out"),
            }
            self.shares.follow(&config);
            if *self.shares.held() != held {
                self.handle.shared().allot(self.shares.held().clone());
            }
            self.publish();
            demand = self.sample_until(next, &config).await;
        }
    }

    /// Gives the time of its part in the next round.
    async fn take_part(&mut self, config: &IssConfig, claims: Claims) -> RedisResult<Instant> {
        // A connection that fails or times out is dropped.
        let mut store = match self.store.take() {
            Some(store) => store,
            None => Store::connect(&self.client, config.name()).await?,
        };
        let (time, is_remembered) = store.greet(&store.key(&format!("replica:{}", self.report.id))).await?;
        let next = Instant::now() + (ROUND - Duration::new(0, time.subsec_nanos())) + self.phase;
        if self.has_joined && !is_remembered {
            self.lose_store("it has been emptied");
        }
        let (round, snapshot) = (time.as_secs() as u32, self.handle.snapshot());
        if let Some(sums) = self.shares.exchange(&mut store, round, claims).await? {
            self.shares.divide(&sums, config, self.rejoining == 0);
        }
        self.report
            .write(&mut store, round, &snapshot, State::of_layer(&snapshot, &self.handle, config.shadow))
            .await?;
        self.has_joined = true;
        let is_calm =
            snapshot.bottlenecks().is_empty() && snapshot.incidents().iter().all(|own| own.is_over());
        self.priors.exchange(&mut store, &self.handle, is_calm).await?;
        let mut shed_elsewhere = Vec::new();
        for replica in self.roster.read_on(&mut store, round).await? {
            if replica.id != self.report.id && !replica.is_gone {
                shed_elsewhere.extend_from_slice(&replica.shedding);
            }
        }
        if !shed_elsewhere.is_empty() {
            self.handle.shared().hear_of_shedding(&shed_elsewhere);
        }
        if self.rejoining == 1 {
            tracing::info!(target: "tower_iss", name = config.name(), "This replica has rejoined its fleet.");
        }
        self.rejoining = self.rejoining.saturating_sub(1);
        self.store = Some(store);
        Ok(next)
    }

    fn lose_store(&mut self, cause: &str) {
        if std::mem::replace(&mut self.rejoining, ROUNDS_TO_REJOIN) == 0 {
            tracing::warn!(
                target: "tower_iss",
                name = self.handle.shared().name(),
                "The fleet's store is away ({cause}). This replica keeps its last shares, and rejoins by itself.",
            );
        }
        self.shares.start_again();
        self.report.start_again();
    }

    fn publish(&self) {
        let view = FleetView { store_is_up: self.rejoining == 0, replicas: self.roster.list() };
        let live = view.replicas.iter().filter(|replica| !replica.is_gone).count();
        self.handle.shared().telemetry().fleet(view.store_is_up, live);
        self.handle.shared().fleet().store(Some(Arc::new(view)));
    }

    async fn sample_until(&self, end: Instant, config: &IssConfig) -> Demand {
        let mut demand = Demand::default();
        let has_limits = !config.fleet_sizes.is_empty() || config.tenant_fleet_max_in_flight.is_some();
        while has_limits && Instant::now() < end {
            sleep_until(end.min(Instant::now() + SAMPLE_EVERY)).await;
            demand.sample(self.handle.shared());
        }
        sleep_until(end).await;
        demand
    }
}

/// The client would show the store's address and password.
impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").field("name", &self.handle.shared().name()).finish_non_exhaustive()
    }
}
