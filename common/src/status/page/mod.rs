//! The status as one self-contained page, with no script.

mod html;
mod outages;
#[cfg(test)]
mod tests;
mod timeline;

use self::html::{Fragment, Html, html};
use super::{HeartbeatStatus, PathStatus, Readiness, Status, name_of};
use crate::drain::{DrainPhase, DrainStatus, PodStatus};

/// A CSS class. Each use stands beside words that say the same.
type Tone = &'static str;
const GOOD: Tone = "good";
const WARN: Tone = "warn";
const BAD: Tone = "bad";
const PLAIN: Tone = "plain";

impl Status {
    /// With `refreshes`, the browser loads it again every few seconds.
    pub fn page(&self, refreshes: bool) -> String {
        let heartbeat = &self.heartbeat;
        let (refresh, switch) = if refreshes {
            (
                html!("<meta http-equiv='refresh' content='3'>"),
                html!("<a href='?paused'>Pause</a>"),
            )
        } else {
            (Html::default(), html!("<a href='?'>Resume</a>"))
        };
        html!(
            "<!doctype html><html lang='en'><meta charset='utf-8'>\
             <meta name='viewport' content='width=device-width,initial-scale=1'>{}\
             <link rel='icon' href='data:,'><title>{} · Holdfast</title><style>{}</style>\
             <header><h1><span>Holdfast</span> {}</h1>\
             <nav><time>{}</time>{}<a href='status.json'>JSON</a><a href='metrics'>Metrics</a></nav></header>\
             <main><p class='banner {}'>{}</p>{}{}{}{}{}{}{}{}</main>\
             <footer>Version {}, running for {}. State in {}.</footer></html>",
            refresh,
            self.node,
            Html(include_str!("style.css").into()),
            self.node,
            clock_time(self.time),
            switch,
            tone(heartbeat),
            heartbeat.summary,
            self.notices(),
            tiles(heartbeat),
            section("Timeline", timeline::draw(heartbeat, self.time)),
            Html::from_iter(self.drain.as_ref().map(drain)),
            connections(heartbeat),
            paths(heartbeat),
            outages::list(heartbeat),
            self.config_in_force(),
            self.version,
            self.running_seconds,
            self.store.directory,
        )
        .0
    }

    fn notices(&self) -> Html {
        let waiting = self.config.needs_restart.join(", ");
        let clock_step = self.heartbeat.last_clock_step.as_ref();
        let reconnect = &self.heartbeat.reconnect;
        #[rustfmt::skip]
        let notices = [
            ("The node is tainted", self.heartbeat.taint()),
            ("The kubelet cannot be reconnected", reconnect.error.clone().filter(|_| reconnect.enabled)),
            ("The config edit is refused, and the last good config is in force", self.config.refused.clone()),
            ("Waiting for a restart", Some(waiting).filter(|keys| !keys.is_empty())),
            ("State is kept in memory only", self.store.error.clone()),
            ("A corrupt store was moved", self.store.set_aside.clone()),
            ("The last good credentials are in use", self.credentials_error.clone()),
            ("The kubelet's health check fails", self.heartbeat.kubelet.as_ref().and_then(|it| it.error.clone())),
            ("The Lease's annotation", self.heartbeat.ignored_annotation()),
            ("The clock stepped", clock_step.map(|it| format!("by {} at {}", it.by_seconds, clock_time(it.at)))),
        ];
        let shown = notices.into_iter().filter_map(|(what, why)| {
            Some(html!(
                "<p class='notice warn'><b>{}:</b> {}</p>",
                what,
                why?
            ))
        });
        shown.collect()
    }

