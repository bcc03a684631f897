//! The table of recent outages, each with its cause and what was done about it.

use super::html::{Fragment, Html, html};
use super::{BAD, GOOD, PLAIN, WARN, badge, clock_time, gauge, section, table};
use crate::status::{HeartbeatStatus, Outage};

pub fn list(heartbeat: &HeartbeatStatus) -> Html {
    let ongoing = heartbeat.ongoing_outage.iter();
    let ongoing = ongoing.map(|outage| rows(outage, badge(WARN, "ongoing")));
    let past = heartbeat.outages.iter().rev().map(|outage| {
        let state = match (outage.margin_seconds.0 > 0.0, outage.renewals) {
            (false, _) => badge(BAD, "past the grace period"),
            (true, 0) => badge(PLAIN, "ended in time"),
            (true, _) => badge(GOOD, "covered"),
        };
        rows(outage, state)
    });
    let rows: Html = ongoing.chain(past).collect();
    let body = if rows.0.is_empty() {
        html!("<p class='aside'>None: the kubelet has not been seen to miss a renewal.</p>")
    } else {
        #[rustfmt::skip]
        let headings = ["Began", "Outcome", "Kubelet silent", "Lease silent", "Margin", "Renewals", "Attempts"];
        table(&headings, rows)
    };
    section("Recent outages", body)
}

fn rows(outage: &Outage, state: Html) -> Html {
    let margin = outage.margin_seconds;
    let cause = outage.explanation().map(|it| html!("<b>{}</b><br>", it));
    let steps = outage.steps().into_iter();
    let steps = steps.map(|(at, step)| html!("{} {}<br>", at.strftime("%T"), step));
    let verdict = outage.verdict.map(|it| html!("{}", it.to_string()));
    html!(
        "<tr><td class='short'>{}<td>{}<td>{}<td>{}<td class='short'>{}{}<td>{}<td>{}\
         <tr class='steps'><td><td colspan='6'>{}",
        clock_time(outage.started),
        state,
        outage.kubelet_silent_seconds,
        outage.longest_silence_seconds,
        gauge(margin.0, margin.0 + outage.longest_silence_seconds.0),
        margin,
        outage.renewals,
        outage.attempts,
        Html::from_iter(cause.into_iter().chain(steps).chain(verdict))
    )
}
