//! What a Prometheus exporter shows.

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use metrics_util::MetricKindMask;
use tokio::time::sleep;
use tower_iss::{Class, IssConfig, LATENCY_BUCKETS};

use crate::rig::{Logs, Rig, advance, fixed, layer, ms, shedding};

pub(crate) fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().set_buckets(LATENCY_BUCKETS).unwrap().build_recorder()
}

#[track_caller]
pub(crate) fn assert_shows(recorder: &PrometheusRecorder, lines: &[&str]) {
    let page = recorder.handle().render();
    for line in lines {
        assert!(page.lines().any(|shown| shown == *line), "no {line} in\n{page}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_recorder_installed_after_the_layer_was_built_sees_everything() {
    let rig = Rig::new(fixed(1).queue_capacity(1).name("api"));
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut calls = [(); 3].map(|()| rig.call_as(Class::new().group("say \"hi\"\\\n")));
    assert_shows(
        &recorder,
        &[r#"iss_threshold{name="api"} 1"#, r#"iss_in_flight{name="api"} 1"#, r#"iss_waiting{name="api"} 1"#],
    );
    advance(250).await;
    calls[0].succeed();
    calls[1].end(Err("no".into()));
    rig.handle.submit(async {}).unwrap().await.unwrap();
    assert_shows(
        &recorder,
        &[
            r#"iss_in_flight{name="api"} 0"#,
            r#"iss_calls_total{name="api",outcome="success"} 1"#,
            r#"iss_calls_total{name="api",outcome="failure"} 1"#,
            r#"iss_rejected_total{name="api",reason="queue_full"} 1"#,
            r#"iss_service_seconds_sum{name="api"} 0.25"#,
            r#"iss_wait_seconds_bucket{name="api",le="0.1"} 1"#,
            r#"iss_wait_seconds_count{name="api"} 2"#,
            r#"iss_jobs_total{name="api",outcome="success"} 1"#,
            r#"iss_group_rejected_total{name="api",group="say _hi___"} 1"#,
        ],
    );
    let page = recorder.handle().render();
    let named =
        |prefix| Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix(prefix)?.split(' ').next()));
    assert_eq!((named("# HELP "), named("# TYPE ").len()), (named("# TYPE "), 21));
    let manual = include_str!("../../docs/metrics.md");
    assert_eq!(named("# TYPE ").into_iter().find(|name| !manual.contains(&format!("`{name}`"))), None);
}

#[tokio::test(start_paused = true)]
async fn gauges_follow_time_when_traffic_stops() {
    let (rig, recorder) = (Rig::new(IssConfig::builder().cache_span(ms(5_000)).name("idle")), recorder());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut first = rig.call();
    sleep(ms(4_000)).await;
    let _second = rig.call();
    sleep(ms(2_000)).await;
    assert_shows(&recorder, &[r#"iss_pressure{name="idle"} 1"#]);
    first.end(Err("no".into()));
    assert_shows(&recorder, &[r#"iss_pressure{name="idle"} 0"#]);
    sleep(ms(4_000)).await;
    assert_shows(&recorder, &[r#"iss_pressure{name="idle"} 1"#]);
}

#[tokio::test(start_paused = true)]
async fn decisions_and_shadow_refusals_are_counted_by_reason() {
    let (rig, recorder) =
        (Rig::new(IssConfig::classic().into_builder().shadow(true).max_wait(ms(0))), recorder());
    let _installed = metrics::set_default_local_recorder(&recorder);
    rig.calls(25).iter_mut().for_each(|call| call.succeed());
    let decisions = r#"iss_threshold_decisions_total{name="default",reason="below_band"} 1"#;
    assert_shows(
        &recorder,
        &[decisions, r#"iss_shadow_rejected_total{name="default",reason="queue_full"} 5"#],
    );
}

#[test]
fn two_live_layers_with_one_name_give_a_warning() {
    let ((logs, _guard), twin) = (Logs::capture(), || layer(IssConfig::builder().name("twin")));
    drop(twin());
    let _first = twin();
    assert!(logs.with("WARN").is_empty());
    let _second = twin();
    assert_eq!(logs.with("share a name").len(), 1);
}

#[test]
fn series_that_an_exporter_has_dropped_as_idle_come_back() {
    let recorder = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(ms(1))).build_recorder();
    let (rig, _installed) =
        (Rig::new(shedding(1).name("quiet")), metrics::set_default_local_recorder(&recorder));
    let call = || rig.call_as(Class::new().group("route"));
    call().succeed();
    // The exporter reads the real clock.
    recorder.handle().render();
    std::thread::sleep(ms(150));
    assert!(!recorder.handle().render().contains("quiet"));
    [call(), call()][0].succeed();
    let lines = [
        r#"iss_rejected_total{name="quiet",reason="queue_full"} 1"#,
        r#"iss_rejected_total{name="quiet",reason="ceiling"} 0"#,
        r#"iss_threshold{name="quiet"} 1"#,
        r#"iss_service_seconds_count{name="quiet"} 1"#,
        r#"iss_group_rejected_total{name="quiet",group="route"} 1"#,
    ];
    assert_shows(&recorder, &lines);
}
