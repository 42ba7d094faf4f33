//! A call's context on its way from one service to the next.

use std::convert::Infallible;
use std::future::ready;

use axum::Router;
use axum::routing::get;
use http::{HeaderMap, Request, Response, StatusCode};
use tokio::time::sleep;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_iss::{CallInfo, Deadline, IssLayer, Outcome, Priority, Reason, Rejection, Tenant, carry};

use crate::rig::ms;
use crate::sockets;

type Seen = Response<HeaderMap>;
type Hop = BoxCloneService<Request<()>, Seen, BoxError>;

/// A client whose answers hold the headers that it sent.
fn client(layer: IssLayer) -> Hop {
    let echo = service_fn(|request: Request<()>| {
        ready(Ok::<_, Infallible>(Response::new(request.headers().clone())))
    });
    layer.with_http_errors().layer(echo).boxed_clone()
}

/// A server that works for 100 ms, and then forwards its request's headers to `uri`.
async fn forward(layer: IssLayer, client: Hop, request: Request<()>, uri: &str) -> Result<Seen, BoxError> {
    let handler = service_fn(async |incoming: Request<()>| {
        sleep(ms(100)).await;
        let mut outgoing = Request::get(uri).body(())?;
        *outgoing.headers_mut() = incoming.headers().clone();
        tokio::spawn(carry(client.clone().oneshot(outgoing))).await?
    });
    layer.layer(handler).oneshot(request).await
}

fn urgent() -> http::request::Builder {
    let request = Request::builder().extension(Priority::High).extension(Deadline::after(ms(500)));
    request.extension(Tenant::new(" Zoë,\r\n100% "))
}

fn propagating() -> IssLayer {
    IssLayer::default().propagate()
}

