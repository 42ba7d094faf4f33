//! A real tonic server, and a real channel.

#[path = "../../examples/tonic/echo.rs"]
mod echo;

use std::time::Duration;

use echo::{EchoServer, say};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, ServiceExt};
use tower_iss::{IssConfig, IssHandle, IssLayer, Outcome, Reason};

use crate::rig::{fixed, layer, ms, shedding};
use crate::sockets::until;

/// Hangs on "hang", and fails with any code that it is sent.
async fn handler(text: String) -> Result<String, Status> {
    if text == "hang" {
        std::future::pending::<()>().await;
    }
    text.parse().map_or(Ok(text), |code: i32| Err(Status::new(code.into(), "as asked")))
}

fn listen() -> (TcpIncoming, Channel) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let channel =
        Channel::from_shared(format!("http://{}", incoming.local_addr().unwrap())).unwrap().connect_lazy();
    (incoming, channel)
}

macro_rules! serve {
    ($layer:expr) => {{
        let (layer, (incoming, channel)) = ($layer, listen());
        let handle = layer.handle();
        let mut server = Server::builder().layer(layer);
        let router =
            server.add_service(EchoServer(handler)).add_service(tonic_health::server::health_reporter().1);
        tokio::spawn(router.serve_with_incoming(incoming));
        (handle, channel)
    }};
}

fn text(text: &str) -> Request<String> {
    Request::new(text.into())
}

async fn occupy(handle: &IssHandle, channel: &Channel) {
    tokio::spawn(say(channel.clone(), text("hang")));
    until(|| handle.snapshot().in_flight() == 1).await;
}

#[tokio::test]
async fn a_refusal_is_a_status_with_pushback_and_health_checks_pass() {
    let servers = [
        (serve!(layer(shedding(1))), Code::Unavailable),
        (serve!(layer(shedding(1).grpc_code(8))), Code::ResourceExhausted),
        (serve!(layer(shedding(1)).hold_streams()), Code::Unavailable),
    ];
    for ((handle, channel), code) in servers {
        occupy(&handle, &channel).await;
        let status = say(channel.clone(), text("hello")).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (code, "overloaded, the queue is full"));
        assert!(
            status
                .metadata()
                .get("grpc-retry-pushback-ms")
                .unwrap()
                .to_str()
                .unwrap()
                .parse::<u32>()
                .unwrap()
                > 0
        );
        HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap();
        assert_eq!(handle.snapshot().calls(Outcome::Success), 0);
    }
}

#[tokio::test]
async fn a_wrapped_service_fits_add_service_and_errors_are_classified() {
    let (layer, (incoming, channel)) = (IssLayer::default(), listen());
    tokio::spawn(
        Server::builder().add_service(layer.layer(EchoServer(handler))).serve_with_incoming(incoming),
    );
    for sent in ["hello", "13", "5", "14", "8", "4"] {
        assert_eq!(say(channel.clone(), text(sent)).await.is_ok(), sent == "hello");
    }
    let now = layer.handle().snapshot();
    assert_eq!(
        [Outcome::Success, Outcome::Failure, Outcome::Overload].map(|outcome| now.calls(outcome)),
        [1, 2, 3]
    );
}

#[tokio::test]
async fn a_call_that_cannot_meet_its_grpc_timeout_is_refused_at_once() {
    let (handle, channel) = serve!(layer(fixed(1).max_wait(Duration::MAX)));
    say(channel.clone(), text("hello")).await.unwrap();
    occupy(&handle, &channel).await;
    let hurried = channel.map_request(|mut request: http::Request<_>| {
        request.headers_mut().insert("grpc-timeout", "1n".parse().unwrap());
        request
    });
    say(hurried, text("hello")).await.unwrap_err();
    until(|| handle.snapshot().rejected(Reason::Deadline) == 1).await;
}

#[tokio::test]
async fn methods_are_grouped_and_invented_ones_are_not() {
    let (handle, channel) = serve!(IssLayer::default().group_by_route());
    say(channel.clone(), text("hello")).await.unwrap();
    let invented = channel.map_request(|mut request: http::Request<_>| {
        *request.uri_mut() = "/demo.Echo/Invented".parse().unwrap();
        request
    });
    assert_eq!(say(invented, text("hello")).await.unwrap_err().code(), Code::Unimplemented);
    assert_eq!(
        Vec::from_iter(handle.snapshot().groups().iter().map(|group| group.name())),
        ["/demo.Echo/Say", "other"]
    );
}

#[tokio::test]
async fn a_channel_honours_the_servers_pushback() {
    let (server, channel) = serve!(layer(shedding(1)));
    occupy(&server, &channel).await;
    let client = layer(IssConfig::builder().max_wait(ms(10)));
    let channel = client.layer(channel);
    assert_eq!(
        say(channel.clone(), text("hello")).await.unwrap_err().message(),
        "overloaded, the queue is full"
    );
    let status = say(channel, text("hello")).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "the server asked for a pause"));
    assert_eq!(server.snapshot().rejected_total(), 1);
}
