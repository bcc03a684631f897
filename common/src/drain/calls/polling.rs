//! How often to poll, and how long something has been polled.

use std::time::Duration;

use crate::time::Uptime;

const MIN_POLL: Duration = Duration::from_millis(200);
const MAX_POLL: Duration = Duration::from_secs(4);
/// A longer gap between two answers to a poll is an outage.
pub const MAX_POLL_GAP: Duration = Duration::from_secs(5);

/// Short at first, and then a small part of the time already waited.
pub fn poll_interval(waited: Duration) -> Duration {
    (waited / 12).clamp(MIN_POLL, MAX_POLL)
}

/// Counts only time in which the API answered, so that an outage runs no deadline down.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stopwatch {
    pub elapsed: Duration,
    last_answer: Option<Uptime>,
}

impl Stopwatch {
    pub fn started(now: Uptime) -> Self {
        Self {
            elapsed: Duration::ZERO,
            last_answer: Some(now),
        }
    }

    /// Adds the time since the answer before, but no more than `max_gap`.
    pub fn handle_answer(&mut self, at: Uptime, max_gap: Duration) {
        self.elapsed += at.since(self.last_answer.unwrap_or(at)).min(max_gap);
        self.last_answer = self.last_answer.max(Some(at));
    }
}
