//! The Lease's age against the grace period, and under it each path's attempts, as SVG.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::html::{Fragment, Html, html};
use super::{BAD, GOOD, PLAIN, Tone, WARN};
use crate::config::Endpoint;
use crate::status::{
    AttemptMark, AttemptResult, HeartbeatStatus, Outage, ReconnectResult, WriteMark, Writer,
    name_of,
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
/// Attempts that overlap on one path take turns among these rows.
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

pub fn tone(result: AttemptResult) -> Tone {
    match result {
        AttemptResult::Renewed => "own",
        AttemptResult::Read | AttemptResult::Conflict | AttemptResult::Withdrawn => PLAIN,
        AttemptResult::Throttled | AttemptResult::Unanswered => WARN,
        AttemptResult::Missing | AttemptResult::Refused | AttemptResult::Failed => BAD,
    }
}

pub fn draw(heartbeat: &HeartbeatStatus, now: Timestamp) -> Html {
    let scale = Scale::of(heartbeat, now);
    let attempts = heartbeat.timeline.attempts.iter();
    let attempts: Vec<_> = attempts
        .filter(|attempt| attempt.sent_seconds_ago.0 - attempt.took_seconds.0 < scale.window)
        .collect();
    // A server that has left the cluster keeps its lane while it has attempts to show.
    let known = heartbeat.paths.iter().map(|path| &path.address);
    let paths = BTreeSet::from_iter(known.chain(attempts.iter().map(|attempt| &attempt.path)));
    let lanes = paths.iter().enumerate().map(|(index, path)| {
        let top = FIRST_LANE + LANE * index as f64;
        let known = heartbeat.paths.iter().find(|it| it.address == **path);
        let in_flight = known.map(|it| it.in_flight).filter(|count| *count > 0);
        // An attempt gets its bar only when it has ended.
        let note = in_flight.map(|count| {
            html!(
                "<text class='label flying' x='{}' y='{}'>{} in flight</text>",
                WIDTH,
                top + 11.0,
                count
            )
        });
        Html::from_iter([lane(&scale, top, path, &attempts)].into_iter().chain(note))
    });
    let below_paths = FIRST_LANE + LANE * paths.len() as f64;
    let steps = steps(&scale, below_paths, heartbeat, now);
    let bottom = below_paths + if steps.is_some() { LANE } else { 0.0 };
    html!(
        "<svg viewBox='0 0 {} {}' role='img' \
         aria-label='The age of the Lease over time, and the attempts on each path'>{}{}{}</svg>\
         <p class='legend'><span class='key area own'>Lease age</span>\
         <span class='key dashes plain'>since the kubelet renewed</span>\
         <span class='key dot plain'>kubelet wrote</span><span class='key dot own'>Holdfast wrote</span>\
         <span class='gap'>Attempts:</span><span class='key own'>renewed</span>\
         <span class='key plain'>read or conflict</span><span class='key warn'>unanswered or throttled</span>\
         <span class='key bad'>failed</span></p>\
         <p class='legend'><span class='gap'>In an outage:</span>\
         <span class='key dot good'>reconnect freed the kubelet</span>\
         <span class='key dot warn'>reconnect did not</span><span class='key dot bad'>taint</span></p>",
        WIDTH,
        bottom + 20.0,
        time_axis(&scale, now, bottom),
        Html::from_iter(lanes.chain(steps)),
        ages(&scale, heartbeat),
    )
}

fn time_axis(scale: &Scale, now: Timestamp, bottom: f64) -> Html {
    let step = (scale.window / 80.0).ceil() * 10.0;
    let step = [10.0, 20.0, 30.0, 60.0, 120.0, 300.0]
        .into_iter()
        .find(|round| *round >= step)
        .unwrap_or(step);
    let latest = (now.as_millisecond() as f64 / 1e3).rem_euclid(step);
    let ticks = (0..).map(|index| latest + step * f64::from(index));
    let tick = |ago: f64| {
        let time = now.checked_sub(SignedDuration::from_secs_f64(ago - 0.5));
        html!(
            "<path class='grid' d='M{0} {1}V{2}'/><text x='{0}' y='{3}' text-anchor='middle'>{4}</text>",
            scale.x(ago),
            TOP,
            bottom,
            bottom + 15.0,
            time.unwrap_or(now).strftime("%T"),
        )
    };
    let shown = ticks.take_while(|ago| *ago < scale.window);
    shown.map(tick).collect()
}

fn ages(scale: &Scale, heartbeat: &HeartbeatStatus) -> Html {
    let writes = &heartbeat.timeline.writes;
    let grace = heartbeat.timing.grace_period_seconds;
    let dot = |write: &WriteMark| {
        let tone = match write.writer {
            Writer::Kubelet => PLAIN,
            Writer::Holdfast => "own",
        };
        html!(
            "<circle class='{}' cx='{}' cy='{}' r='3.5'><title>{} wrote, {} ago</title></circle>",
            tone,
            scale.x(write.seconds_ago.0),
            BASE,
            write.writer,
            write.seconds_ago
        )
    };
    let in_view = |write: &&WriteMark| write.seconds_ago.0 <= scale.window;
    let by_kubelet = |write: &&WriteMark| write.writer == Writer::Kubelet;
    html!(
        "<clipPath id='plot'><path d='M{0} {1}H{2}V{3}H{0}z'/></clipPath>\
         <g clip-path='url(#plot)'><path class='alone' d='{4}'/><path class='age' d='{5}V{3}'/></g>\
         <path class='grace' d='M{0} {6}H{2}'/><path class='axis' d='M{0} {3}H{2}'/>\
         <text class='label limit' x='{7}' y='{6}'>NotReady at {8}</text>\
         <text class='label' x='{7}' y='{3}'>renewed</text>{9}",
        LEFT,
        TOP,
        RIGHT,
        BASE,
        sawtooth(scale, writes.iter().filter(by_kubelet)),
        sawtooth(scale, writes.iter()),
        scale.y(grace.0),
        LEFT - 10.0,
        grace,
        Html::from_iter(writes.iter().filter(in_view).map(dot)),
    )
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

fn lane(scale: &Scale, top: f64, path: &Endpoint, attempts: &[&AttemptMark]) -> Html {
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
        html!(
            "<rect class='{}' x='{}' y='{}' width='{}' height='6' rx='1.5'>\
             <title>{}, sent {} ago: {} after {}</title></rect>",
            tone(attempt.result),
            start,
            top + [8.0, 1.0, 15.0][row],
            width,
            name_of(attempt.request),
            sent,
            name_of(attempt.result),
            took
        )
    });
    Html::from_iter([lane_frame(top, &path.to_string())].into_iter().chain(bars))
}

