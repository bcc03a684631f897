//! The wait that an error asks for.

use std::time::Duration;

use super::matching::after_phrase;

/// The CSI attacher's own longest back-off.
pub const MAX_ATTACHER_BACKOFF: Duration = Duration::from_secs(300);

const LEADS: [&str; 3] = ["RetryAfter", "try again after", "try again in"];

/// The wait that `message` asks for, as in `RetryAfter: 30s` or `try again after '900' seconds`.
pub fn retry_hint(message: &str) -> Option<Duration> {
    let rests = LEADS.iter().flat_map(|lead| after_phrase(message, lead));
    let longest = rests.filter_map(seconds).reduce(f64::max)?;
    let hint = Duration::from_secs_f64(longest.min(MAX_ATTACHER_BACKOFF.as_secs_f64()));
    (!hint.is_zero()).then_some(hint)
}

fn is_quote_or_space(c: char) -> bool {
    " '\"\\".contains(c)
}

/// Reads the time at the start of `text`.
fn seconds(text: &str) -> Option<f64> {
    let text = text.trim_start_matches(is_quote_or_space);
    let value = text.strip_prefix([':', '=']);
    let (number, rest) = split_number(value.unwrap_or(text).trim_start_matches(is_quote_or_space))?;
    if rest.starts_with(['-', '/', ':']) {
        return None; // A date, or a time of day.
    }
    let (unit, mut rest) = split_unit(rest.trim_start_matches(is_quote_or_space));
    let Some(scale) = scale(unit) else {
        // A field is in seconds whatever follows it. "Retry after 3 attempts" names no time.
        return (value.is_some() || unit.is_empty()).then_some(number);
    };
    // Go prints 90 seconds as `1m30s`.
    let mut total = number * scale;
    while let Some((part, after)) = split_part(rest) {
        total += part;
        rest = after;
    }
    Some(total)
}

fn split_part(text: &str) -> Option<(f64, &str)> {
    let (number, rest) = split_number(text)?;
    let (unit, rest) = split_unit(rest);
    Some((number * scale(unit)?, rest))
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let digits = text[..text.len() - rest.len()].trim_end_matches('.');
    Some((digits.parse().ok()?, &text[digits.len()..]))
}

fn split_unit(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(char::is_alphabetic);
    text.split_at(text.len() - rest.len())
}

fn scale(unit: &str) -> Option<f64> {
    match unit.to_lowercase().as_str() {
        "ms" | "millisecond" | "milliseconds" => Some(0.001),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
        "h" | "hour" | "hours" => Some(3600.0),
        _ => None,
    }
}
