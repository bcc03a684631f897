//! What the text of a cloud's error means. The built-in classes are model-labelled.
//!
//! Status codes mislead: throttling arrives as HTTP 403, 429 and 503, and as several gRPC codes.

use std::time::Duration;

use crate::config::CloudErrorClass::{self, Busy, Permanent, Throttled, TryAgain};
use crate::config::ErrorPattern;

/// The CSI attacher's own longest back-off.
pub const MAX_ATTACHER_BACKOFF: Duration = Duration::from_secs(300);

/// The first match wins. A bare `LimitExceeded` or `429` must never be here: the first also covers
/// full nodes, and the second occurs inside ids.
const PHRASES: &[(&str, CloudErrorClass)] = &[
    ("requestlimitexceeded", Throttled),
    ("ratelimitexceeded", Throttled),
    ("too many pending operations", Throttled),
    ("concurrent operations", Throttled),
    ("concurrent_operations", Throttled),
    ("toomanyrequests", Throttled),
    ("too many requests", Throttled),
    ("rate limited", Throttled),
    ("attachmentlimitexceeded", Permanent),
    ("maximumdatadisksexceeded", Permanent),
    ("volumelimitexceeded", Permanent),
    ("overlimit", Permanent),
    ("maximum allowed number of disk devices", Permanent),
    (
        "the operation is not allowed in the current state",
        Permanent,
    ),
    ("vslm task failed", Permanent),
    ("missing scsi controller", Permanent),
    ("expected device to be attached but was attaching", Busy),
    ("resource already exists", Busy),
    ("volumeinuse", Busy),
    ("resourcenotready", Busy),
    ("is not ready", Busy),
    ("resource_in_use_by_another_resource", Busy),
    ("attachdiskwhilebeingdetached", Busy),
    ("already attached to node", Busy),
    ("incorrectstate", Busy),
    ("conflictingrequest", Busy),
    ("while it is in task_state", Busy),
    ("status must be available", Busy),
    ("status must be 'available'", Busy),
    ("resourceinuse", Busy),
    ("the resource 'volume' is in use", Busy),
    ("another task is already in progress", Busy),
    ("multi-attach error", Busy),
    // In CSI this code means a full node, unless the text above said otherwise.
    ("code = resourceexhausted", Permanent),
];

/// Sorts `message`. `earlier` is the class of the same operation's error before this one.
pub fn classify(
    message: &str,
    earlier: Option<CloudErrorClass>,
    patterns: &[ErrorPattern],
) -> CloudErrorClass {
    let text = message.to_lowercase();
    if let Some(pattern) = patterns
        .iter()
        .find(|p| text.contains(&p.contains.to_lowercase()))
    {
        return pattern.class;
    }
    // The GCE driver's own back-off hides the error that caused it.
    if text.contains("due to backoff condition") {
        return earlier.unwrap_or(Busy);
    }
    // OCI also answers this for a moment after a change.
    if text.contains("notauthorizedornotfound") {
        return earlier.map_or(TryAgain, |_| Permanent);
    }
    let known = PHRASES.iter().find(|(phrase, _)| text.contains(phrase));
    known.map_or(TryAgain, |(_, class)| *class)
}

