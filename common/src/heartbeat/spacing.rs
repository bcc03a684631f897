//! When to make the next attempt, while the Lease is overdue.

use std::time::Duration;

use fastrand::Rng;

use crate::config::HeartbeatConfig;
use crate::retry::{FailureClass, up_to};
use crate::time::Uptime;

/// Quick attempts for this long find a working server even behind a balancer that picks blindly.
const OPENING: Duration = Duration::from_secs(4);
/// A server that is starting refuses too, for a moment. This many mean that haste will not help.
const CONVINCING_REFUSALS: u32 = 2;
/// Without a Lease in hand the deadline may be any moment, so the gap stays short.
const BLIND_GAP: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub enum Deadline {
    At(Uptime),
    /// The Lease has not been read, but was last renewed no more than a grace period before this.
    NoLaterThan(Uptime),
}

pub struct Outlook {
    pub deadline: Deadline,
    pub hedge_delay: Duration,
    pub shortest_gap: Duration,
    pub any_path_untried: bool,
}

/// The attempts from when the Lease falls due until it is fresh again.
#[derive(Clone, Debug)]
pub struct Round {
    pub started: Uptime,
    attempts: u32,
    refusals: u32,
    has_just_failed: bool,
    pub next: Uptime,
    /// How long before the deadline the attempt goes that the promise rests on: just after the
    /// longest promised outage has ended.
    last_chance_lead: Duration,
}

impl Round {
    pub fn new(now: Uptime, rng: &mut Rng) -> Self {
        let after_the_outage = Duration::from_millis(200) + up_to(Duration::from_millis(200), rng);
        Self {
            started: now,
            attempts: 0,
            refusals: 0,
            has_just_failed: false,
            next: now,
            last_chance_lead: HeartbeatConfig::LANDING - after_the_outage,
        }
    }

    pub fn attempt_failed(&mut self, class: FailureClass) {
        self.has_just_failed = true;
        self.refusals += u32::from(class != FailureClass::TryAgain);
    }

    /// Counts an attempt that was just sent, and plans the next. Returns whether the next is the
    /// last chance, which should take the best path rather than the next in turn.
    pub fn plan_next(&mut self, now: Uptime, outlook: &Outlook, rng: &mut Rng) -> bool {
        let by_time_left = match outlook.deadline {
            Deadline::At(deadline) if now < deadline => deadline.since(now) / 6,
            Deadline::NoLaterThan(deadline) if now < deadline => BLIND_GAP,
            Deadline::At(deadline) | Deadline::NoLaterThan(deadline) => {
                (now.since(deadline) / 4).max(BLIND_GAP)
            }
        };
        let is_opening = self.refusals < CONVINCING_REFUSALS
            && (outlook.any_path_untried || now.since(self.started) < OPENING);
        let hedge = outlook.hedge_delay * (6 + self.attempts.min(12)) / 6;
        let gap = if is_opening {
            hedge.min(by_time_left)
        } else {
            by_time_left.min(LONGEST_GAP)
        };
        let gap = gap.max(outlook.shortest_gap);
        let attempts_hang = !std::mem::take(&mut self.has_just_failed);
        self.attempts += 1;
        self.next = now + gap + up_to(gap / 5, rng);

        let Deadline::At(deadline) = outlook.deadline else {
            return false;
        };
        let last_chance = deadline - self.last_chance_lead;
        // While attempts hang, the one before it goes as late as it can, so as to be open still
        // when the outage ends.
        let last_but_one = last_chance - outlook.shortest_gap;
        let has_room = now + outlook.shortest_gap <= last_but_one;
        if attempts_hang && has_room && self.next + outlook.shortest_gap > last_but_one {
            self.next = last_but_one;
        }
        // Skip an attempt that would come too close before the last chance.
        let crowds_it = now < last_chance && self.next > last_but_one;
        if crowds_it {
            self.next = last_chance.max(now + outlook.shortest_gap);
        }
        crowds_it
    }
}
