//! The slots that a route's costly calls take besides one each. A write-off frees those too.

use std::collections::BTreeMap;

use crate::mechanisms::BucketId;

#[derive(Debug, Default)]
pub(crate) struct Costs {
    by_bucket: BTreeMap<BucketId, usize>,
    held: usize,
    written_off: usize,
}

impl Costs {
    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.held
    }

    #[inline]
    pub(crate) fn written_off(&self) -> usize {
        self.written_off
    }

    pub(super) fn admit(&mut self, bucket: BucketId, slots: usize) {
        *self.by_bucket.entry(bucket).or_default() += slots;
        self.held += slots;
    }

    pub(super) fn release(&mut self, bucket: BucketId, slots: usize) {
        let Some(of_bucket) = self.by_bucket.get_mut(&bucket) else {
            self.written_off = self.written_off.saturating_sub(slots);
            return;
        };
        *of_bucket = of_bucket.saturating_sub(slots);
        self.held = self.held.saturating_sub(slots);
        if *of_bucket == 0 {
            self.by_bucket.remove(&bucket);
        }
    }

    /// Follows the cache, whose oldest bucket is now this one.
    #[inline]
    pub(super) fn write_off_before(&mut self, oldest: BucketId) {
        while let Some(first) = self.by_bucket.first_entry().filter(|first| *first.key() < oldest) {
            let slots = first.remove();
            self.held -= slots;
            self.written_off += slots;
        }
    }
}
