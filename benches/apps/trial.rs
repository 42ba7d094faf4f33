//! One contender against one application's calls, in virtual time.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rand::{Rng, SeedableRng, rngs::SmallRng};
use tower::ServiceExt;

use crate::app::{App, Call, Phase};
use crate::contenders::{Build, Service};
use crate::executor::{self, MAX_STEP, settle};
use crate::{clock, world::World};

pub(crate) struct Outcome {
    pub(crate) call: Arc<Call>,
    /// The latency of the attempt that was answered, if one was.
    pub(crate) latency: Option<f64>,
    /// From the first attempt until it was answered or lost.
    pub(crate) spent: f64,
}

/// The time between an answer and the next call of one of a route's `clients`.
const TURNAROUND: f64 = 2e-3;
/// Real load testers do not rest, so they see many more refusals than this shows.
const REST_AFTER_LOSS: f64 = 0.2;

pub(crate) fn run(app: &App, calls: &[Arc<Call>], build: Build) -> Vec<Outcome> {
    let (report, outcomes) = mpsc::channel();
    // Each caller's task holds a clone.
    let app = Arc::new(app.clone());
    executor::block_on(async {
        let world = World::default();
        let replicas: Vec<_> = (0..app.replicas.unwrap_or(1)).map(|_| build(&world, &app)).collect();
        let mut in_turn = replicas.iter().cycle();
        let mut arrivals = calls.iter().peekable();
        let mut end = 0.0;
        for route in 0..app.phases[0].routes.len() {
            for rank in 0..app.phases.iter().map(|phase| clients(phase, route)).max().unwrap() {
                let (service, world) = (in_turn.next().unwrap().clone(), world.clone());
                executor::spawn(closed_loop(app.clone(), route, rank, service, world, report.clone()));
            }
        }
        for (index, phase) in app.phases.iter().enumerate() {
            let resumes = end + phase.pause_ms / 1e3;
            end += phase.secs;
            world.set_resources(phase.resources.values());
            while clock::now() < end || index + 1 == app.phases.len() && Arc::strong_count(&app) > 1 {
                let paused = clock::now() < resumes;
                let arrival = arrivals.peek().filter(|_| !paused).map_or(f64::INFINITY, |call| call.at);
                clock::set(arrival.min(world.next_event()).min(clock::now() + MAX_STEP));
                world.advance();
                if clock::now() < resumes {
                    continue;
                }
                while let Some(call) = arrivals.next_if(|call| call.at <= clock::now()) {
                    let (service, world) = (in_turn.next().unwrap().clone(), world.clone());
                    let (app, call, report) = (app.clone(), call.clone(), report.clone());
                    executor::spawn(async move {
                        let _ = report.send(client(&app, service, &world, call).await);
                    });
                }
                settle().await;
            }
        }
    });
    outcomes.try_iter().collect()
}

fn clients(phase: &Phase, route: usize) -> usize {
    phase.routes.values().nth(route).unwrap().clients
}

/// Calls again after each answer, in the phases that have more than `rank` clients.
async fn closed_loop(
    app: Arc<App>,
    route: usize,
    rank: usize,
    service: Service,
    world: World,
    report: mpsc::Sender<Outcome>,
) {
    let mut rng = SmallRng::seed_from_u64(rank as u64);
    while let Some((phase, end)) = app.phase_at(clock::now() + 1e-8) {
        if rank < clients(&app.phases[phase], route) {
            world.sleep(TURNAROUND * (0.5 + rng.random::<f64>())).await;
            let call = app.call(clock::now(), phase, route, &mut rng);
            let outcome = client(&app, service.clone(), &world, call).await;
            let rest = if outcome.latency.is_none() { REST_AFTER_LOSS } else { 0.0 };
            let _ = report.send(outcome);
            world.sleep(rest).await;
        } else {
            world.sleep(end - clock::now()).await;
        }
    }
}

/// Like most clients, it ignores `Retry-After`.
async fn client(app: &App, service: Service, world: &World, call: Arc<Call>) -> Outcome {
    let first = clock::now();
    for attempt in 0..=app.retries {
        let jitter = 0.5 + (call.at * 1e6 * f64::from(attempt + 1)).fract();
        world.sleep(f64::from(attempt) * jitter * app.backoff_ms / 1e3).await;
        let request = http::Request::get(&call.path).extension(call.clone()).body(String::new()).unwrap();
        let began = clock::now();
        let answer =
            tokio::time::timeout(Duration::from_secs_f64(call.timeout), service.clone().oneshot(request));
        // The handler marks its answers, since they can have the status of a refusal.
        if matches!(answer.await, Ok(Ok(response)) if response.extensions().get::<Handled>().is_some()) {
            return Outcome { call, latency: Some(clock::now() - began), spent: clock::now() - first };
        }
    }
    Outcome { call, latency: None, spent: clock::now() - first }
}

#[derive(Clone, Copy)]
pub(crate) struct Handled;
