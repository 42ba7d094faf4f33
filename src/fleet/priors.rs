//! What the fleet has learned, which a new replica starts from.

use redis::{ExistenceCheck, RedisResult, SetExpiry, SetOptions};

use super::store::{A_DAY, Store};
use crate::handle::IssHandle;
use crate::snapshot::Learned;

/// Above what a layer can learn.
const MOST_BYTES: usize = 512 << 10;
/// One replica of the fleet writes in this many seconds.
const TURN_SECS: u64 = 3;

#[derive(Debug, Default)]
pub(super) struct Priors {
    has_read: bool,
}

impl Priors {
    /// Only a replica that `is_calm` writes, since any other may have taken a queue for usual.
    pub(super) async fn exchange(
        &mut self,
        store: &mut Store,
        handle: &IssHandle,
        is_calm: bool,
    ) -> RedisResult<()> {
        let mut has_turn = false;
        if is_calm {
            let once = SetOptions::default()
                .conditional_set(ExistenceCheck::NX)
                .with_expiration(SetExpiry::EX(TURN_SECS));
            (has_turn,) = store.run(redis::pipe().set_options(store.key("learned:turn"), 1, once)).await?;
        }
        let key = store.key("learned");
        if has_turn || !self.has_read {
            let stored = store.read(std::slice::from_ref(&key), MOST_BYTES).await?;
            if let Ok(learned) = serde_json::from_slice::<Learned>(&stored.concat()) {
                handle.learn_from(&learned);
                self.has_read = true;
            }
        }
        // It has just been given the routes that only the others know, and so passes those on too.
        let learned = has_turn.then(|| handle.learned()).filter(|learned| !learned.is_empty());
        match learned.and_then(|learned| serde_json::to_vec(&learned).ok()) {
            Some(json) => store.run(redis::pipe().set_ex(key, json, A_DAY.into()).ignore()).await,
            None => Ok(()),
        }
    }
}
