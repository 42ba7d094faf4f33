//! How each mode reads its service's requests, and answers them.

use ::http::{Request, Response};
use http_body::Body;
use tower::BoxError;

use super::bodies::discard::Discard;
use super::bodies::held::HeldBody;
use super::bodies::known;
use super::bodies::upload::{Budget, Upload};
use super::contract::Protocol;
use super::exchange::{Additions, Departure, Exchange, HeadVerdict, Verdict};
use super::facts::Facts;
use super::hops::attempts;
use super::http::{self, dress, refusal};
use super::modes::{Auto, HoldStreams, WithBodies, WithErrors, WithHttpErrors};
use super::options::Options;
use super::plain::{self, PlainRequest};
use super::{grpc, headers};
use crate::runtime::Permit;
use crate::types::Rejection;

/// What every mode does with an HTTP request. One that refuses with errors is a client's.
macro_rules! http_requests {
    (refuses_by_response: $by_response:literal) => {
        #[inline(always)]
        fn read<'a>(request: &'a Request<ReqBody>, options: &Options, facts: &mut Facts<'a>) {
            facts.exchange.outgoing |= !$by_response;
            facts.exchange.refuses_by_response = $by_response;
            http::read::<_, E>(request, options, facts);
        }

        fn is_retry(request: &Request<ReqBody>) -> bool {
            attempts::previous(request.headers()) > 0
        }

        fn can_wait(request: &Request<ReqBody>) -> bool {
            known::can_wait(request)
        }

        fn buffer(request: &mut Request<ReqBody>, budget: &Budget) -> Option<Upload> {
            known::buffer(request, budget)
        }

        fn discard(request: &mut Request<ReqBody>) -> Option<Discard> {
            known::discard(request)
        }

        fn prepare(request: &mut Request<ReqBody>, departure: &Departure<'_>) {
            http::prepare(request, departure);
        }

        fn keep_cap(response: &mut Self::Response, permit: &Permit) {
            known::keep_cap(response.body_mut(), permit);
        }

        fn unmark_trailers(response: &mut Self::Response) {
            if !response.headers().contains_key(&grpc::STATUS) {
                known::unmark_trailers(response.body_mut());
            }
        }
    };
}

/// What every mode does with an HTTP response.
macro_rules! http_responses {
    () => {
        #[inline]
        fn judge(response: &Self::Response, exchange: Exchange) -> Verdict {
            http::judge(response.status(), response.headers(), exchange)
        }

        #[inline]
        fn vouch(result: &mut Result<Self::Response, Self::Error>, exchange: Exchange) {
            if let Ok(response) = result
                && attempts::is_marked_refused(response.headers())
                && !attempts::refusal_holds(response.extensions_mut(), exchange.outgoing)
            {
                attempts::unmark_refused(response.headers_mut());
            }
        }

        fn add(response: &mut Self::Response, additions: &Additions, exchange: Exchange) {
            http::add(response.status(), response.headers_mut(), additions, exchange);
        }
    };
}

/// What every mode does whose errors are boxed, and whose refusals are errors.
macro_rules! boxed_errors {
    ($response:ty) => {
        type Response = $response;
        type Error = BoxError;

        fn judge_error(error: &BoxError) -> Verdict {
            plain::judge_error(&**error)
        }

        #[inline]
        fn convert(result: Result<$response, E>) -> Result<$response, BoxError> {
            result.map_err(Into::into)
        }

        fn refuse(rejection: Rejection, _: Exchange, _: &Options) -> Result<$response, BoxError> {
            Err(rejection.into())
        }
    };
}

/// What every mode does that knows nothing of its requests.
macro_rules! plain_requests {
    () => {
        boxed_errors!(Res);

        #[inline]
        fn vouch(result: &mut Result<Res, BoxError>, exchange: Exchange) {
            if let (Err(error), false) = (result, exchange.outgoing) {
                plain::forbid_retry(&mut **error);
            }
        }
    };
}

/// What every mode does whose refusals are responses.
macro_rules! unchanged_results {
    () => {
        type Response = Response<ResBody>;
        type Error = E;

        fn judge_error(_: &E) -> Verdict {
            Verdict::BROKEN
        }

        #[inline(always)]
        fn convert(result: Result<Self::Response, E>) -> Result<Self::Response, E> {
            result
        }
    };
}

#[diagnostic::do_not_recommend]
impl<ReqBody: 'static, ResBody: Default + 'static, E> Protocol<Request<ReqBody>, Response<ResBody>, E>
    for Auto
{
    http_requests!(refuses_by_response: true);
    http_responses!();
    unchanged_results!();

    fn refuse(rejection: Rejection, exchange: Exchange, _: &Options) -> Result<Self::Response, E> {
        Ok(refusal(rejection, exchange))
    }
}

