//! One contender against one application's calls, open loop, in virtual time.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tower::ServiceExt;

use crate::app::{App, Call};
use crate::contenders::{Build, Service};
use crate::executor::{self, MAX_STEP, settle};
use crate::{clock, world::World};

pub(crate) struct Outcome {
    pub(crate) call: Arc<Call>,
    /// The latency of the attempt that was answered, if one was.
    pub(crate) latency: Option<f64>,
}

pub(crate) fn run(app: &App, calls: &[Arc<Call>], build: Build) -> Vec<Outcome> {
    let (report, outcomes) = mpsc::channel();
    let mut ended = Vec::new();
    executor::block_on(async {
        let world = World::default();
        let replicas: Vec<_> = (0..app.replicas.unwrap_or(1)).map(|_| build(&world, app)).collect();
        let mut in_turn = replicas.iter().cycle();
        let mut arrivals = calls.iter().peekable();
        let mut end = 0.0;
        for (index, phase) in app.phases.iter().enumerate() {
            let resumes = end + phase.pause_ms / 1e3;
            end += phase.secs;
            world.set_resources(phase.resources.values());
            while clock::now() < end || index + 1 == app.phases.len() && ended.len() < calls.len() {
                let paused = clock::now() < resumes;
                let arrival = arrivals.peek().filter(|_| !paused).map_or(f64::INFINITY, |call| call.at);
                clock::set(arrival.min(world.next_event()).min(clock::now() + MAX_STEP));
                world.advance();
                if clock::now() < resumes {
                    continue;
                }
                while let Some(call) = arrivals.next_if(|call| call.at <= clock::now()) {
                    let (service, world) = (in_turn.next().unwrap().clone(), world.clone());
                    let (call, report, retry) = (call.clone(), report.clone(), (app.retries, app.backoff_ms));
                    executor::spawn(async move {
                        let latency = client(service, world, &call, retry).await;
                        let _ = report.send(Outcome { call, latency });
                    });
                }
                settle().await;
                ended.extend(outcomes.try_iter());
            }
        }
    });
    ended
}

/// Like most clients, it ignores `Retry-After`.
async fn client(service: Service, world: World, call: &Arc<Call>, retry: (u32, f64)) -> Option<f64> {
    let (retries, backoff_ms) = retry;
    for attempt in 0..=retries {
        let jitter = 0.5 + (call.at * 1e6 * f64::from(attempt + 1)).fract();
        world.sleep(f64::from(attempt) * jitter * backoff_ms / 1e3).await;
        let request = http::Request::get(&call.path).extension(call.clone()).body(String::new()).unwrap();
        let began = clock::now();
        let answer =
            tokio::time::timeout(Duration::from_secs_f64(call.timeout), service.clone().oneshot(request));
        // The handler marks its answers, since they can have the status of a refusal.
        if matches!(answer.await, Ok(Ok(response)) if response.extensions().get::<Handled>().is_some()) {
            return Some(clock::now() - began);
        }
    }
    None
}

#[derive(Clone, Copy)]
pub(crate) struct Handled;
