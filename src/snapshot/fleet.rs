//! What replicas say of themselves to each other. Fields that another version has added are ignored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::process::Process;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct FleetView {
    /// If not, the shares and the list are the last that were known.
    pub(crate) store_is_up: bool,
    pub(crate) replicas: Vec<Arc<Replica>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Replica {
    pub(crate) id: String,
    pub(crate) process: Process,
    /// In seconds of Unix time. It was last `seen` by the store's clock.
    pub(crate) started: u32,
    pub(crate) seen: u32,
    pub(crate) is_gone: bool,
    /// As in the page's JSON.
    pub(crate) state: String,
    pub(crate) rate: f64,
    pub(crate) running: u64,
    pub(crate) waiting: u64,
    pub(crate) refused: u64,
    /// The busiest of the routes that it sheds for a queue that it has shown.
    pub(crate) shedding: Vec<Arc<str>>,
    /// Rises whenever its incidents change, which are stored apart.
    pub(crate) revision: u64,
    pub(crate) incidents: Vec<IncidentSummary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct IncidentSummary {
    /// In seconds of Unix time.
    pub(crate) start: u32,
    pub(crate) seconds: f64,
    pub(crate) is_over: bool,
    pub(crate) sentence: String,
    pub(crate) routes: Vec<String>,
    pub(crate) refused: u64,
    pub(crate) capacity: f64,
    pub(crate) peak_demand: f64,
}
