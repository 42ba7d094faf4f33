//! The user's own rules, as types that a layer carries.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::task::Context;

use crate::class::Class;
use crate::local::LocalArc;
use crate::outcome::Outcome;
use crate::runtime::{Permit, Step};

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

/// The body of a waiting request, which is being read ahead.
pub(crate) type Upload = Arc<dyn ReadAhead>;

/// Sealed.
pub trait ReadAhead: Send + Sync + RefUnwindSafe {
    /// Reads what has come, and tells whether there was room for it.
    fn read_ahead(&self, cx: &mut Context<'_>) -> bool;
}

/// A classifier for this request type, or none. Sealed.
#[diagnostic::on_unimplemented(
    message = "the layer's rules are a `{Self}`, but its requests are `{Req}`",
    note = "give the closures of `classify`, `exempt` and `hold_streams_if` the parameter type `&{Req}`",
    note = "under axum that is `&axum::extract::Request`, and under tonic `&http::Request<tonic::body::Body>`"
)]
pub trait Classify<Req> {
    /// What the rules say about `request`, if there are any.
    fn classify(&self, request: &Req) -> Option<Class>;

    /// Begins to read the body of a request that has to wait, if the rules ask for that.
    fn buffer(&self, _request: &mut Req) -> Option<Upload> {
        None
    }
}

/// A rule, and the earlier ones that it wins over.
pub(crate) struct Both<F, C>(pub(crate) F, pub(crate) C);

impl<Req, F: Fn(&Req) -> Class, C: Classify<Req>> Classify<Req> for Both<F, C> {
    fn classify(&self, request: &Req) -> Option<Class> {
        Some((self.0)(request).or(self.1.classify(request).unwrap_or_default()))
    }

    fn buffer(&self, request: &mut Req) -> Option<Upload> {
        self.1.buffer(request)
    }
}

/// An outcome rule for this result type, or none. Sealed.
pub trait Judge<Res, E>: Clone {
    /// The outcome, unless the built-in rule is to decide.
    fn judge(&self, result: &Result<Res, E>) -> Option<Outcome>;

    /// The same as a step of the call, so that a panic fails it.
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

    fn buffer(&self, request: &mut Req) -> Option<Upload> {
        self.0.buffer(request)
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
        let mut step = Step::begin(permit);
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
