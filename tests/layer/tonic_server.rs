//! A real tonic server, and a real channel.

#[path = "../../examples/tonic/echo.rs"]
pub(crate) mod echo;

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

pub(crate) fn serve_grpc<H, F>(layer: IssLayer, service: EchoServer<H>) -> Channel
where
    H: Fn(String) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<String, Status>> + Send,
{
    let (incoming, channel) = listen();
    tokio::spawn(Server::builder().layer(layer).add_service(service).serve_with_incoming(incoming));
    channel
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

#[tokio::test]
async fn a_client_with_an_origin_is_a_client_and_its_timeout_is_overload() {
    let (server, channel) = serve!(layer(shedding(1)));
    let client = layer(IssConfig::builder().max_wait(ms(10)));
    let mut hurried = text("hang");
    hurried.set_timeout(ms(50));
    say(client.layer(channel.clone()), hurried).await.unwrap_err();
    assert_eq!(client.handle().snapshot().calls(Outcome::Overload), 1);

    until(|| server.snapshot().in_flight() == 0).await;
    occupy(&server, &channel).await;
    let with_origin = client.layer(channel).map_request(|mut request: http::Request<_>| {
        *request.uri_mut() = "http://backend/demo.Echo/Say".parse().unwrap();
        request
    });
    say(with_origin.clone(), text("hello")).await.unwrap_err();
    assert_eq!(say(with_origin, text("hello")).await.unwrap_err().message(), "the server asked for a pause");
}

#[tokio::test]
async fn waiting_calls_with_large_bodies_leave_the_connection_to_the_others() {
    let config = fixed(1).max_wait(Duration::MAX).strict_fifo(true);
    let (handle, channel) = serve!(layer(config));
    occupy(&handle, &channel).await;
    let large = |number: u8| format!("{number}x").repeat(250_000);
    let waiting =
        Vec::from_iter((0..8).map(|number| tokio::spawn(say(channel.clone(), text(&large(number))))));
    until(|| handle.snapshot().waiting() == 8).await;
    // A message that needs more of the window than 4 MB of unread bodies would leave.
    let check = HealthCheckRequest { service: "x".repeat(2_000_000) };
    let checked = tokio::time::timeout(ms(30_000), HealthClient::new(channel).check(check)).await;
    assert_eq!(checked.unwrap().unwrap_err().code(), Code::NotFound);
    handle.reconfigure(fixed(2).max_wait(Duration::MAX).build().unwrap()).unwrap();
    for (call, number) in waiting.into_iter().zip(0..) {
        assert!(call.await.unwrap().unwrap() == large(number));
    }
}
