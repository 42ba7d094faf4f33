//! What an operator states about some routes.

use std::time::Duration;

use crate::types::Priority;

/// An entry of [`IssConfigBuilder::route`](crate::IssConfigBuilder::route), or of `[[routes]]` in the settings file.
///
/// ```
/// use tower_iss::{IssConfig, Priority, RouteEntry};
///
/// let config = IssConfig::builder()
///     .route(RouteEntry::new("GET /reports/{id}/*").pool("db").priority(Priority::Low).max_in_flight(4))
///     .route(RouteEntry::new("/orders/*").pool("db"))
///     .pool_size("db", 8)
///     .build()?;
/// # Ok::<(), tower_iss::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct RouteEntry {
    pub(crate) pattern: String,
    pub(crate) pool: Option<String>,
    pub(crate) priority: Option<Priority>,
    pub(crate) max_in_flight: Option<usize>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) cost: Option<u32>,
    pub(crate) exempt: bool,
}

impl RouteEntry {
    /// For the requests that `pattern` matches: a path, with a method before it or none. `{name}` stands
    /// for one segment, and a final `*` for any number.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), ..Self::default() }
    }

    /// Makes them one bottleneck with the other routes of this pool.
    pub fn pool(self, name: impl Into<String>) -> Self {
        Self { pool: Some(name.into()), ..self }
    }

    /// The priority of the entry's calls, unless a classifier gives one.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// The most of them that run at once. Any more wait, and may be refused.
    pub fn max_in_flight(self, calls: usize) -> Self {
        Self { max_in_flight: Some(calls), ..self }
    }

    /// The longest wait of the entry's calls, in place of the layer's.
    pub fn max_wait(self, wait: Duration) -> Self {
        Self { max_wait: Some(wait), ..self }
    }

    /// The slots that each takes of a threshold or a pool, unless a classifier says. Default: 1.
    pub fn cost(self, slots: u32) -> Self {
        Self { cost: Some(slots), ..self }
    }

    /// Lets them bypass every limit, the statistics and a drain.
    pub fn exempt(self, exempt: bool) -> Self {
        Self { exempt, ..self }
    }
}
