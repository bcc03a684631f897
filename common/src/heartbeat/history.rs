//! Recent writes, attempts and outages, for the status.

use std::collections::VecDeque;
use std::time::Duration;

use super::attempts::Attempt;
use super::lease::TrackedLease;
use super::outage::{OutageContext, OutageTracker, add_server};
use crate::config::Endpoint;
use crate::status::{
    AttemptMark, AttemptResult, ClockStep, Outage, OutageCause, RequestKind, Timeline, Totals,
    WriteMark, Writer,
};
use crate::time::{Now, Seconds, Uptime};

const MAX_OUTAGES: usize = 16;
/// Ten minutes of writes at the default pace.
const MAX_MARKS: usize = 120;
/// For this long after an outage, a server that is found to have failed is added to its record. A
/// reconnect can end the outage before that server is known.
const AMEND_FOR: Duration = Duration::from_secs(30);
/// Slewing by NTP stays far below this between two events.
const MIN_CLOCK_STEP_SECONDS: f64 = 1.0;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Oldest first.
    pub outages: Vec<Outage>,
    pub totals: Totals,
    pub clock_step: Option<ClockStep>,
    pub outage_tracker: OutageTracker,
    amend_until: Uptime,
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
        if step.abs() < MIN_CLOCK_STEP_SECONDS {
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
        self.outage_tracker.attempts += 1;
        *self.totals.attempts.entry(result).or_default() += 1;
        push_bounded(&mut self.attempts, (at, now.since(at), path, kind, result));
    }

    /// Records a write that landed at `at`, and returns the outage that it ends.
    pub fn written(
        &mut self,
        now: Now,
        at: Uptime,
        before: Option<(&TrackedLease, OutageContext)>,
        writer: Writer,
    ) -> Option<Outage> {
        push_bounded(&mut self.writes, (at, writer));
        let (before, context) = before?;
        let outage_tracker = &mut self.outage_tracker;
        outage_tracker.longest_silence = outage_tracker
            .longest_silence
            .max(at.since(before.grace_started_at()));
        if writer == Writer::Holdfast {
            self.totals.renewals += 1;
            outage_tracker.renewals += 1;
            return None;
        }
        let outage = std::mem::take(outage_tracker).outage(now, at, before, context)?;
        self.totals.outages += 1;
        if let Some(cause) = outage.cause {
            *self.totals.outage_causes.entry(cause).or_default() += 1;
        }
        self.amend_until = now.uptime + AMEND_FOR;
        self.outages.push(outage.clone());
        self.drop_oldest_outages();
        Some(outage)
    }

    /// `server` is `None` behind a balancer.
    pub fn server_failed(&mut self, now: Uptime, server: Option<&Endpoint>) {
        self.outage_tracker.any_server_failed = true;
        let Some(server) = server else {
            return;
        };
        add_server(&mut self.outage_tracker.servers, server);
        let unexplained = self.outages.last_mut().filter(|it| {
            let may_be_a_server = [OutageCause::SomeServers, OutageCause::KubeletConnection];
            it.servers.is_empty() && it.cause.is_some_and(|it| may_be_a_server.contains(&it))
        });
        if let Some(outage) = unexplained.filter(|_| now < self.amend_until) {
            outage.cause = Some(OutageCause::SomeServers);
            outage.servers.push(server.clone());
        }
    }

    /// Whether a server that fails now still explains the last outage.
    pub fn may_amend(&self, now: Uptime) -> bool {
        now < self.amend_until
    }

    pub fn restore_outages(&mut self, older: Vec<Outage>) {
        self.outages.splice(..0, older);
        self.drop_oldest_outages();
    }

    fn drop_oldest_outages(&mut self) {
        self.outages
            .drain(..self.outages.len().saturating_sub(MAX_OUTAGES));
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

fn push_bounded<T>(marks: &mut VecDeque<T>, mark: T) {
    if marks.len() == MAX_MARKS {
        marks.pop_front();
    }
    marks.push_back(mark);
}
