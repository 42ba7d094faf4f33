//! The ways in which a layer can answer, as marker types.

use std::marker::PhantomData;

use ::http::{Request, Response};
use http_body::Body;
use tower::BoxError;

use super::body::HeldBody;
use super::contract::Protocol;
use super::exchange::{Departure, Exchange, Facts, Verdict};
use super::http;
use super::options::Options;
use super::plain::{self, PlainRequest};
use crate::load_report::LoadReport;
use crate::outcome::Outcome;
use crate::rejection::Rejection;
use crate::runtime::Permit;

/// The default mode. HTTP and gRPC calls are refused with a response, and a [`PlainRequest`] with an error.
#[derive(Debug)]
#[non_exhaustive]
pub struct Auto;

/// The mode after [`IssLayer::with_errors`](crate::IssLayer::with_errors).
#[derive(Debug)]
#[non_exhaustive]
pub struct WithErrors;

/// The mode after [`IssLayer::with_http_errors`](crate::IssLayer::with_http_errors).
#[derive(Debug)]
#[non_exhaustive]
pub struct WithHttpErrors;

/// The mode after [`IssLayer::hold_streams`](crate::IssLayer::hold_streams).
#[derive(Debug)]
pub struct HoldStreams<M = Auto>(PhantomData<M>);

impl<ReqBody, ResBody: Default, E> Protocol<Request<ReqBody>, Response<ResBody>, E> for Auto {
    type Response = Response<ResBody>;
    type Error = E;

    #[inline(always)]
    fn read<'a>(request: &'a Request<ReqBody>, options: &Options, outgoing: bool) -> Facts<'a> {
        http::read::<_, E>(request, options, outgoing)
    }

    fn prepare(request: &mut Request<ReqBody>, departure: &Departure<'_>) {
        http::prepare(request.headers_mut(), departure);
    }

    #[inline]
    fn conclude(
        result: Result<Self::Response, E>,
        exchange: Exchange,
    ) -> (Result<Self::Response, E>, Verdict) {
        let verdict = result.as_ref().map_or(Verdict::BROKEN, |response| http::judge(response, exchange));
        (result, verdict)
    }

    fn refuse(rejection: Rejection, exchange: Exchange) -> Result<Self::Response, E> {
        Ok(http::refusal(rejection, exchange))
    }

    fn report_load(response: &mut Self::Response, report: &LoadReport, exchange: Exchange) {
        http::report_load(response.headers_mut(), report, exchange);
    }
}

impl<Req: PlainRequest, Res, E: Into<BoxError>> Protocol<Req, Res, E> for Auto {
    type Response = Res;
    type Error = BoxError;

    #[inline]
    fn conclude(result: Result<Res, E>, _: Exchange) -> (Result<Res, BoxError>, Verdict) {
        plain::conclude(result, |_| Outcome::Success.into())
    }

    #[inline]
    fn refuse(rejection: Rejection, _: Exchange) -> Result<Res, BoxError> {
        Err(rejection.into())
    }
}

impl<Req, Res, E: Into<BoxError>> Protocol<Req, Res, E> for WithErrors {
    type Response = Res;
    type Error = BoxError;

    #[inline]
    fn conclude(result: Result<Res, E>, exchange: Exchange) -> (Result<Res, BoxError>, Verdict) {
        <Auto as Protocol<(), Res, E>>::conclude(result, exchange)
    }

    fn refuse(rejection: Rejection, _: Exchange) -> Result<Res, BoxError> {
        Err(rejection.into())
    }
}

impl<ReqBody, ResBody, E: Into<BoxError>> Protocol<Request<ReqBody>, Response<ResBody>, E>
    for WithHttpErrors
{
    type Response = Response<ResBody>;
    type Error = BoxError;

    #[inline(always)]
    fn read<'a>(request: &'a Request<ReqBody>, options: &Options, _: bool) -> Facts<'a> {
        http::read::<_, E>(request, options, true)
    }

    fn prepare(request: &mut Request<ReqBody>, departure: &Departure<'_>) {
        http::prepare(request.headers_mut(), departure);
    }

    #[inline]
    fn conclude(
        result: Result<Self::Response, E>,
        exchange: Exchange,
    ) -> (Result<Self::Response, BoxError>, Verdict) {
        plain::conclude(result, |response| http::judge(response, exchange))
    }

    fn refuse(rejection: Rejection, _: Exchange) -> Result<Self::Response, BoxError> {
        Err(rejection.into())
    }
}

impl<M, ReqBody, ResBody: Body, E> Protocol<Request<ReqBody>, Response<ResBody>, E> for HoldStreams<M>
where
    M: Protocol<Request<ReqBody>, Response<ResBody>, E, Response = Response<ResBody>>,
{
    type Response = Response<HeldBody<ResBody>>;
    type Error = M::Error;

    const HOLDS_SLOT: bool = true;

    fn read<'a>(request: &'a Request<ReqBody>, options: &Options, outgoing: bool) -> Facts<'a> {
        M::read(request, options, outgoing)
    }

    fn prepare(request: &mut Request<ReqBody>, departure: &Departure<'_>) {
        M::prepare(request, departure);
    }

    fn conclude(
        result: Result<Response<ResBody>, E>,
        exchange: Exchange,
    ) -> (Result<Self::Response, M::Error>, Verdict) {
        let (result, verdict) = M::conclude(result, exchange);
        (result.map(|response| response.map(HeldBody::new)), verdict)
    }

    fn refuse(rejection: Rejection, exchange: Exchange) -> Result<Self::Response, M::Error> {
        M::refuse(rejection, exchange).map(|response| response.map(HeldBody::new))
    }

    fn report_load(response: &mut Self::Response, report: &LoadReport, exchange: Exchange) {
        http::report_load(response.headers_mut(), report, exchange);
    }

    fn hold(response: &mut Self::Response, permit: Permit, exchange: Exchange) {
        let length = http::content_length(response.headers());
        response.body_mut().hold(permit, exchange, length);
    }
}
