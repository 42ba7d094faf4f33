//! What a request can say about itself: its priority, tenant, group and deadline.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::time::Instant;

pub(crate) const MOST_COST: u32 = 65_536;

/// How much a call matters. Waiting calls of a lower priority are served last and shed first.
///
/// Put one in a request's extensions, or return it in a [`Class`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Priority {
    /// Work that can be done later, such as prefetching.
    Low,
    /// Any call that says nothing else.
    #[default]
    Normal,
    /// Work that a person is waiting for.
    High,
    /// Work that must be the last to go.
    Critical,
}

impl Priority {
    pub(crate) const ALL: [Self; 4] = [Self::Low, Self::Normal, Self::High, Self::Critical];

    /// `low`, `normal`, `high` or `critical`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Normal => "normal",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}

/// One value for each priority.
#[derive(Debug, Default)]
pub(crate) struct ByPriority<T>(pub(crate) [T; 4]);

impl<T> std::ops::Index<Priority> for ByPriority<T> {
    type Output = T;

    fn index(&self, priority: Priority) -> &T {
        &self.0[priority as usize]
    }
}

impl<T> std::ops::IndexMut<Priority> for ByPriority<T> {
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        &mut self.0[priority as usize]
    }
}

/// Whose call it is. Within a priority, tenants share the service's time by their weights.
///
/// Put one in a request's extensions, or return it in a [`Class`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(from = "String"))]
pub struct Tenant(Arc<str>);

impl Tenant {
    const MAX_BYTES: usize = 256;

    /// A hash of its name (FNV-1a) that is the same in every process, to stand for a name that may be a secret.
    pub(crate) fn digest(&self) -> u64 {
        self.0
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
    }

    /// A tenant by name. A name above 256 bytes is cut, and ends in a hash that keeps it distinct.
    pub fn new(name: impl AsRef<str>) -> Self {
        // Keyed, so that nobody can craft a long name that collides with another's.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let name = name.as_ref();
        if name.len() <= Self::MAX_BYTES {
            return Self(name.into());
        }
        let hash = format!("#{:016x}", HASHER.hash_one(name));
        Self([truncated(name, Self::MAX_BYTES - hash.len()), &hash].concat().into())
    }

    /// The tenant's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Tenant {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Tenant {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

/// The longest start of `text` that fits in `bytes`.
fn truncated(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// A name that stays one plain value in any exporter's format and in a log.
pub(crate) fn label(name: &str) -> Cow<'_, str> {
    const MAX_BYTES: usize = 128;
    let name = truncated(name, MAX_BYTES);
    let special = |c: char| is_control(c) || matches!(c, '"' | '\\');
    if name.contains(special) { name.replace(special, "_").into() } else { name.into() }
}

/// Whether a character is a control, or one of the marks that end a line or turn the text around.
pub(crate) fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// When the caller stops caring. It bounds the wait, and never cancels a call that runs.
///
/// Put one in a request's extensions, or return it in a [`Class`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(pub(crate) Instant);

impl Deadline {
    /// A deadline at `instant`.
    pub fn at(instant: std::time::Instant) -> Self {
        Self(instant.into())
    }

    /// A deadline `timeout` from now, by tokio's clock.
    pub fn after(timeout: Duration) -> Self {
        const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3_600);
        let now = Instant::now();
        Self(now.checked_add(timeout.min(A_CENTURY)).unwrap_or(now))
    }

    /// The time from now until it, and zero after that.
    pub fn time_left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }
}

/// What a classifier says about a request. What it leaves unset is read from the request.
///
/// ```
/// use tower_iss::{Class, Priority, Tenant};
///
/// let class = Class::new().priority(Priority::High).tenant(Tenant::new("acme")).group("checkout");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Class {
    pub(crate) priority: Option<Priority>,
    pub(crate) tenant: Option<Tenant>,
    pub(crate) group: Option<Cow<'static, str>>,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) exempt: bool,
    pub(crate) cost: Option<u32>,
    /// The call's slot is held until its response body ends.
    pub(crate) holds_stream: bool,
}

impl Class {
    /// A class that says nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the priority.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Sets the tenant.
    pub fn tenant(mut self, tenant: Tenant) -> Self {
        self.tenant = Some(tenant);
        self
    }

    /// Names the group that the call's statistics and metrics are also kept under.
    pub fn group(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.group = Some(name.into());
        self
    }

    /// Sets a deadline. Where the request has one too, the earlier one holds.
    pub fn deadline(mut self, deadline: Deadline) -> Self {
        self.deadline = Some(self.deadline.map_or(deadline, |other| other.min(deadline)));
        self
    }

    /// Sets the slots that the call takes of a threshold or a pool, such as by a batch's size, from 1
    /// to 65,536. One that costs more than there are runs alone.
    pub fn cost(mut self, slots: u32) -> Self {
        self.cost = Some(slots.clamp(1, MOST_COST));
        self
    }

    /// Fills what this class leaves unset from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            priority: self.priority.or(other.priority),
            tenant: self.tenant.or(other.tenant),
            group: self.group.or(other.group),
            deadline: self.deadline.into_iter().chain(other.deadline).min(),
            exempt: self.exempt || other.exempt,
            cost: self.cost.or(other.cost),
            holds_stream: self.holds_stream || other.holds_stream,
        }
    }
}
