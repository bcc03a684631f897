//! The drain's progress, and what each pod waits for.

use maud::{Markup, html};

use super::widgets::{BAD, GOOD, OWN, PLAIN, WARN, badge, bar, table};
use crate::drain::{DrainPhase, DrainStatus};
use crate::status::name_of;

pub fn progress(drain: &DrainStatus) -> Markup {
    let tone = match drain.phase {
        DrainPhase::Failed => BAD,
        _ if drain.blocked || drain.pending > 0 => WARN,
        DrainPhase::Done => GOOD,
        _ => OWN,
    };
    let left = drain.moved.saturating_add(drain.pending);
    let total = left.saturating_add(drain.remaining);
    let pods = html! {
        @for pod in &drain.pods {
            @let tone = if pod.blocked { WARN } else if pod.holds_slot { OWN } else { PLAIN };
            tr {
                td { code { (pod.pod) } }
                td { (badge(tone, &name_of(pod.phase))) }
                td { @if pod.holds_slot { "held" } }
                td { (pod.waiting_for) }
            }
        }
    };
    let pending = html! {
        @for it in &drain.pending_pods { tr { td { code { (it.pod) } } td { (it.reason) } } }
    };
    html! {
        p { (badge(tone, &name_of(drain.phase))) " " (drain.message) }
        p.aside {
            (bar(tone, drain.moved.into(), total.into()))
            (drain.moved) " of " (total) " pods moved, "
            @if drain.pending > 0 { (drain.pending) " pending, " }
            (drain.staying) " stay · "
            (drain.slots.held) " of " (drain.slots.allowed) " slots held · request " (drain.request)
        }
        @for it in &drain.drivers {
            p.aside { "Slots for " code { (it.driver) } ": " (it.allowed) " · " (it.reason) }
        }
        @for warning in &drain.warnings { p.notice.warn { (warning) } }
        @if !drain.pods.is_empty() { (table(&["Pod", "Phase", "Slot", "Waits for"], pods)) }
        @if !drain.pending_pods.is_empty() {
            (table(&["Pod that left", "Why its replacement has no node"], pending))
        }
    }
}
