//! When to make the next attempt or dial, while the Lease is overdue.

use std::time::Duration;

use fastrand::Rng;

use crate::client::limiter::{Turn, USUAL_RETRY_GAP};
use crate::config::HeartbeatConfig;
use crate::retry::{FailureClass, up_to};
use crate::time::Uptime;

/// Attempts are frequent for this long, to find a working server behind a balancer.
const FAST_PHASE: Duration = Duration::from_secs(4);
/// This many refusals end the fast phase. One may come from a server that is starting.
const REFUSALS_TO_SLOW_DOWN: u32 = 2;
/// Until the Lease has been read the deadline may be any moment, so the gap stays short.
const UNKNOWN_DEADLINE_GAP: Duration = Duration::from_secs(1);
const MAX_GAP: Duration = Duration::from_secs(15);
/// A silent dial is one made while no connection answers. The servers may be frozen, and would then
/// have to process every handshake when they resume.
const FLEET_SILENT_DIALS_PER_SECOND: u32 = 25;
const EARLY_TURNS_WITHIN: Duration = Duration::from_secs(8);
/// One more than the first attempt and its hedge. Each went to a server that answered a ping.
const REQUESTS_THAT_SHOW_A_STALL: u32 = 3;
const FLEET_YIELDS_PER_SECOND: u32 = 25;
/// Under the earliest renewal age, so that a write that has only just landed loses no cover.
const MAX_YIELD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Deadline {
    At(Uptime),
    /// The Lease has not been read, but was last renewed no more than a grace period before this.
    NoLaterThan(Uptime),
    /// No renewal waits for this read.
    None,
}

