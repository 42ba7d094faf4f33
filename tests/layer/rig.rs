//! A layer around a service whose calls end when the test says so.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_test::task::{Spawn, spawn};
use tower::{BoxError, Layer, Service, service_fn};
use tower_iss::{
    Class, IssConfig, IssConfigBuilder, IssHandle, IssLayer, PlainRequest, Reason, Rejection, Snapshot,
};
use tracing::subscriber::DefaultGuard;

pub(crate) fn ms(ms: u64) -> Duration {
    Duration::from_millis(ms)
}

pub(crate) async fn advance(by_ms: u64) {
    tokio::time::advance(ms(by_ms)).await;
}

pub(crate) fn fixed(threshold: usize) -> IssConfigBuilder {
    IssConfig::builder().fixed_threshold(threshold)
}

pub(crate) fn shedding(threshold: usize) -> IssConfigBuilder {
    fixed(threshold).max_wait(Duration::ZERO)
}

/// A fixed date, so that the probes' grid lies the same way in every run.
pub(crate) fn date() -> SystemTime {
    SystemTime::UNIX_EPOCH + ms(1_800_000_004_750)
}

pub(crate) fn layer(config: IssConfigBuilder) -> IssLayer {
    IssLayer::started_at(config.build().unwrap(), date())
}

pub(crate) fn config(text: &str) -> IssConfig {
    toml::from_str(text).unwrap()
}

/// Notes the slots that calls take now, and the most that they have taken at once.
#[derive(Clone, Default)]
pub(crate) struct Gauge(Arc<[AtomicUsize; 2]>);

impl Gauge {
    /// Takes slots from now until `work` ends.
    pub(crate) fn counting<F: Future>(
        &self,
        slots: usize,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let counts = self.0.clone();
        counts[1].fetch_max(counts[0].fetch_add(slots, SeqCst) + slots, SeqCst);
        work.inspect(move |_| _ = counts[0].fetch_sub(slots, SeqCst))
    }

    pub(crate) fn now(&self) -> usize {
        self.0[0].load(SeqCst)
    }

    pub(crate) fn most(&self) -> usize {
        self.0[1].load(SeqCst)
    }

    pub(crate) fn restart(&self) {
        self.0[1].store(self.now(), SeqCst);
    }
}

struct Work {
    class: Class,
    started: Arc<AtomicBool>,
    result: oneshot::Receiver<Result<(), BoxError>>,
}

impl PlainRequest for Work {}

#[derive(Clone)]
pub(crate) struct Rig {
    layer: IssLayer,
    pub(crate) handle: IssHandle,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Waiting,
    Running,
    Refused(Reason),
    Ended,
}

pub(crate) struct Call {
    pub(crate) future: Spawn<BoxFuture<'static, Result<(), BoxError>>>,
    started: Arc<AtomicBool>,
    result: Option<oneshot::Sender<Result<(), BoxError>>>,
    pub(crate) rejection: Option<Rejection>,
    ended: bool,
}

impl Rig {
    pub(crate) fn new(config: IssConfigBuilder) -> Self {
        let layer = layer(config);
        Self { handle: layer.handle(), layer }
    }

    pub(crate) fn now(&self) -> Snapshot {
        self.handle.snapshot()
    }

    /// Makes a call, and does not poll it.
    pub(crate) fn unpolled(&self, class: Class) -> Call {
        let service = service_fn(|work: Work| {
            work.started.store(true, SeqCst);
            work.result.map(|result| result.expect("the test dropped the sender to make this panic"))
        });
        let (started, (sender, result)) = (Arc::<AtomicBool>::default(), oneshot::channel());
        let mut service = self.layer.clone().classify(|work: &Work| work.class.clone()).layer(service);
        let future = service.call(Work { class, started: started.clone(), result });
        // A test polls by hand, and never gives tokio the chance to renew its budget.
        let future: Pin<Box<dyn Future<Output = _> + Send>> = Box::pin(tokio::task::unconstrained(future));
        Call { future: spawn(future), started, result: Some(sender), rejection: None, ended: false }
    }

    pub(crate) fn call_as(&self, class: Class) -> Call {
        let mut call = self.unpolled(class);
        call.state();
        call
    }

    pub(crate) fn call(&self) -> Call {
        self.call_as(Class::new())
    }

    pub(crate) fn calls(&self, count: usize) -> Vec<Call> {
        (0..count).map(|_| self.call()).collect()
    }

    /// Serves calls one after another, each taking `each_ms`.
    pub(crate) async fn serve(&self, count: usize, each_ms: u64) {
        for _ in 0..count {
            let mut call = self.call();
            advance(each_ms).await;
            call.succeed();
        }
    }
}

impl Call {
    /// Polls the call, and says where it stands.
    pub(crate) fn state(&mut self) -> State {
        if !self.ended
            && let Poll::Ready(result) = self.future.poll()
        {
            (self.ended, self.rejection) =
                (true, result.err().and_then(|error| error.downcast_ref().cloned()));
        }
        match (&self.rejection, self.ended, self.started.load(SeqCst)) {
            (Some(rejection), ..) => State::Refused(rejection.reason()),
            (None, true, _) => State::Ended,
            (None, false, true) => State::Running,
            (None, false, false) => State::Waiting,
        }
    }

    pub(crate) fn end(&mut self, result: Result<(), BoxError>) {
        assert_eq!(self.state(), State::Running);
        self.result.take().unwrap().send(result).unwrap();
        assert_eq!(self.state(), State::Ended);
    }

    pub(crate) fn succeed(&mut self) {
        self.end(Ok(()));
    }

    pub(crate) fn panic(&mut self) {
        self.result = None;
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.state())).is_err());
    }
}

pub(crate) fn states(calls: &mut [Call]) -> Vec<State> {
    calls.iter_mut().map(Call::state).collect()
}

/// What this thread has logged.
#[derive(Clone, Default)]
pub(crate) struct Logs(Arc<Mutex<Vec<u8>>>);

impl Logs {
    pub(crate) fn capture() -> (Self, DefaultGuard) {
        Self::capture_from(tracing::Level::INFO)
    }

    pub(crate) fn capture_from(level: tracing::Level) -> (Self, DefaultGuard) {
        // With a single subscriber, tracing takes a thread that has none to speak for all threads.
        static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| tracing::Dispatch::new(tracing_subscriber::fmt().finish()));
        let logs = Self::default();
        let writer = logs.clone();
        (
            logs,
            tracing::subscriber::set_default(
                tracing_subscriber::fmt()
                    .with_max_level(level)
                    .with_ansi(false)
                    .with_writer(move || writer.clone())
                    .finish(),
            ),
        )
    }

    pub(crate) fn with(&self, text: &str) -> Vec<String> {
        let logs = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        logs.lines().filter(|line| line.contains(text)).map(Into::into).collect()
    }
}

impl io::Write for Logs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
