//! Request bodies, while their calls wait and when they are refused.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use futures::future::join_all;
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_iss::{IssConfig, IssLayer};

use crate::rig::{fixed, layer, ms, shedding};
use crate::sockets::{serve, until};
use crate::tonic_server::echo::{EchoServer, say};
use crate::tonic_server::serve_grpc;
use crate::traffic::{Site, closed_loop, pool, stream, using};

fn mebibytes(count: usize) -> Body {
    Body::from_stream(stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![0; 1 << 20]))).take(count))
}

fn over_http2<B>(body: B) -> Request<B> {
    Request::post("/").version(Version::HTTP_2).body(body).unwrap()
}

fn hang<B>(_: Request<B>) -> impl Future<Output = Result<Response<()>, Infallible>> {
    pending()
}

#[tokio::test]
async fn thousands_of_tiny_calls_can_wait_on_one_channel() {
    let layer = layer(fixed(1));
    let echo = async |text: String| if text == "hang" { pending().await } else { Ok(text) };
    let (handle, channel) = (layer.handle(), serve_grpc(layer, EchoServer(echo)));
    let call = |text: &str| tokio::spawn(say(channel.clone(), tonic::Request::new(text.to_owned())));
    let (hung, mut calls) = (call("hang"), Vec::new());
    until(|| handle.snapshot().in_flight() == 1).await;
    while calls.len() < 3_000 {
        calls.extend((0..100).map(|_| call("x")));
        until(|| handle.snapshot().waiting() == calls.len()).await;
    }
    hung.abort();
    assert!(join_all(calls).await.into_iter().all(|call| call.unwrap().is_ok()));
}

#[tokio::test]
async fn under_a_stated_limit_a_waiter_whose_body_passes_the_bound_is_refused_and_frees_its_bytes() {
    let mut service = layer(fixed(1).max_wait(Duration::MAX)).layer(service_fn(hang));
    let _hung = service.call(Request::default());
    for (size, is_refused) in [(65, true), (63, false), (63, false)] {
        assert_eq!(service.call(over_http2(mebibytes(size))).now_or_never().is_some(), is_refused);
    }
}

#[tokio::test]
async fn a_body_of_another_type_waits_only_with_buffer_bodies() {
    type Own = http_body_util::combinators::UnsyncBoxBody<Bytes, axum::Error>;
    let (plain, buffering) = (layer(fixed(1)), layer(fixed(1)).buffer_bodies(Own::new));
    let (mut plain, mut buffering) = (plain.layer(service_fn(hang)), buffering.layer(service_fn(hang)));
    let upload = || over_http2(Own::new(mebibytes(1)));
    let _hung = (plain.call(upload()), buffering.call(upload()));
    assert!(
        plain.call(upload()).now_or_never().is_some() && buffering.call(upload()).now_or_never().is_none()
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_wait_goes_in_unless_its_route_is_being_shed() {
    let (site, pool) = (Site::new(IssConfig::default()), pool(8));
    let streams = [
        stream("/", 100, 0..4, using(&pool, 20)),
        closed_loop("/", 200, 4..10, using(&pool, 20)),
        stream("/", 1_200, 15..40, using(&pool, 20)).leaving_after(2_000),
    ];
    let most_waiting = stream::iter(0..400).then(async |tick| {
        site.until(f64::from(tick) / 10.0).await;
        site.handle().snapshot().waiting()
    });
    let watch = most_waiting.fold(0, async |most, now| now.max(most));
    let ([_, load_test, flood], waiting) =
        tokio::join!(site.run(streams.map(|stream| stream.uploading())), watch);
    load_test.assert_all_served();
    let served = flood.within(25.0..40.0).succeeded();
    assert!(
        waiting == 0 && served > 15 * 320 && flood.refused() > 10_000,
        "{waiting} waited, {served} served"
    );
}

#[tokio::test]
async fn a_refused_http1_upload_gets_its_answer_and_no_reset() {
    let (at_once, after_a_wait) = (layer(shedding(1)), layer(fixed(1).max_wait(ms(5))));
    for layer in [at_once, after_a_wait] {
        let _hung = layer.layer(service_fn(hang)).call(Request::new(()));
        let server = serve(Router::new().layer(layer)).await;
        for (size, expects) in
            [(100_000, false), (1 << 20, false), (8 << 20, false), (8 << 20, true)].repeat(3)
        {
            let expect = if expects { "expect: 100-continue\r\n" } else { "" };
            let head = format!(
                "POST / HTTP/1.1\r\nhost: test\r\nconnection: close\r\n{expect}content-length: {size}\r\n\r\n"
            );
            let (mut socket, mut answer) = (TcpStream::connect(server).await.unwrap(), String::new());
            socket.write_all(head.as_bytes()).await.unwrap();
            socket.write_all(&vec![0; if expects { 0 } else { size }]).await.unwrap();
            socket.read_to_string(&mut answer).await.unwrap();
            assert!(answer.starts_with("HTTP/1.1 503"), "{answer}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn that_is_bounded_in_time_and_in_bytes() {
    let layer = IssLayer::default();
    layer.handle().force_overload(true);
    let silent = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
    for (body, takes_ms) in [(silent, 10_000), (mebibytes(usize::MAX), 0)] {
        let began = Instant::now();
        let response = layer.layer(service_fn(hang)).oneshot(Request::new(body)).await.unwrap();
        assert_eq!((response.status().as_u16(), began.elapsed()), (503, ms(takes_ms)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_http2_upload_is_answered_first_and_then_read_within_bounds() {
    let layer = IssLayer::default();
    layer.handle().force_overload(true);
    // The mebibytes that the client sends, each so many milliseconds after the last, and those that are read.
    for (sent, gap, read) in [(4, 100, 4), (100, 0, 9), (100, 900, 2)] {
        let (chunks, began) = (std::sync::Arc::new(std::sync::Mutex::new(0)), Instant::now());
        let counted = chunks.clone();
        let body =
            mebibytes(sent).into_data_stream().then(move |chunk| tokio::time::sleep(ms(gap)).map(|()| chunk));
        let body = Body::from_stream(body.inspect(move |_| *counted.lock().unwrap() += 1));
        let response = layer.layer(service_fn(hang)).oneshot(over_http2(body)).await.unwrap();
        assert_eq!((response.status().as_u16(), began.elapsed()), (503, ms(0)));
        tokio::time::sleep(ms(2_100)).await;
        assert_eq!((*chunks.lock().unwrap(), std::sync::Arc::strong_count(&chunks)), (read, 1));
    }
}

#[tokio::test]
async fn thousands_of_refused_uploads_leave_their_connection_open() {
    let layer = IssLayer::default();
    layer.handle().force_overload(true);
    let socket = TcpStream::connect(serve(Router::new().layer(layer)).await).await.unwrap();
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    let upload = Bytes::from(vec![0; 100_000]);
    let caller = async |mut sender: hyper::client::conn::http2::SendRequest<Body>| {
        for _ in 0..100 {
            let request = Request::post("http://test/").body(Body::from(upload.clone())).unwrap();
            assert_eq!(sender.send_request(request).await.unwrap().status(), 503);
        }
    };
    join_all(vec![sender; 50].into_iter().map(caller)).await;
}
