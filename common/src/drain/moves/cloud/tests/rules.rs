//! What holds for every phrase.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::config::CloudErrorClass::{self, Busy, Permanent, Throttled, TryAgain};
use crate::config::ErrorPattern;
use crate::drain::moves::cloud::matching::words;
use crate::drain::moves::cloud::phrases::{DRIVERS, ranked};
use crate::drain::moves::cloud::{MAX_ATTACHER_BACKOFF, classify, is_timeout, retry_hint};

fn class_of(text: &str) -> CloudErrorClass {
    classify(
        &format!("rpc error: code = Internal desc = {text}"),
        None,
        &[],
    )
}

fn timeouts() -> impl Iterator<Item = &'static str> {
    DRIVERS.iter().flat_map(|driver| driver.timeouts).copied()
}

fn pattern(contains: &str, class: CloudErrorClass) -> ErrorPattern {
    let contains = contains.into();
    ErrorPattern { contains, class }
}

/// Gives each word a case, and each gap a joiner, at random.
fn respell(phrase: &str, seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut text = String::new();
    for word in words(phrase) {
        if !text.is_empty() {
            text += ["", " ", "_", "-", "  ", "\n"][rng.usize(..6)];
        }
        let capitals = [0, 1, word.len()][rng.usize(..3)];
        text += &word[..capitals].to_uppercase();
        text += &word[capitals..].to_lowercase();
    }
    text
}

#[test]
fn no_phrase_is_shadowed_by_one_of_another_class() {
    for (phrase, class) in ranked() {
        assert_eq!(class_of(phrase), class, "{phrase}");
    }
    for phrase in timeouts() {
        assert!(is_timeout(phrase), "{phrase}");
    }
}

#[test]
fn a_phrase_splits_at_joiners_and_capitals() {
    assert_eq!(
        words("rateLimit_EXCEEDED  on-HTTPStatus"),
        ["rate", "Limit", "EXCEEDED", "on", "HTTP", "Status"]
    );
}

#[test]
fn a_name_is_never_read_as_a_phrase() {
    for phrase in ranked().map(|(phrase, _)| phrase).chain(timeouts()) {
        // No name has punctuation.
        if phrase.contains([':', ',', '\'']) {
            continue;
        }
        for joiner in ["-", "_", ""] {
            let name = words(phrase).join(joiner).to_lowercase();
            for text in [
                format!("{name}-db failed"),
                format!("pvc_{name} failed"),
                format!("{name}2 failed"),
                format!("lookup {name}.example.com failed"),
                format!("projects/p/zones/z/disks/{name} failed"),
                format!("/resourceGroups/MC_{name}_eastus/providers failed"),
                format!("Attach volume {name} to instance {name} failed"),
                format!(r#"Volume "{name}" failed on node({name})"#),
            ] {
                assert_eq!(class_of(&text), TryAgain, "{text}");
                assert!(!is_timeout(&text), "{text}");
            }
        }
    }
}

#[test]
fn a_name_does_not_hide_the_reason_beside_it() {
    let text = r#"Could not attach volume "rate-limited-db": VolumeInUse"#;
    assert_eq!(class_of(text), Busy);
    assert_eq!(class_of("volume rate-limited was rate-limited"), Throttled);
}

#[test]
fn a_phrase_keeps_to_the_borders_of_words() {
    for text in [
        "failover limit",
        "FAILOVER_LIMIT",
        "over limitations",
        "a moderate limited size",
        "unthrottled",
        "this not ready",
        "bad request, limit exceeded",
        "too man yrequests",
        "StatusCode: 4290",
    ] {
        assert_eq!(class_of(text), TryAgain, "{text}");
    }
}

#[test]
fn a_phrase_is_found_in_a_longer_code() {
    for text in [
        "TooManyRequestsException",
        "Client.RequestLimitExceeded",
        "APIRateLimitExceeded",
        "USER_RATE_LIMIT_EXCEEDED",
        r#""failed:\nrate limited\n""#,
    ] {
        assert_eq!(class_of(text), Throttled, "{text}");
    }
}

#[test]
fn some_errors_depend_on_the_one_before() {
    let backoff = "ControllerPublish not permitted due to backoff condition";
    assert_eq!(classify(backoff, Some(Throttled), &[]), Throttled);
    assert_eq!(classify(backoff, None, &[]), Busy);
    for (earlier, class) in [
        (None, TryAgain),
        (Some(Throttled), TryAgain),
        (Some(TryAgain), Permanent),
        (Some(Permanent), Permanent),
    ] {
        assert_eq!(classify("NotAuthorizedOrNotFound", earlier, &[]), class);
    }
}

#[test]
fn an_operators_pattern_outranks_the_built_in_ones() {
    let patterns = [pattern("VOLUMEinuse", Throttled)];
    assert_eq!(classify("VolumeInUse", None, &patterns), Throttled);
}

#[test]
fn an_operators_pattern_is_respelled_only_if_none_is_literal() {
    let patterns = [
        pattern("--", Permanent),
        pattern("queue full", Throttled),
        pattern("E_FULL: disk", Busy),
    ];
    assert_eq!(classify("QUEUE_FULL", None, &patterns), Throttled);
    assert_eq!(classify("QUEUE_FULL: disk", None, &patterns), Busy);
    assert_eq!(classify("pvc-queue-full", None, &patterns), TryAgain);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn respelling_keeps_the_class(
        (phrase, class) in select(ranked().collect::<Vec<_>>()),
        (before, after) in select(vec![("", ""), ("volume a: ", "."), ("(", ", 1)"), ("\"", "\"")]),
        seed: u64,
    ) {
        let text = format!("{before}{}{after}", respell(phrase, seed));
        prop_assert_eq!(class_of(&text), class, "{}", text);
    }

    #[test]
    fn respelling_keeps_a_timeout(phrase in select(timeouts().collect::<Vec<_>>()), seed: u64) {
        let text = respell(phrase, seed);
        prop_assert!(is_timeout(&text), "{}", text);
    }

    #[test]
    fn an_operators_pattern_matches_any_part_of_a_message(
        before in "[ -~]{0,9}",
        part in "[ -~äöü]{1,9}",
        after in "[ -~]{0,9}",
    ) {
        let message = format!("{before}{}{after}", part.to_uppercase());
        prop_assert_eq!(classify(&message, None, &[pattern(&part, Busy)]), Busy);
    }

    #[test]
    fn any_text_is_read_without_a_panic(
        message in r"(\\|n|é|İ|\u{a0}|[-_./: 0-9]|A|ms|disk|RetryAfter|throttled){0,12}",
        contains in r"(\\|n|é|İ|[-_. ]|A){1,3}",
    ) {
        classify(&message, None, &[pattern(&contains, Busy)]);
        prop_assert!(retry_hint(&message) <= Some(MAX_ATTACHER_BACKOFF));
    }
}
