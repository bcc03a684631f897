//! The heartbeat's banner, tiles, connections and paths.

use maud::{Markup, html};

use super::widgets::{BAD, GOOD, PLAIN, Tone, WARN, attempt_tone, badge, gauge, table};
use crate::status::{HeartbeatStatus, name_of};

pub fn tone(heartbeat: &HeartbeatStatus) -> Tone {
    let is_late = heartbeat.ongoing_outage.is_some();
    match (heartbeat.not_renewing, &heartbeat.lease) {
        (Some(reason), _) if reason.is_fault() => BAD,
        _ if heartbeat.fresh_but_unknown || heartbeat.unprotected.is_some() => BAD,
        (Some(_), _) if !is_late => PLAIN,
        (_, Some(lease)) if lease.grace_left_seconds < lease.age_seconds => BAD,
        (_, Some(lease))
            if !is_late
                && !heartbeat.ignored_renewal
                && !heartbeat.is_overdue()
                && lease.ahead_of_clock_seconds.0 < 1.0 =>
        {
            GOOD
        }
        _ => WARN,
    }
}

pub fn tiles(heartbeat: &HeartbeatStatus) -> Markup {
    let tile = |name: &str, value: String, picture: Markup, note: Markup| {
        html! { div { dt { (name) } dd { strong { (value) } (picture) small { (note) } } } }
    };
    let timing = &heartbeat.timing;
    let (grace, cover) = (timing.grace_period_seconds, timing.max_cover_seconds);
    html! {
        dl.tiles {
            (tile("Node", heartbeat.node.map_or("not seen yet".into(), name_of), html! {}, html! {
                @if let Some(check) = &heartbeat.kubelet {
                    @if check.healthy { "kubelet healthy " } @else { "kubelet unhealthy " }
                    (check.checked_seconds_ago) " ago"
                } @else { "kubelet not checked yet" }
            }))
            @if let Some(lease) = &heartbeat.lease {
                (tile("Lease age", lease.age_seconds.to_string(), html! {}, html! {
                    "written by " (lease.writer) "; due at " (timing.renew_at_age_seconds) ", " (timing.pace)
                }))
                @let left = lease.grace_left_seconds;
                (tile("Grace left", left.to_string(), gauge(left.0, grace.0), html! {
                    "of " (grace) ", " (timing.grace_period_source)
                }))
                @let left = lease.cover_left_seconds;
                (tile("Cover left", left.to_string(), gauge(left.0, cover.0), html! {
                    "of " (cover) "; the kubelet "
                    @if let Some(silent) = lease.kubelet_silent_seconds { "renewed " (silent) " ago" }
                    @else { "has not renewed since the boot" }
                }))
            }
        }
    }
}

pub fn connections(heartbeat: &HeartbeatStatus) -> Markup {
    if heartbeat.connections.is_empty() {
        return html! { p.aside { "None is open." } };
    }
    let rows = html! {
        @for (connection, role) in heartbeat.connection_roles() {
            @let is_healthy = connection.open && connection.watch_is_current;
            tr {
                td { code { (connection.path) } }
                td { (badge(if is_healthy { GOOD } else { WARN }, role)) }
                td { (connection.describe()) }
            }
        }
    };
    table(&["Address", "Role", "State"], rows)
}

pub fn paths(heartbeat: &HeartbeatStatus) -> Markup {
    let rows = html! {
        @for path in &heartbeat.paths {
            @let state = match &path.last_attempt {
                Some(last) if last.result.was_answered() => badge(GOOD, "answers"),
                Some(last) => badge(attempt_tone(last.result), &name_of(last.result)),
                None => badge(PLAIN, "untried"),
            };
            @let is_watched = heartbeat.watch.path.as_ref() == Some(&path.address);
            tr {
                td { code { (path.address) } }
                td.short { (name_of(path.source)) @if is_watched { ", watch" } }
                td { (state) }
                td { (path.describe()) }
            }
        }
    };
    html! {
        (table(&["Address", "Source", "State", "Last attempt"], rows))
        @if let Some(why) = &heartbeat.watch.error { p.aside { "The last watch ended: " (why) } }
    }
}
