//! Which bottleneck a route is in, and what is remembered of the route while it is.

use crate::engine::ids::BottleneckId;
use crate::types::Nanos;

#[derive(Debug, Default)]
pub(crate) struct Placement {
    bottleneck: Option<BottleneckId>,
    /// The last bottleneck that the route was freed from.
    left: Option<BottleneckId>,
    /// Whether the route was put out of a bottleneck for answering nothing, and has answered nothing since.
    is_expelled: bool,
    longest_stay: Option<Nanos>,
    was_usual: Option<f64>,
}

impl Placement {
    #[inline]
    pub(super) fn bottleneck(&self) -> Option<BottleneckId> {
        self.bottleneck
    }

    /// Whether this is the last bottleneck that the route was freed from.
    pub(crate) fn has_left(&self, id: BottleneckId) -> bool {
        self.left == Some(id)
    }

    pub(super) fn is_expelled(&self) -> bool {
        self.is_expelled
    }

    /// The longest that a caller has stayed before giving up, during this trouble.
    pub(crate) fn longest_stay(&self) -> Option<Nanos> {
        self.longest_stay
    }

    /// The route's usual latency before its bottleneck found it to have become slow.
    pub(crate) fn was_usual(&self) -> Option<f64> {
        self.was_usual
    }

    pub(crate) fn join(&mut self, bottleneck: BottleneckId) {
        self.bottleneck = Some(bottleneck);
    }

    pub(super) fn leave(&mut self) {
        *self = Self { left: self.bottleneck, ..Self::default() };
    }

    pub(crate) fn set_expelled(&mut self, is_expelled: bool) {
        self.is_expelled = is_expelled;
    }

    pub(super) fn caller_left(&mut self, after: Nanos) {
        if self.bottleneck.is_some() {
            self.longest_stay = self.longest_stay.max(Some(after));
        }
    }

    /// Notes that the route's usual latency is about to be raised from this.
    pub(super) fn slowed_from(&mut self, usual: f64) {
        self.was_usual.get_or_insert(usual);
    }
}
