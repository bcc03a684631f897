//! What has happened lately: for status, and to tell how close each outage came.

use std::collections::VecDeque;
use std::time::Duration;

use super::attempts::Attempt;
use super::lease::Tracked;
use crate::config::Endpoint;
use crate::status::{
    AttemptMark, AttemptResult, ClockStep, Outage, RequestKind, Timeline, Totals, WriteMark, Writer,
};
use crate::time::{Now, Seconds, Uptime};

const MOST_OUTAGES: usize = 16;
/// Ten minutes of calm at the default pace.
const MOST_MARKS: usize = 120;
/// Slewing by NTP stays far below this between two events.
const SMALLEST_CLOCK_STEP_SECONDS: f64 = 1.0;

/// The time since the kubelet's last write, which is an outage if it grows long.
#[derive(Clone, Copy, Debug, Default)]
struct Stretch {
    longest_silence: Duration,
    renewals: u32,
    attempts: u32,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Oldest first.
    pub outages: Vec<Outage>,
    pub totals: Totals,
    pub clock_step: Option<ClockStep>,
    stretch: Stretch,
    writes: VecDeque<(Uptime, Writer)>,
    attempts: VecDeque<(Uptime, Duration, Endpoint, RequestKind, AttemptResult)>,
    last_reading: Option<Now>,
}

impl History {
    /// Returns the step, if the wall clock has made one since the last reading.
    pub fn clock_read(&mut self, now: Now) -> Option<Seconds> {
        let last = self.last_reading.replace(now)?;
        let step = now.wall.duration_since(last.wall).as_secs_f64()
            - now.uptime.since(last.uptime).as_secs_f64();
        if step.abs() < SMALLEST_CLOCK_STEP_SECONDS {
            return None;
        }
        let by_seconds = Seconds((step * 1e3).round() / 1e3);
        self.totals.clock_steps += 1;
        self.clock_step = Some(ClockStep {
            at: now.wall,
            by_seconds,
        });
        Some(by_seconds)
    }

    pub fn attempt_ended(&mut self, now: Uptime, attempt: &Attempt, result: AttemptResult) {
        let made = (attempt.sent_at, attempt.path.clone(), attempt.kind());
        self.count(now, made, result);
    }

    /// A connection that an attempt waited for has failed, which counts as a failed attempt.
    pub fn connection_failed(&mut self, now: Uptime, made: (Uptime, Endpoint, RequestKind)) {
        self.count(now, made, AttemptResult::Failed);
    }

    fn count(&mut self, now: Uptime, made: (Uptime, Endpoint, RequestKind), result: AttemptResult) {
        let (at, path, kind) = made;
        self.stretch.attempts += 1;
        *self.totals.attempts.entry(result).or_default() += 1;
        keep(&mut self.attempts, (at, now.since(at), path, kind, result));
    }

    /// Records a write that landed at `at`, and returns the outage that it ends.
    pub fn written(
        &mut self,
        now: Now,
        at: Uptime,
        before: Option<&Tracked>,
        writer: Writer,
        grace: Duration,
    ) -> Option<Outage> {
        keep(&mut self.writes, (at, writer));
        let before = before?;
        self.stretch.longest_silence = self.stretch.longest_silence.max(at.since(before.raised_at));
        if writer == Writer::Holdfast {
            self.totals.renewals += 1;
            self.stretch.renewals += 1;
            return None;
        }
        let outage = self.outage_until(now, at, before, grace);
        self.stretch = Stretch::default();
        let outage = outage?;
        self.totals.outages += 1;
        self.outages.push(outage.clone());
        self.drop_oldest_outages();
        Some(outage)
    }

    /// The outage as it stands at `until`, if the kubelet is late by then.
    pub fn outage_until(
        &self,
        now: Now,
        until: Uptime,
        lease: &Tracked,
        grace: Duration,
    ) -> Option<Outage> {
        let kubelet_wrote_at = lease
            .kubelet_wrote_at
            .filter(|_| until >= lease.kubelet_late_at())?;
        let longest_silence = self
            .stretch
            .longest_silence
            .max(until.since(lease.raised_at));
        Some(Outage {
            started: now
                .wall
                .checked_sub(now.uptime.since(kubelet_wrote_at))
                .unwrap_or(now.wall),
            kubelet_silent_seconds: until.since(kubelet_wrote_at).into(),
            longest_silence_seconds: longest_silence.into(),
            margin_seconds: Seconds(
                (grace.as_millis() as f64 - longest_silence.as_millis() as f64) / 1e3,
            ),
            renewals: self.stretch.renewals,
            attempts: self.stretch.attempts,
        })
    }

    pub fn recall_outages(&mut self, older: Vec<Outage>) {
        self.outages.splice(..0, older);
        self.drop_oldest_outages();
    }

    fn drop_oldest_outages(&mut self) {
        self.outages
            .drain(..self.outages.len().saturating_sub(MOST_OUTAGES));
    }

    pub fn timeline(&self, now: Uptime) -> Timeline {
        let writes = self.writes.iter().map(|(at, writer)| WriteMark {
            seconds_ago: now.since(*at).into(),
            writer: *writer,
        });
        let attempts =
            self.attempts
                .iter()
                .cloned()
                .map(|(sent_at, took, path, request, result)| AttemptMark {
                    sent_seconds_ago: now.since(sent_at).into(),
                    took_seconds: took.into(),
                    path,
                    request,
                    result,
                });
        Timeline {
            writes: writes.collect(),
            attempts: attempts.collect(),
        }
    }
}

fn keep<T>(marks: &mut VecDeque<T>, mark: T) {
    if marks.len() == MOST_MARKS {
        marks.pop_front();
    }
    marks.push_back(mark);
}
