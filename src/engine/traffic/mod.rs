//! The calls that run, and the routes, bottlenecks and limits that they run under.

/// A macro, so that it borrows only the fields that it reads.
macro_rules! limits {
    ($traffic:ident) => {
        Limits {
            now: $traffic.now,
            epoch: $traffic.epoch,
            config: &$traffic.config,
            layer: &$traffic.layer,
            accounts: &$traffic.accounts,
            signals: &$traffic.signals,
            routes: &$traffic.routes,
            bottlenecks: &$traffic.bottlenecks,
            external: $traffic.external,
            begun: $traffic.sequence,
            service_time: $traffic.ledger.service_time().estimate(),
        }
    };
}

mod backlog;
mod calls;
mod failures;
mod ledger;
mod report;
mod upkeep;

use super::bottleneck::Bottlenecks;
use super::call::Grouping;
use super::ids::RouteId;
use super::limits::{ExternalLoad, Limits};
use super::notice::{Cause, Notice};
use super::record::Record;
use super::routes::{Address, Routes, Source};
use super::stated::{Accounts, Allotment, Signals, WholeLayer};
use super::traffic::ledger::Ledger;
use super::traffic::report::Cadence;
use crate::config::{IssConfig, Rulebook};
use crate::snapshot::Learned;
use crate::types::{Nanos, Tenant};

/// A request's route and group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resolved {
    pub(crate) route: RouteId,
    pub(crate) key: u64,
    pub(crate) group: Grouping,
}

#[derive(Debug)]
pub(crate) struct Traffic {
    /// The latest time seen. Clocks are read before the lock is taken, so they can come out of order.
    pub(super) now: Nanos,
    /// The wall clock at time zero.
    epoch: Nanos,
    config: IssConfig,
    allotment: Allotment,
    layer: WholeLayer,
    pub(super) accounts: Accounts,
    signals: Signals,
    pub(super) routes: Routes,
    bottlenecks: Bottlenecks,
    pub(super) ledger: Ledger,
    pub(crate) external: ExternalLoad,
    cadence: Cadence,
    /// The numbers of the last direct call, and of the last slot that was asked for.
    sequence: u64,
    serial: u64,
    /// The most calls that have run at once since memory was last read.
    most_running: usize,
    pub(super) cause: Cause,
    pub(super) record: Record,
    /// Until when the last refusal counts as a sign of overload.
    pub(super) shedding_until: Nanos,
}

impl Traffic {
    pub(crate) fn new(config: IssConfig, epoch: Nanos) -> Self {
        let mut this = Self {
            now: 0,
            epoch,
            layer: WholeLayer::new(&config),
            allotment: Allotment::default(),
            accounts: Accounts::default(),
            signals: Signals::default(),
            routes: Routes::new(&config),
            bottlenecks: Bottlenecks::default(),
            ledger: Ledger::new(&config),
            external: ExternalLoad::default(),
            cadence: Cadence::default(),
            sequence: 0,
            serial: 0,
            most_running: 0,
            cause: Cause::Configured,
            record: Record::default(),
            shedding_until: 0,
            config,
        };
        this.state_terms();
        this
    }

    /// Applies what the settings state about routes, pools and tenants.
    fn state_terms(&mut self) -> Rulebook {
        let book = Rulebook::with_sizes(&self.config, &self.allotment.pools);
        self.accounts.configure(&self.config, &book, &self.allotment);
        self.routes.set_rules(self.now, &book);
        book
    }

    /// Applies sizes that are set from outside, and gives the rules with them. That can happen each second, so
    /// each route finds its pool's bottleneck only with its next call.
    #[cfg(feature = "redis-1")]
    pub(super) fn allot(&mut self, allotment: Allotment) -> Rulebook {
        self.allotment = allotment;
        self.state_terms()
    }

    #[cfg(feature = "redis-1")]
    pub(crate) fn needs(&self) -> super::Needs {
        let mut needs = super::Needs { tenants: self.accounts.tenants().collect(), ..Default::default() };
        for (_, route) in self.routes.iter() {
            let Some(pool) = route.pool() else { continue };
            let cost = f64::from(route.rule.as_ref().and_then(|rule| rule.cost).unwrap_or(1));
            let slot_time = cost * (route.latencies().usual() + route.latencies().delay());
            let need = needs.pools.entry(pool.name.clone()).or_default();
            need.running += route.all_slots();
            need.arriving += slot_time * route.rates().offered();
            need.waiting += slot_time * route.waiters as f64 / crate::types::SECOND as f64;
        }
        needs
    }

    /// Takes in which routes other processes are shedding.
    #[cfg(feature = "redis-1")]
    pub(crate) fn hear_of_shedding(&mut self, names: &[std::sync::Arc<str>]) {
        self.routes.hear_of_shedding(self.now, names);
    }

    pub(crate) fn name_tenant(&mut self, tenant: &Tenant) {
        self.accounts.name(tenant);
    }

    pub(crate) fn learned(&self) -> Learned {
        self.routes.learned()
    }

    pub(crate) fn learn_from(&mut self, learned: &Learned) {
        self.routes.learn_from(self.now, learned);
    }

    /// Takes in how near its limit the process's memory is, or with `None` that it is no longer watched.
    /// `counted` calls run in cells.
    #[cfg(feature = "memory")]
    pub(crate) fn read_memory(&mut self, level: Option<f64>, counted: usize) {
        let mut load = self.limits().load();
        load.running = (load.running + counted).max(std::mem::take(&mut self.most_running));
        self.signals.read_memory(self.now, level, load);
    }

    /// Takes in the level of a signal of the user's own. Tells whether it was taken.
    pub(crate) fn report_load(&mut self, name: &'static str, level: f64) -> bool {
        self.signals.report(self.now, name, level)
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits<'_> {
        limits!(self)
    }

    /// Notes whose call is about to arrive, for the incident that its route may be in.
    pub(crate) fn count_sender(&mut self, id: RouteId, tenant: &Tenant) {
        self.record.incidents.count_sender(id, tenant);
    }

    #[inline]
    pub(crate) fn notices(&mut self) -> &mut Vec<Notice> {
        self.routes.notices()
    }

    /// Moves the time on. Every other method acts at that time.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Nanos) {
        self.now = self.now.max(now);
    }

    /// Applies new settings. What has been learned is kept while the threshold stays adaptive.
    pub(crate) fn configure(&mut self, config: IssConfig) -> Rulebook {
        if config.policy != self.config.policy || config.shadow != self.config.shadow {
            self.bottlenecks.end_all(self.now, &mut self.routes);
        }
        self.layer.configure(&config);
        self.ledger.configure(&config);
        self.routes.configure(self.now, &config, !self.config.slow_start);
        self.config = config;
        let book = self.state_terms();
        self.bottlenecks.regather(self.now, &mut self.routes);
        self.decided(Cause::Configured, None);
        book
    }

    /// `rule` is the key of the entry that matches the request.
    pub(crate) fn resolve(&mut self, address: &Address<'_>, rule: Option<u64>) -> Resolved {
        let (route, key) = self.routes.resolve_under(self.now, address, rule, &self.config);
        let group = match address.source {
            _ if !address.is_group => Grouping::None,
            Source::Named => Grouping::Known(self.ledger.group(address.text)),
            _ => self.ledger.claim(address.text),
        };
        Resolved { route, key, group }
    }
}
