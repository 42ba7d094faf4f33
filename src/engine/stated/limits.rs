//! The settings in force, and the limits that take their sizes from them or from the user's signals.

use std::sync::Arc;

use super::accounts::Accounts;
use super::patiences::Patiences;
use super::settings::Settings;
use super::signals::Signals;
use super::whole_layer::WholeLayer;
use crate::config::IssConfig;

#[derive(Debug)]
pub(crate) struct StatedLimits {
    settings: Arc<Settings>,
    pub(crate) layer: WholeLayer,
    pub(crate) accounts: Accounts,
    pub(crate) patiences: Patiences,
    pub(crate) signals: Signals,
}

impl StatedLimits {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        let (layer, accounts, patiences, signals) = Default::default();
        let mut this = Self { settings: settings.clone(), layer, accounts, patiences, signals };
        this.configure(settings);
        this
    }

    #[inline]
    pub(crate) fn config(&self) -> &IssConfig {
        &self.settings.config
    }

    pub(crate) fn configure(&mut self, settings: Arc<Settings>) {
        self.layer.configure(&settings.config);
        self.resize(settings);
    }

    /// Applies only the sizes of pools and caps.
    pub(crate) fn resize(&mut self, settings: Arc<Settings>) {
        self.accounts.configure(&settings);
        self.settings = settings;
    }
}
