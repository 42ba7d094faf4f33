//! One contender against one list of calls, open loop, in virtual time.

use std::sync::mpsc;
use std::time::Duration;

use tower::ServiceExt;

use crate::contenders::{Build, Guarded};
use crate::executor::{self, MAX_STEP, settle};
use crate::scenario::{Call, Kind, Scenario};
use crate::{backend::Backend, clock};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Answered,
    Refused,
    TimedOut,
}

pub(crate) struct Outcome {
    pub(crate) call: Call,
    pub(crate) verdict: Verdict,
    pub(crate) latency: f64,
}

pub(crate) fn run(scenario: &Scenario, calls: &[Call], build: Build) -> Vec<Outcome> {
    let (report, outcomes) = mpsc::channel();
    executor::block_on(async {
        let backend = Backend::new(scenario.thrash);
        let replica = |_| build(Backend::service(backend.clone()), &scenario.phases[0]);
        let replicas: Vec<_> = (0..scenario.replicas.unwrap_or(1)).map(replica).collect();
        let mut in_turn = replicas.iter().cycle();
        let timeout = scenario.timeout_ms / 1e3;
        let mut arrivals = calls.iter().copied().peekable();
        let drain = (scenario.phases.last().unwrap().workers, timeout + 0.01);
        let mut end = 0.0;
        for (workers, secs) in scenario.phases.iter().map(|p| (p.workers, p.secs)).chain([drain]) {
            end += secs;
            backend.lock().unwrap().workers = workers;
            while clock::now() < end {
                let arrival = arrivals.peek().map_or(end, |call| call.at);
                let event = backend.lock().unwrap().next_event();
                clock::set(end.min(arrival).min(event).min(clock::now() + MAX_STEP));
                backend.lock().unwrap().advance();
                while let Some(call) = arrivals.next_if(|call| call.at <= clock::now()) {
                    let service = in_turn.next().unwrap().clone();
                    executor::spawn(client(service, call, timeout, report.clone()));
                }
                settle().await;
            }
        }
    });
    outcomes.try_iter().collect()
}

async fn client(service: Guarded, call: Call, timeout: f64, report: mpsc::Sender<Outcome>) {
    let request = http::Request::get(call.path).extension(call).body(String::new()).unwrap();
    let patience = Duration::from_secs_f64(match call.kind {
        Kind::Impatient => 1e-3,
        _ if call.is_idle() => 1e6,
        _ => timeout,
    });
    let verdict = match tokio::time::timeout(patience, service.oneshot(request)).await {
        Ok(Ok(status)) if status == call.status => Verdict::Answered,
        Ok(_) => Verdict::Refused,
        Err(_) => Verdict::TimedOut,
    };
    if call.kind != Kind::Impatient {
        let _ = report.send(Outcome { call, verdict, latency: clock::now() - call.at });
    }
}
