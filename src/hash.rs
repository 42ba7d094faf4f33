//! The hash that stands for a route's or a tenant's name.

use std::hash::{BuildHasher, BuildHasherDefault, Hasher};
use std::sync::LazyLock;

use foldhash::fast::RandomState;
pub(crate) use foldhash::{HashMap, HashSet};

/// A map whose keys are such hashes already.
pub(crate) type ByHash<T> = std::collections::HashMap<u64, T, BuildHasherDefault<Unchanged>>;

#[derive(Debug, Default)]
pub(crate) struct Unchanged(u64);

impl Hasher for Unchanged {
    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn write(&mut self, text: &[u8]) {
        self.0 = chain(self.0, text);
    }
}

/// Hashes `text` on to what came `before` it. The key is random, so nobody can prepare a collision.
#[inline]
pub(crate) fn chain(before: u64, text: &[u8]) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let mut hasher = KEY.build_hasher();
    hasher.write_u64(before);
    hasher.write(text);
    hasher.finish()
}
