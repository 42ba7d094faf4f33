//! HTTP traffic through a layer, or through none, on a paused clock.

use std::ops::Range;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use http::{Request, Response, Version};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Duration, Instant, sleep, sleep_until, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_iss::{IssConfig, IssHandle, IssLayer, Priority, Rejection, Tenant};

use crate::rig::{date, ms};

pub(crate) type Answer = Result<Response<()>, BoxError>;
/// What the service does with a call. It is given the second at which that began, and a random number below 1.
pub(crate) type Handler = Arc<dyn Fn(f64, f64) -> BoxFuture<'static, Answer> + Send + Sync>;

pub(crate) fn handler<F: Future<Output = Answer> + Send + 'static>(
    handle: impl Fn(f64, f64) -> F + Send + Sync + 'static,
) -> Handler {
    Arc::new(move |at, random| Box::pin(handle(at, random)))
}

/// Answers with `status` after half to one and a half times `mean_ms`.
pub(crate) async fn answer(status: u16, mean_ms: u64, random: f64) -> Answer {
    if mean_ms > 0 {
        sleep(ms(mean_ms).mul_f64(0.5 + random)).await;
    }
    Ok(Response::builder().status(status).body(())?)
}

pub(crate) fn taking(mean_ms: u64) -> Handler {
    handler(move |_, random| answer(200, mean_ms, random))
}

pub(crate) fn pool(workers: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(workers))
}

pub(crate) fn using(pool: &Arc<Semaphore>, mean_ms: u64) -> Handler {
    let pool = pool.clone();
    handler(move |_, random| {
        let worker = pool.clone().acquire_owned();
        async move {
            let _worker = worker.await;
            answer(200, mean_ms, random).await
        }
    })
}

/// Serves up to `most` waiting calls together, in `fixed_ms` and `each_ms` for each of them.
pub(crate) fn batching(most: usize, fixed_ms: f64, each_ms: f64) -> Handler {
    let (enqueue, mut waiting) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
    tokio::spawn(async move {
        let mut batch = Vec::new();
        while waiting.recv_many(&mut batch, most).await > 0 {
            sleep(Duration::from_secs_f64((fixed_ms + each_ms * batch.len() as f64) / 1e3)).await;
            batch.drain(..).for_each(|done| done.send(()).unwrap_or_default());
        }
    });
    handler(move |_, _| {
        let (done, finished) = oneshot::channel();
        enqueue.send(done).unwrap();
        async { finished.await.map(Response::new).map_err(Into::into) }
    })
}

/// Poisson arrivals at one URI, in which `{}` becomes a new name each time.
#[derive(Clone)]
pub(crate) struct Stream {
    uri: String,
    rate: f64,
    clump: usize,
    /// Callers that each call again a millisecond after their answer, in place of a rate.
    loops: usize,
    seconds: Range<f64>,
    handler: Handler,
    patience: Duration,
    priority: Priority,
    tenant: Option<Tenant>,
    grpc_timeout: Option<&'static str>,
    version: Version,
}

pub(crate) fn stream(uri: &str, rate: u32, seconds: Range<u32>, handler: Handler) -> Stream {
    let (rate, seconds) = (rate.into(), seconds.start.into()..seconds.end.into());
    Stream {
        uri: uri.into(),
        rate,
        clump: 1,
        loops: 0,
        seconds,
        handler,
        patience: ms(60_000),
        priority: Priority::Normal,
        tenant: None,
        grpc_timeout: None,
        version: Version::HTTP_11,
    }
}

/// As a load test does.
pub(crate) fn closed_loop(uri: &str, loops: usize, seconds: Range<u32>, handler: Handler) -> Stream {
    Stream { loops, ..stream(uri, 0, seconds, handler) }
}

impl Stream {
    /// At the same mean rate.
    pub(crate) fn in_clumps_of(self, clump: usize) -> Self {
        Self { clump, ..self }
    }

    pub(crate) fn leaving_after(self, patience_ms: u64) -> Self {
        Self { patience: ms(patience_ms), ..self }
    }

    pub(crate) fn grpc_timeout(self, timeout: &'static str) -> Self {
        Self { grpc_timeout: Some(timeout), ..self }
    }

    /// Over HTTP/2, with bodies that the layer cannot buffer.
    pub(crate) fn uploading(self) -> Self {
        Self { version: Version::HTTP_2, ..self }
    }

