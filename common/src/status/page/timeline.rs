//! The Lease's age against the grace period, and under it each path's attempts, as SVG.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::widgets::{BAD, GOOD, OWN, PLAIN, Tone, WARN, attempt_tone};
use crate::config::Endpoint;
use crate::status::{
    AttemptMark, HeartbeatStatus, Outage, ReconnectResult, WriteMark, Writer, name_of,
};
use crate::text::clipped;

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 140.0;
/// Now. The count of attempts in flight stands to the right of it.
const RIGHT: f64 = 935.0;
const TOP: f64 = 8.0;
/// Where the age is zero.
const BASE: f64 = 168.0;
const FIRST_LANE: f64 = BASE + 16.0;
const LANE: f64 = 26.0;
/// Attempts that overlap on one path are spread over this many rows.
const ROWS_IN_LANE: usize = 3;

/// Turns seconds into coordinates.
struct Scale {
    window: f64,
    highest_age: f64,
}

impl Scale {
    /// Three grace periods, or back to the start of the latest outage if its writes are remembered.
    fn of(heartbeat: &HeartbeatStatus, now: Timestamp) -> Self {
        let grace = heartbeat.timing.grace_period_seconds.0;
        let writes = &heartbeat.timeline.writes;
        let remembered = writes.first().map_or(0.0, |write| write.seconds_ago.0);
        let outage = heartbeat.ongoing_outage.as_ref();
        let began = outage
            .or(heartbeat.outages.last())
            .map(|outage| now.duration_since(outage.started).as_secs_f64())
            .filter(|ago| *ago <= remembered + 1.0);
        Self {
            window: (3.0 * grace).max(1.1 * began.unwrap_or_default()),
            highest_age: 1.25 * grace,
        }
    }

    fn x(&self, ago: f64) -> f64 {
        tenths(RIGHT - (RIGHT - LEFT) * ago / self.window)
    }

    fn y(&self, age: f64) -> f64 {
        tenths(BASE - (BASE - TOP) * age / self.highest_age)
    }
}

fn tenths(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

pub fn draw(heartbeat: &HeartbeatStatus, now: Timestamp) -> Markup {
    let scale = Scale::of(heartbeat, now);
    let attempts = heartbeat.timeline.attempts.iter();
    let attempts: Vec<_> = attempts
        .filter(|attempt| attempt.sent_seconds_ago.0 - attempt.took_seconds.0 < scale.window)
        .collect();
    // A server that has left the cluster keeps its lane while it has attempts to show.
    let known = heartbeat.paths.iter().map(|path| &path.address);
    let paths = BTreeSet::from_iter(known.chain(attempts.iter().map(|attempt| &attempt.path)));
    let lane_top = |index: usize| FIRST_LANE + LANE * index as f64;
    let outages = outage_lane(&scale, lane_top(paths.len()), heartbeat, now);
    let bottom = lane_top(paths.len() + usize::from(outages.is_some()));
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (bottom + 20.0) } role="img"
            aria-label="The age of the Lease over time, and the attempts on each path" {
            (time_axis(&scale, now, bottom))
            @for (index, path) in paths.into_iter().enumerate() {
                (lane(&scale, lane_top(index), path, &attempts))
                // An attempt gets its bar only when it has ended.
                @if let Some(it) = heartbeat.paths.iter().find(|it| it.address == *path && it.in_flight > 0) {
                    text.label.flying x=(WIDTH) y=(lane_top(index) + 11.0) { (it.in_flight) " in flight" }
                }
            }
            (outages.unwrap_or_default())
            (ages(&scale, heartbeat))
        }
        p.legend {
            span.key.area.own { "Lease age" }
            span.key.dashes.plain { "since the kubelet renewed" }
            span.key.dot.plain { "kubelet wrote" }
            span.key.dot.own { "Holdfast wrote" }
            span.gap { "Attempts:" }
            span.key.own { "renewed" }
            span.key.plain { "read or conflict" }
            span.key.warn { "unanswered or throttled" }
            span.key.bad { "failed" }
        }
        p.legend {
            span.gap { "In an outage:" }
            span.key.dot.good { "reconnect freed the kubelet" }
            span.key.dot.warn { "reconnect did not" }
            span.key.dot.bad { "taint" }
        }
    }
}

fn time_axis(scale: &Scale, now: Timestamp, bottom: f64) -> Markup {
    let step = (scale.window / 80.0).ceil() * 10.0;
    let step = [10.0, 20.0, 30.0, 60.0, 120.0, 300.0]
        .into_iter()
        .find(|round| *round >= step)
        .unwrap_or(step);
    let latest = (now.as_millisecond() as f64 / 1e3).rem_euclid(step);
    let ticks = (0..).map(|index| latest + step * f64::from(index));
    html! {
        @for ago in ticks.take_while(|ago| *ago < scale.window) {
            @let time = now.checked_sub(SignedDuration::from_secs_f64(ago - 0.5)).unwrap_or(now);
            path.grid d={ "M" (scale.x(ago)) " " (TOP) "V" (bottom) } {}
            text x=(scale.x(ago)) y=(bottom + 15.0) text-anchor="middle" { (time.strftime("%T")) }
        }
    }
}

