//! A server on a runtime of its own, and an open-loop client for it, both on loopback.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower::BoxError;

/// Clients give up after this long.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(1);
/// hyper allows 200 streams on a connection, and an open loop must not wait for one.
const HTTP2_CONNECTIONS: usize = 32;

/// Stops when it is dropped.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Server {
    pub(crate) fn start(app: Router, workers: usize) -> Result<Self, BoxError> {
        // Every waiting client holds a socket at each end.
        rlimit::increase_nofile_limit(32_768)?;
        let runtime = Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
        let context = runtime.enter();
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let address = socket.local_addr()?;
        let listener = socket.listen(4_096)?.tap_io(|stream| drop(stream.set_nodelay(true)));
        runtime.spawn(axum::serve(listener, app).into_future());
        drop(context);
        Ok(Self { address, runtime: Some(runtime) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Answered,
    Shed,
    TimedOut,
}

#[derive(Clone)]
pub(crate) struct Sample {
    #[allow(dead_code, reason = "not every program has several paths")]
    pub(crate) path: &'static str,
    /// When the call was due, in seconds from the start.
    pub(crate) at: f64,
    pub(crate) latency: Duration,
    pub(crate) verdict: Verdict,
}

/// Poisson arrivals, in seconds from the start, for phases of `(seconds, calls a second)`.
pub(crate) fn arrivals(phases: &[(f64, f64)]) -> Vec<f64> {
    let (mut rng, mut times, mut end) = (SmallRng::seed_from_u64(1), Vec::new(), 0.0);
    for (seconds, rate) in phases {
        let gaps = std::iter::successors(Some(end), |at| Some(at + rng.sample::<f64, _>(Exp1) / rate));
        end += seconds;
        times.extend(gaps.take_while(|at| *at < end));
    }
    times
}

/// Sends each call when it is due, whatever has become of those before it.
pub(crate) async fn drive(
    server: &Server,
    http2: bool,
    calls: impl IntoIterator<Item = (f64, &'static str)>,
) -> Vec<Sample> {
    drive_patiently(server, http2, TIMEOUT, calls).await
}

/// The same for clients that give up after `timeout`.
pub(crate) async fn drive_patiently(
    server: &Server,
    http2: bool,
    timeout: Duration,
    calls: impl IntoIterator<Item = (f64, &'static str)>,
) -> Vec<Sample> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = |_| {
        Client::builder(TokioExecutor::new()).http2_only(http2).build::<_, Empty<Bytes>>(connector.clone())
    };
    let clients: Vec<_> = (0..if http2 { HTTP2_CONNECTIONS } else { 1 }).map(client).collect();
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for ((at, path), client) in calls.into_iter().zip(clients.iter().cycle()) {
        let due = start + Duration::from_secs_f64(at);
        sleep_until(due).await;
        let response = client.get(format!("http://{}{path}", server.address).parse().expect("a valid URL"));
        let status = async {
            let (head, body) = response.await.ok()?.into_parts();
            body.collect().await.ok().map(|_| head.status)
        };
        tasks.spawn(async move {
            let verdict = match timeout_at(due + timeout, status).await {
                Ok(Some(status)) if status.is_server_error() => Verdict::Shed,
                Ok(Some(_)) => Verdict::Answered,
                Ok(None) | Err(_) => Verdict::TimedOut,
            };
            Sample { path, at, latency: due.elapsed(), verdict }
        });
    }
    tasks.join_all().await
}

/// The figures for the calls that were due within some seconds.
pub(crate) struct Figures {
    /// Answers that came within those seconds, for each second.
    pub(crate) goodput: f64,
    pub(crate) shed: usize,
    pub(crate) timed_out: usize,
    answered: Vec<Duration>,
}

impl Figures {
    pub(crate) fn of(samples: &[Sample], seconds: std::ops::Range<f64>) -> Self {
        let with = |verdict| samples.iter().filter(move |sample| sample.verdict == verdict);
        let due = |verdict| with(verdict).filter(|sample| seconds.contains(&sample.at));
        let mut answered: Vec<_> = due(Verdict::Answered).map(|sample| sample.latency).collect();
        answered.sort();
        let ended_within = |sample: &&Sample| seconds.contains(&(sample.at + sample.latency.as_secs_f64()));
        Self {
            goodput: with(Verdict::Answered).filter(ended_within).count() as f64
                / (seconds.end - seconds.start),
            shed: due(Verdict::Shed).count(),
            timed_out: due(Verdict::TimedOut).count(),
            answered,
        }
    }

    /// A percentile of the answered calls' latency, in milliseconds. Not a number if there are none.
    pub(crate) fn percentile(&self, rank: usize) -> f64 {
        self.answered
            .get(self.answered.len() * rank / 100)
            .map_or(f64::NAN, |latency| latency.as_secs_f64() * 1e3)
    }
}
