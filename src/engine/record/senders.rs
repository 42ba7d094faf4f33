//! The tenants that send the most calls, in bounded memory (Metwally's space-saving summary).

use crate::snapshot::IncidentTenant;
use crate::types::{Tenant, label};

const COUNTED: usize = 32;
const NAMED: usize = 5;

#[derive(Debug)]
struct Sender {
    tenant: Tenant,
    calls: u64,
    /// The calls of those whose place it took, which may have been its own too.
    inherited: u64,
}

#[derive(Debug, Default)]
pub(super) struct Senders(Vec<Sender>);

impl Senders {
    pub(super) fn count(&mut self, tenant: &Tenant, calls: u64) {
        if let Some(known) = self.0.iter_mut().find(|sender| sender.tenant == *tenant) {
            known.calls += calls;
        } else if self.0.len() < COUNTED {
            self.0.push(Sender { tenant: tenant.clone(), calls, inherited: 0 });
        } else if let Some(least) = self.0.iter_mut().min_by_key(|sender| sender.calls + sender.inherited) {
            *least = Sender { tenant: tenant.clone(), calls, inherited: least.calls + least.inherited };
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for sender in &other.0 {
            self.count(&sender.tenant, sender.calls);
        }
    }

    pub(super) fn heaviest(&self) -> impl Iterator<Item = IncidentTenant> {
        let mut sure = Vec::from_iter(self.0.iter().filter(|sender| 4 * sender.calls > sender.inherited));
        sure.sort_by_key(|sender| std::cmp::Reverse(sender.calls));
        let named = |sender: &Sender| IncidentTenant {
            name: label(sender.tenant.as_str()).into(),
            digest: sender.tenant.digest(),
            calls: sender.calls,
        };
        sure.into_iter().take(NAMED).map(named)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_tenant_stands_out_among_invented_names() {
        let mut senders = Senders::default();
        for number in 0..100_000 {
            senders
                .count(&Tenant::new(if number % 10 == 9 { "heavy".into() } else { number.to_string() }), 1);
        }
        let heaviest = Vec::from_iter(senders.heaviest().map(|tenant| (tenant.name, tenant.calls)));
        assert_eq!((heaviest, senders.0.len()), (vec![("heavy".into(), 10_000)], COUNTED));
    }
}
