//! Many layers in this one process, each with its own connection to a real store.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::routing::get;
use redis::InfoDict;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{BoxError, ServiceExt};
use tower_iss::{Fleet, IssHandle, IssLayer};

use crate::store::Store;
use crate::{Options, Passes};

const ROUTES: usize = 1_000;
const SETTINGS: &str = "routes = [{ match = '/*', pool = 'db' }]\npools.db.fleet_size = 400";
const MOST_COMMANDS: f64 = 40.0;

pub(crate) async fn traffic_to_the_store(options: Options) -> Passes {
    if !options.has_store {
        return Ok(true);
    }
    let (store, mut tasks, mut handles) = (Store::start().await?, JoinSet::new(), Vec::new());
    for _ in 0..200 {
        handles.push(replica().await?);
    }
    let route =
        |number| json!({ "name": format!("GET /route/{number}"), "usual_latency_ms": 5, "calm_rate": 1 });
    let learned =
        serde_json::from_value(json!({ "version": 1, "routes": Vec::from_iter((0..ROUTES).map(route)) }))?;
    handles[0].learn_from(&learned);

    let mut figures = Vec::new();
    for replicas in [1, 50, 200] {
        for handle in &handles[tasks.len()..replicas] {
            tasks.spawn(Fleet::new(handle.clone(), redis::Client::open(&*store.url)?).run());
        }
        sleep(Duration::from_secs(4)).await;
        if replicas > 1 {
            let [commands, bytes] =
                rates(&store, options.length(3, 9)).await?.map(|all| all / replicas as f64);
            println!("  each of {replicas} has {commands:.1} commands and {:.1} KB a second", bytes / 1e3);
            figures.push([commands, bytes]);
        }
    }
    let known = serde_json::to_value(handles[199].learned())?["routes"].as_array().map_or(0, Vec::len);
    println!(
        "  the last has {} routes, and has learned of {known} from the first",
        handles[199].snapshot().routes().len()
    );
    tasks.shutdown().await;
    // Traffic that grew with the square would be four times as much for each. A longer list only fills more pages.
    let ([commands_before, bytes_before], [commands, bytes]) = (figures[0], figures[1]);
    // Far fewer commands would mean that this process could not keep all its replicas going.
    let is_steady = (0.8..=1.5).contains(&(commands / commands_before)) && bytes <= 1.5 * bytes_before;
    Ok(known == ROUTES && commands <= MOST_COMMANDS && is_steady)
}

/// A layer that has answered a call on each route.
async fn replica() -> Result<IssHandle, BoxError> {
    let layer = IssLayer::new(toml::from_str(SETTINGS)?);
    let paths = || (0..ROUTES).map(|number| format!("/route/{number}"));
    let app: Router = paths().fold(Router::new(), |app, path| app.route(&path, get(()))).layer(layer.clone());
    for path in paths() {
        app.clone().oneshot(Request::get(path).body(Body::empty())?).await?;
    }
    Ok(layer.handle())
}

/// The store's commands and bytes a second.
async fn rates(store: &Store, seconds: u64) -> Result<[f64; 2], BoxError> {
    let counts = async || {
        let stats: InfoDict = store.ask(redis::cmd("INFO").arg("stats")).await?;
        let count = |name| stats.get::<f64>(name).ok_or(format!("the store does not give {name}"));
        let bytes = count("total_net_input_bytes")? + count("total_net_output_bytes")?;
        Ok::<_, BoxError>([count("total_commands_processed")?, bytes])
    };
    let (before, start) = (counts().await?, Instant::now());
    sleep(Duration::from_secs(seconds)).await;
    let after = counts().await?;
    Ok([0, 1].map(|kind| (after[kind] - before[kind]) / start.elapsed().as_secs_f64()))
}