pub struct RetryInputs {
    pub deadline: Deadline,
    pub hedge_delay: Duration,
    pub min_gap: Duration,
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
    has_made_silent_dial: bool,
    no_dials_until: Uptime,
    /// The last chance is the attempt just after an outage of `rideThrough` would end. This is how
    /// long before the deadline it is sent.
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
            silence_turn: Turn::random(now, rng),
            has_made_silent_dial: false,
            no_dials_until: now,
            last_chance_lead: HeartbeatConfig::LANDING - after_the_outage,
            last_chance_taken: None,
        }
    }

    pub fn attempt_failed(&mut self, now: Uptime, class: FailureClass) {
        (self.has_just_failed, self.hedge_at) = (true, now);
        self.refusals += u32::from(class != FailureClass::TryAgain);
    }

    /// A failed connection leaves no handshake queued in a server, so the next dial need not wait.
    pub fn connection_failed(&mut self, now: Uptime) {
        self.attempt_failed(now, FailureClass::TryAgain);
        if self.has_made_silent_dial {
            self.silence_turn = Turn::first(now);
        }
    }

    /// Allows the next attempt at `at`, without the usual gap.
    pub fn follow_up(&mut self, at: Uptime) {
        (self.hedge_at, self.next) = (at, at);
    }

    /// How long to wait after a write that a server had held. Its old `renewTime` leaves the Lease
    /// overdue, but that happens on all nodes at once, and each kubelet is about to write again.
    pub fn yield_to_kubelet(
        &self,
        nodes: Option<u32>,
        time_left: Duration,
        rng: &mut Rng,
    ) -> Duration {
        // After frozen or absent servers, pings and turns to dial spread the fleet out already.
        if self.requests < REQUESTS_THAT_SHOW_A_STALL {
            return Duration::ZERO;
        }
        let spread = Turn::spread(nodes, FLEET_YIELDS_PER_SECOND);
        let max = spread.min(MAX_YIELD).min(time_left / 3);
        max / 2 + up_to(max / 2, rng)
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

    /// Another connection to a balancer may reach another server. After the fast phase, such dials
    /// alternate with retries.
    pub fn may_dial_again(&self, now: Uptime) -> bool {
        self.refusals < REFUSALS_TO_SLOW_DOWN
            && (!self.has_just_dialled || now.since(self.started) < FAST_PHASE)
    }

    pub fn silent_dial_at(&self, nodes: Option<u32>) -> Uptime {
        let turn = (self.silence_turn).at(nodes, FLEET_SILENT_DIALS_PER_SECOND);
        // Wait a little first: servers that are only overloaded will answer.
        let spread = Turn::spread(nodes, FLEET_SILENT_DIALS_PER_SECOND);
        match self.last_chance_taken {
            Some(_) => turn.max(self.no_dials_until),
            None => (turn + spread.min(FAST_PHASE)).max(self.no_dials_until),
        }
    }

    /// Whether this agent is among the 200 or so of a fleet whose first turn comes early.
    pub fn has_an_early_turn(&self, nodes: Option<u32>) -> bool {
        let turn = (self.silence_turn).at(nodes, FLEET_SILENT_DIALS_PER_SECOND);
        self.has_made_silent_dial || turn <= self.started + EARLY_TURNS_WITHIN
    }

    /// A server that answers late is alive, and another handshake would only add to its queue.
    pub fn hold_dials_until(&mut self, until: Uptime) {
        self.no_dials_until = self.no_dials_until.max(until);
    }

    pub fn server_has_caught_up(&mut self) {
        self.no_dials_until = self.started;
    }

    /// Schedules the next silent dial: soon if `has_more` servers are untried, or else up to a
    /// minute later.
    pub fn record_silent_dial(
        &mut self,
        now: Uptime,
        nodes: Option<u32>,
        has_more: bool,
        rng: &mut Rng,
    ) {
        self.has_made_silent_dial = true;
        let spread = Turn::spread(nodes, FLEET_SILENT_DIALS_PER_SECOND);
        let pause = (spread * 8)
            .saturating_sub(FAST_PHASE)
            .min(Duration::from_secs(60));
        self.silence_turn = Turn::random(now + pause * u32::from(!has_more), rng);
    }

    pub fn dialled(&mut self, now: Uptime, retry_inputs: &RetryInputs, rng: &mut Rng) {
        self.plan_next(now, retry_inputs, rng);
        self.has_just_dialled = true;
    }

    pub fn sent(&mut self, now: Uptime, is_retry: bool, retry_inputs: &RetryInputs, rng: &mut Rng) {
        self.plan_next(now, retry_inputs, rng);
        self.requests += 1;
        self.hedge_at = now + retry_inputs.hedge_delay;
        self.has_just_dialled &= !is_retry;
    }

    fn plan_next(&mut self, now: Uptime, retry_inputs: &RetryInputs, rng: &mut Rng) {
        let by_time_left = match retry_inputs.deadline {
            Deadline::At(deadline) if now < deadline => deadline.since(now) / 6,
            Deadline::NoLaterThan(deadline) if now < deadline => UNKNOWN_DEADLINE_GAP,
            Deadline::At(deadline) | Deadline::NoLaterThan(deadline) => {
                (now.since(deadline) / 4).max(UNKNOWN_DEADLINE_GAP)
            }
            Deadline::None => MAX_GAP,
        };
        let is_fast_phase = self.refusals < REFUSALS_TO_SLOW_DOWN
            && (retry_inputs.any_path_untried || now.since(self.started) < FAST_PHASE);
        let hedge = retry_inputs.hedge_delay * (6 + self.turns.min(12)) / 6;
        let gap = if is_fast_phase {
            hedge.min(by_time_left)
        } else {
            by_time_left.min(MAX_GAP)
        };
        let gap = gap.max(retry_inputs.min_gap);
        let attempts_hang = !std::mem::take(&mut self.has_just_failed);
        self.turns += 1;
        self.next = now + gap + up_to(gap / 5, rng);

        let Some(last_chance) = self.last_chance(retry_inputs.deadline) else {
            return;
        };
        // While attempts hang, send the one before the last chance as late as possible, so that it
        // is still open when the outage ends.
        let last_but_one = last_chance - retry_inputs.min_gap;
        let has_room = now + retry_inputs.min_gap <= last_but_one;
        // In the largest fleets the one before that is left out, so that a server's queue holds
        // only the nodes that are near their deadline.
        let clear_for =
            retry_inputs.min_gap * (1 + u32::from(retry_inputs.min_gap > USUAL_RETRY_GAP));
        if attempts_hang && has_room && self.next + clear_for > last_but_one {
            self.next = last_but_one;
        }
        // Skip an attempt that would come too close before the last chance.
        if self.next > last_but_one {
            self.next = last_chance;
        }
    }
}