fn ages(scale: &Scale, heartbeat: &HeartbeatStatus) -> Markup {
    let writes = &heartbeat.timeline.writes;
    let by_kubelet = writes.iter().filter(|it| it.writer == Writer::Kubelet);
    let grace = heartbeat.timing.grace_period_seconds;
    let limit = scale.y(grace.0);
    html! {
        clipPath #plot { path d=(format!("M{LEFT} {TOP}H{RIGHT}V{BASE}H{LEFT}z")) {} }
        g clip-path="url(#plot)" {
            path.alone d=(sawtooth(scale, by_kubelet)) {}
            path.age d={ (sawtooth(scale, writes.iter())) "V" (BASE) } {}
        }
        path.grace d=(format!("M{LEFT} {limit}H{RIGHT}")) {}
        path.axis d=(format!("M{LEFT} {BASE}H{RIGHT}")) {}
        text.label.limit x=(LEFT - 10.0) y=(limit) { "NotReady at " (grace) }
        text.label x=(LEFT - 10.0) y=(BASE) { "renewed" }
        @for write in writes.iter().filter(|it| it.seconds_ago.0 <= scale.window) {
            @let tone = if write.writer == Writer::Kubelet { PLAIN } else { OWN };
            circle.(tone) cx=(scale.x(write.seconds_ago.0)) cy=(BASE) r="3.5" {
                title { (write.writer) " wrote, " (write.seconds_ago) " ago" }
            }
        }
    }
}

/// An age that each write sets back to zero, as path data.
fn sawtooth<'a>(scale: &Scale, writes: impl Iterator<Item = &'a WriteMark>) -> String {
    let times: Vec<_> = writes.map(|write| write.seconds_ago.0).collect();
    let first = times.first().copied().unwrap_or_default();
    let mut path = format!("M{} {BASE}", scale.x(first));
    for (index, from) in times.iter().enumerate() {
        let next = times.get(index + 1);
        let until = next.copied().unwrap_or_default();
        path += &format!("L{} {}", scale.x(until), scale.y(from - until));
        path.extend(next.map(|_| format!("V{BASE}")));
    }
    path
}

fn lane(scale: &Scale, top: f64, path: &Endpoint, attempts: &[&AttemptMark]) -> Markup {
    let mut own: Vec<_> = attempts.iter().filter(|it| it.path == *path).collect();
    own.sort_by(|a, b| b.sent_seconds_ago.0.total_cmp(&a.sent_seconds_ago.0));
    let mut taken_until = [0.0; ROWS_IN_LANE];
    let bars = own.into_iter().enumerate().map(|(index, attempt)| {
        let (sent, took) = (attempt.sent_seconds_ago, attempt.took_seconds);
        let start = scale.x(sent.0).max(LEFT);
        let width = tenths(scale.x(sent.0 - took.0) - start).max(4.0);
        let free = taken_until.iter().position(|end| *end < start);
        let row = free.unwrap_or(index % ROWS_IN_LANE);
        taken_until[row] = start + width;
        html! {
            rect.(attempt_tone(attempt.result)) x=(start) y=(top + [8.0, 1.0, 15.0][row]) width=(width) height="6" rx="1.5" {
                title {
                    (name_of(attempt.request)) ", sent " (sent) " ago: "
                    (name_of(attempt.result)) " after " (took)
                }
            }
        }
    });
    html! { (lane_frame(top, &path.to_string())) @for bar in bars { (bar) } }
}

fn lane_frame(top: f64, label: &str) -> Markup {
    html! {
        rect.lane x=(LEFT) y=(top) width=(RIGHT - LEFT) height="22" rx="3" {}
        text.label.path x=(LEFT - 10.0) y=(top + 11.0) { (clipped(label, 18)) title { (label) } }
    }
}

/// The outages in view, each with its cause, its reconnects and its taint.
fn outage_lane(
    scale: &Scale,
    top: f64,
    heartbeat: &HeartbeatStatus,
    now: Timestamp,
) -> Option<Markup> {
    let mark = |time, tone: Tone, title: &str| {
        let x = scale.x(now.duration_since(time).as_secs_f64());
        html! { @if x >= LEFT { circle.(tone) cx=(x) cy=(top + 11.0) r="5" { title { (title) } } } }
    };
    let tone = |result| match result {
        ReconnectResult::Freed => GOOD,
        ReconnectResult::Pending | ReconnectResult::WouldHaveClosed => PLAIN,
        ReconnectResult::StillSilent | ReconnectResult::NothingClosed => WARN,
    };
    let draw = |outage: &Outage| {
        let ago = now.duration_since(outage.started).as_secs_f64();
        let start = scale.x(ago).max(LEFT);
        let end = scale.x(ago - outage.kubelet_silent_seconds.0);
        (end > LEFT).then(|| html! {
            rect.warn.span x=(start) y=(top) width=(tenths(end - start)) height="22" rx="3" { title { (outage) } }
            @for it in &outage.reconnects { (mark(it.at, tone(it.result), &it.to_string())) }
            @if let Some(at) = outage.tainted_at { (mark(at, BAD, "tainted the node")) }
        })
    };
    let all = heartbeat.outages.iter().chain(&heartbeat.ongoing_outage);
    let shown: Vec<_> = all.filter_map(draw).collect();
    (!shown.is_empty()).then(|| html! { (lane_frame(top, "outages")) @for it in shown { (it) } })
}
