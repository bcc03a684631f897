//! The page's frame, its notices and the config.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::widgets::{BAD, Tone, WARN, clock_time, section};
use super::{drain, heartbeat, outages, timeline};
use crate::status::Status;
use crate::text::printable;

impl Status {
    /// With `refreshes`, the browser loads it again every few seconds.
    pub fn page(&self, refreshes: bool) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width,initial-scale=1";
                @if refreshes { meta http-equiv="refresh" content="3"; }
                link rel="icon" href="data:,";
                title { (self.node) " · Holdfast" }
                style { (PreEscaped(include_str!("style.css").replace('\n', " "))) }
                header {
                    h1 { span { "Holdfast" } " " (self.node) }
                    nav {
                        time { (clock_time(self.time)) }
                        @if refreshes { a href="?paused" { "Pause" } } @else { a href="?" { "Resume" } }
                        a href="status.json" { "JSON" }
                        a href="metrics" { "Metrics" }
                    }
                }
                main {
                    p.banner.(self.tone()) { (self.summary()) }
                    (self.notices())
                    (heartbeat::tiles(&self.heartbeat))
                    (section("Timeline", timeline::draw(&self.heartbeat, self.time)))
                    @if let Some(status) = &self.drain { (section("Drain", drain::progress(status))) }
                    (section("Connections", heartbeat::connections(&self.heartbeat)))
                    (section("Paths to the API", heartbeat::paths(&self.heartbeat)))
                    (section("Recent outages", outages::list(&self.heartbeat)))
                    (section("Config in force", self.config_in_force()))
                }
                footer {
                    "Version " (self.version) ", running for " (self.running_seconds)
                    ". State in " (self.store.directory) "."
                }
            }
        };
        // maud leaves control characters and apostrophes in text, and writes none of its own.
        printable(&page.0).replace('\'', "&#39;")
    }

    fn tone(&self) -> Tone {
        match heartbeat::tone(&self.heartbeat) {
            tone if tone == BAD || self.config.refused.is_none() => tone,
            _ => WARN,
        }
    }

    fn notices(&self) -> Markup {
        let waiting = self.config.needs_restart.join(", ");
        let clock_step = self.heartbeat.last_clock_step.as_ref();
        let reconnect = &self.heartbeat.reconnect;
        #[rustfmt::skip]
        let notices = [
            ("The node is tainted", self.heartbeat.taint()),
            ("The kubelet cannot be reconnected", reconnect.error.clone().filter(|_| reconnect.enabled)),
            ("Waiting for a restart", Some(waiting).filter(|keys| !keys.is_empty())),
            ("State is kept in memory only", self.store.error.clone()),
            ("A corrupt store was moved", self.store.set_aside.clone()),
            ("The last good credentials are in use", self.credentials_error.clone()),
            ("The kubelet's health check fails", self.heartbeat.kubelet.as_ref().and_then(|it| it.error.clone())),
            ("The Lease's annotation", self.heartbeat.ignored_annotation()),
            ("The clock stepped", clock_step.map(|it| format!("by {} at {}", it.by_seconds, clock_time(it.at)))),
        ];
        html! {
            @for (what, why) in notices {
                @if let Some(why) = why { p.notice.warn { b { (what) ":" } " " (why) } }
            }
        }
    }

    fn config_in_force(&self) -> Markup {
        html! {
            p.aside {
                (self.config.file.as_deref().unwrap_or("The defaults"))
                @if let Some(name) = &self.config.r#override { ", with the override " b { (name) } }
            }
            .columns {
                @for (name, keys) in self.config.in_force.as_object().into_iter().flatten() {
                    @let yaml = serde_saphyr::to_string(keys).unwrap_or_default();
                    pre { b { (name) } @for line in yaml.lines() { br; (line) } }
                }
            }
        }
    }
}