    pub(crate) fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    pub(crate) fn tenant(self, name: &str) -> Self {
        Self { tenant: Some(Tenant::new(name)), ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fate {
    pub(crate) at: f64,
    /// The number that its handler is given.
    pub(crate) random: f64,
    pub(crate) latency: Duration,
    pub(crate) refused: bool,
    pub(crate) succeeded: bool,
}

#[derive(Debug)]
pub(crate) struct Fates(pub(crate) Vec<Fate>);

impl Fates {
    pub(crate) fn within(&self, seconds: Range<f64>) -> Self {
        Self(self.0.iter().filter(|fate| seconds.contains(&fate.at)).copied().collect())
    }

    pub(crate) fn refused(&self) -> usize {
        self.0.iter().filter(|fate| fate.refused).count()
    }

    pub(crate) fn succeeded(&self) -> usize {
        self.0.iter().filter(|fate| fate.succeeded).count()
    }

    #[track_caller]
    pub(crate) fn assert_all_served(&self) {
        assert!(
            !self.0.is_empty() && self.succeeded() == self.0.len(),
            "{} of {} served",
            self.succeeded(),
            self.0.len()
        );
    }

    pub(crate) fn lost(&self) -> usize {
        self.0.len() - self.succeeded()
    }

    /// Of the answered calls' latencies.
    pub(crate) fn percentile(&self, rank: usize) -> Duration {
        let mut latencies =
            Vec::from_iter(self.0.iter().filter(|fate| fate.succeeded).map(|fate| fate.latency));
        latencies.sort();
        latencies[latencies.len() * rank / 100]
    }

    pub(crate) fn slowest(&self) -> Duration {
        self.0.iter().filter(|fate| fate.succeeded).map(|fate| fate.latency).max().unwrap()
    }
}

pub(crate) struct Site {
    layer: Option<IssLayer>,
    began: Instant,
}

impl Site {
    pub(crate) fn new(config: IssConfig) -> Self {
        Self::shifted(config, Duration::ZERO)
    }

    /// With the probes' grid this much earlier.
    pub(crate) fn shifted(config: IssConfig, shift: Duration) -> Self {
        Self { layer: Some(IssLayer::started_at(config, date() + shift)), began: Instant::now() }
    }

    pub(crate) fn bare() -> Self {
        Self { layer: None, began: Instant::now() }
    }

    pub(crate) fn server() -> Self {
        Self::new(IssConfig::default())
    }

    pub(crate) fn client() -> Self {
        Self::new(IssConfig::builder().client(true).build().unwrap())
    }

    pub(crate) fn handle(&self) -> IssHandle {
        self.layer().handle()
    }

    pub(crate) fn layer(&self) -> &IssLayer {
        self.layer.as_ref().unwrap()
    }

    pub(crate) async fn until(&self, second: f64) {
        sleep_until(self.began + Duration::from_secs_f64(second)).await;
    }

    /// The routes of each bottleneck at that second.
    pub(crate) async fn bottlenecks_at(&self, second: f64) -> Vec<Vec<String>> {
        self.until(second).await;
        let sorted = |mut names: Vec<_>| (names.sort(), names).1;
        let routes = |bottleneck: &tower_iss::BottleneckSnapshot| {
            sorted(bottleneck.routes().iter().map(|name| name.to_string()).collect())
        };
        let mut all = Vec::from_iter(self.handle().snapshot().bottlenecks().iter().map(routes));
        all.sort();
        all
    }

    pub(crate) async fn run<const N: usize>(&self, streams: [Stream; N]) -> [Fates; N] {
        self.run_all(streams.into()).await.try_into().unwrap()
    }

    pub(crate) async fn run_all(&self, streams: Vec<Stream>) -> Vec<Fates> {
        futures::future::join_all(streams.into_iter().zip(0..).map(|(stream, seed)| self.drive(stream, seed)))
            .await
    }

    async fn drive(&self, stream: Stream, seed: u64) -> Fates {
        let (mut rng, mut at, mut calls) = (SmallRng::seed_from_u64(seed), stream.seconds.start, Vec::new());
        let loops = (0..stream.loops as u64).map(|number| self.call_in_a_loop(&stream, seed << 32 | number));
        let loops = FuturesUnordered::from_iter(loops).concat().await;
        loop {
            at += rng.sample::<f64, _>(Exp1) * stream.clump as f64 / stream.rate;
            if at >= stream.seconds.end {
                // One by one, since joining them all polls each again whenever tokio's budget runs out.
                let fates = futures::stream::iter(calls)
                    .then(|call: JoinHandle<Fate>| call.map(Result::unwrap))
                    .collect()
                    .await;
                return Fates([loops, fates].concat());
            }
            self.until(at).await;
            calls.extend((0..stream.clump).map(|_| self.call(&stream, at, &mut rng)));
        }
    }

    async fn call_in_a_loop(&self, stream: &Stream, seed: u64) -> Vec<Fate> {
        let (mut rng, mut fates) = (SmallRng::seed_from_u64(seed), Vec::new());
        self.until(stream.seconds.start).await;
        while let at = self.began.elapsed().as_secs_f64()
            && at < stream.seconds.end
        {
            fates.push(self.call(stream, at, &mut rng).await.unwrap());
            sleep(ms(1)).await;
        }
        fates
    }

    fn call(&self, stream: &Stream, at: f64, rng: &mut SmallRng) -> JoinHandle<Fate> {
        let name = String::from_iter((0..8).map(|_| rng.random_range('a'..='z')));
        let request = Request::get(stream.uri.replace("{}", &name)).version(stream.version);
        let mut request = request.header("content-length", 1).extension(stream.priority).body(0_u8).unwrap();
        stream.tenant.clone().map(|tenant| request.extensions_mut().insert(tenant));
        if let Some(timeout) = stream.grpc_timeout {
            request.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
            request.headers_mut().insert("grpc-timeout", timeout.parse().unwrap());
        }
        let (handler, random, began) = (stream.handler.clone(), rng.random(), self.began);
        let service = service_fn(move |_| handler(began.elapsed().as_secs_f64(), random));
        let answer = match &self.layer {
            Some(layer) => layer.layer(service).oneshot(request).boxed(),
            None => service.oneshot(request).boxed(),
        };
        let (call, sent) = (timeout(stream.patience, answer), Instant::now());
        tokio::spawn(async move {
            let response = call.await.ok().and_then(Result::ok);
            let refused =
                response.as_ref().is_some_and(|response| response.extensions().get::<Rejection>().is_some());
            let succeeded = response.is_some_and(|response| response.status() == 200);
            Fate { at, random, latency: sent.elapsed(), refused, succeeded }
        })
    }
}
