//! HAProxy and up to eight replicas, as processes that end when they are dropped.

use std::cell::RefCell;
use std::process::Command;
use std::time::Duration;

use tokio::time::sleep;
use tower::BoxError;

use crate::process::Process;
use crate::store::Store;
use crate::{Options, setting};

const NAMES: [char; 8] = ['A', 'B', 'C', 'D', 'E', 'F', 'G', 'H'];
/// A status that no handler gives, so that haproxy.cfg retries only the layer's own refusals.
const COMMON_SETTINGS: &str = "http_status = 425\n";

pub(crate) struct Cluster {
    options: Options,
    settings: String,
    store_url: String,
    replicas: RefCell<[Option<Process>; 8]>,
    _haproxy: Process,
}

impl Cluster {
    /// HAProxy tries a call on `retries` more replicas.
    pub(crate) async fn start(
        options: Options,
        store: &Store,
        replicas: usize,
        retries: u8,
        settings: &str,
    ) -> Result<Self, BoxError> {
        let mut haproxy = Command::new("haproxy");
        haproxy.args(["-db", "-f", "examples/fleet/haproxy.cfg"]).env("RETRIES", retries.to_string());
        let cluster = Self {
            options,
            settings: format!("{COMMON_SETTINGS}{settings}"),
            store_url: store.url.clone(),
            replicas: RefCell::default(),
            _haproxy: Process::start(&mut haproxy, "haproxy")?,
        };
        (0..replicas).try_for_each(|number| cluster.start_replica(number))?;
        // By then HAProxy has checked each server since it began to listen.
        sleep(Duration::from_secs(4)).await;
        Ok(cluster)
    }

    pub(crate) fn start_replica(&self, number: usize) -> Result<(), BoxError> {
        let mut replica = Command::new(std::env::current_exe()?.with_file_name("fleet"));
        replica.env("ADDRESS", address(Some(number))?);
        replica.envs(self.options.has_layer.then_some(("SETTINGS", &self.settings)));
        replica.envs(self.options.has_store.then_some(("STORE", &self.store_url)));
        self.replicas.borrow_mut()[number] =
            Some(Process::start(&mut replica, &format!("replica-{number}"))?);
        Ok(())
    }

    /// Sends a signal to a replica, and waits for its end.
    pub(crate) async fn stop_replica(&self, number: usize, name: &str) -> Result<(), BoxError> {
        let mut replica = self.replicas.borrow_mut()[number].take().ok_or("that replica is not running")?;
        replica.stop(name).await
    }
}

/// Of a replica, or with `None` of HAProxy.
pub(crate) fn address(replica: Option<usize>) -> Result<String, BoxError> {
    let port = replica.map_or("FRONT_PORT".into(), |number| format!("PORT_{}", NAMES[number]));
    Ok(format!("127.0.0.1:{}", setting(&port)?))
}

pub(crate) async fn status_page(replica: usize, query: &str) -> Result<String, BoxError> {
    Ok(reqwest::get(format!("http://{}/status{query}", address(Some(replica))?)).await?.text().await?)
}

/// What a replica has logged since it was last started.
pub(crate) fn log(replica: usize) -> Result<String, BoxError> {
    Ok(std::fs::read_to_string(format!("{}/replica-{replica}.log", setting("LOGS")?))?)
}
