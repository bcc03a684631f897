//! Tells a cloud that is full from one that refuses a call now and then.

use std::time::Duration;

use super::load::DriverLoad;
use crate::time::Uptime;

/// No move starts this long before a refused call's retry. A longer back-off must not stop the drain.
pub const MAX_WAIT_FOR_RETRY: Duration = Duration::from_secs(10);

/// A run of refusals. It ends when no call waits for its retry.
#[derive(Clone, Copy, Default)]
pub struct Refusals {
    most_moves: u32,
    most_refused: u32,
    has_repeated: bool,
    pub retry_at: Option<Uptime>,
    /// A retry that is refused shows only at the next poll, and belongs to the same run.
    ends: Uptime,
}

impl Refusals {
    pub fn handle_load(&mut self, load: DriverLoad, now: Uptime) {
        if now >= self.ends && load.refused == 0 {
            *self = Self::default();
        }
        self.retry_at = load.retry_at;
        if let Some(at) = load.retry_at {
            self.ends = at + Duration::from_secs(1);
        }
    }

    pub fn handle_refusal(&mut self, load: DriverLoad, is_repeated: bool) {
        let moves = load.moves.saturating_sub(load.stuck + load.stopping);
        self.most_moves = self.most_moves.max(moves);
        self.most_refused = self.most_refused.max(load.refused).max(1);
        self.has_repeated |= is_repeated;
    }

    /// One call was refused twice, or a quarter of them once.
    pub fn show_a_quota(&self) -> bool {
        self.has_repeated || (self.most_refused > 1 && 4 * self.most_refused >= self.most_moves)
    }

    /// How many moves the cloud has taken meanwhile.
    pub fn accepted(&self) -> u32 {
        self.most_moves.saturating_sub(self.most_refused).max(1)
    }

    /// How long no move may start, so that a refused call goes first.
    pub fn pause(&self, now: Uptime) -> Duration {
        let wait = self.retry_at.map(|at| at.since(now));
        wait.filter(|it| *it <= MAX_WAIT_FOR_RETRY)
            .unwrap_or_default()
    }
}
