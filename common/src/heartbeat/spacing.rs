//! When to make the next attempt or dial, while the Lease is overdue.

use std::time::Duration;

use fastrand::Rng;

use crate::client::limiter::{Turn, USUAL_RETRY_GAP};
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
/// When every connection is silent, the servers may be frozen, and would wake to each handshake.
const FLEET_DIALS_INTO_SILENCE_PER_SECOND: u32 = 25;
const EARLY_TURNS_WITHIN: Duration = Duration::from_secs(8);
/// One more than the first attempt and its hedge. Each went to a server that answered a ping.
const REQUESTS_THAT_SHOW_A_STALL: u32 = 3;
const FLEET_GIVES_WAY_PER_SECOND: u32 = 25;
/// Under the earliest renewal age, so that a write that has only just landed loses no cover.
const GIVE_WAY_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Deadline {
    At(Uptime),
    /// The Lease has not been read, but was last renewed no more than a grace period before this.
    NoLaterThan(Uptime),
    /// No renewal waits for this read.
    None,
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
    turns: u32,
    requests: u32,
    refusals: u32,
    has_just_failed: bool,
    /// When a connection that has had no attempt yet gets one.
    pub hedge_at: Uptime,
    /// When the next retry or dial is due.
    pub next: Uptime,
    has_just_dialled: bool,
    silence_turn: Turn,
    has_dialled_into_silence: bool,
    spared_until: Uptime,
    /// How long before the deadline the attempt goes that the promise rests on: just after the
    /// longest promised outage has ended.
    last_chance_lead: Duration,
    last_chance_taken: Option<Uptime>,
}

impl Round {
    pub fn new(now: Uptime, rng: &mut Rng) -> Self {
        let after_the_outage = Duration::from_millis(100) + up_to(Duration::from_millis(200), rng);
        Self {
            started: now,
            turns: 0,
            requests: 0,
            refusals: 0,
            has_just_failed: false,
            hedge_at: now,
            next: now,
            has_just_dialled: false,
            silence_turn: Turn::draw(now, rng),
            has_dialled_into_silence: false,
            spared_until: now,
            last_chance_lead: HeartbeatConfig::LANDING - after_the_outage,
            last_chance_taken: None,
        }
    }

    pub fn attempt_failed(&mut self, now: Uptime, class: FailureClass) {
        (self.has_just_failed, self.hedge_at) = (true, now);
        self.refusals += u32::from(class != FailureClass::TryAgain);
    }

    /// A connection that ends leaves no handshake behind for a frozen server to wake to.
    pub fn connection_failed(&mut self, now: Uptime) {
        self.attempt_failed(now, FailureClass::TryAgain);
        if self.has_dialled_into_silence {
            self.silence_turn = Turn::first(now);
        }
    }

    /// Whatever must come next need not wait for its turn.
    pub fn follow_up(&mut self, at: Uptime) {
        (self.hedge_at, self.next) = (at, at);
    }

    /// How long to wait after a write that a server had held. Its old stamp leaves the Lease overdue,
    /// but the whole fleet's held writes land together, and each kubelet is about to write again.
    pub fn give_way(&self, nodes: Option<u32>, time_left: Duration, rng: &mut Rng) -> Duration {
        // After frozen or absent servers, pings and turns to dial spread the fleet out already.
        if self.requests < REQUESTS_THAT_SHOW_A_STALL {
            return Duration::ZERO;
        }
        let line = Turn::line(nodes, FLEET_GIVES_WAY_PER_SECOND);
        let most = line.min(GIVE_WAY_FOR).min(time_left / 3);
        most / 2 + up_to(most / 2, rng)
    }

    /// When the last chance comes, unless it has been taken.
    pub fn last_chance(&self, deadline: Deadline) -> Option<Uptime> {
        let Deadline::At(deadline) = deadline else {
            return None;
        };
        Some(deadline - self.last_chance_lead).filter(|at| self.last_chance_taken < Some(*at))
    }

    pub fn take_last_chance(&mut self, now: Uptime) {
        self.follow_up(now);
        self.last_chance_taken = Some(now);
        (self.silence_turn, self.has_just_dialled) = (Turn::first(now), false);
    }

    pub fn is_at_last_chance(&self, now: Uptime) -> bool {
        (self.last_chance_taken).is_some_and(|at| now.since(at) < self.last_chance_lead)
    }

