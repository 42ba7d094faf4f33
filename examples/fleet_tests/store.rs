//! A Redis server that keeps nothing on disk.

use std::process::Stdio;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};
use tokio::process::{Child, Command};
use tokio::time::sleep;
use tower::BoxError;

use crate::setting;

pub(crate) const PASSWORD: &str = "not-for-any-log";

/// Stops when it is dropped.
pub(crate) struct Store {
    pub(crate) url: String,
    pub(crate) process: Child,
}

impl Store {
    pub(crate) async fn start() -> Result<Self, BoxError> {
        let port = setting("STORE_PORT")?;
        let process = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--requirepass", PASSWORD])
            .current_dir(setting("LOGS")?)
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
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
