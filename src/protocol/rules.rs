//! The user's own rules, as types that a layer carries.

use std::fmt;

use bytes::Bytes;
use http::Request;
use http_body::Body;

use super::bodies::upload::{self, Budget, BufferedBody, Upload};
use crate::runtime::{LocalArc, Permit, Step};
use crate::types::{Class, Outcome};

/// Stands for a classifier or an outcome rule that has not been given.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unset;

/// The rules given to [`IssLayer::classify`](crate::IssLayer::classify) and
/// [`IssLayer::exempt`](crate::IssLayer::exempt).
pub struct Classifier<Req>(pub(crate) LocalArc<dyn Classify<Req> + Send + Sync>);

/// The rule given to [`IssLayer::outcome`](crate::IssLayer::outcome).
pub struct OutcomeRule<Res, E>(pub(crate) LocalArc<RuleFn<Res, E>>);

type RuleFn<Res, E> = dyn Fn(&Result<Res, E>) -> Option<Outcome> + Send + Sync;

/// A classifier for this request type, or none. Sealed.
#[diagnostic::on_unimplemented(
    message = "the layer's rules are a `{Self}`, but its requests are `{Req}`",
    note = "give the closures of `classify`, `exempt` and `hold_streams_if` the parameter type `&{Req}`",
    note = "under axum that is `&axum::extract::Request`, and under tonic `&http::Request<tonic::body::Body>`"
)]
pub trait Classify<Req> {
    /// What the rules say about `request`, if there are any.
    fn classify(&self, request: &Req) -> Option<Class>;

    /// Whether the rules can buffer a body.
    fn buffers(&self) -> bool {
        false
    }

    /// Begins to do so, for a request that has to wait.
    fn buffer(&self, _request: &mut Req, _budget: &Budget) -> Option<Upload> {
        None
    }
}

/// A rule, and the earlier ones that it wins over.
pub(crate) struct Both<F, C>(pub(crate) F, pub(crate) C);

impl<Req, F: Fn(&Req) -> Class, C: Classify<Req>> Classify<Req> for Both<F, C> {
    fn classify(&self, request: &Req) -> Option<Class> {
        Some((self.0)(request).or(self.1.classify(request).unwrap_or_default()))
    }

    fn buffers(&self) -> bool {
        self.1.buffers()
    }

    fn buffer(&self, request: &mut Req, budget: &Budget) -> Option<Upload> {
        self.1.buffer(request, budget)
    }
}

/// The constructor of a body type, and the earlier rules.
pub(crate) struct Buffering<W, C>(pub(crate) W, pub(crate) C);

impl<B, W, C> Classify<Request<B>> for Buffering<W, C>
where
    B: Body<Data = Bytes, Error: Send> + Default + Send + 'static,
    W: Fn(BufferedBody<B>) -> B,
    C: Classify<Request<B>>,
{
    fn classify(&self, request: &Request<B>) -> Option<Class> {
        self.1.classify(request)
    }

    fn buffers(&self) -> bool {
        true
    }

    fn buffer(&self, request: &mut Request<B>, budget: &Budget) -> Option<Upload> {
        upload::buffer(request, &self.0, budget)
    }
}

/// An outcome rule for this result type, or none. Sealed.
pub trait Judge<Res, E>: Clone {
    /// The outcome, unless the built-in rule is to decide.
    fn judge(&self, result: &Result<Res, E>) -> Option<Outcome>;

    /// Judges the result as a step of the call, so that a panic in the rule fails the call.
    #[inline]
    fn judge_in_step(&self, _permit: &mut Permit, _result: &Result<Res, E>) -> Option<Outcome> {
        None
    }
}

impl<Req> Classify<Req> for Unset {
    #[inline]
    fn classify(&self, _: &Req) -> Option<Class> {
        None
    }
}

impl<Req> Classify<Req> for Classifier<Req> {
    fn classify(&self, request: &Req) -> Option<Class> {
        self.0.classify(request)
    }

    fn buffers(&self) -> bool {
        self.0.buffers()
    }

    fn buffer(&self, request: &mut Req, budget: &Budget) -> Option<Upload> {
        self.0.buffer(request, budget)
    }
}

impl<Res, E> Judge<Res, E> for Unset {
    #[inline]
    fn judge(&self, _: &Result<Res, E>) -> Option<Outcome> {
        None
    }
}

impl<Res, E> Judge<Res, E> for OutcomeRule<Res, E> {
    fn judge(&self, result: &Result<Res, E>) -> Option<Outcome> {
        (self.0)(result)
    }

    fn judge_in_step(&self, permit: &mut Permit, result: &Result<Res, E>) -> Option<Outcome> {
        let step = Step::begin(Some(permit));
        let outcome = self.judge(result);
        step.done();
        outcome
    }
}

impl<Req> Clone for Classifier<Req> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Res, E> Clone for OutcomeRule<Res, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Req> fmt::Debug for Classifier<Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Classifier")
    }
}

impl<Res, E> fmt::Debug for OutcomeRule<Res, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OutcomeRule")
    }
}
