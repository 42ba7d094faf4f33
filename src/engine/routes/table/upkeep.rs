//! Bringing routes up to date, and forgetting those that are not used.

use super::{MOST_ROUTES, Routes};
use crate::engine::ids::RouteId;
use crate::engine::notice::Notice;
use crate::types::{NEVER, Nanos, SECOND};

const FORGOTTEN_AFTER: Nanos = 600 * SECOND;
/// The routes that are looked at for one to forget, when there is no room for another.
const CANDIDATES: usize = 16;

impl Routes {
    /// Brings every route up to date, forgets the unused ones, and says when time may next change one.
    /// `layer_limit` is a threshold that is stated for them all.
    pub(crate) fn sweep(&mut self, now: Nanos, layer_limit: Option<usize>) -> Nanos {
        let mut next = NEVER;
        for index in 0..self.entries.capacity() {
            let (id, Some(entry)) = (RouteId(index as u16), self.entries.get(index)) else { continue };
            let is_unused = entry.key == 0 || now.saturating_sub(entry.last_used) > FORGOTTEN_AFTER;
            if is_unused && entry.is_idle() && id != RouteId::OVERFLOW {
                self.forget(id);
                continue;
            }
            let has_waiters = entry.route.waiters > 0;
            self.edit(id, |route| {
                route.advance(now, has_waiters);
                route.sweep(now);
                route.stats.roll(now, route.is_calm());
                route.stats.note_limit(now, route.stated_limit().into_iter().chain(layer_limit).min());
                next = next.min(route.next_change(now));
            });
            self.publish(now, id);
        }
        next
    }

    pub(super) fn forget_an_unproven_one(&mut self) {
        let idle = self.unproven.iter().find(|id| self.entry(**id).is_idle());
        if let Some(id) = idle.copied() {
            self.forget(id);
        }
    }

    pub(super) fn forget_the_least_used(&mut self) {
        let indices = (self.hand..self.hand + CANDIDATES).map(|index| 1 + index % (MOST_ROUTES - 1));
        let idle = indices
            .filter_map(|index| Some((self.entries.get(index).filter(|entry| entry.is_idle())?, index)));
        let least_used =
            idle.min_by_key(|(entry, _)| (entry.key != 0, entry.last_used)).map(|(_, index)| index);
        if let Some(index) = least_used {
            self.forget(RouteId(index as u16));
        }
        self.hand = (self.hand + CANDIDATES) % MOST_ROUTES;
    }

    /// Leads no more requests to a route. Its calls run on.
    pub(super) fn retire(&mut self, id: RouteId) {
        let index = self.index(id);
        let entry = &mut self.entries[index];
        let key = std::mem::take(&mut entry.key);
        self.by_key.remove(&key);
        if std::mem::take(&mut entry.is_counted) {
            self.notices.push(Notice::CloseCells(key));
        }
        if std::mem::take(&mut entry.is_unproven)
            && let Some(place) = self.unproven.iter().position(|other| *other == id)
        {
            self.unproven.remove(place);
        }
    }

    fn forget(&mut self, id: RouteId) {
        self.retire(id);
        if let Some(entry) = self.entries.try_remove(id.0.into()) {
            self.totals.count(&entry.route, usize::wrapping_sub);
        }
    }
}
