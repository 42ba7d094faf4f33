//! A small pool of PostgreSQL connections.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use tokio::sync::Semaphore;
use tokio_postgres::{Client, NoTls};
use tower::BoxError;

const POOL_SIZE: usize = 8;

pub(crate) struct Pool {
    free: Arc<Semaphore>,
    clients: Mutex<Vec<Client>>,
}

impl Pool {
    pub(crate) async fn connect(database: &str) -> Result<Arc<Self>, BoxError> {
        let mut clients = Vec::new();
        for _ in 0..POOL_SIZE {
            let (client, connection) = tokio_postgres::connect(database, NoTls).await?;
            tokio::spawn(connection);
            clients.push(client);
        }
        Ok(Arc::new(Self { free: Arc::new(Semaphore::new(POOL_SIZE)), clients: Mutex::new(clients) }))
    }

    /// The query has a task of its own, so that a client who leaves does not take the connection along.
    pub(crate) async fn answer(self: Arc<Self>, query: &'static str) -> StatusCode {
        let permit = self.free.clone().acquire_owned().await;
        let task = tokio::spawn(async move {
            let _permit = permit.ok()?;
            let client = self.clients.lock().expect("no panic holds it").pop()?;
            let result = client.batch_execute(query).await;
            self.clients.lock().expect("no panic holds it").push(client);
            result.ok()
        });
        if matches!(task.await, Ok(Some(()))) { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }
    }
}