/// Whether the attacher or the driver only stopped waiting, so that the cloud may still be working
/// on the call.
pub fn is_timeout(message: &str) -> bool {
    let text = message.to_lowercase();
    let phrases = [
        "deadlineexceeded",
        "deadline exceeded",
        "context canceled",
        "timed out waiting for the condition",
        "an operation with the given volume",
        "within the alloted time",
        "within the allotted time",
    ];
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// The wait that `message` asks for, as in `RetryAfter: 30s` or `try again after '900' seconds`.
pub fn retry_hint(message: &str) -> Option<Duration> {
    let text = message.to_lowercase();
    let leads = [
        "retry-after",
        "retryafter",
        "retry after",
        "try again after",
        "try again in",
    ];
    let hints = leads
        .iter()
        .flat_map(|lead| text.split(lead).skip(1))
        .filter_map(|rest| {
            let is_filler = |c| " :='\"".contains(c);
            let rest = rest.trim_start_matches(is_filler);
            let digits = rest.find(|c: char| !c.is_ascii_digit() && c != '.');
            let (number, rest) = rest.split_at(digits.unwrap_or(rest.len()));
            if rest.starts_with('-') {
                return None; // A date.
            }
            let unit = rest
                .trim_start_matches(is_filler)
                .split(|c: char| !c.is_alphabetic())
                .next();
            let scale = match unit {
                Some("ms" | "milliseconds") => 0.001,
                Some("m" | "min" | "minute" | "minutes") => 60.0,
                Some("h" | "hour" | "hours") => 3600.0,
                _ => 1.0,
            };
            let seconds = number.trim_end_matches('.').parse::<f64>().ok()? * scale;
            Some(Duration::from_secs_f64(
                seconds.min(MAX_ATTACHER_BACKOFF.as_secs_f64()),
            ))
        });
    hints.max().filter(|hint| !hint.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_sorted_by_their_text_whatever_their_code() {
        for (class, message) in [
            (
                Throttled,
                "code = Internal desc = StatusCode: 503, api error RequestLimitExceeded",
            ),
            (
                Throttled,
                "code = ResourceExhausted desc = googleapi: Error 403: rateLimitExceeded",
            ),
            (
                Throttled,
                "Error 403: Too many pending operations on a resource",
            ),
            (
                Throttled,
                "Error 429: Quota on concurrent operations exceeded",
            ),
            (
                Throttled,
                r#"Code="OperationNotAllowed" Details=[{"code":"TooManyRequests"}]"#,
            ),
            (
                Throttled,
                "code = NotFound desc = azure cloud provider rate limited(read)",
            ),
            (Busy, "expected device to be attached but was attaching"),
            (Busy, "code = AlreadyExists desc = Resource already exists"),
            (
                Busy,
                "api error VolumeInUse: vol-0429 is already attached to an instance",
            ),
            (
                Busy,
                "Error 400: The resource 'disks/a' is not ready, resourceNotReady",
            ),
            (Busy, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"),
            (Busy, "AttachDiskWhileBeingDetached"),
            (Busy, "disk(a) already attached to node(b)"),
            (Busy, "Error Code: IncorrectState"),
            (
                Busy,
                "conflictingRequest: Cannot 'attach_volume' while it is in task_state",
            ),
            (Busy, "Invalid volume: Volume 1 status must be available"),
            (Busy, "Invalid volume: status must be 'available'"),
            (Busy, "The resource 'volume' is in use"),
            (Busy, "Another task is already in progress"),
            (Busy, "Multi-Attach error for volume"),
            (
                Permanent,
                "code = ResourceExhausted desc = AttachmentLimitExceeded",
            ),
            (Permanent, "code = ResourceExhausted desc = no room"),
            (Permanent, "MaximumDataDisksExceeded"),
            (Permanent, "overLimit: VolumeLimitExceeded"),
            (
                Permanent,
                "The maximum allowed number of disk devices (26) has been exceeded",
            ),
            (
                Permanent,
                "The operation is not allowed in the current state",
            ),
            (Permanent, "VSLM task failed"),
            (Permanent, "missing SCSI controller"),
            (TryAgain, "RequestCanceled: context deadline exceeded"),
            (
                TryAgain,
                "Volume failed to be attached within the allotted time",
            ),
            (
                TryAgain,
                "SomethingLimitExceeded on vol-0a429b, request 429",
            ),
        ] {
            assert_eq!(classify(message, None, &[]), class, "{message}");
        }
    }

    #[test]
    fn some_errors_depend_on_the_one_before() {
        let backoff = "ControllerPublish not permitted due to backoff condition";
        assert_eq!(classify(backoff, Some(Throttled), &[]), Throttled);
        assert_eq!(classify(backoff, None, &[]), Busy);
        assert_eq!(classify("NotAuthorizedOrNotFound", None, &[]), TryAgain);
        assert_eq!(
            classify("NotAuthorizedOrNotFound", Some(TryAgain), &[]),
            Permanent
        );
    }

    #[test]
    fn an_operators_pattern_outranks_the_built_in_ones() {
        let patterns = [ErrorPattern {
            contains: "VOLUMEinuse".into(),
            class: Throttled,
        }];
        assert_eq!(classify("VolumeInUse", None, &patterns), Throttled);
    }

    #[test]
    fn a_timeout_is_told_from_a_refusal() {
        for message in [
            "code = DeadlineExceeded desc = context deadline exceeded",
            "code = Aborted desc = An operation with the given Volume ID a already exists",
        ] {
            assert!(is_timeout(message), "{message}");
        }
        assert!(!is_timeout("code = Internal desc = RequestLimitExceeded"));
    }

    #[test]
    fn hints_are_read_and_capped() {
        for (message, millis) in [
            (
                "Retriable: true, RetryAfter: 30s, HTTPStatusCode: 429",
                Some(30_000),
            ),
            (
                "RetryAfter: 0s, Please try again after '45' seconds.",
                Some(45_000),
            ),
            ("Retry-After: 7.", Some(7_000)),
            ("retry after 250ms", Some(250)),
            ("try again in 2 minutes", Some(120_000)),
            ("Please try again after '900' seconds", Some(300_000)),
            (&format!("retry after {}", "9".repeat(400)), Some(300_000)),
            ("RetryAfter: 0s", None),
            ("retry after 2026-01-01T00:00:00Z", None),
            ("try again in a while", None),
        ] {
            assert_eq!(
                retry_hint(message),
                millis.map(Duration::from_millis),
                "{message}"
            );
        }
    }
}
