//! The small parts that the page's sections share.

use maud::{Markup, html};

use crate::status::AttemptResult;

/// A CSS class for a colour. Text beside it always says the same.
pub type Tone = &'static str;
pub const GOOD: Tone = "good";
pub const WARN: Tone = "warn";
pub const BAD: Tone = "bad";
pub const PLAIN: Tone = "plain";
/// Holdfast's own work.
pub const OWN: Tone = "own";

pub fn attempt_tone(result: AttemptResult) -> Tone {
    match result {
        AttemptResult::Renewed => OWN,
        AttemptResult::Read | AttemptResult::Conflict | AttemptResult::Withdrawn => PLAIN,
        AttemptResult::Throttled | AttemptResult::Unanswered => WARN,
        AttemptResult::Missing | AttemptResult::Refused | AttemptResult::Failed => BAD,
    }
}

pub fn clock_time(time: jiff::Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

pub fn section(title: &str, body: Markup) -> Markup {
    html! { section { h2 { (title) } (body) } }
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! { .wide { table { tr { @for it in headings { th { (it) } } } (rows) } } }
}

pub fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn bar(tone: Tone, part: f64, whole: f64) -> Markup {
    let percent = (100.0 * part / whole.max(0.001)).clamp(0.0, 100.0).round();
    html! { span.bar.(tone) { i style={ "width:" (percent) "%" } {} } }
}

/// How much of a budget is left.
pub fn gauge(left: f64, whole: f64) -> Markup {
    let tone = match left / whole {
        0.5.. => GOOD,
        0.2.. => WARN,
        _ => BAD,
    };
    bar(tone, left, whole)
}
