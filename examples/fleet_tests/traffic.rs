//! Open-loop callers who wait a second, and what they and the database saw.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower::BoxError;

use crate::{cluster, setting};

const PATIENCE: Duration = Duration::from_secs(1);

/// Poisson arrivals.
pub(crate) struct Stream {
    pub(crate) path: &'static str,
    pub(crate) customer: u32,
    /// As a share of the database's capacity.
    pub(crate) load: f64,
    pub(crate) seconds: Range<f64>,
    /// Calls go through HAProxy, unless they are for one replica.
    pub(crate) replica: Option<usize>,
}

impl Stream {
    pub(crate) fn orders(load: f64, seconds: Range<f64>) -> Self {
        Self { path: "/orders", customer: 1, load, seconds, replica: None }
    }
}

/// When a call was due, and when it was answered, if it was.
pub(crate) struct Call(f64, Option<f64>);

/// A call ends, and frees its slot, when its caller leaves. The database finishes its query all the same.
pub(crate) struct Running {
    pub(crate) calls: i64,
    queries: i64,
}

impl std::fmt::Display for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} calls ({} queries)", self.calls, self.queries)
    }
}

/// Counts seconds from the start of a check.
pub(crate) struct Traffic {
    start: Instant,
    date: SystemTime,
    capacity: f64,
    client: reqwest::Client,
}

impl Traffic {
    pub(crate) fn new() -> Result<Self, BoxError> {
        let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?;
        Ok(Self {
            start: Instant::now(),
            date: SystemTime::now(),
            capacity: setting("CAPACITY")?.parse()?,
            client,
        })
    }

    pub(crate) async fn until(&self, second: f64) {
        sleep_until(self.start + Duration::from_secs_f64(second)).await;
    }

    pub(crate) async fn send(&self, stream: Stream) -> Result<Vec<Call>, BoxError> {
        let url = format!("http://{}{}", cluster::address(stream.replica)?, stream.path);
        let mut rng = SmallRng::seed_from_u64(stream.load.to_bits() ^ u64::from(stream.customer));
        let (start, mut at, mut calls) = (self.start, stream.seconds.start, JoinSet::new());
        while at < stream.seconds.end {
            self.until(at).await;
            let until =
                (SystemTime::now() + PATIENCE).duration_since(SystemTime::UNIX_EPOCH)?.as_millis() as u64;
            let request = self.client.get(&url).header("x-customer", stream.customer);
            let response = request.header("x-wanted-until", until).send();
            calls.spawn(async move {
                let is_answered = response.await.is_ok_and(|response| response.status().is_success());
                Call(at, is_answered.then(|| start.elapsed().as_secs_f64()))
            });
            at += rng.sample::<f64, _>(Exp1) / (stream.load * self.capacity);
        }
        Ok(calls.join_all().await)
    }

    /// The answers that came within these seconds, as a percentage of what the database can give.
    pub(crate) fn goodput(&self, streams: &[&[Call]], seconds: &Range<f64>) -> f64 {
        let answers = streams.iter().copied().flatten().filter_map(|Call(_, answered)| *answered);
        100.0 * answers.filter(|at| seconds.contains(at)).count() as f64
            / (seconds.end - seconds.start)
            / self.capacity
    }

    /// The most calls that ran at once within these seconds, of one customer or of all.
    pub(crate) async fn most_running(
        &self,
        customer: Option<i64>,
        seconds: &Range<f64>,
    ) -> Result<Running, BoxError> {
        const QUERY: &str = "
            SELECT coalesce(max(calls), 0), coalesce(max(queries), 0) FROM (
                SELECT at, sum(call) OVER so_far AS calls, sum(query) OVER so_far AS queries
                FROM orders, LATERAL (VALUES
                    (began, 1, 1), (greatest(began, least(ended, wanted_until)), -1, 0), (ended, 0, -1)
                ) AS steps (at, call, query)
                WHERE customer = coalesce($1, customer)
                WINDOW so_far AS (ORDER BY at)
            ) AS counts WHERE at BETWEEN $2 AND $3";
        let (client, connection) =
            tokio_postgres::connect(&setting("DATABASE")?, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        let [from, to] =
            [seconds.start, seconds.end].map(|second| self.date + Duration::from_secs_f64(second));
        let row = client.query_one(QUERY, &[&customer, &from, &to]).await?;
        Ok(Running { calls: row.get(0), queries: row.get(1) })
    }
}

/// The calls that were due within these seconds and were lost, and all that were due.
pub(crate) fn lost(calls: &[Call], seconds: &Range<f64>) -> (usize, usize) {
    let due = || calls.iter().filter(|Call(at, _)| seconds.contains(at));
    (due().filter(|Call(_, answered)| answered.is_none()).count(), due().count())
}
