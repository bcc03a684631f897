//! Tells a cloud that is full from one that refuses a call now and then.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::load::DriverLoad;
use crate::time::Uptime;

/// No move starts this long before a refused call's retry. A longer back-off must not stop the drain.
const MAX_WAIT_FOR_RETRY: Duration = Duration::from_secs(10);
/// Less than the attacher's first back-off, so that calls refused in it all wait at one moment.
pub const BURST: Duration = Duration::from_millis(800);
/// A retry that is refused shows within this, and belongs to the same run.
const RETRY_SHOWS: Duration = Duration::from_secs(1);

/// A run of refusals. It ends when no call waits for its retry.
#[derive(Clone, Copy, Default)]
pub struct Refusals {
    most_moves: u32,
    /// At one moment.
    most_refused: u32,
    /// When the latest burst began, and how many calls it has refused.
    burst: Option<(Uptime, u32)>,
    /// The refusals are no chance.
    pub show_a_quota: bool,
    retry_at: Option<Uptime>,
    ends: Uptime,
}

impl Refusals {
    /// Returns true if a run has ended that showed no quota.
    pub fn handle_load(&mut self, load: DriverLoad, now: Uptime) -> bool {
        if let Some(at) = load.retry_at {
            self.ends = self.ends.max(at + RETRY_SHOWS);
        }
        let has_ended = self.ends <= now;
        let was_chance = has_ended && self.burst.is_some() && !self.show_a_quota;
        if has_ended {
            *self = Self::default();
        }
        self.retry_at = load.retry_at;
        was_chance
    }

    /// A quota shows if a call is refused twice, or a quarter of them once.
    pub fn handle_refusal(&mut self, load: DriverLoad, is_repeated: bool, now: Uptime) {
        let burst = self.burst.filter(|(began, _)| now < *began + BURST);
        let (began, calls) = burst.unwrap_or((now, 0));
        let calls = (calls + u32::from(!is_repeated)).max(1);
        self.burst = Some((began, calls));
        let refused = (f64::from(calls) / load.volumes_per_move()).ceil() as u32;
        let moves = load.moves.saturating_sub(load.stuck + load.stopping);
        self.most_moves = self.most_moves.max(moves);
        self.most_refused = self.most_refused.max(load.refused).max(refused);
        self.show_a_quota |=
            is_repeated || (self.most_refused > 1 && 4 * self.most_refused >= self.most_moves);
    }

    /// How many moves the cloud has taken meanwhile. In a burst, one more may have been between
    /// its detach and its attach.
    pub fn accepted(&self) -> RangeInclusive<u32> {
        let rest = self.most_moves.saturating_sub(self.most_refused).max(1);
        (rest - u32::from(self.most_refused > 1)).max(1)..=rest
    }

    /// How long no move may start, so that a refused call goes first.
    pub fn pause(&self, now: Uptime) -> Duration {
        let wait = self.retry_at.map(|at| at.since(now));
        wait.filter(|it| *it <= MAX_WAIT_FOR_RETRY)
            .unwrap_or_default()
    }
}
