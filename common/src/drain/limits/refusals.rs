//! Tells a cloud that is full from one that refuses a call now and then.

use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::load::{DriverLoad, Operation};
use crate::time::Uptime;

/// No move starts this long before a refused call's retry. A longer back-off must not stop the drain.
const MAX_WAIT_FOR_RETRY: Duration = Duration::from_secs(10);
/// Less than the attacher's first back-off, so that calls refused in it all wait at one moment.
pub const BURST: Duration = Duration::from_millis(800);
/// A retry that is refused shows within this, and belongs to the same run.
const RETRY_SHOWS: Duration = Duration::from_secs(1);
/// So many calls can be refused together by chance.
const MOST_BY_CHANCE: u32 = 2;
/// About one move in this many has no call under way: Kubernetes notices a detach late.
const BETWEEN_CALLS: u32 = 10;
/// Kubernetes sees a failed detach 0.5 s after it asked, and polling can have shown it late.
const EARLY_ATTACH: Duration = Duration::from_millis(300);
/// It and the retries of what it has pushed out are usually over by then.
const EARLY_ATTACH_LASTS: Duration = Duration::from_secs(10);

/// After a refused detach, Kubernetes asks for the attach without waiting. That extra call can push
/// another one out of a window that is not too wide.
#[derive(Clone, Copy, Default)]
pub struct EarlyAttaches {
    count: u32,
    from: Uptime,
}

impl EarlyAttaches {
    /// Returns true if a call's first refusal is put down to one of these. Only few are, since
    /// where many calls are refused the early attaches are too.
    pub fn explain(&mut self, refused: Operation, slots: u32, now: Uptime) -> bool {
        if self.from + EARLY_ATTACH_LASTS < now {
            self.count = 0;
        }
        let is_explained = self.count > 0 && self.from <= now;
        if is_explained {
            self.count -= 1;
        } else if refused == Operation::Detach {
            self.count = (self.count + 1).min(slots.div_ceil(BETWEEN_CALLS));
            self.from = now + EARLY_ATTACH;
        }
        is_explained
    }
}

/// A run of refusals. It ends when no call waits for its retry.
#[derive(Clone, Copy, Default)]
pub struct Refusals {
    most_moves: u32,
    /// At one moment.
    most_refused: u32,
    /// Those that an early attach has pushed out.
    displaced: u32,
    /// When the latest burst began, and how many calls it has refused.
    burst: Option<(Uptime, u32)>,
    /// The refusals are no chance.
    pub show_a_quota: bool,
    /// More moves were in flight than the window had been narrowed to.
    pub was_overfull: bool,
    /// The window has been full with no call waiting, so a further refusal begins a new run.
    has_refilled: bool,
    retry_at: Option<Uptime>,
    ends: Uptime,
}

impl Refusals {
    /// Returns true if a run has ended that showed no quota.
    pub fn handle_load(&mut self, load: DriverLoad, slots: u32, now: Uptime) -> bool {
        if let Some(at) = load.retry_at {
            self.ends = self.ends.max(at + RETRY_SHOWS);
        }
        let has_ended = self.ends <= now;
        let has_cause = self.show_a_quota || self.was_overfull || self.displaced > 0;
        let was_chance = has_ended && self.burst.is_some() && !has_cause;
        if has_ended {
            *self = Self::default();
        }
        self.retry_at = load.retry_at;
        self.has_refilled |= load.retry_at.is_none() && load.active() == slots;
        was_chance
    }

    /// A quota shows if a call is refused twice, or several and a quarter of them once. Moves can have ended
    /// between a refusal and its poll, so the caller says how many it knows were `in_flight`.
    pub fn handle_refusal(
        &mut self,
        load: DriverLoad,
        in_flight: u32,
        is_repeated: bool,
        now: Uptime,
    ) {
        if mem::take(&mut self.has_refilled) && !is_repeated {
            *self = Self {
                retry_at: self.retry_at,
                ends: self.ends,
                ..Self::default()
            };
        }
        let burst = self.burst.filter(|(began, _)| now < *began + BURST);
        let (began, calls) = burst.unwrap_or((now, 0));
        let calls = (calls + u32::from(!is_repeated)).max(1);
        self.burst = Some((began, calls));
        let refused = (f64::from(calls) / load.volumes_per_move()).ceil() as u32;
        let moves = load.moves.max(in_flight);
        self.most_moves = self.most_moves.max(DriverLoad { moves, ..load }.active());
        self.most_refused = self.most_refused.max(load.refused).max(refused);
        let are_many =
            self.most_refused > MOST_BY_CHANCE && 4 * self.most_refused >= self.most_moves;
        self.show_a_quota |= is_repeated || are_many;
    }

    pub fn handle_displaced_call(&mut self) {
        self.displaced += 1;
    }

    /// How many moves the cloud has taken meanwhile. Some may have been between their calls.
    /// A lone refusal that corrects an earlier count adds no doubt, or chance would take slot after slot.
    pub fn accepted(&self, was_counted: bool) -> RangeInclusive<u32> {
        let calls = self.most_moves + self.displaced;
        let rest = calls.saturating_sub(self.most_refused).max(1);
        let between_calls = match self.most_refused {
            2.. => (rest / BETWEEN_CALLS).max(1),
            _ if was_counted => 0,
            _ => rest / BETWEEN_CALLS,
        };
        (rest - between_calls).max(1)..=rest
    }

    /// How long no move may start, so that a refused call goes first.
    pub fn pause(&self, now: Uptime) -> Duration {
        let wait = self.retry_at.map(|at| at.since(now));
        wait.filter(|it| *it <= MAX_WAIT_FOR_RETRY)
            .unwrap_or_default()
    }
}
