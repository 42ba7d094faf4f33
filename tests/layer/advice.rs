//! What an incident advises, and when it offers lines for the settings file.

use std::future::pending;

use tower_iss::{Incident, IssConfig};

use crate::rig::config;
use crate::traffic::{Site, Stream, answer, handler, pool, stream, taking, using};

/// Floods a pool of 8 for ten seconds from the one given, with calm traffic before and after.
fn flood(path: &str, from: u32) -> Vec<Stream> {
    let pool = pool(8);
    vec![
        stream(path, 80, from - 10..from + 20, using(&pool, 30)),
        stream(path, 700, from..from + 10, using(&pool, 30)),
    ]
}

async fn incidents(settings: &str, streams: Vec<Stream>) -> Vec<Incident> {
    let site = Site::new(config(settings));
    site.run_all(streams).await;
    let incidents = site.handle().snapshot().incidents().to_vec();
    assert!(!incidents.is_empty(), "with {settings:?}");
    incidents
}

#[tokio::test(start_paused = true)]
async fn lines_load_after_the_settings_in_force_and_are_withdrawn_once_they_are_stated() {
    let file = "[[routes]]\nmatch = '/old/*'\npool = 'pool-1'\n[pools.pool-1]\nsize = 3";
    let site = Site::new(config(file));
    site.run_all([flood("/a", 10), flood("/b", 40), flood("/a", 70)].concat()).await;
    let lines =
        || Vec::from_iter(site.handle().snapshot().incidents().iter().map(|own| own.settings().to_owned()));
    let offered = lines();
    assert_eq!(Vec::from_iter(offered.iter().map(|lines| lines.contains("size = 8"))), [true, true, false]);
    assert!(offered[..2].iter().all(|lines| lines.starts_with('\n') && lines.ends_with('\n')));
    site.handle().reconfigure(config(&format!("{file}{}", offered.concat()))).unwrap();
    assert_eq!(lines(), [""; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_file_gets_lines_only_if_it_loads_with_them_appended() {
    let lines = incidents("", flood("/a", 10)).await[0].settings().to_owned();
    let entry = "[[routes]]\nmatch = '/old'\npool = 'db'";
    let files = [
        (format!("{entry}\n[[routes]]\nmatch = '/older'\ncost = 2\n[pools.db]\nsize = 3"), true),
        (format!("{entry}\n[pools]\ndb = {{ size = 3 }}"), true),
        (format!("[pools]\n[pools.db]\nsize = 3\n{entry}"), true),
        (format!("pools.db.size = 3\n{entry}"), true),
        (format!("pools = {{ db = {{ size = 3 }} }}\n{entry}"), false),
        (format!("pools = {{ db.size = 3 }}\n{entry}"), false),
        ("routes = [{match='/old',cost=2}]".into(), false),
        ("routes = []".into(), false),
        ("pools = {}".into(), false),
    ];
    for (file, is_open) in files {
        assert_eq!(toml::from_str::<IssConfig>(&format!("{file}{lines}")).is_ok(), is_open, "{file}");
        let incident = &incidents(&file, flood("/a", 10)).await[0];
        assert_eq!(incident.settings(), if is_open { &lines } else { "" }, "{file}");
        assert!(incident.advice().ends_with("about 8."), "{file}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_advised_but_for_a_queue_under_higher_demand_on_routes_that_are_well_known() {
    let (quick, slow) = (using(&pool(12), 30), using(&pool(12), 120));
    let slowing = handler(move |at, random| if at < 10.0 { quick(at, random) } else { slow(at, random) });
    let hanging =
        handler(async |at, random| if at < 10.0 { answer(200, 20, random).await } else { pending().await });
    let cases = [
        ("", stream("/", 200, 0..30, slowing)),
        ("", stream("/", 50, 0..30, hanging).leaving_after(1_000)),
        ("", stream("/", 300, 0..30, using(&pool(2), 30))),
        ("tenants.max_in_flight = 2", stream("/", 300, 0..10, taking(30)).tenant("bot")),
    ];
    for (settings, stream) in cases {
        for incident in incidents(settings, vec![stream]).await {
            assert_eq!([incident.settings(), incident.advice()], [""; 2], "{incident}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn lines_that_would_match_another_route_or_an_entry_become_a_sentence() {
    let beside =
        |mut streams: Vec<Stream>, path| (streams.push(stream(path, 20, 0..20, taking(5))), streams).1;
    let cases = [
        ("", flood("/7", 10), false),
        ("", beside(flood("/users/7", 10), "/users/me"), false),
        ("[[routes]]\nmatch = '/users/*'\npriority = 'low'", flood("/users/7", 10), false),
        ("", beside(flood("/users/7", 10), "/users"), true),
    ];
    for (number, (settings, streams, has_lines)) in cases.into_iter().enumerate() {
        let incident = &incidents(settings, streams).await[0];
        assert_eq!(!incident.settings().is_empty(), has_lines, "case {number}: {}", incident.settings());
        assert_eq!(incident.advice(), "Put these routes into one pool, and give it its size: about 8.");
    }
}

#[tokio::test(start_paused = true)]
async fn routes_that_delay_a_stated_pool_are_sent_to_that_pool() {
    let pool = pool(8);
    let streams = vec![
        stream("/db/orders", 40, 0..30, using(&pool, 30)),
        stream("/search", 80, 0..30, using(&pool, 30)),
        stream("/search", 700, 10..20, using(&pool, 30)),
    ];
    let incidents =
        incidents("[[routes]]\nmatch = '/db/*'\npool = 'db'\n[pools.db]\nsize = 8", streams).await;
    assert!(incidents.iter().all(|incident| incident.settings().is_empty()));
    assert!(
        incidents.iter().any(|incident| incident.advice().starts_with("The pool \"db\" was delayed too"))
    );
}
