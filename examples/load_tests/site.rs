//! The application under test, and the two ways to load it.

use std::future::pending;
use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use rand::distr::{Alphanumeric, SampleString};
use rand::{SeedableRng, rngs::SmallRng};
use tokio::process::Command;
use tower::{BoxError, Layer};
use tower_iss::{IssHandle, IssLayer};

use crate::load::{self, Sample, Server};
use crate::pool::Pool;

/// Whoever takes this lock alone stalls the database.
pub(crate) const STALL: &str = "SELECT pg_advisory_xact_lock(1), pg_sleep(3)";
const QUERY: &str = "SELECT pg_advisory_xact_lock_shared(1), pg_sleep(0.03)";
const READ: &str = "SELECT pg_sleep(0.002)";
const REPORT: &str = "SELECT pg_sleep(0.3)";
const PAGE_TIME: Duration = Duration::from_millis(40);
const PASTE_TIME: Duration = Duration::from_millis(100);
/// A call of these paths gets a random id in place of the `{}`.
pub(crate) const PAGE: &str = "/{}.rs";
pub(crate) const PASTE: &str = "/paste/{}";

/// Calls of a path, in phases of `(seconds, calls a second)`.
pub(crate) type Stream<'a> = (&'static str, &'a [(f64, f64)]);

pub(crate) struct Site {
    server: Server,
    pub(crate) handle: IssHandle,
    is_stopped: Arc<AtomicBool>,
}

impl Drop for Site {
    /// A flooded server's pages would go on computing for minutes, into the next check.
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
    }
}

/// What wrk reports.
pub(crate) struct Wrk {
    pub(crate) rate: f64,
    pub(crate) refused: u64,
}

impl Site {
    pub(crate) async fn start(database: &str, is_guarded: bool) -> Result<Self, BoxError> {
        let pool = Pool::connect(database, 8).await?;
        let query = |query| {
            let pool = pool.clone();
            get(move || pool.answer(query))
        };
        let (rounds_in_a_second, layer) = (calibrate(), IssLayer::default());
        let is_stopped = Arc::new(AtomicBool::new(false));
        let compute = |time: Duration| {
            let (rounds, is_stopped) = ((rounds_in_a_second * time.as_secs_f64()) as u64, is_stopped.clone());
            move || spin(rounds, &is_stopped)
        };
        let page = |time| {
            let compute = compute(time);
            get(async move || drop(tokio::task::spawn_blocking(compute).await))
        };
        let inline = compute(Duration::from_millis(1));
        let login =
            |pool: Arc<Pool>| get(async move || (pool.answer(QUERY).await, StatusCode::UNAUTHORIZED).1);
        let routes = Router::new()
            .route("/query", query(QUERY))
            .route("/read", query(READ))
            .route("/report", query(REPORT))
            .route("/compute", get(async move || inline()))
            .route("/hang", get(pending::<()>))
            .route("/about", get(async || "about"))
            .route("/login", login(pool.clone()))
            .route("/paste/{id}", page(PASTE_TIME))
            .route("/{page}", page(PAGE_TIME));
        // Around the router, so that the layer has no `MatchedPath` and must find the routes itself.
        let app = if is_guarded { Router::new().fallback_service(layer.layer(routes)) } else { routes };
        Ok(Self { server: Server::start(app, 1)?, handle: layer.handle(), is_stopped })
    }

    /// A closed loop: each connection sends a call when its last one has been answered.
    pub(crate) async fn wrk(&self, path: &str, connections: u32, seconds: u32) -> Result<Wrk, BoxError> {
        let options =
            format!("-t1 -c{connections} -d{seconds} --timeout 60 http://{}{path}", self.server.address);
        let report = String::from_utf8(Command::new("wrk").args(options.split(' ')).output().await?.stdout)?;
        let figure = |label| report.lines().find_map(|line| Some(line.trim().strip_prefix(label)?.trim()));
        Ok(Wrk {
            rate: figure("Requests/sec:").ok_or("wrk gave no report")?.parse()?,
            refused: figure("Non-2xx or 3xx responses:").map_or(Ok(0), str::parse)?,
        })
    }

    /// An open loop, whose callers leave after `patience` seconds. Gives each stream's calls.
    pub(crate) async fn flood<const N: usize>(
        &self,
        streams: [Stream<'_>; N],
        patience: u64,
    ) -> [Vec<Sample>; N] {
        let mut rng = SmallRng::seed_from_u64(1);
        let drives = streams.map(|(path, phases)| {
            let mut path = || &*path.replace("{}", &Alphanumeric.sample_string(&mut rng, 11)).leak();
            let calls = Vec::from_iter(load::arrivals(phases).into_iter().map(|at| (at, path())));
            load::drive_patiently(&self.server, false, Duration::from_secs(patience), calls)
        });
        let mut samples = futures::future::join_all(drives).await.into_iter();
        std::array::from_fn(|_| samples.next().unwrap_or_default())
    }
}

/// A fixed amount of work, which takes longer when the processor is shared.
fn spin(rounds: u64, is_stopped: &AtomicBool) {
    (0..rounds).take_while(|_| !is_stopped.load(Relaxed)).for_each(|_| spin_loop());
}

fn calibrate() -> f64 {
    static ROUNDS_IN_A_SECOND: std::sync::OnceLock<f64> = std::sync::OnceLock::new();
    const ROUNDS: u64 = 200_000;
    let once = |_| {
        let began = Instant::now();
        spin(ROUNDS, &AtomicBool::new(false));
        ROUNDS as f64 / began.elapsed().as_secs_f64()
    };
    *ROUNDS_IN_A_SECOND.get_or_init(|| (0..20).map(once).fold(0.0, f64::max))
}
