//! A small pool of PostgreSQL connections.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use tokio::sync::Semaphore;
use tokio_postgres::{Client, NoTls};
use tower::BoxError;

pub(crate) struct Pool {
    free: Arc<Semaphore>,
    clients: Mutex<Vec<Client>>,
}

impl Pool {
    pub(crate) async fn connect(database: &str, size: usize) -> Result<Arc<Self>, BoxError> {
        let mut clients = Vec::new();
        for _ in 0..size {
            let (client, connection) = tokio_postgres::connect(database, NoTls).await?;
            tokio::spawn(connection);
            clients.push(client);
        }
        Ok(Arc::new(Self { free: Arc::new(Semaphore::new(size)), clients: Mutex::new(clients) }))
    }

    /// The query has a task of its own, so that a client who leaves does not take the connection along.
    pub(crate) async fn answer(self: Arc<Self>, query: impl Into<String>) -> StatusCode {
        let query = query.into();
        let permit = self.free.clone().acquire_owned().await;
        let task = tokio::spawn(async move {
            let _permit = permit.ok()?;
            let client = self.clients.lock().expect("no panic holds it").pop()?;
            let result = client.batch_execute(&query).await;
            self.clients.lock().expect("no panic holds it").push(client);
            result.ok()
        });
        if matches!(task.await, Ok(Some(()))) { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }
    }
}
