//! A warning for two live layers with one name, whose gauges would overwrite each other.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A layer's name, counted for as long as the layer lives.
#[derive(Debug)]
pub(super) struct Name(pub(super) Arc<str>);

fn live() -> MutexGuard<'static, BTreeMap<Arc<str>, usize>> {
    static LIVE: Mutex<BTreeMap<Arc<str>, usize>> = Mutex::new(BTreeMap::new());
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Name {
    pub(super) fn claim(name: &str) -> Self {
        let this = Self(name.into());
        let layers = *live().entry(this.0.clone()).and_modify(|layers| *layers += 1).or_insert(1);
        if layers > 1 {
            tracing::warn!(target: "tower_iss", name, "two live layers share a name, so their metrics will mix");
        }
        this
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        if let Entry::Occupied(layers) = live().entry(self.0.clone()).and_modify(|layers| *layers -= 1)
            && *layers.get() == 0
        {
            layers.remove();
        }
    }
}
