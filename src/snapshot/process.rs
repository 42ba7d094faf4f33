//! Which process a snapshot is of.

use crate::types::label;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Process {
    pub(crate) host: String,
    pub(crate) pid: u32,
}

impl Process {
    pub(crate) fn this() -> Self {
        Self { host: label(&gethostname::gethostname().to_string_lossy()).into(), pid: std::process::id() }
    }
}
