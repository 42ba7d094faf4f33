//! The builder's checks, and the settings file.

use std::time::Duration;

use tower_iss::IssConfig;

use crate::rig::ms;

#[test]
fn a_bad_setting_is_named_with_what_it_accepts() {
    let new = IssConfig::builder;
    let cases = [
        ("name", new().name("")),
        ("name", new().name("a\"b\n")),
        ("fixed_threshold", new().fixed_threshold(0)),
        ("threshold_range", new().threshold_range(5, 4)),
        ("threshold_range", new().threshold_range(0, 4)),
        ("threshold_start", new().threshold_range(1, 4).threshold_start(5)),
        ("band", new().band(ms(2), ms(1))),
        ("ceiling", new().ceiling(0)),
        ("statistics_groups", new().statistics_groups(0)),
        ("samples_per_group", new().samples_per_group(0)),
        ("cache_capacity", new().cache_capacity(0)),
        ("cache_span", new().cache_span(Duration::ZERO)),
        ("cache_buckets", new().cache_buckets(0)),
        ("http_status", new().http_status(200)),
        ("grpc_code", new().grpc_code(0)),
        ("max_workers", new().max_workers(0)),
        ("max_groups", new().max_groups(0)),
        ("event_capacity", new().event_capacity(0)),
        ("event_gap_timeout", new().event_gap_timeout(Duration::ZERO)),
    ];
    for (setting, builder) in cases {
        let error = builder.build().unwrap_err();
        assert!(
            error.setting() == setting && error.to_string().starts_with(&format!("`{setting}` must be ")),
            "{error}"
        );
    }
}

#[test]
fn the_presets_pass_their_own_checks() {
    for preset in [IssConfig::default(), IssConfig::classic(), IssConfig::batch()] {
        assert_eq!(preset.clone().into_builder().build(), Ok(preset));
    }
}

#[test]
fn toml_json_and_yaml_give_the_builders_result() {
    let expected = IssConfig::builder()
        .name("api")
        .max_wait(ms(250))
        .threshold_range(2, 9)
        .shadow(true)
        .build()
        .unwrap();
    let toml = "name = \"api\"\nmax_wait = \"250ms\"\nthreshold_range = [2, 9]\nshadow = true\n";
    for text in [toml.into(), toml.replace('\n', "\r\n"), format!("\u{feff}{toml}")] {
        assert_eq!(toml::from_str::<IssConfig>(&text).unwrap(), expected);
    }
    let json = r#"{"name": "api", "max_wait": "0.25s", "threshold_range": [2, 9], "shadow": true}"#;
    assert_eq!(serde_json::from_str::<IssConfig>(json).unwrap(), expected);
    let yaml = "name: api\nmax_wait: 250ms\nthreshold_range: [2, 9]\nshadow: true\n";
    assert_eq!(serde_norway::from_str::<IssConfig>(yaml).unwrap(), expected);
    assert_eq!(toml::from_str::<IssConfig>("").unwrap(), IssConfig::default());
}

#[test]
fn a_bad_file_is_an_error_that_names_the_cause() {
    let cases = [
        ("max_wiat = \"1s\"", "unknown field `max_wiat`"),
        ("max_wait = 250", "a duration with its unit"),
        ("max_wait = \"soon\"", "a duration with its unit"),
        ("cache_buckets = 0", "`cache_buckets` must be from 1 to 1024"),
        ("version = 2", "`version` must be 1"),
        ("fixed_threshold = 1\nband = [\"1s\", \"2s\"]", "`fixed_threshold` must be left out"),
    ];
    for (text, cause) in cases {
        let error = toml::from_str::<IssConfig>(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_value_that_could_be_misread_is_an_error_that_names_its_key() {
    let cases = [
        ("threshold_range", "[4, 50, 500]"),
        ("threshold_range", "[4]"),
        ("band", r#"["1s", "2s", "3s"]"#),
        ("band", r#"["1s", "2M"]"#),
        ("max_wait", r#""1M""#),
        ("cache_span", r#""1M 5s""#),
        ("max_wait", r#""18446744073709551615s 1000000000ns""#),
    ];
    for (key, value) in cases {
        let by_toml = toml::from_str::<IssConfig>(&format!("{key} = {value}")).unwrap_err().to_string();
        let by_json =
            serde_json::from_str::<IssConfig>(&format!("{{{key:?}: {value}}}")).unwrap_err().to_string();
        assert!(
            [by_toml, by_json].iter().all(|error| error.contains(&format!("`{key}` must be"))),
            "{value}"
        );
    }
    for (text, millis) in [("1m 30s", 90_000), ("1m30.5s", 90_500), (" 2 min ", 120_000), ("0", 0)] {
        let expected = IssConfig::builder().max_wait(ms(millis)).build().unwrap();
        assert_eq!(toml::from_str::<IssConfig>(&format!("max_wait = {text:?}")).unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn reconfigure_applies_slow_start() {
    let rig = crate::rig::Rig::new(IssConfig::builder());
    rig.serve(1, 10).await;
    rig.handle.reconfigure(IssConfig::builder().slow_start(true).build().unwrap()).unwrap();
    let _calls = rig.calls(20);
    assert_eq!(rig.now().in_flight(), 8);
}

#[test]
fn a_version_1_file_with_every_key_opens() {
    let config: IssConfig = toml::from_str(include_str!("../fixtures/settings-v1.toml")).unwrap();
    let expected = IssConfig::classic()
        .into_builder()
        .name("api")
        .band(ms(100), ms(900))
        .threshold_range(2, 80)
        .threshold_start(10);
    let expected =
        expected.ceiling(500).statistics_groups(4).samples_per_group(30).max_wait(ms(250)).queue_capacity(50);
    let expected = expected
        .strict_fifo(false)
        .cache_capacity(900)
        .cache_span(ms(90_000))
        .cache_buckets(9)
        .write_off(true);
    let expected = expected
        .http_status(429)
        .grpc_code(8)
        .client(true)
        .slow_start(true)
        .max_pushback(ms(5_000))
        .max_workers(3);
    let expected =
        expected.job_queue_capacity(7).max_groups(11).event_capacity(99).event_retention(ms(60_000));
    let expected =
        expected.event_gap_timeout(ms(2_000)).report_interval(ms(3_000)).load_report(true).shadow(true);
    assert_eq!(config, expected.build().unwrap());
}
