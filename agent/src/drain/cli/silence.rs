//! When the command stops waiting for the agent.
//!
//! A quiet watch proves nothing, so the Node is read before the agent is called silent.

use std::time::Duration;

use holdfast_common::drain::{DrainPhase, DrainStatus};
use holdfast_common::time::Span;
use tokio::time::Instant;

/// An agent without a keepalive writes its status at least every two minutes while it drains.
const MAX_SILENCE: Duration = Duration::from_secs(300);
/// For how long the Node may be unreadable between two statuses.
const MAX_UNREADABLE: Duration = Duration::from_secs(300);
/// The agent needs this long, beyond `--timeout`, to report that it timed out.
const TIME_TO_REPORT: Duration = Duration::from_secs(10);
pub const BETWEEN_READS: Duration = Duration::from_secs(2);

/// The time since the status last changed.
pub struct Silence {
    /// `None` for an agent without a keepalive that waits for a turn.
    max_silence: Option<Duration>,
    max_unreadable: Duration,
    since: Instant,
    /// When the latest read failed, if it did.
    failed_at: Option<Instant>,
    unreadable: Duration,
}

impl Silence {
    pub fn after(status: &DrainStatus, timeout: Option<Span>, now: Instant) -> Self {
        let timeout = timeout.filter(|timeout| !timeout.0.is_zero());
        let timeout = timeout.map(|timeout| timeout.0.saturating_add(TIME_TO_REPORT));
        let capped = |limit: Duration| timeout.map_or(limit, |timeout| timeout.min(limit));
        let max_silence = match (status.keepalive, status.phase) {
            (Some(keepalive), _) => Some(keepalive.max_silence()),
            (None, DrainPhase::Waiting) => timeout,
            (None, _) => Some(capped(MAX_SILENCE)),
        };
        Self {
            max_silence,
            max_unreadable: capped(MAX_UNREADABLE),
            since: now,
            failed_at: None,
            unreadable: Duration::ZERO,
        }
    }

    pub fn next_read(&self) -> Option<Instant> {
        match self.failed_at {
            Some(time) => Some(time + BETWEEN_READS),
            None => self.since.checked_add(self.max_silence?),
        }
    }

    /// A read shows the same status. Returns the limit, if the agent has been silent for that long.
    pub fn handle_same_status(&mut self, now: Instant) -> Option<Span> {
        if self.failed_at.take().is_some() {
            // The agent may not have reached the API either.
            self.since = now;
        }
        let limit = self.max_silence.filter(|limit| now - self.since >= *limit);
        limit.map(Span)
    }

    /// Returns the limit, if the Node has been unreadable for that long.
    pub fn handle_failed_read(&mut self, sent: Instant, now: Instant) -> Option<Span> {
        self.unreadable += now - self.failed_at.replace(now).unwrap_or(sent);
        (self.unreadable >= self.max_unreadable).then_some(Span(self.max_unreadable))
    }
}

#[cfg(test)]
mod tests {
    use holdfast_common::drain::Keepalive;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn status(phase: DrainPhase, keepalive: Option<u32>) -> DrainStatus {
        DrainStatus {
            phase,
            keepalive: keepalive.map(|seconds| Keepalive { count: 1, seconds }),
            ..DrainStatus::default()
        }
    }

    #[test]
    fn the_limit_follows_the_keepalive_or_else_the_phase_and_the_timeout() {
        use DrainPhase::{Draining, Waiting};
        let start = Instant::now();
        for (phase, keepalive, timeout, limit) in [
            (Waiting, Some(120), None, Some(250)),
            (Draining, Some(5), Some(8), Some(20)),
            (Waiting, None, None, None),
            (Waiting, None, Some(0), None),
            (Waiting, None, Some(600), Some(610)),
            (Draining, None, None, Some(300)),
            (Draining, None, Some(8), Some(18)),
        ] {
            let timeout = timeout.map(Span::from_secs);
            let mut silence = Silence::after(&status(phase, keepalive), timeout, start);
            let due = limit.map(|seconds| start + Duration::from_secs(seconds));
            assert_eq!(silence.next_read(), due, "{phase:?}, {timeout:?}");
            let due = due.unwrap_or(start + 100_000 * SECOND);
            assert_eq!(silence.handle_same_status(due - SECOND), None);
            assert_eq!(silence.handle_same_status(due), limit.map(Span::from_secs));
        }
    }

    #[test]
    fn an_outage_is_not_taken_for_a_silent_agent() {
        let start = Instant::now();
        let at = |second| start + second * SECOND;
        let mut silence = Silence::after(&status(DrainPhase::Waiting, Some(5)), None, start);
        assert_eq!(silence.handle_failed_read(at(20), at(40)), None);
        assert_eq!(silence.next_read(), Some(at(42)));
        assert_eq!(silence.handle_same_status(at(42)), None);
        assert_eq!(silence.next_read(), Some(at(62)));
    }

    #[test]
    fn outages_that_follow_each_other_add_up() {
        let start = Instant::now();
        let at = |second| start + second * SECOND;
        let mut silence = Silence::after(&status(DrainPhase::Waiting, None), None, start);
        assert_eq!(silence.handle_failed_read(at(0), at(20)), None);
        assert_eq!(silence.handle_failed_read(at(180), at(200)), None);
        assert_eq!(silence.handle_same_status(at(202)), None);
        assert_eq!(silence.handle_failed_read(at(210), at(309)), None);
        let verdict = silence.handle_failed_read(at(310), at(310));
        assert_eq!(verdict, Some(Span(MAX_UNREADABLE)));
    }
}
