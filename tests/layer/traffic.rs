//! HTTP traffic through a layer, or through none, on a paused clock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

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

use crate::rig::{Gauge, date, ms};

pub(crate) type Answer = Result<Response<()>, BoxError>;
/// What the service does with a call. It is given the second at which that began, and a random number below 1.
pub(crate) type Handler = Arc<dyn Fn(f64, f64) -> BoxFuture<'static, Answer> + Send + Sync>;

pub(crate) fn handler<F: Future<Output = Answer> + Send + 'static>(
    handle: impl Fn(f64, f64) -> F + Send + Sync + 'static,
) -> Handler {
    Arc::new(move |at, random| Box::pin(handle(at, random)))
}

impl Gauge {
    pub(crate) fn around(&self, slots: usize, inner: Handler) -> Handler {
        let gauge = self.clone();
        handler(move |at, random| gauge.counting(slots, inner(at, random)))
    }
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

/// The same, but work that has begun goes on after its caller has left, as a query does.
pub(crate) fn querying(pool: &Arc<Semaphore>, mean_ms: u64) -> Handler {
    let pool = pool.clone();
    handler(move |_, random| {
        pool.clone().acquire_owned().then(move |worker| {
            let query = answer(200, mean_ms, random).inspect(|_| drop(worker));
            tokio::spawn(query).map(Result::unwrap)
        })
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

/// Workers that all running calls share, as threads share cores. Each further call that a worker holds
/// costs it the share `thrash` of its speed. A call's work goes on after its caller has left.
pub(crate) fn sharing(workers: u32, thrash: f64, mean_ms: u64) -> Handler {
    let (begin, mut begun) = mpsc::unbounded_channel::<(f64, oneshot::Sender<()>)>();
    tokio::spawn(async move {
        // By the microseconds of progress at which each ends.
        let (mut running, mut progress) = (BTreeMap::<(u64, u64), oneshot::Sender<()>>::new(), 0.0);
        for tick in 0.. {
            if begun.is_closed() {
                break;
            }
            for (number, (work_ms, done)) in (tick << 20..).zip(std::iter::from_fn(|| begun.try_recv().ok()))
            {
                running.insert(((progress + 1e3 * work_ms) as u64, number), done);
            }
            sleep(ms(1)).await;
            let crowding = (running.len() as f64 / f64::from(workers)).max(1.0);
            progress += 1e3 / crowding / (1.0 + thrash * (crowding - 1.0));
            while let Some(ended) = running.first_entry().filter(|first| first.key().0 <= progress as u64) {
                ended.remove().send(()).unwrap_or_default();
            }
        }
    });
    handler(move |_, random| {
        let (done, finished) = oneshot::channel();
        begin.send((mean_ms as f64 * (0.5 + random), done)).unwrap();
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
    /// Calls that come together as it begins.
    batch: usize,
    retries: u32,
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
        batch: 0,
        retries: 0,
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

pub(crate) fn batch(uri: &str, calls: usize, second: u32, handler: Handler) -> Stream {
    Stream { batch: calls, ..stream(uri, 0, second..second, handler) }
}

impl Stream {
    /// Callers try again this often, about 100 ms after a refusal or a timeout.
    pub(crate) fn retrying(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// With its rate over this.
    pub(crate) fn one_in(self, calls: u32) -> Self {
        Self { rate: self.rate / f64::from(calls), ..self }
    }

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
    /// By the service itself, with any status.
    pub(crate) answered: bool,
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

    pub(crate) fn answered(&self) -> usize {
        self.0.iter().filter(|fate| fate.answered).count()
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

    pub(crate) fn share_lost(&self) -> f64 {
        self.lost() as f64 / self.0.len() as f64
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
    /// One for each replica, and none on a bare site.
    layers: Mutex<Vec<IssLayer>>,
    turn: AtomicUsize,
    began: Instant,
}

impl Site {
    pub(crate) fn new(config: IssConfig) -> Self {
        Self::shifted(config, Duration::ZERO)
    }

    /// With the probes' grid this much earlier.
    pub(crate) fn shifted(config: IssConfig, shift: Duration) -> Self {
        Self { layers: vec![IssLayer::started_at(config, date() + shift)].into(), ..Self::bare() }
    }

    pub(crate) fn bare() -> Self {
        Self { layers: Mutex::default(), turn: AtomicUsize::new(0), began: Instant::now() }
    }

    /// Default layers that take the calls in turn.
    pub(crate) fn replicas(count: usize) -> Self {
        let layers = Vec::from_iter((0..count).map(|_| IssLayer::started_at(IssConfig::default(), date())));
        Self { layers: layers.into(), ..Self::bare() }
    }

    /// Replaces a replica with one that knows nothing.
    pub(crate) fn restart(&self, replica: usize) {
        let fresh = IssLayer::started_at(IssConfig::default(), date() + self.began.elapsed());
        self.layers.lock().unwrap()[replica] = fresh;
    }

    /// The same, but it starts from what was learned.
    pub(crate) fn restart_from(&self, replica: usize, learned: &tower_iss::Learned) {
        self.restart(replica);
        self.layers.lock().unwrap()[replica].handle().learn_from(learned);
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

    pub(crate) fn layer(&self) -> IssLayer {
        self.layers.lock().unwrap()[0].clone()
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
        if stream.batch > 0 {
            self.until(at).await;
            calls.extend((0..stream.batch).map(|_| self.call(&stream, at, &mut rng)));
        }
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
        let layer = {
            let layers = self.layers.lock().unwrap();
            layers.get(self.turn.fetch_add(1, Relaxed) % layers.len().max(1)).cloned()
        };
        let (patience, retries, sent) = (stream.patience, stream.retries, Instant::now());
        let attempt = move || {
            let answer = match &layer {
                Some(layer) => layer.layer(service.clone()).oneshot(request.clone()).boxed(),
                None => service.clone().oneshot(request.clone()).boxed(),
            };
            timeout(patience, answer).map(|answer| answer.ok().and_then(Result::ok))
        };
        tokio::spawn(async move {
            let is_refusal = |response: &Response<()>| response.extensions().get::<Rejection>().is_some();
            let mut response = attempt().await;
            for _ in 0..retries {
                if response.as_ref().is_none_or(is_refusal) {
                    sleep(ms(100).mul_f64(0.5 + random)).await;
                    response = attempt().await;
                }
            }
            let refused = response.as_ref().is_some_and(is_refusal);
            let answered = response.is_some() && !refused;
            let succeeded = response.is_some_and(|response| response.status() == 200);
            Fate { at, random, latency: sent.elapsed(), refused, answered, succeeded }
        })
    }
}