#[tokio::test(start_paused = true)]
async fn a_trusting_backend_gets_the_priority_the_tenant_and_the_time_left() {
    for (content_type, timeout) in
        [("text/plain", ["iss-timeout-ms", "400"]), ("application/grpc", ["grpc-timeout", "400000u"])]
    {
        let request = urgent().header("content-type", content_type).body(()).unwrap();
        let sent = forward(propagating(), client(propagating()), request, "/").await.unwrap().into_body();
        assert_eq!([&sent["iss-priority"], &sent["iss-tenant"]], ["high", "%20Zo%C3%AB%2C%0D%0A100%25%20"]);
        assert_eq!(sent[timeout[0]], timeout[1]);
        for trusts in [true, false] {
            let layer = if trusts { IssLayer::default().trust_callers() } else { IssLayer::default() };
            let tell = |request: Request<()>| {
                ready(Ok::<_, Infallible>(Response::new(request.extensions().get::<CallInfo>().cloned())))
            };
            let mut request = Request::default();
            *request.headers_mut() = sent.clone();
            let info = layer
                .call_info()
                .layer(service_fn(tell))
                .oneshot(request)
                .await
                .unwrap()
                .into_body()
                .unwrap();
            assert_eq!(info.priority() == Priority::High, trusts);
            assert_eq!(info.tenant().map(Tenant::as_str), trusts.then_some(" Zoë,\r\n100% "));
            assert_eq!(info.time_left(), (trusts || timeout[0] == "grpc-timeout").then_some(ms(400)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_unasked_or_to_other_hosts_and_untrusted_headers_go_no_further() {
    let named = || IssLayer::default().propagate_to(["Backend", "[::1]:81", "secure:443"]);
    let cases = [
        (IssLayer::default(), "http://backend/", false),
        (named(), "http://backend:8080/", true),
        (named(), "http://[::1]:81/", true),
        (named(), "https://secure/", true),
        (named(), "http://secure/", false),
        (named(), "http://[::1]:82/", false),
        (named(), "http://backend.example/", false),
        (named(), "http://backend@example/", false),
        (named(), "/", false),
    ];
    for (layer, uri, is_told) in cases {
        let request =
            urgent().header("iss-priority", "critical").header("iss-tenant", "forged").body(()).unwrap();
        let sent = forward(propagating(), client(layer), request, uri).await.unwrap().into_body();
        assert_eq!(sent.len(), if is_told { 3 } else { 0 }, "{uri}");
        assert!(sent.values().all(|value| value != "critical" && value != "forged"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_goes_to_no_host_that_was_not_named() {
    let request = urgent().header("iss-tenant", "forged").body(()).unwrap();
    let sent = forward(propagating(), client(propagating()), request, "https://elsewhere/").await.unwrap();
    assert_eq!(Vec::from_iter(sent.body().keys()), ["iss-priority", "iss-timeout-ms"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_deadline_has_passed_is_not_sent() {
    let request = Request::builder().extension(Deadline::after(ms(50))).body(()).unwrap();
    let error = forward(propagating(), client(propagating()), request, "/").await.unwrap_err();
    assert_eq!(error.downcast::<Rejection>().unwrap().reason(), Reason::Deadline);
}

#[tokio::test]
async fn reqwest_reads_statuses_hints_timeouts_and_resets_and_keeps_hosts_apart() {
    let busy =
        Router::new().route("/", get(async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "20")])));
    let well = Router::new().route("/", get(async || ())).route("/hang", get(std::future::pending::<()>));
    let (busy, well) = (sockets::serve(busy).await, sockets::serve(well).await);
    let resets = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let resetting = resets.local_addr().unwrap();
    // Closing a socket with unread data resets it.
    tokio::spawn(async move { resets.accept().await.unwrap().0.peek(&mut [0]).await });

    let (layer, http) = (IssLayer::default(), reqwest::Client::builder().no_proxy().build().unwrap());
    let mut client = layer.layer(http.clone());
    let mut get =
        |url: String, timeout_ms| client.call(http.get(url).timeout(ms(timeout_ms)).build().unwrap());
    assert_eq!(get(format!("http://{busy}/"), 30_000).await.unwrap().status(), 429);
    let refusal = get(format!("http://{busy}/"), 30_000).await.unwrap_err().downcast::<Rejection>().unwrap();
    assert_eq!(refusal.reason(), Reason::Pushback);
    assert_eq!(get(format!("http://{well}/"), 30_000).await.unwrap().status(), 200);
    get(format!("http://{well}/hang"), 20).await.unwrap_err();
    get(format!("http://{resetting}/"), 30_000).await.unwrap_err();
    let now = layer.handle().snapshot();
    assert_eq!([Outcome::Success, Outcome::Overload].map(|outcome| now.calls(outcome)), [1, 3]);
}

#[tokio::test]
async fn a_redirect_takes_no_tenant_to_a_host_that_was_not_named() {
    use axum::response::Redirect;

    let tell = async |fields: http::HeaderMap| format!("{:?}", fields.get("iss-tenant"));
    let third_party = crate::sockets::serve(axum::Router::new().fallback(tell)).await;
    let app = axum::Router::new()
        .route("/here", axum::routing::get(async || Redirect::to("/tell")))
        .route("/away", axum::routing::get(async move || Redirect::to(&format!("http://{third_party}/"))))
        .fallback(tell);
    let (named, unnamed) = (crate::sockets::serve(app.clone()).await, crate::sockets::serve(app).await);
    let layer = IssLayer::default()
        .classify(|_: &reqwest::Request| tower_iss::Class::new().tenant(Tenant::new("acme")))
        .propagate_to([named.to_string()]);
    let http = reqwest::Client::builder().no_proxy().redirect(layer.redirect_policy()).build().unwrap();
    for (host, path, expected) in [
        (named, "here", (200, "Some(\"acme\")")),
        (named, "away", (303, "")),
        (unnamed, "away", (200, "None")),
    ] {
        let request = http.get(format!("http://{host}/{path}")).build().unwrap();
        let response = layer.layer(http.clone()).oneshot(request).await.unwrap();
        assert_eq!((response.status().as_u16(), &*response.text().await.unwrap()), expected);
    }
}
