//! Times one detach or attach from the polls of its VolumeAttachment, and says when to poll next.

use std::time::Duration;

use super::cloud::MAX_ATTACHER_BACKOFF;
use crate::drain::calls::{MAX_POLL_GAP, poll_interval};
use crate::drain::limits::{Operation, TimedCall, Traffic};
use crate::time::Uptime;

/// The attacher's first back-off. It doubles with each failure.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// Even while no end is expected, so that an error is seen.
const MAX_SKIP: Duration = Duration::from_secs(2);

pub struct CloudCall {
    operation: Operation,
    /// Since when the move has been on its way to this call.
    awaited_since: Uptime,
    /// The latest moment at which its state is known. `None` if the time cannot be measured.
    known_at: Option<Uptime>,
    started: Option<(Uptime, Traffic)>,
    polls_since_start: u32,
    failures: u32,
    /// When the attacher will try again, by its default back-off.
    pub retry_at: Uptime,
}

impl CloudCall {
    /// It had not started at `known_at`.
    pub fn new(operation: Operation, awaited_since: Uptime, known_at: Option<Uptime>) -> Self {
        Self {
            operation,
            awaited_since,
            known_at,
            started: None,
            polls_since_start: 0,
            failures: 0,
            retry_at: Uptime::ZERO,
        }
    }

    pub fn operation(&self) -> Operation {
        self.operation
    }

    pub fn has_started(&self) -> bool {
        self.started.is_some()
    }

    /// A refusal comes at once, and shows by the second poll.
    pub fn has_been_answered(&self) -> bool {
        self.polls_since_start > 1
    }

    /// The best guess at the moment of a change that shows at `now`.
    fn changed_at(&mut self, now: Uptime) -> Uptime {
        let gap = now.since(self.known_at.unwrap_or(now));
        let at = self.known_at.map_or(now, |it| it + gap / 2);
        // Across an outage of the API, nothing was measured.
        self.known_at = self.known_at.and((gap <= MAX_POLL_GAP).then_some(now));
        at
    }

    pub fn handle_not_started(&mut self, now: Uptime) {
        *self = Self::new(self.operation, self.awaited_since, Some(now));
    }

    pub fn handle_under_way(&mut self, now: Uptime, traffic: Traffic) {
        let at = self.changed_at(now);
        self.started.get_or_insert((at, traffic));
        self.polls_since_start += 1;
    }

    /// The time of a call that fails is mostly back-off, unless the attacher only stopped waiting.
    pub fn handle_failure(&mut self, now: Uptime, is_timeout: bool) {
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures));
        self.retry_at = now + backoff.min(MAX_ATTACHER_BACKOFF);
        self.failures += 1;
        self.known_at.take_if(|_| !is_timeout);
    }

    pub fn handle_end(&mut self, now: Uptime, traffic: Traffic) -> Option<TimedCall> {
        let ended = self.changed_at(now);
        let (started, traffic) = self.started.unwrap_or((ended, traffic));
        self.known_at.map(|_| TimedCall {
            operation: self.operation,
            lead: started.since(self.awaited_since),
            started,
            ended,
            traffic,
        })
    }

    /// `waited` is how long the volume has been polled, and `usual` what such a call takes.
    pub fn poll_in(&self, now: Uptime, waited: Duration, usual: Option<Duration>) -> Duration {
        let Some((started, _)) = self.started else {
            return poll_interval(waited);
        };
        let age = now.since(started);
        let is_quiet = self.has_been_answered() && self.failures == 0;
        let skip = usual
            .filter(|_| is_quiet)
            .map(|it| (it * 2 / 3).saturating_sub(age));
        // The next move waits for the end of an attach, so that is polled more closely.
        let is_due = |usual: Duration| (usual * 2 / 3..usual * 3 / 2).contains(&age);
        if self.operation == Operation::Attach && usual.is_some_and(is_due) {
            return poll_interval(age) / 2;
        }
        poll_interval(age).max(skip.unwrap_or_default().min(MAX_SKIP))
    }
}
