//! Whether a segment of a path is shaped like a word. Any other is an id, a token or an address, which
//! must neither split a route nor show in its name.

const LONGEST: usize = 40;
/// The most small letters in a row.
const LONGEST_RUN: usize = 20;
/// `v2` and `ipv46` are words.
const MOST_DIGITS: usize = 2;
/// `getUserById` is a word. At most one character in this many is a capital, besides a first one.
const CAPITAL_IN: usize = 3;

/// The text up to the next slash, and whether it is shaped like a word.
#[inline(always)]
pub(super) fn first_segment(path: &[u8]) -> (&[u8], bool) {
    let letters = path.iter().position(|byte| !byte.is_ascii_lowercase()).unwrap_or(path.len());
    let (start, rest) = path.split_at(letters);
    if matches!(rest, [] | [b'/', ..]) {
        return (start, (1..=LONGEST_RUN).contains(&letters));
    }
    let (segment, _) =
        path.split_at(letters + rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len()));
    // Most ids show in a row of digits.
    let is_id =
        rest.first_chunk::<{ MOST_DIGITS + 1 }>().is_some_and(|row| row.iter().all(u8::is_ascii_digit));
    (segment, !is_id && is_mixed_word(segment))
}

/// A word is letters, a few digits and `-_.:`. Each capital has a small letter after it, and no digit has any letter.
#[inline(never)]
fn is_mixed_word(segment: &[u8]) -> bool {
    let (mut digits, mut capitals, mut run, mut last) = (0, 0, 0, b'/');
    for &byte in segment {
        run = if byte.is_ascii_lowercase() { run + 1 } else { 0 };
        digits += usize::from(byte.is_ascii_digit());
        capitals += usize::from(byte.is_ascii_uppercase() && last != b'/');
        let fits = match byte {
            b'a'..=b'z' => run <= LONGEST_RUN && !last.is_ascii_digit(),
            b'A'..=b'Z' => !last.is_ascii_uppercase() && !last.is_ascii_digit(),
            b'0'..=b'9' | b'-' | b'_' | b'.' | b':' => !last.is_ascii_uppercase() && digits <= MOST_DIGITS,
            _ => false,
        };
        if !fits {
            return false;
        }
        last = byte;
    }
    let len = segment.len();
    !last.is_ascii_uppercase() && len <= LONGEST && CAPITAL_IN * capitals <= len && digits < len
}

#[cfg(test)]
mod tests {
    use rand::distr::{Alphanumeric, SampleString};
    use rand::{SeedableRng, rngs::SmallRng};

    use super::*;

    fn is_word(segment: &str) -> bool {
        first_segment(segment.as_bytes()).1
    }

    #[test]
    fn what_apis_call_their_routes_are_words() {
        let words =
            "users v2 s3 oauth2 old-orders user_info getUserById Search favicon.ico .well-known jobs:cancel";
        assert_eq!(words.split(' ').find(|word| !is_word(word)), None);
    }

    #[test]
    fn ids_tokens_and_addresses_are_not() {
        let values = "7 81 2026-12 akiNWto5rso.rs kXqPzWmRtYvBnLcJhGfDsAeU jo.doe@example.org jo.doe%40example.org \
                      a1b2 5f3a order123 dGVzdA== qwhzkxmvbtrlpsdfgjncyw +15550100 caf\u{e9}";
        assert_eq!(values.split_whitespace().find(|value| is_word(value)), None);
    }

    #[test]
    fn hardly_any_random_id_passes_for_one() {
        let mut rng = SmallRng::seed_from_u64(1);
        for (len, most) in [(8, 400), (11, 150), (22, 5)] {
            let passed = (0..10_000).filter(|_| is_word(&Alphanumeric.sample_string(&mut rng, len))).count();
            assert!(passed <= most, "{passed} of 10,000 ids of {len} characters");
        }
    }
}
