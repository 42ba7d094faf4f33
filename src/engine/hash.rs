//! The hash that stands for a route's or a tenant's name.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::fast::RandomState;

/// Hashes `text` on to what came `before` it. The key is random, so nobody can prepare a collision.
#[inline]
pub(crate) fn chain(before: u64, text: &[u8]) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let mut hasher = KEY.build_hasher();
    hasher.write_u64(before);
    hasher.write(text);
    hasher.finish()
}