    fn config_in_force(&self) -> Html {
        let config = &self.config;
        let sections = config.in_force.as_object().into_iter().flatten();
        let columns = sections.map(|(name, keys)| {
            let yaml = serde_saphyr::to_string(keys).unwrap_or_default();
            let lines: Html = yaml.lines().map(|line| html!("{}\n", line)).collect();
            html!("<pre><b>{}</b>\n{}</pre>", name, lines)
        });
        let overridden = config.r#override.as_ref();
        let body = html!(
            "<p class='aside'>{}{}</p><div class='columns'>{}</div>",
            config.file.as_deref().unwrap_or("The defaults"),
            Html::from_iter(overridden.map(|name| html!(", with the override <b>{}</b>", name))),
            Html::from_iter(columns),
        );
        section("Config in force", body)
    }
}

fn tone(heartbeat: &HeartbeatStatus) -> Tone {
    let is_late = heartbeat.ongoing_outage.is_some();
    match (heartbeat.not_renewing, &heartbeat.lease) {
        (Some(reason), _) if reason.is_fault() => BAD,
        _ if heartbeat.fresh_but_unknown || heartbeat.unprotected.is_some() => BAD,
        (Some(_), _) if !is_late => PLAIN,
        (_, Some(lease)) if lease.grace_left_seconds < lease.age_seconds => BAD,
        (_, Some(lease))
            if !is_late
                && !heartbeat.ignored_renewal
                && lease.age_seconds.0 <= heartbeat.timing.renew_at_age_seconds.0 + 1.0
                && lease.ahead_of_clock_seconds.0 < 1.0 =>
        {
            GOOD
        }
        _ => WARN,
    }
}

