//! The user's own rules, as types that a layer carries.

use std::fmt;

use crate::class::Class;
use crate::local::LocalArc;
use crate::outcome::Outcome;

/// Stands for a classifier or an outcome rule that has not been given.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unset;

/// The rules given to [`IssLayer::classify`](crate::IssLayer::classify) and
/// [`IssLayer::exempt`](crate::IssLayer::exempt).
pub struct Classifier<Req>(pub(crate) LocalArc<dyn Fn(&Req) -> Class + Send + Sync>);

/// The rule given to [`IssLayer::outcome`](crate::IssLayer::outcome).
pub struct OutcomeRule<Res, E>(pub(crate) LocalArc<RuleFn<Res, E>>);

type RuleFn<Res, E> = dyn Fn(&Result<Res, E>) -> Option<Outcome> + Send + Sync;

/// A classifier for this request type, or none. Sealed.
pub trait Classify<Req> {
    /// What the rules say about `request`, if there are any.
    fn classify(&self, request: &Req) -> Option<Class>;
}

/// An outcome rule for this result type, or none. Sealed.
pub trait Judge<Res, E>: Clone {
    /// The outcome, unless the built-in rule is to decide.
    fn judge(&self, result: &Result<Res, E>) -> Option<Outcome>;
}

impl<Req> Classify<Req> for Unset {
    #[inline]
    fn classify(&self, _: &Req) -> Option<Class> {
        None
    }
}

impl<Req> Classify<Req> for Classifier<Req> {
    fn classify(&self, request: &Req) -> Option<Class> {
        Some((self.0)(request))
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
