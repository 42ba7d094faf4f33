//! Each header parser against an independent statement of its grammar, on seeded near misses.

use std::time::{Duration, SystemTime};

use http::HeaderValue;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{grpc, headers};
use crate::types::{Outcome, Priority};

/// Runs `check` on values glued from `pieces` and stray bytes. Some must be valid, and some not.
fn for_values(pieces: &[&str], check: impl Fn(&HeaderValue, &str) -> bool) {
    let (mut rng, mut valid) = (SmallRng::seed_from_u64(1), 0);
    for _ in 0..20_000 {
        let mut bytes = Vec::new();
        for _ in 0..rng.random_range(0..5) {
            let stray = [rng.random_range(0x20..=0xff)];
            bytes.extend(if rng.random_bool(0.1) {
                &stray
            } else {
                pieces.choose(&mut rng).unwrap().as_bytes()
            });
        }
        if let Ok(value) = HeaderValue::from_bytes(&bytes) {
            valid += usize::from(check(&value, &String::from_utf8_lossy(&bytes)));
        }
    }
    assert!((100..19_500).contains(&valid), "{valid} valid values");
}

fn number(text: &str) -> Option<u64> {
    text.parse::<u128>()
        .ok()
        .filter(|_| !text.starts_with('+'))
        .map(|number| number.try_into().unwrap_or(u64::MAX))
}

const NUMBERS: [&str; 9] = ["0", "1", "14", "8", "99999999", "+", "-", ".", " "];

#[test]
fn grpc_timeout() {
    let units = [
        ("H", 3_600_000_000_000),
        ("M", 60_000_000_000),
        ("S", 1_000_000_000),
        ("m", 1_000_000),
        ("u", 1_000),
        ("n", 1),
    ];
    for_values(&[&NUMBERS[..], &["H", "M", "S", "m", "u", "n", "s", "h"]].concat(), |value, text| {
        let expected = units.iter().find_map(|(unit, nanos)| {
            Some(u128::from(number(text.strip_suffix(unit).filter(|digits| digits.len() <= 8)?)?) * nanos)
        });
        assert_eq!(grpc::timeout(value).map(|timeout| timeout.as_nanos()), expected, "{text:?}");
        expected.is_some()
    });
}

#[test]
fn grpc_status() {
    for_values(&NUMBERS, |value, text| {
        let fields = [(http::HeaderName::from_static("grpc-status"), value.clone())].into_iter().collect();
        let expected = match number(text) {
            Some(0) => Outcome::Success,
            Some(1) => Outcome::Cancelled,
            Some(4 | 8 | 14) => Outcome::Overload,
            _ => Outcome::Failure,
        };
        assert_eq!(grpc::judge(&fields).unwrap().outcome, expected, "{text:?}");
        expected != Outcome::Failure
    });
}

#[test]
fn grpc_content_type() {
    for_values(
        &["application/grpc", "Application/GRPC", "+proto", "-web", ";", "application/"],
        |value, text| {
            let expected = text.split(['+', ';', ' ']).next().unwrap().to_lowercase() == "application/grpc";
            assert_eq!(grpc::is_grpc(value), expected, "{text:?}");
            expected
        },
    );
}

#[test]
fn milliseconds_and_retry_after() {
    for_values(&NUMBERS, |value, text| {
        let expected = number(text.trim_matches(' '));
        assert_eq!(headers::milliseconds(value), expected.map(Duration::from_millis), "{text:?}");
        assert_eq!(headers::retry_after(value), expected.map(Duration::from_secs), "{text:?}");
        expected.is_some()
    });
}

#[test]
fn retry_after_as_a_date() {
    let parse = |date: SystemTime| headers::retry_after(&httpdate::fmt_http_date(date).parse().unwrap());
    let hour = Duration::from_secs(3_600);
    assert!(parse(SystemTime::now() + hour).is_some_and(|pause| pause <= hour && pause > hour / 2));
    assert_eq!(parse(SystemTime::now() - hour), Some(Duration::ZERO));
}

#[test]
fn priority() {
    for_values(&["low", "NORMAL", "High", "critical", " ", "est"], |value, text| {
        let index = ["low", "normal", "high", "critical"]
            .iter()
            .position(|name| *name == text.trim_matches(' ').to_lowercase());
        assert_eq!(headers::priority(value), index.map(|index| Priority::ALL[index]), "{text:?}");
        index.is_some()
    });
}

#[test]
fn tenant() {
    for_values(&["acme", " ", "é", &"long".repeat(30)], |value, text| {
        let (tenant, name) = (headers::tenant(value), text.trim_matches(' '));
        assert_eq!(tenant.is_some(), !name.is_empty());
        tenant
            .inspect(|tenant| {
                assert!(tenant.as_str().len() <= 256 && (tenant.as_str() == name || name.len() > 256))
            })
            .is_some()
    });
}

#[test]
fn prefer() {
    let preferences = [
        ("respond-async", true),
        (" Respond-Async ; why=\"a,b\"", true),
        ("wait=10", false),
        ("respond-async-later", false),
        ("a=respond-async", false),
        ("a; respond-async", false),
        (r#"a="x, respond-async, y""#, false),
        (r#"a="x\", respond-async, y\\""#, false),
        ("", false),
    ];
    let mut rng = SmallRng::seed_from_u64(1);
    for length in (0..4).cycle().take(2_000) {
        let (texts, asks): (Vec<_>, Vec<_>) = preferences.choose_multiple(&mut rng, length).copied().unzip();
        assert_eq!(
            headers::prefers_async(&texts.join(",").parse().unwrap()),
            asks.contains(&true),
            "{texts:?}"
        );
    }
}
