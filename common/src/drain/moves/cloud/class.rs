//! Sorts an error by its text.
//!
//! Status codes mislead: throttling arrives as HTTP 403, 429 and 503, and as several gRPC codes.

use super::matching::has_phrase;
use super::phrases::{self, DRIVERS};
use crate::config::CloudErrorClass::{self, Busy, Permanent, Throttled, TryAgain};
use crate::config::ErrorPattern;

/// Sorts `message`. `earlier` is the class of the same operation's error before this one.
pub fn classify(
    message: &str,
    earlier: Option<CloudErrorClass>,
    patterns: &[ErrorPattern],
) -> CloudErrorClass {
    if let Some(pattern) = find_pattern(message, patterns) {
        return pattern.class;
    }
    if has_phrase(message, phrases::GCE_BACKOFF) {
        return earlier.unwrap_or(Busy);
    }
    if has_phrase(message, phrases::OCI_NOT_FOUND) {
        let is_repeated = matches!(earlier, Some(TryAgain | Permanent));
        return if is_repeated { Permanent } else { TryAgain };
    }
    match known_class(message) {
        Some(class) => class,
        None if has_phrase(message, phrases::RESOURCE_EXHAUSTED) => Permanent,
        None => TryAgain,
    }
}

/// Whether the attacher or the driver only stopped waiting, so that the cloud may still be working
/// on the call. A driver that ran out of time while it was being throttled has no call under way.
pub fn is_timeout(message: &str) -> bool {
    let mut timeouts = DRIVERS.iter().flat_map(|driver| driver.timeouts);
    timeouts.any(|phrase| has_phrase(message, phrase))
        && !matches!(known_class(message), Some(Throttled | Permanent))
}

/// A pattern that the message holds letter for letter outranks one that it spells another way.
fn find_pattern<'a>(message: &str, patterns: &'a [ErrorPattern]) -> Option<&'a ErrorPattern> {
    let text = message.to_lowercase();
    let is_literal = |it: &&ErrorPattern| text.contains(&it.contains.to_lowercase());
    let is_respelled = |it: &&ErrorPattern| has_phrase(message, &it.contains);
    (patterns.iter().find(is_literal)).or_else(|| patterns.iter().find(is_respelled))
}

fn known_class(message: &str) -> Option<CloudErrorClass> {
    let found = phrases::ranked().find(|(phrase, _)| has_phrase(message, phrase));
    found.map(|(_, class)| class)
}
