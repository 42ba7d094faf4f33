//! The connection to the store, and the names of a fleet's keys.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Pipeline, RedisResult};

/// What outlives its replica is kept this many seconds.
pub(super) const A_DAY: u32 = 86_400;

pub(super) struct Store {
    connection: MultiplexedConnection,
    prefix: String,
}

impl Store {
    /// `name` is the fleet's. Its braces keep it apart from the rest of a key.
    pub(super) async fn connect(client: &redis::Client, name: &str) -> RedisResult<Self> {
        Ok(Self {
            connection: client.get_multiplexed_async_connection().await?,
            prefix: format!("tower-iss:{{{name}}}:"),
        })
    }

    pub(super) fn key(&self, rest: &str) -> String {
        format!("{}{rest}", self.prefix)
    }

    pub(super) async fn run<T: FromRedisValue>(&mut self, commands: &Pipeline) -> RedisResult<T> {
        commands.query_async(&mut self.connection).await
    }

    /// The first `most` bytes of each key's value, and nothing for one that is missing.
    pub(super) async fn read(&mut self, keys: &[String], most: usize) -> RedisResult<Vec<Vec<u8>>> {
        let mut commands = redis::pipe();
        for key in keys {
            commands.getrange(key, 0, most as isize - 1);
        }
        if keys.is_empty() { Ok(Vec::new()) } else { self.run(&commands).await }
    }

    /// The store's clock, by which all replicas count their rounds, and whether it has this key.
    pub(super) async fn greet(&mut self, key: &str) -> RedisResult<(Duration, bool)> {
        let ((seconds, micros), exists): ((u32, u32), bool) =
            self.run(redis::pipe().cmd("TIME").exists(key)).await?;
        Ok((Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into()), exists))
    }
}
