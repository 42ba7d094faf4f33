//! How a call ended.

/// How an admitted call ended, and so what the layer learns from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Outcome {
    /// The service did the work. Only these calls count towards the mean service time.
    Success,
    /// The call failed or panicked for a reason other than load.
    Failure,
    /// The service said that it has too much to do. On a client, enough of these set a cap.
    Overload,
    /// The caller left before the answer came.
    Cancelled,
}

impl Outcome {
    pub(crate) const ALL: [Self; 4] = [Self::Success, Self::Failure, Self::Overload, Self::Cancelled];

    /// The value of the `outcome` label in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Failure => "failure",
            Self::Overload => "overload",
            Self::Cancelled => "cancelled",
        }
    }
}