fn clock_time(time: jiff::Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

fn section(title: &str, body: Html) -> Html {
    html!("<section><h2>{}</h2>{}</section>", title, body)
}

fn table(headings: &[&str], rows: Html) -> Html {
    let headings: Html = headings.iter().map(|it| html!("<th>{}", it)).collect();
    html!(
        "<div class='wide'><table><tr>{}{}</table></div>",
        headings,
        rows
    )
}

fn badge(tone: Tone, text: impl Fragment) -> Html {
    html!("<span class='badge {}'>{}</span>", tone, text)
}

fn bar(tone: Tone, part: f64, whole: f64) -> Html {
    let percent = (100.0 * part / whole.max(0.001)).clamp(0.0, 100.0).round();
    html!(
        "<span class='bar {}'><i style='width:{}%'></i></span>",
        tone,
        percent
    )
}

/// How much of a budget is left.
fn gauge(left: f64, whole: f64) -> Html {
    let tone = match left / whole {
        0.5.. => GOOD,
        0.2.. => WARN,
        _ => BAD,
    };
    bar(tone, left, whole)
}

fn tiles(heartbeat: &HeartbeatStatus) -> Html {
    let tile = |name: &str, value: String, picture: Html, note: String| {
        html!(
            "<div><dt>{}<dd><strong>{}</strong>{}<small>{}</small></div>",
            name,
            value,
            picture,
            note
        )
    };
    let timing = &heartbeat.timing;
    let (grace, cover) = (timing.grace_period_seconds, timing.max_cover_seconds);
    let of_lease = heartbeat.lease.iter().flat_map(|lease| {
        let silence = match lease.kubelet_silent_seconds {
            Some(silent) => format!("the kubelet renewed {silent} ago"),
            None => "the kubelet has not renewed since the boot".into(),
        };
        [
            tile(
                "Lease age",
                lease.age_seconds.to_string(),
                Html::default(),
                format!(
                    "written by {}; due at {}, {}",
                    lease.writer, timing.renew_at_age_seconds, timing.pace
                ),
            ),
            tile(
                "Grace left",
                lease.grace_left_seconds.to_string(),
                gauge(lease.grace_left_seconds.0, grace.0),
                format!("of {grace}, {}", timing.grace_period_source),
            ),
            tile(
                "Cover left",
                lease.cover_left_seconds.to_string(),
                gauge(lease.cover_left_seconds.0, cover.0),
                format!("of {cover}; {silence}"),
            ),
        ]
    });
    let kubelet = match &heartbeat.kubelet {
        Some(check) if check.healthy => {
            format!("kubelet healthy {} ago", check.checked_seconds_ago)
        }
        Some(check) => format!("kubelet unhealthy {} ago", check.checked_seconds_ago),
        None => "kubelet not checked yet".into(),
    };
    let readiness = match heartbeat.node {
        Some(Readiness::Ready) => "Ready",
        Some(Readiness::NotReady) => "NotReady",
        Some(Readiness::Unknown) => "Unknown",
        None => "not seen yet",
    };
    let node = tile("Node", readiness.into(), Html::default(), kubelet);
    let tiles: Html = [node].into_iter().chain(of_lease).collect();
    html!("<dl class='tiles'>{}</dl>", tiles)
}

fn connections(heartbeat: &HeartbeatStatus) -> Html {
    let rows = heartbeat.connection_roles().map(|(connection, role)| {
        let is_sound = connection.open && connection.watch_is_current;
        html!(
            "<tr><td><code>{}</code><td>{}<td>{}",
            connection.path,
            badge(if is_sound { GOOD } else { WARN }, role),
            connection.doings()
        )
    });
    let body = if heartbeat.connections.is_empty() {
        html!("<p class='aside'>None is open.</p>")
    } else {
        table(&["Address", "Role", "State"], rows.collect())
    };
    section("Connections", body)
}

fn paths(heartbeat: &HeartbeatStatus) -> Html {
    let row = |path: &PathStatus| {
        let is_watched = heartbeat.watch.path.as_ref() == Some(&path.address);
        let state = match &path.last_attempt {
            Some(last) if last.result.was_answered() => badge(GOOD, "answers"),
            Some(last) => badge(timeline::tone(last.result), name_of(last.result)),
            None => badge(PLAIN, "untried"),
        };
        html!(
            "<tr><td><code>{}</code><td class='short'>{}{}<td>{}<td>{}",
            path.address,
            name_of(path.source),
            if is_watched { ", watch" } else { "" },
            state,
            path.doings()
        )
    };
    let rows = heartbeat.paths.iter().map(row).collect();
    let ended = heartbeat.watch.error.as_ref();
    let body = html!(
        "{}{}",
        table(&["Address", "Source", "State", "Last attempt"], rows),
        Html::from_iter(
            ended.map(|why| html!("<p class='aside'>The last watch ended: {}</p>", why))
        ),
    );
    section("Paths to the API", body)
}

fn drain(drain: &DrainStatus) -> Html {
    let tone = match drain.phase {
        DrainPhase::Failed => BAD,
        _ if drain.blocked => WARN,
        DrainPhase::Done => GOOD,
        _ => "own",
    };
    let row = |pod: &PodStatus| {
        let tone = match (pod.blocked, pod.holds_slot) {
            (true, _) => WARN,
            (false, true) => "own",
            (false, false) => PLAIN,
        };
        html!(
            "<tr><td><code>{}</code><td>{}<td>{}<td>{}",
            pod.pod,
            badge(tone, name_of(pod.phase)),
            if pod.holds_slot { "held" } else { "" },
            pod.waiting_for
        )
    };
    let pods = (!drain.pods.is_empty()).then(|| {
        let rows = drain.pods.iter().map(row).collect();
        table(&["Pod", "Phase", "Slot", "Waits for"], rows)
    });
    let warning = |text| html!("<p class='notice warn'>{}</p>", text);
    let total = drain.moved.saturating_add(drain.remaining);
    let body = html!(
        "<p>{} {}</p><p class='aside'>{}{} of {} pods moved, {} stay · {} of {} slots held · request {}</p>{}{}",
        badge(tone, name_of(drain.phase)),
        drain.message,
        bar(tone, drain.moved.into(), total.into()),
        drain.moved,
        total,
        drain.staying,
        drain.slots.held,
        drain.slots.allowed,
        drain.request,
        Html::from_iter(drain.warnings.iter().map(warning)),
        Html::from_iter(pods),
    );
    section("Drain", body)
}
