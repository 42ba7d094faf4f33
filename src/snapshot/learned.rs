//! What a layer has learned, in a form that outlives it.

use std::sync::Arc;

/// Routes' usual latencies and calm rates, from [`IssHandle::learned`](crate::IssHandle::learned).
///
/// With the `serde` feature it serialises in format version 1. Later versions only add fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(into = "format::Stored", try_from = "format::Stored"))]
pub struct Learned {
    pub(crate) routes: Vec<LearnedRoute>,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct LearnedRoute {
    pub(crate) name: Arc<str>,
    pub(crate) usual_latency_ms: f64,
    /// In calls a second.
    pub(crate) calm_rate: f64,
}

impl Learned {
    /// Whether no route has been learned.
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }
}

#[cfg(feature = "serde")]
mod format {
    use super::{Learned, LearnedRoute};

    const VERSION: u32 = 1;
    /// A day, and more calls than a machine can take.
    const LONGEST_MS: f64 = 86_400_000.0;
    const HIGHEST_RATE: f64 = 1e9;

    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(expecting = "what a layer has learned")]
    pub(super) struct Stored {
        version: u32,
        routes: Vec<LearnedRoute>,
    }

    impl From<Learned> for Stored {
        fn from(Learned { routes }: Learned) -> Self {
            Self { version: VERSION, routes }
        }
    }

    impl TryFrom<Stored> for Learned {
        type Error = String;

        fn try_from(Stored { version, routes }: Stored) -> Result<Self, String> {
            if version != VERSION {
                return Err(format!("`version` must be {VERSION}, but is {version}"));
            }
            for LearnedRoute { name, usual_latency_ms, calm_rate } in &routes {
                for (key, value, most) in [
                    ("usual_latency_ms", usual_latency_ms, LONGEST_MS),
                    ("calm_rate", calm_rate, HIGHEST_RATE),
                ] {
                    if !(0.0..=most).contains(value) {
                        return Err(format!("`{key}` of {name:?} must be from 0 to {most}, but is {value}"));
                    }
                }
            }
            Ok(Self { routes })
        }
    }
}
