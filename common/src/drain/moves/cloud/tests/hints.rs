use std::time::Duration;

use crate::drain::moves::cloud::retry_hint;

#[test]
fn hints_are_read_and_capped() {
    for (message, millis) in [
        (
            "Retriable: true, RetryAfter: 30s, HTTPStatusCode: 429",
            30_000,
        ),
        (
            "RetryAfter: 0s, Please try again after '45' seconds.",
            45_000,
        ),
        (r#"{"code": 413, "retryAfter": "12"}"#, 12_000),
        (r#"{\"retry_after\": \"12\"}"#, 12_000),
        ("Retry-After: 7.", 7_000),
        ("Retry-After: 7 Content-Type: text/plain", 7_000),
        ("retry after 7. Sorry", 7_000),
        ("retry after 250ms", 250),
        ("retry after 1m30.5s", 90_500),
        ("try again in 2 minutes", 120_000),
        ("Please try again after '900' seconds", 300_000),
        (&format!("retry after {}", "9".repeat(400)), 300_000),
    ] {
        let hint = Duration::from_millis(millis);
        assert_eq!(retry_hint(message), Some(hint), "{message}");
    }
}

#[test]
fn other_numbers_are_no_hint() {
    for message in [
        "RetryAfter: 0s",
        r#""retryAfter": "0""#,
        "retry after 2026-01-01T00:00:00Z",
        "retry after 12:30:00",
        "Retry-After: Wed, 21 Oct 2026 07:28:00 GMT",
        "will not retry after 3 attempts",
        "try again in a while",
        "volume retry-after-30s on node retryafter30",
    ] {
        assert_eq!(retry_hint(message), None, "{message}");
    }
}
