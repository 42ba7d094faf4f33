//! A replica whose store does not work. `examples/fleet/run` checks those whose store does.

use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tower::Service;
use tower_iss::{Fleet, IssConfig, StatusPage};

use crate::metrics_export::{assert_shows, recorder};
use crate::rig::{Logs, Rig, config, ms};

#[tokio::test(start_paused = true)]
async fn a_store_that_is_silent_or_refuses_is_told_of_once_and_never_shown() {
    for answer in ["", "-ERR hunter2 is wrong\r\n", "no store\r\n"] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let store = tokio::spawn(async move {
            let mut connections = Vec::new();
            loop {
                let (mut connection, _) = listener.accept().await.unwrap();
                drop(connection.write_all(answer.repeat(3).as_bytes()).await);
                connections.push(connection);
            }
        });
        let (recorder, (logs, _guard)) = (recorder(), Logs::capture());
        let _installed = metrics::set_default_local_recorder(&recorder);
        let rig = Rig::new(IssConfig::builder().tenant_fleet_max_in_flight(12));
        let client = redis::Client::open(format!("redis://:hunter2@{address}")).unwrap();
        let fleet = Fleet::new(rig.handle.clone(), client);
        let mut shown = format!("{fleet:?}");
        let fleet = tokio::spawn(fleet.run());
        rig.serve(100, 100).await;
        sleep(ms(20_000)).await;

        assert_eq!((rig.now().rejected_total(), logs.with("store is away").len()), (0, 1), "{answer}");
        assert_shows(&recorder, &[r#"iss_fleet_store_up{name="default"} 0"#]);
        let mut page = StatusPage::new(rig.handle.clone());
        for (path, words) in [("/", "store is away"), ("/?format=json", r#""store_is_up":false"#)] {
            shown += page.call(http::Request::get(path).body(()).unwrap()).await.unwrap().body();
            assert!(shown.contains(words), "{shown}");
        }
        shown += &logs.with("").concat();
        assert!(!shown.contains("hunter2") && !shown.contains(&address), "{shown}");
        store.abort();
        fleet.abort();
    }
}

#[test]
fn the_limits_of_a_fleet_load_again_unchanged_and_are_never_zero() {
    let text = "routes = [{ match = '/*', pool = 'db' }]\npools.db.fleet_size = 40\ntenants.fleet_max_in_flight = 100";
    let written = toml::to_string(&config(text)).unwrap();
    assert!(
        written.contains("fleet_size = 40") && written.contains("fleet_max_in_flight = 100"),
        "{written}"
    );
    assert_eq!(config(&written), config(text));
    for (number, key) in [("40", "fleet_size"), ("100", "fleet_max_in_flight")] {
        let error = toml::from_str::<IssConfig>(&text.replace(number, "0")).unwrap_err().to_string();
        assert!(error.contains(&format!("`{key}`")), "{error}");
    }
}
