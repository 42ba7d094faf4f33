//! Three real servers in a chain, at three times the backend's capacity, with up to three attempts
//! at each hop: once with plain retries and no layer, and once with the layer and its retry policy.
//!
//! `cargo run --release --example chain`

#[path = "../tonic/echo.rs"]
mod echo;
#[allow(dead_code, reason = "other programs use the rest")]
#[path = "../support/load.rs"]
mod load;
mod services;
mod trial;

use load::Server;
use services::{Chain, Grpc, Http};
use tonic::Status;
use tonic::transport::Channel;
use tower::{BoxError, ServiceExt};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (plain, guarded) = (run(Chain::new(false)).await?, run(Chain::new(true)).await?);
    println!("\n{:<60}{:>14}{:>11}", "", "plain retries", "tower-iss");
    for (index, name) in trial::NAMES.iter().enumerate() {
        let show =
            |figure: f64| if index == 1 { format!("{figure:.2}") } else { format!("{:.1}%", 100.0 * figure) };
        println!("{name:<60}{:>14}{:>11}", show(plain[index]), show(guarded[index]));
    }
    Ok(())
}

async fn run(chain: Chain) -> Result<[f64; 5], BoxError> {
    println!("Running for 17 s, {}.", if chain.is_guarded { "with the layer" } else { "with no layer" });
    let backend = Server::start(chain.backend(), 1)?;
    let http = reqwest::Client::builder().no_proxy().build()?;
    let middle = Server::start(
        chain.middle(Http::new(http.map_err(Into::into)), &format!("http://{}", backend.address)),
        1,
    )?;
    let channel = Channel::from_shared(format!("http://{}", middle.address))?.connect().await?;
    let front =
        Server::start(chain.front(Grpc::new(channel.map_err(|error| Status::from_error(error.into())))), 1)?;
    Ok(trial::measure(&chain.counts, load::drive(&front, false, trial::calls())).await)
}

/// The same services, joined in memory, on a paused clock.
#[cfg(test)]
mod tests {
    use std::time::Duration;

    use axum::Router;
    use axum::body::Body;
    use load::{Sample, Verdict};
    use tokio::time::{Instant, sleep, sleep_until, timeout};
    use tower::service_fn;

    use super::*;

    /// Like a server: on a task of its own, a network hop away, and with only what the wire carries.
    async fn send(
        server: Router,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Body>, BoxError> {
        sleep(Duration::from_millis(1)).await;
        request.extensions_mut().clear();
        let mut task = tokio::task::JoinSet::new();
        task.spawn(server.oneshot(request));
        Ok(task.join_next().await.unwrap()??)
    }

    async fn drive(front: Router) -> Vec<Sample> {
        let (start, mut tasks) = (Instant::now(), tokio::task::JoinSet::new());
        for (at, path) in trial::calls() {
            sleep_until(start + Duration::from_secs_f64(at)).await;
            let (call, sent) =
                (send(front.clone(), http::Request::get(path).body(Body::empty()).unwrap()), Instant::now());
            tasks.spawn(async move {
                let is_answered = matches!(timeout(load::TIMEOUT, call).await, Ok(Ok(response)) if response.status() == 200);
                Sample { path, at, latency: sent.elapsed(), verdict: if is_answered { Verdict::Answered } else { Verdict::Shed } }
            });
        }
        tasks.join_all().await
    }

    async fn figures(chain: Chain) -> [f64; 5] {
        let backend = chain.backend();
        let to_backend = service_fn(move |request: reqwest::Request| {
            let response = send(backend.clone(), http::Request::try_from(request).unwrap().map(Body::new));
            async { Ok(response.await?.map(|_| "").into()) }
        });
        let middle = chain.middle(Http::new(to_backend), "http://backend");
        let to_middle = service_fn(move |request: http::Request<_>| {
            let response = send(middle.clone(), request.map(Body::new));
            async { Ok(response.await.map_err(Status::from_error)?.map(tonic::body::Body::new)) }
        });
        trial::measure(&chain.counts, drive(chain.front(Grpc::new(to_middle)))).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_chain_meets_its_bars_where_plain_retries_miss_them() {
        let all @ [goodput, arrivals, urgent, local, late] = figures(Chain::new(true)).await;
        assert!(
            goodput >= 0.9 && arrivals <= 1.2 && urgent >= 0.99 && local == 1.0 && late < 0.01,
            "{all:?}"
        );
        let all @ [goodput, arrivals, urgent, _, late] = figures(Chain::new(false)).await;
        assert!(goodput < 0.5 && arrivals > 3.0 && urgent < 0.5 && late > 0.5, "{all:?}");
    }
}