impl<ReqBody: 'static, ResBody: Default + From<String> + 'static, E>
    Protocol<Request<ReqBody>, Response<ResBody>, E> for WithBodies
{
    http_requests!(refuses_by_response: true);
    http_responses!();
    unchanged_results!();

    fn refuse(rejection: Rejection, exchange: Exchange, options: &Options) -> Result<Self::Response, E> {
        let mut response = refusal(rejection, exchange);
        if let Some(builder) = &options.refusal {
            dress(&mut response, builder, exchange, ResBody::from);
        }
        Ok(response)
    }
}

#[diagnostic::do_not_recommend]
impl<Req: PlainRequest, Res, E: Into<BoxError>> Protocol<Req, Res, E> for Auto {
    plain_requests!();
}

impl<Req, Res, E: Into<BoxError>> Protocol<Req, Res, E> for WithErrors {
    plain_requests!();
}

impl<ReqBody: 'static, ResBody: 'static, E: Into<BoxError>> Protocol<Request<ReqBody>, Response<ResBody>, E>
    for WithHttpErrors
{
    http_requests!(refuses_by_response: false);
    http_responses!();
    boxed_errors!(Response<ResBody>);
}

#[cfg(feature = "reqwest-0_13")]
#[diagnostic::do_not_recommend]
impl<E: Into<BoxError>> Protocol<reqwest::Request, reqwest::Response, E> for Auto {
    boxed_errors!(reqwest::Response);
    http_responses!();

    fn read<'a>(request: &'a reqwest::Request, options: &Options, facts: &mut Facts<'a>) {
        let (method, url, fields) = (request.method(), request.url(), request.headers());
        let content_type = http::content_type(fields);
        facts.exchange.outgoing = true;
        facts.is_secure = url.scheme() == "https";
        http::read_head(
            http::Head { method, authority: url.authority(), path: url.path(), fields, content_type },
            options,
            facts,
        );
        if let Some(timeout) = request.timeout() {
            facts.set_timeout(*timeout);
        }
    }

    fn is_retry(request: &reqwest::Request) -> bool {
        attempts::previous(request.headers()) > 0
    }

    fn prepare(request: &mut reqwest::Request, departure: &Departure<'_>) {
        if let Some(timeout) = request.timeout_mut() {
            *timeout = timeout.saturating_sub(departure.waited);
        }
        http::prepare_fields(request.headers_mut(), departure);
    }
}

impl<M, ReqBody, ResBody: Body + 'static, E> Protocol<Request<ReqBody>, Response<ResBody>, E>
    for HoldStreams<M>
where
    M: Protocol<Request<ReqBody>, Response<ResBody>, E, Response = Response<ResBody>>,
{
    type Response = Response<HeldBody<ResBody>>;
    type Error = M::Error;

    const HOLDS_SLOT: bool = true;

    http_responses!();

    fn read<'a>(request: &'a Request<ReqBody>, options: &Options, facts: &mut Facts<'a>) {
        M::read(request, options, facts);
    }

    fn is_retry(request: &Request<ReqBody>) -> bool {
        M::is_retry(request)
    }

    fn can_wait(request: &Request<ReqBody>) -> bool {
        M::can_wait(request)
    }

    fn buffer(request: &mut Request<ReqBody>, budget: &Budget) -> Option<Upload> {
        M::buffer(request, budget)
    }

    fn discard(request: &mut Request<ReqBody>) -> Option<Discard> {
        M::discard(request)
    }

    fn prepare(request: &mut Request<ReqBody>, departure: &Departure<'_>) {
        M::prepare(request, departure);
    }

    fn judge_error(error: &M::Error) -> Verdict {
        M::judge_error(error)
    }

    fn convert(result: Result<Response<ResBody>, E>) -> Result<Self::Response, M::Error> {
        M::convert(result).map(|response| response.map(HeldBody::new))
    }

    fn refuse(
        rejection: Rejection,
        exchange: Exchange,
        options: &Options,
    ) -> Result<Self::Response, M::Error> {
        M::refuse(rejection, exchange, options).map(|response| response.map(HeldBody::new))
    }

    fn keep_cap(response: &mut Self::Response, permit: &Permit) {
        known::keep_cap(response.body_mut().inner_mut(), permit);
    }

    fn hold(response: &mut Self::Response, permit: Permit, head: HeadVerdict) {
        let length = headers::content_length(response.headers());
        response.body_mut().hold(permit, head, length);
    }
}
