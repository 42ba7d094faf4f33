//! The stream of calls as server-sent events, which resume from `Last-Event-ID`.
//!
//! `cargo run --example events [-- address]`

use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::routing::get;
use futures::StreamExt;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_iss::{Event, IssConfig, IssHandle, IssLayer};

fn app() -> Result<(Router, IssHandle), BoxError> {
    // Retention keeps the records while a reader is away.
    let layer = IssLayer::new(IssConfig::builder().event_retention(Duration::from_secs(600)).build()?)
        .group_by_route()
        .exempt(|request: &Request| request.uri().path() == "/events");
    let handle = layer.handle();
    let routes = Router::new().route("/", get(async || "hello\n")).route("/events", get(events));
    Ok((routes.layer(layer).with_state(handle.clone()), handle))
}

async fn events(
    State(handle): State<IssHandle>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let listener = match headers.get("last-event-id").map(|id| id.to_str().ok()?.parse::<u64>().ok()) {
        None => handle.listener().replay_all(),
        Some(Some(last)) => handle.listener().replay_from(last.saturating_add(1)),
        Some(None) => {
            return Err((StatusCode::BAD_REQUEST, "Last-Event-ID must be an event's position\n".into()));
        }
    };
    let events = listener.events().map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    let encode = |event: Event| sse::Event::default().id(event.position().to_string()).json_data(event);
    Ok(Sse::new(events.map(encode)).keep_alive(KeepAlive::default()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (app, handle) = app()?;
    let listener = TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into())).await?;
    let url = format!("http://{}", listener.local_addr()?);
    println!("Watch with `curl -N {url}/events`, and make calls with `curl {url}/`.");
    // A drain also ends the event streams, which would otherwise hold up the shutdown.
    let shutdown = async move {
        drop(tokio::signal::ctrl_c().await);
        drop(tokio::time::timeout(Duration::from_secs(30), handle.drain()).await);
    };
    Ok(axum::serve(listener, app).with_graceful_shutdown(shutdown).await?)
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use http_body_util::BodyExt;
    use hyper_util::client::legacy::Client;
    use hyper_util::rt::TokioExecutor;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_reader_that_is_cut_off_loses_and_repeats_nothing() -> Result<(), BoxError> {
        const CALLS: usize = 600;
        let ((app, _), listener) = (app()?, TcpListener::bind("127.0.0.1:0").await?);
        let url = format!("http://{}/events", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, app.clone()).into_future());
        tokio::spawn(async move {
            for _ in 0..CALLS {
                app.clone().oneshot(Request::new(Body::empty())).await.unwrap();
                tokio::time::sleep(Duration::from_micros(100)).await;
            }
        });
        let (mut sequences, mut last_id) = (Vec::new(), None::<String>);
        while sequences.len() < CALLS {
            let request =
                last_id.iter().fold(Request::get(&url), |request, id| request.header("last-event-id", id));
            let mut body = Client::builder(TokioExecutor::new())
                .build_http()
                .request(request.body(Body::empty())?)
                .await?
                .into_body();
            let (mut text, cut_at) = (String::new(), sequences.len() + 50);
            while sequences.len() < cut_at {
                let Some((message, rest)) = text.split_once("\n\n") else {
                    let frame =
                        tokio::time::timeout(Duration::from_secs(30), body.frame()).await?.unwrap()?;
                    text += str::from_utf8(frame.data_ref().unwrap())?;
                    continue;
                };
                let field = |name| message.lines().find_map(|line| line.strip_prefix(name)).unwrap();
                let Event::Call(record) = serde_json::from_str(field("data: "))? else { panic!("{message}") };
                sequences.push(record.sequence());
                (last_id, text) = (Some(field("id: ").into()), rest.into());
            }
            drop(body);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(sequences, Vec::from_iter(1..=CALLS as u64));
        Ok(())
    }
}
