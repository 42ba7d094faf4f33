//! The server and client of `echo.proto`, written out so that nothing needs `protoc`.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::uri::PathAndQuery;
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::server::NamedService;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::{BoxError, Service, service_fn};

const SAY: &str = "/demo.Echo/Say";

/// Answers `Say` with a handler.
#[derive(Clone)]
pub(crate) struct EchoServer<H>(pub(crate) H);

impl<H> NamedService for EchoServer<H> {
    const NAME: &'static str = "demo.Echo";
}

impl<H, F> Service<http::Request<Body>> for EchoServer<H>
where
    H: Fn(String) -> F + Clone + Send + 'static,
    F: Future<Output = Result<String, Status>> + Send,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let handler = self.0.clone();
        let say = service_fn(move |request: Request<String>| {
            handler(request.into_inner()).map(|reply| reply.map(Response::new))
        });
        Box::pin(async move {
            Ok(match request.uri().path() {
                SAY => tonic::server::Grpc::new(ProstCodec::default()).unary(say, request).await,
                _ => Status::unimplemented("no such method").into_http(),
            })
        })
    }
}

pub(crate) async fn say<C>(channel: C, request: Request<String>) -> Result<String, Status>
where
    C: GrpcService<
            Body,
            Error: Into<BoxError>,
            ResponseBody: http_body::Body<Error: Into<BoxError>> + Send + 'static,
        >,
{
    let mut client = tonic::client::Grpc::new(channel);
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    client
        .unary(request, PathAndQuery::from_static(SAY), ProstCodec::default())
        .await
        .map(Response::into_inner)
}
