//! The calls that run, and the routes, bottlenecks and limits that they run under.

/// A macro, so that it borrows only the fields that it reads.
macro_rules! limits {
    ($traffic:ident) => {
        Limits {
            now: $traffic.now,
            epoch: $traffic.epoch,
            config: &$traffic.settings.config,
            layer: &$traffic.layer,
            accounts: &$traffic.accounts,
            patiences: &$traffic.patiences,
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
mod reporter;
mod upkeep;

use std::sync::Arc;

use super::bottleneck::Bottlenecks;
use super::call::Grouping;
use super::ids::RouteId;
use super::limits::{ExternalLoad, Limits};
use super::notice::{Cause, Notice, Observation};
use super::record::Record;
use super::routes::{Address, Routes, Source};
use super::stated::{Accounts, Patiences, Settings, Signals, WholeLayer};
use super::traffic::ledger::Ledger;
use super::traffic::reporter::Reporter;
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
    settings: Arc<Settings>,
    layer: WholeLayer,
    pub(super) accounts: Accounts,
    patiences: Patiences,
    signals: Signals,
    pub(super) routes: Routes,
    bottlenecks: Bottlenecks,
    pub(super) ledger: Ledger,
    pub(super) record: Record,
    reporter: Reporter,
    pub(crate) external: ExternalLoad,
    /// The numbers of the last direct call, and of the last slot that was asked for.
    sequence: u64,
    serial: u64,
}

impl Traffic {
    pub(super) fn new(settings: Arc<Settings>, epoch: Nanos) -> Self {
        let mut this = Self {
            now: 0,
            epoch,
            settings: settings.clone(),
            layer: WholeLayer::new(&settings.config),
            accounts: Accounts::default(),
            patiences: Patiences::default(),
            signals: Signals::default(),
            routes: Routes::new(&settings.config),
            bottlenecks: Bottlenecks::default(),
            ledger: Ledger::new(&settings.config),
            record: Record::default(),
            reporter: Reporter::default(),
            external: ExternalLoad::default(),
            sequence: 0,
            serial: 0,
        };
        this.resize(settings);
        this
    }

    /// Applies new settings. What has been learned is kept while the threshold stays adaptive.
    pub(super) fn configure(&mut self, settings: Arc<Settings>) {
        let (old, new) = (&self.settings.config, &settings.config);
        if new.policy != old.policy || new.shadow != old.shadow {
            self.bottlenecks.end_all(self.now, &mut self.routes);
        }
        self.layer.configure(new);
        self.ledger.configure(new);
        self.routes.configure(self.now, new, !old.slow_start);
        self.resize(settings);
        self.bottlenecks.regather(self.now, &mut self.routes);
        self.decided(Cause::Configured, None);
    }

    /// Applies only the sizes and rules of new settings. Each route finds its pool's bottleneck with its next call.
    pub(super) fn resize(&mut self, settings: Arc<Settings>) {
        self.accounts.configure(&settings);
        self.routes.set_rules(self.now, &settings.rulebook);
        self.settings = settings;
    }

    /// Takes in which routes other processes are shedding.
    #[cfg(feature = "redis-1")]
    pub(crate) fn hear_of_shedding(&mut self, names: &[Arc<str>]) {
        self.routes.hear_of_shedding(self.now, names);
    }

    /// Notes the name of a tenant whose call has just arrived.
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
        load.running += counted;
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

    pub(super) fn observe(&mut self, observations: impl IntoIterator<Item = Observation>) {
        self.notices().extend(observations.into_iter().map(Notice::Observed));
    }

    /// Moves the time on. Every other method acts at that time.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Nanos) {
        self.now = self.now.max(now);
    }

    /// Finds a request's route and group. `rule` is the key of the entry that matches the request.
    pub(crate) fn resolve(&mut self, address: &Address<'_>, rule: Option<u64>) -> Resolved {
        let (route, key) = self.routes.resolve_under(self.now, address, rule, &self.settings.config);
        let group = match address.source {
            _ if !address.is_group => Grouping::None,
            Source::Named => Grouping::Known(self.ledger.group(address.text)),
            _ => self.ledger.claim(address.text),
        };
        Resolved { route, key, group }
    }
}
