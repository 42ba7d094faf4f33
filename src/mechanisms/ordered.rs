//! Ordered delivery with a bounded gap.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const DEFAULT_BOUND: usize = 10_000;

/// Puts numbered events back in order, and gives up on numbers that never come.
///
/// An event waits until all before it have gone. When as many wait as the bound allows, the
/// lowest tenth are delivered, and the numbers that this skips are reported as gaps.
///
/// ```
/// use tower_iss::{Delivery, OrderedBuffer};
///
/// let mut buffer = OrderedBuffer::default();
/// let mut delivered = Vec::new();
/// buffer.push(2, "second", |delivery| delivered.push(delivery)).unwrap();
/// assert!(delivered.is_empty());
/// buffer.push(1, "first", |delivery| delivered.push(delivery)).unwrap();
/// assert_eq!(delivered, [Delivery::Event(1, "first"), Delivery::Event(2, "second")]);
/// ```
#[derive(Clone, Debug)]
pub struct OrderedBuffer<T> {
    delivered: u64,
    bound: usize,
    /// Events that `step` has yet to deliver because the bound was reached.
    owed: usize,
    /// `None` is a filtered event.
    waiting: BTreeMap<u64, Option<T>>,
}

/// What leaves an [`OrderedBuffer`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery<T> {
    /// An event, with its counter.
    Event(u64, T),
    /// Counters that were given up on.
    Gap(RangeInclusive<u64>),
}

impl<T> OrderedBuffer<T> {
    /// A buffer in which fewer than `bound` events wait, and whose first counter is 1.
    pub fn new(bound: usize) -> Self {
        Self { delivered: 0, bound, owed: 0, waiting: BTreeMap::new() }
    }

    /// Adds an event, and passes whatever can now leave to `deliver`.
    ///
    /// # Errors
    ///
    /// Hands the event back if its counter was delivered, skipped or seen before.
    pub fn push(&mut self, counter: u64, event: T, mut deliver: impl FnMut(Delivery<T>)) -> Result<(), T> {
        self.hold(counter, event, &mut deliver)?;
        self.skip_through(0, deliver);
        Ok(())
    }

    /// Closes `counter` with nothing to deliver for it. Returns `false` if it was closed before.
    pub fn push_filtered(&mut self, counter: u64, mut deliver: impl FnMut(Delivery<T>)) -> bool {
        let expected = self.expects(counter);
        if expected {
            self.accept(counter, None, &mut deliver);
            self.skip_through(0, deliver);
        }
        expected
    }

    /// Delivers all that can leave once no counter up to `counter` is waited for.
    pub(crate) fn skip_through(&mut self, counter: u64, mut deliver: impl FnMut(Delivery<T>)) {
        while self.step(counter, &mut deliver) {}
    }

    /// The highest counter that has been delivered, filtered or skipped.
    pub fn last_delivered(&self) -> u64 {
        self.delivered
    }

    /// How many events wait, filtered ones included.
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Whether no event waits.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn set_bound(&mut self, bound: usize) {
        self.bound = bound;
    }

    /// Like `push`, for a caller that cannot take all that may follow at once, and calls `step` instead.
    pub(crate) fn hold(
        &mut self,
        counter: u64,
        event: T,
        mut deliver: impl FnMut(Delivery<T>),
    ) -> Result<(), T> {
        if !self.expects(counter) {
            return Err(event);
        }
        self.accept(counter, Some(event), &mut deliver);
        Ok(())
    }

    /// Delivers one event or gap, and tells whether there was one. Counters up to `given_up` are not waited for.
    pub(crate) fn step(&mut self, given_up: u64, mut deliver: impl FnMut(Delivery<T>)) -> bool {
        let before = self.delivered;
        if self.lowest().is_some_and(|lowest| self.owed > 0 || lowest <= given_up || lowest - 1 == before) {
            self.owed = self.owed.saturating_sub(1);
            self.deliver_lowest(&mut deliver);
        } else {
            self.report_gap_through(given_up, &mut deliver);
        }
        self.delivered != before
    }

    fn expects(&self, counter: u64) -> bool {
        counter > self.delivered && !self.waiting.contains_key(&counter)
    }

    fn lowest(&self) -> Option<u64> {
        self.waiting.first_key_value().map(|(counter, _)| *counter)
    }

    fn accept(&mut self, counter: u64, event: Option<T>, deliver: &mut impl FnMut(Delivery<T>)) {
        if counter - 1 == self.delivered {
            return self.emit(counter, event, deliver);
        }
        self.waiting.insert(counter, event);
        if self.waiting.len() >= self.bound {
            self.owed = self.owed.max((self.waiting.len() / 10).max(1));
        }
    }

    fn deliver_lowest(&mut self, deliver: &mut impl FnMut(Delivery<T>)) {
        if let Some((counter, event)) = self.waiting.pop_first() {
            self.report_gap_through(counter - 1, deliver);
            self.emit(counter, event, deliver);
        }
    }

    fn report_gap_through(&mut self, last: u64, deliver: &mut impl FnMut(Delivery<T>)) {
        if last > self.delivered {
            let first = std::mem::replace(&mut self.delivered, last) + 1;
            deliver(Delivery::Gap(first..=last));
        }
    }

    fn emit(&mut self, counter: u64, event: Option<T>, deliver: &mut impl FnMut(Delivery<T>)) {
        self.delivered = counter;
        if let Some(event) = event {
            deliver(Delivery::Event(counter, event));
        }
    }
}

impl<T> Default for OrderedBuffer<T> {
    /// A buffer with a bound of 10,000.
    fn default() -> Self {
        Self::new(DEFAULT_BOUND)
    }
}
