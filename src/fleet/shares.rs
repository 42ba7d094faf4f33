//! This replica's share of each limit.
//!
//! In each second of the store's clock, a *round*, every replica adds its claims to common sums, and reads
//! those of the round before. So its traffic does not depend on their number, and one that dies leaves no trace.

use std::collections::BTreeMap;

use redis::RedisResult;

use super::demand::{Claims, SharedLimit};
use super::store::Store;
use crate::config::IssConfig;
use crate::engine::Allotment;

const REPLICAS: &str = "replicas";
const ROUND_KEPT_SECS: i64 = 10;
/// The store adds up whole numbers, which are thousandths of a slot.
const UNITS: f64 = 1_000.0;

/// What all replicas claimed in one round.
#[derive(Debug)]
pub(super) struct Sums {
    pub(super) replicas: f64,
    /// This replica's claim, and that of them all.
    pub(super) claims: BTreeMap<SharedLimit, (f64, f64)>,
}

#[derive(Debug, Default)]
pub(super) struct Shares {
    /// The last round that it took part in.
    claimed: Option<(u32, Claims)>,
    /// What the last sums gave it, and what it has.
    due: Allotment,
    held: Allotment,
}

impl Shares {
    /// Takes part in a round, and gives the sums of the one before if it was in that too.
    pub(super) async fn exchange(
        &mut self,
        store: &mut Store,
        round: u32,
        claims: Claims,
    ) -> RedisResult<Option<Sums>> {
        if self.claimed.as_ref().is_some_and(|(last, _)| *last == round) {
            return Ok(None);
        }
        let (key, mut commands) = (store.key(&format!("round:{round}")), redis::pipe());
        commands.atomic().hincr(&key, REPLICAS, 1).ignore().expire(&key, ROUND_KEPT_SECS).ignore();
        for (limit, slots) in claims.iter().filter(|(_, slots)| **slots > 0.0) {
            commands.hincr(&key, limit.field(), (slots * UNITS).round() as i64).ignore();
        }
        let before = self.claimed.take().filter(|(last, _)| Some(*last) == round.checked_sub(1));
        let fields =
            Vec::from_iter(before.iter().flat_map(|(_, claims)| claims.keys()).map(SharedLimit::field));
        commands
            .cmd("HMGET")
            .arg(store.key(&format!("round:{}", round.wrapping_sub(1))))
            .arg(REPLICAS)
            .arg(fields);
        let (sums,): (Vec<Option<u64>>,) = store.run(&commands).await?;
        self.claimed = Some((round, claims));
        let mut sums = sums.into_iter().map(|sum| sum.unwrap_or(0) as f64);
        let replicas = sums.next().filter(|replicas| *replicas >= 1.0);
        Ok(before.zip(replicas).map(|((_, own), replicas)| Sums {
            replicas,
            claims: own
                .into_iter()
                .zip(sums)
                .map(|((limit, own), all)| (limit, (own, all / UNITS)))
                .collect(),
        }))
    }

    /// Forgets its last claims, since the store may have.
    pub(super) fn start_again(&mut self) {
        self.claimed = None;
    }

    pub(super) fn held(&self) -> &Allotment {
        &self.held
    }

    /// A share shrinks at once. It grows only when two rounds agree, by when the others' have shrunk.
    pub(super) fn divide(&mut self, sums: &Sums, config: &IssConfig, may_grow: bool) {
        let mut due = Allotment {
            other_tenants: config.tenant_fleet_max_in_flight.map(|size| share(size, 0.0, 0.0, sums.replicas)),
            ..Allotment::default()
        };
        for (limit, (own, all)) in &sums.claims {
            let Some(slots) = limit.size(config).map(|size| share(size, *own, *all, sums.replicas)) else {
                continue;
            };
            match limit {
                SharedLimit::Pool(name) => due.pools.insert(name.clone(), slots),
                SharedLimit::Tenant(id, _) => due.tenants.insert(*id, slots),
            };
        }
        let last_due = std::mem::replace(&mut self.due, due.clone());
        self.held = at_most(due, if may_grow { &last_due } else { &self.held });
    }

    /// Gives up the shares of limits that the settings no longer state.
    pub(super) fn follow(&mut self, config: &IssConfig) {
        self.held.pools.retain(|name, _| config.fleet_sizes.contains_key(name));
        if config.tenant_fleet_max_in_flight.is_none() {
            self.held.tenants.clear();
            self.held.other_tenants = None;
        }
    }
}

/// Slots that nobody asks for are divided evenly. A slot too few costs more than one too many.
fn share(size: usize, own: f64, all: f64, replicas: f64) -> usize {
    let (size, all) = (size as f64, all.max(own));
    let slots = if all > size { size * own / all } else { own + (size - all) / replicas };
    ((slots + 0.75) as usize).max(1)
}

fn at_most(mut shares: Allotment, bound: &Allotment) -> Allotment {
    for (name, slots) in &mut shares.pools {
        *slots = bound.pools.get(name).map_or(*slots, |most| (*slots).min(*most));
    }
    for (id, slots) in &mut shares.tenants {
        *slots =
            bound.tenants.get(id).copied().or(bound.other_tenants).map_or(*slots, |most| (*slots).min(most));
    }
    shares.other_tenants = shares.other_tenants.map(|slots| slots.min(bound.other_tenants.unwrap_or(slots)));
    shares
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn replicas_that_change_over_at_any_time_hold_the_size_and_one_slot_each_at_most() {
        let entry = crate::config::RouteEntry::new("/*").pool("db");
        let config = IssConfig::builder().route(entry).pool_fleet_size("db", 24).build().unwrap();
        let mut rng = SmallRng::seed_from_u64(1);
        for replicas in 1..30 {
            let mut fleet = Vec::from_iter((0..replicas).map(|_| Shares::default()));
            for round in 0..50 {
                let claims = Vec::from_iter((0..replicas).map(|_| rng.random_range(0.0_f64..3.0).powi(4)));
                for place in 0..replicas {
                    let claim = (SharedLimit::Pool("db".into()), (claims[place], claims.iter().sum()));
                    fleet[place].divide(
                        &Sums { replicas: replicas as f64, claims: [claim].into() },
                        &config,
                        true,
                    );
                    let held: usize = fleet.iter().filter_map(|shares| shares.held().pools.get("db")).sum();
                    assert!(
                        round == 0 || (replicas..=24 + replicas).contains(&held),
                        "{held} among {replicas}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_share_follows_demand_and_spare_slots_are_divided_evenly() {
        assert_eq!(
            [share(24, 90.0, 120.0, 4.0), share(24, 8.0, 8.0, 4.0), share(24, 0.0, 8.0, 4.0)],
            [18, 12, 4]
        );
    }
}
