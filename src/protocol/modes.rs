//! The ways in which a layer can answer, as marker types.

use std::marker::PhantomData;

/// The default mode. HTTP and gRPC calls are refused with a response, and a
/// [`PlainRequest`](crate::PlainRequest) with an error.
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

/// The mode that wraps response bodies, after [`IssLayer::hold_streams`](crate::IssLayer::hold_streams) or
/// [`IssLayer::load_report_trailers`](crate::IssLayer::load_report_trailers).
#[derive(Debug)]
pub struct HoldStreams<M = Auto>(PhantomData<M>);

/// The mode after [`IssLayer::problem_details`](crate::IssLayer::problem_details) or
/// [`IssLayer::refuse_with`](crate::IssLayer::refuse_with).
#[derive(Debug)]
#[non_exhaustive]
pub struct WithBodies;

/// A mode that can refuse as `Way` does, whether or not it wraps bodies. A layer refuses in one way. Sealed.
pub trait Refusing<Way> {
    /// The mode that does.
    type Mode;
}

impl<Way> Refusing<Way> for Auto {
    type Mode = Way;
}

impl<Way, M: Refusing<Way>> Refusing<Way> for HoldStreams<M> {
    type Mode = HoldStreams<M::Mode>;
}

/// A mode whose response bodies can be wrapped, once. Sealed.
pub trait Wrapping {
    /// The mode that wraps them.
    type Mode;
}

impl Wrapping for Auto {
    type Mode = HoldStreams;
}

impl<M> Wrapping for HoldStreams<M> {
    type Mode = Self;
}

macro_rules! ways_to_refuse {
    ($($way:ty),*) => {$(
        impl Refusing<Self> for $way {
            type Mode = Self;
        }

        impl Wrapping for $way {
            type Mode = HoldStreams<Self>;
        }
    )*};
}

ways_to_refuse!(WithBodies, WithErrors, WithHttpErrors);
