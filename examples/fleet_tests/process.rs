//! A child process that has ended, and freed its port, by the time that it has been dropped.

use std::fs::File;
use std::process::{Child, Command};
use std::time::Duration;

use tower::BoxError;

use crate::setting;

pub(crate) struct Process(Child);

impl Process {
    /// Its output goes to a log of this name.
    pub(crate) fn start(command: &mut Command, name: &str) -> Result<Self, BoxError> {
        let log = File::create(format!("{}/{name}.log", setting("LOGS")?))?;
        Ok(Self(command.stdout(log.try_clone()?).stderr(log).spawn()?))
    }

    pub(crate) fn signal(&self, name: &str) -> Result<(), BoxError> {
        Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.0.id())]).status()?;
        Ok(())
    }

    /// Sends a signal, and waits for the process to end.
    pub(crate) async fn stop(&mut self, signal: &str) -> Result<(), BoxError> {
        self.signal(signal)?;
        while self.0.try_wait()?.is_none() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}
