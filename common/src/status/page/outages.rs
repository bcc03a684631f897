//! The table of recent outages, each with its cause and what was done about it.

use maud::{Markup, html};

use super::widgets::{BAD, GOOD, PLAIN, WARN, badge, clock_time, gauge, table};
use crate::status::{HeartbeatStatus, Outage};

pub fn list(heartbeat: &HeartbeatStatus) -> Markup {
    if heartbeat.ongoing_outage.is_none() && heartbeat.outages.is_empty() {
        return html! { p.aside { "None: the kubelet has not been seen to miss a renewal." } };
    }
    let outcome = |outage: &Outage| match (outage.margin_seconds.0 > 0.0, outage.renewals) {
        (false, _) => badge(BAD, "past the grace period"),
        (true, 0) => badge(PLAIN, "ended in time"),
        (true, _) => badge(GOOD, "covered"),
    };
    let all = html! {
        @if let Some(outage) = &heartbeat.ongoing_outage { (rows(outage, badge(WARN, "ongoing"))) }
        @for outage in heartbeat.outages.iter().rev() { (rows(outage, outcome(outage))) }
    };
    #[rustfmt::skip]
    let headings = ["Began", "Outcome", "Kubelet silent", "Lease silent", "Margin", "Renewals", "Attempts"];
    table(&headings, all)
}

fn rows(outage: &Outage, outcome: Markup) -> Markup {
    let (margin, silence) = (outage.margin_seconds, outage.longest_silence_seconds);
    html! {
        tr {
            td.short { (clock_time(outage.started)) }
            td { (outcome) }
            td { (outage.kubelet_silent_seconds) }
            td { (silence) }
            td.short { (gauge(margin.0, margin.0 + silence.0)) (margin) }
            td { (outage.renewals) }
            td { (outage.attempts) }
        }
        tr.steps {
            td {}
            td colspan="6" {
                @if let Some(cause) = outage.explanation() { b { (cause) } br; }
                @for (at, step) in outage.steps() { (at.strftime("%T")) " " (step) br; }
                @if let Some(verdict) = outage.verdict { (verdict) }
            }
        }
    }
}