    /// Another connection to a balancer may reach another server. After the opening, such dials
    /// alternate with retries.
    pub fn may_dial_again(&self, now: Uptime) -> bool {
        self.refusals < CONVINCING_REFUSALS
            && (!self.has_just_dialled || now.since(self.started) < OPENING)
    }

    pub fn dial_into_silence_at(&self, nodes: Option<u32>) -> Uptime {
        let turn = (self.silence_turn).at(nodes, FLEET_DIALS_INTO_SILENCE_PER_SECOND);
        // A silence that is only a queue ends by itself.
        let line = Turn::line(nodes, FLEET_DIALS_INTO_SILENCE_PER_SECOND);
        match self.last_chance_taken {
            Some(_) => turn.max(self.spared_until),
            None => (turn + line.min(OPENING)).max(self.spared_until),
        }
    }

    /// Whether this agent is among the 200 or so of a fleet whose first turn comes early.
    pub fn has_an_early_turn(&self, nodes: Option<u32>) -> bool {
        let turn = (self.silence_turn).at(nodes, FLEET_DIALS_INTO_SILENCE_PER_SECOND);
        self.has_dialled_into_silence || turn <= self.started + EARLY_TURNS_WITHIN
    }

    /// A server that answers late is alive, and another handshake would only add to its queue.
    pub fn spare_the_servers_until(&mut self, until: Uptime) {
        self.spared_until = self.spared_until.max(until);
    }

    pub fn server_has_caught_up(&mut self) {
        self.spared_until = self.started;
    }

    /// Each agent has a turn for each server that it has not tried. After that, turns are rare.
    pub fn dialled_into_silence(
        &mut self,
        now: Uptime,
        nodes: Option<u32>,
        has_more: bool,
        rng: &mut Rng,
    ) {
        self.has_dialled_into_silence = true;
        let line = Turn::line(nodes, FLEET_DIALS_INTO_SILENCE_PER_SECOND);
        let rest = (line * 8)
            .saturating_sub(OPENING)
            .min(Duration::from_secs(60));
        self.silence_turn = Turn::draw(now + rest * u32::from(!has_more), rng);
    }

    pub fn dialled(&mut self, now: Uptime, outlook: &Outlook, rng: &mut Rng) {
        self.plan_next(now, outlook, rng);
        self.has_just_dialled = true;
    }

    pub fn sent(&mut self, now: Uptime, is_retry: bool, outlook: &Outlook, rng: &mut Rng) {
        self.plan_next(now, outlook, rng);
        self.requests += 1;
        self.hedge_at = now + outlook.hedge_delay;
        self.has_just_dialled &= !is_retry;
    }

    fn plan_next(&mut self, now: Uptime, outlook: &Outlook, rng: &mut Rng) {
        let by_time_left = match outlook.deadline {
            Deadline::At(deadline) if now < deadline => deadline.since(now) / 6,
            Deadline::NoLaterThan(deadline) if now < deadline => BLIND_GAP,
            Deadline::At(deadline) | Deadline::NoLaterThan(deadline) => {
                (now.since(deadline) / 4).max(BLIND_GAP)
            }
            Deadline::None => LONGEST_GAP,
        };
        let is_opening = self.refusals < CONVINCING_REFUSALS
            && (outlook.any_path_untried || now.since(self.started) < OPENING);
        let hedge = outlook.hedge_delay * (6 + self.turns.min(12)) / 6;
        let gap = if is_opening {
            hedge.min(by_time_left)
        } else {
            by_time_left.min(LONGEST_GAP)
        };
        let gap = gap.max(outlook.shortest_gap);
        let attempts_hang = !std::mem::take(&mut self.has_just_failed);
        self.turns += 1;
        self.next = now + gap + up_to(gap / 5, rng);

        let Some(last_chance) = self.last_chance(outlook.deadline) else {
            return;
        };
        // While attempts hang, the one before it goes as late as it can, so as to be open still
        // when the outage ends.
        let last_but_one = last_chance - outlook.shortest_gap;
        let has_room = now + outlook.shortest_gap <= last_but_one;
        // In the largest fleets the one before that is left out, so that a server's queue holds
        // only the nodes that are near their deadline.
        let clear_for =
            outlook.shortest_gap * (1 + u32::from(outlook.shortest_gap > USUAL_RETRY_GAP));
        if attempts_hang && has_room && self.next + clear_for > last_but_one {
            self.next = last_but_one;
        }
        // Skip an attempt that would come too close before the last chance.
        if self.next > last_but_one {
            self.next = last_chance;
        }
    }
}
