//! Reading the process's memory, on a thread of its own, since tokio's may all be busy filling it.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;
mod usage;

use std::sync::Once;
use std::thread;
use std::time::Duration;

#[cfg(target_os = "linux")]
use self::linux::Reader;
#[cfg(not(target_os = "linux"))]
use self::portable::Reader;
use crate::config::MemoryLimit;

/// Handlers can fill tens of megabytes in this time.
const READ_EVERY: Duration = Duration::from_millis(10);

/// Gives how near a limit the memory is, 1 being at it. `None` where it cannot be read.
type Measure<'a> = &'a mut dyn FnMut(MemoryLimit) -> Option<f64>;

#[derive(Debug)]
pub(super) struct Watch(Once);

impl Default for Watch {
    fn default() -> Self {
        Self(Once::new())
    }
}

impl Watch {
    /// Calls `turn` again and again until it says `false`, unless that has been begun already.
    pub(super) fn start(&self, mut turn: impl FnMut(Measure<'_>) -> bool + Send + 'static) {
        let watch = move || {
            let mut reader = Reader::default();
            while turn(&mut |limit| Some(reader.read()?.level(limit))) {
                thread::sleep(READ_EVERY);
            }
        };
        self.0.call_once(|| {
            if let Err(error) = thread::Builder::new().name("tower-iss-memory".into()).spawn(watch) {
                tracing::error!(target: "tower_iss", "memory cannot be watched: {error}");
            }
        });
    }
}
