//! What a mode must be able to do with a service's requests and answers.

use super::exchange::{Departure, Exchange, Facts, Verdict};
use super::options::Options;
use crate::load_report::LoadReport;
use crate::rejection::Rejection;
use crate::runtime::Permit;

/// How a layer's mode treats a service with these request, response and error types. Sealed.
#[diagnostic::on_unimplemented(
    message = "tower-iss does not know how to refuse a `{Req}`",
    note = "for a request type of your own, write `impl tower_iss::PlainRequest for YourType {{}}`",
    note = "for an HTTP response body with no `Default`, call `.with_http_errors()` on the layer",
    note = "for any other service, call `.with_errors()` on the layer"
)]
pub trait Protocol<Req, Res, E> {
    /// The layer's response.
    type Response;
    /// The layer's error.
    type Error;

    /// Whether the response holds the slot.
    const HOLDS_SLOT: bool = false;

    /// What the request says about itself. `outgoing` says that the settings make the layer a client's.
    #[inline]
    fn read<'a>(_request: &'a Req, _options: &Options, outgoing: bool) -> Facts<'a> {
        Facts { exchange: Exchange { outgoing, ..Exchange::default() }, ..Facts::default() }
    }

    /// Brings a request up to date as it goes to the inner service.
    fn prepare(_request: &mut Req, _departure: &Departure<'_>) {}

    /// Converts the inner service's result, and says how the call ended.
    fn conclude(result: Result<Res, E>, exchange: Exchange)
    -> (Result<Self::Response, Self::Error>, Verdict);

    /// The answer to a refused call.
    fn refuse(rejection: Rejection, exchange: Exchange) -> Result<Self::Response, Self::Error>;

    /// Adds a load report, if the response can carry one.
    fn report_load(_response: &mut Self::Response, _report: &LoadReport, _exchange: Exchange) {}

    /// Hands the slot to the response, in a mode that holds it.
    fn hold(_response: &mut Self::Response, _permit: Permit, _exchange: Exchange) {}
}
