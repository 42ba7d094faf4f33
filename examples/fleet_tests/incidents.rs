//! What a fleet leaves in its store, and what its status page makes of that.

use redis::Cmd;
use serde_json::{Value, json};
use tokio::try_join;
use tower::BoxError;

use crate::cluster::{Cluster, status_page};
use crate::store::{PASSWORD, Store};
use crate::traffic::{Stream, Traffic};
use crate::{Options, Passes, setting};

const PREFIX: &str = "tower-iss:{default}:";
const CUSTOMER: u32 = 987_654_321;

/// One replica is flooded and killed, and another is asked about it.
pub(crate) async fn outlive_their_replica(options: Options) -> Passes {
    if !options.has_store {
        return Ok(true);
    }
    let store = Store::start().await?;
    let cluster = Cluster::start(options, &store, 2, 1, "tenants.fleet_max_in_flight = 12").await?;
    let traffic = Traffic::new()?;
    let flood = Stream { customer: CUSTOMER, replica: Some(1), ..Stream::orders(2.0, 0.0..5.0) };
    try_join!(traffic.send(flood), async {
        traffic.until(5.0).await;
        cluster.stop_replica(1, "KILL").await
    })?;
    let keys_are_tidy = keys_are_tidy(&store).await?;
    add_strangers(&store).await?;
    traffic.until(13.0).await;

    let (html, text) = (status_page(0, "").await?, status_page(0, "?format=json").await?);
    let fleet = &serde_json::from_str::<Value>(&text)?["fleet"];
    let replicas = fleet["replicas"].as_array().ok_or("the JSON lists no replicas")?;
    let is_remembered = |replica: &Value| {
        let incident = &replica["incidents"][0];
        replica["is_gone"] == true
            && incident["routes"] == json!(["/orders"])
            && incident["refused"].as_u64() > Some(0)
    };
    let secrets = [PASSWORD.into(), format!("127.0.0.1:{}", setting("STORE_PORT")?), CUSTOMER.to_string()];
    let findings = [
        ("keys have the prefix, expire, and name no tenant", keys_are_tidy),
        ("the incident outlives its replica", replicas.iter().any(is_remembered) && html.contains("(gone)")),
        (
            "a newer version is listed, and what is no replica is not",
            replicas.len() == 3 && fleet["store_is_up"] == true,
        ),
        ("text stays text", html.contains("&lt;b&gt;newer") && !html.contains("<b>newer")),
        ("no secret is shown", !secrets.iter().any(|secret| html.contains(secret) || text.contains(secret))),
    ];
    for (claim, holds) in findings {
        println!("  {claim}: {holds}");
    }
    Ok(findings.iter().all(|(_, holds)| *holds))
}

async fn keys_are_tidy(store: &Store) -> Passes {
    let keys: Vec<String> = store.ask(&Cmd::keys("*")).await?;
    let mut contents = keys.concat();
    for key in &keys {
        if !key.starts_with(PREFIX) || store.ask::<i64>(&Cmd::ttl(key)).await? == -1 {
            return Ok(false);
        }
        contents += &match &*store.ask::<String>(&Cmd::key_type(key)).await? {
            "hash" => store.ask::<Vec<String>>(&Cmd::hkeys(key)).await?.concat(),
            "string" => store.ask::<Option<String>>(&Cmd::get(key)).await?.unwrap_or_default(),
            _ => String::new(),
        };
    }
    Ok(contents.contains("tenant:") && !contents.contains(&CUSTOMER.to_string()))
}

/// Lists a replica of a newer version, one whose record is no JSON, and one whose record is huge.
async fn add_strangers(store: &Store) -> Result<(), BoxError> {
    let newer = json!({ "process": { "host": "<b>newer", "pid": 1, "zone": 2 }, "state": "unheard_of", "added": [1] });
    let huge = json!({ "state": "x".repeat(10 << 20) });
    for (id, record) in [("newer", newer.to_string()), ("broken", "{".into()), ("huge", huge.to_string())] {
        store.ask::<()>(&Cmd::set_ex(format!("{PREFIX}replica:{id}"), record, 60)).await?;
        store.ask::<()>(&Cmd::zadd(format!("{PREFIX}replicas"), id, 0)).await?;
    }
    Ok(())
}
