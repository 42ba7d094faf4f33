//! A Redis server that keeps nothing on disk.

use std::process::Command;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};
use tokio::time::sleep;
use tower::BoxError;

use crate::process::Process;
use crate::setting;

pub(crate) const PASSWORD: &str = "not-for-any-log";

/// Stops when it is dropped.
pub(crate) struct Store {
    pub(crate) url: String,
    pub(crate) process: Process,
}

impl Store {
    pub(crate) async fn start() -> Result<Self, BoxError> {
        let port = setting("STORE_PORT")?;
        let mut server = Command::new("redis-server");
        server.args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--requirepass", PASSWORD]);
        let process = Process::start(server.current_dir(setting("LOGS")?), "store")?;
        let store = Self { url: format!("redis://:{PASSWORD}@127.0.0.1:{port}"), process };
        for _ in 0..100 {
            sleep(Duration::from_millis(50)).await;
            if store.ask::<()>(&redis::cmd("PING")).await.is_ok() {
                return Ok(store);
            }
        }
        Err("redis-server did not start".into())
    }

    pub(crate) async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, BoxError> {
        let mut connection = redis::Client::open(&*self.url)?.get_multiplexed_async_connection().await?;
        Ok(command.query_async(&mut connection).await?)
    }
}