fn lane_frame(top: f64, label: &str) -> Html {
    html!(
        "<rect class='lane' x='{}' y='{}' width='{}' height='22' rx='3'/>\
         <text class='label path' x='{}' y='{}'>{}<title>{}</title></text>",
        LEFT,
        top,
        RIGHT - LEFT,
        LEFT - 10.0,
        top + 11.0,
        clipped(label, 18),
        label,
    )
}

/// A lane for the outages in view, each with its cause, its reconnects and its taint.
fn steps(scale: &Scale, top: f64, heartbeat: &HeartbeatStatus, now: Timestamp) -> Option<Html> {
    let x = |time| scale.x(now.duration_since(time).as_secs_f64());
    let mark = |time, tone: Tone, title: String| {
        let shown = (x(time) >= LEFT).then(|| {
            html!(
                "<circle class='{}' cx='{}' cy='{}' r='5'><title>{}</title></circle>",
                tone,
                x(time),
                top + 11.0,
                title
            )
        });
        Html::from_iter(shown)
    };
    let draw = |outage: &Outage| {
        let ago = now.duration_since(outage.started).as_secs_f64();
        let (start, end) = (
            scale.x(ago).max(LEFT),
            scale.x(ago - outage.kubelet_silent_seconds.0),
        );
        let span = html!(
            "<rect class='warn span' x='{}' y='{}' width='{}' height='22' rx='3'><title>{}</title></rect>",
            start,
            top,
            tenths(end - start),
            outage.to_string()
        );
        let reconnects = outage.reconnects.iter().map(|it| {
            let tone = match it.result {
                ReconnectResult::Freed => GOOD,
                ReconnectResult::Pending | ReconnectResult::WouldHaveClosed => PLAIN,
                ReconnectResult::StillSilent | ReconnectResult::NothingClosed => WARN,
            };
            mark(it.at, tone, it.to_string())
        });
        let taint = (outage.tainted_at).map(|at| mark(at, BAD, "tainted the node".into()));
        (end > LEFT).then(|| Html::from_iter([span].into_iter().chain(reconnects).chain(taint)))
    };
    let all = heartbeat.outages.iter().chain(&heartbeat.ongoing_outage);
    let shown: Vec<_> = all.filter_map(draw).collect();
    (!shown.is_empty()).then(|| {
        [lane_frame(top, "outages")]
            .into_iter()
            .chain(shown)
            .collect()
    })
}
