//! Reads or renews the Lease when that is due: picks the connection, and dials when none works.

use std::time::Duration;

use super::{Heartbeat, LeaseState};
use crate::client::paths::Path;
use crate::config::Endpoint;
use crate::heartbeat::attempts::SERVER_TIMEOUT;
use crate::heartbeat::connection::{Connection, Liveness};
use crate::heartbeat::protocol::{Action, Request};
use crate::heartbeat::round::{Deadline, RetryInputs, Round};
use crate::status::RequestKind;
use crate::time::{Now, Uptime};

/// Enough for a dial, a renewal, and a read and another renewal after a conflict.
const RESERVE_FOR_LAST_CHANCE: u32 = 4;
/// A connection that answers only pings must not keep the others from their first attempt.
const MAX_HEDGE_DELAY: Duration = Duration::from_secs(2);

/// At the last chance, how long to wait for pings before dialling.
const LAST_CHANCE_PING_TIMEOUT: Duration = Duration::from_millis(600);
/// Longer than a failover. After such a round the kubelets are reconnecting too.
const LONG_ROUND: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Goal {
    kind: RequestKind,
    deadline: Deadline,
}

enum Due {
    Now(Goal),
    NotBefore(Uptime),
}

impl Heartbeat {
    /// Returns when it next has something to do.
    pub(super) fn drive_round(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Uptime> {
        let goal = match self.next_due(now.uptime) {
            Due::Now(goal) => goal,
            Due::NotBefore(due) => {
                let Some(round) = self.round.take() else {
                    return Some(due);
                };
                if now.uptime.since(round.started) >= LONG_ROUND {
                    self.postpone_background(now.uptime);
                }
                self.round_ended(round.started, now.uptime);
                return Some(due);
            }
        };
        if self.round.is_none() {
            self.round = Some(Round::new(now.uptime, &mut self.rng));
            (self.paths).begin_round(self.connections.iter().map(|it| &it.path));
            self.reset_try_order();
        }
        let round = self.round.as_mut()?;
        if (round.last_chance(goal.deadline)).is_some_and(|at| at <= now.uptime) {
            round.take_last_chance(now.uptime);
            // The pings below may be slow only because the outage has just ended.
            let liveness = |it: &Connection| it.liveness(now.uptime, &self.round_trip);
            if (self.connections.iter()).any(|it| liveness(it) != Liveness::Silent) {
                round.hold_dials_until(now.uptime + LAST_CHANCE_PING_TIMEOUT);
            }
            self.reset_try_order();
            (0..self.connections.len()).for_each(|index| self.ping(index, now.uptime, actions));
        }
        let last_chance = self.round.as_ref()?.last_chance(goal.deadline);
        // A step that sends or dials returns no wake-up time, so run a second to get one.
        let next =
            (self.step_round(now, goal, actions)).or_else(|| self.step_round(now, goal, actions));
        let wakes = [next, last_chance, self.paths.next_release(now.uptime)];
        (wakes.into_iter().flatten().filter(|at| *at > now.uptime)).min()
    }

    fn next_due(&self, now: Uptime) -> Due {
        let timing = self.timing(now);
        let may_renew = self.not_renewing(now).is_none();
        let deadline = match &self.lease {
            Some(lease) => Deadline::At(lease.raised_at + timing.grace),
            None => Deadline::NoLaterThan(self.enabled_at + timing.grace),
        };
        let goal = |kind, deadline| Due::Now(Goal { kind, deadline });
        let current = (self.lease.as_ref()).filter(|_| self.lease_state == LeaseState::Current);
        // Read the Lease even if the kubelet is unhealthy: it may recover at any moment.
        if self.lease_state == LeaseState::Outdated && (self.lease.is_none() || may_renew) {
            return goal(RequestKind::Read, deadline);
        }
        let due = match current {
            // Correct a `renewTime` that went backwards at once, so the controller's next pass sees
            // it.
            Some(lease) if may_renew && lease.is_set_back() => now,
            Some(lease) if may_renew => {
                let due = lease.raised_at + timing.renew_at_age;
                due.min(self.early_renewal_due().unwrap_or(due))
            }
            // Poll a Lease that looks stale but may not be renewed, in case the watch has stalled.
            Some(lease) => lease.kubelet_late_at().max(self.next_poll),
            None => self.next_poll,
        };
        let due_or_check = due.min(self.check_route_at.unwrap_or(due));
        if due <= now && may_renew {
            goal(RequestKind::Renew, deadline)
        } else if due_or_check <= now {
            goal(RequestKind::Read, Deadline::None)
        } else {
            Due::NotBefore(due_or_check)
        }
    }

    /// Returns when to go on, or `None` if it has sent, dialled, or can only wait for an event.
    fn step_round(&mut self, now: Now, goal: Goal, actions: &mut Vec<Action>) -> Option<Uptime> {
        let (uptime, round) = (now.uptime, self.round.as_ref()?);
        let allowance = self.allowance();
        let is_near_last_chance =
            (round.last_chance(goal.deadline)).is_some_and(|at| at < uptime + allowance.window);
        let reserve = RESERVE_FOR_LAST_CHANCE.min(allowance.requests / 2);
        // A read is soon outdated, so it waits until the allowance also covers the renewal.
        let reserve = (reserve * u32::from(is_near_last_chance))
            .max(u32::from(goal.kind == RequestKind::Read));
        let free_at = self.request_log.free_at(allowance, reserve);
        if free_at > uptime {
            return Some(free_at);
        }

        let usable = self.connections.iter().enumerate().filter(|(_, it)| {
            !self.is_unresponsive(it, uptime) && self.paths.held_until(&it.path) <= uptime
        });
        let longest_idle = usable.min_by_key(|(_, it)| (it.tried_at, it.close_at));
        let longest_idle = longest_idle.map(|(index, it)| (index, it.tried_at));
        if let Some((index, None)) = longest_idle {
            return match round.hedge_at > uptime {
                true => Some(round.hedge_at),
                false => self.attempt(index, now, goal, actions),
            };
        }
        if round.next > uptime {
            return Some(round.next);
        }

        let silence_turn = self.silent_dial_turn(round, goal, uptime);
        if let Some(turn) = silence_turn.filter(|turn| *turn > uptime) {
            return Some(turn);
        }
        let path = (self.paths).next_in_round(uptime, |path| self.dial_may_help(path, uptime));
        // Behind a balancer, prefer a new connection to one whose attempt still hangs.
        let is_better = |path: &Path, tried_at, (index, idle_since): (usize, _)| {
            let hangs = self
                .in_flight
                .oldest_on(self.connections[index].id)
                .is_some();
            tried_at < idle_since || (path.is_shared && hangs)
        };
        match (path, longest_idle) {
            (Some((path, at)), _) if longest_idle.is_none_or(|it| is_better(path, at, it)) => {
                self.dial_in_round(path.clone(), goal, silence_turn.is_some(), uptime, actions);
                None
            }
            (_, Some((index, _))) => self.attempt(index, now, goal, actions),
            (_, None) => None,
        }
    }

    /// `None` unless every connection is unresponsive, so that the servers may be frozen.
    fn silent_dial_turn(&self, round: &Round, goal: Goal, now: Uptime) -> Option<Uptime> {
        // An address that never worked may be behind a firewall, where a dial costs no server
        // anything.
        let has_worked = |it: &Connection| self.paths.get(&it.path).is_some_and(Path::has_worked);
        let all_are_silent = self.connections.iter().any(has_worked)
            && (self.connections.iter()).all(|it| self.is_unresponsive(it, now));
        let turn = round.silent_dial_at(self.cluster.nodes);
        // If two connections fell silent at once, the servers are the likely cause. Most agents
        // then wait for the last chance, since a whole fleet's handshakes would delay its pings.
        let open = self.connections.iter().filter(|it| it.is_open());
        let is_direct = |it: &Connection| self.paths.get(&it.path).is_some_and(|it| !it.is_shared);
        let has_standby =
            open.clone().count() > 1 && (open.clone().any(is_direct) || !self.paths.has_a_choice());
        let last_chance = (round.last_chance(goal.deadline))
            .filter(|_| has_standby && !round.has_an_early_turn(self.cluster.nodes));
        all_are_silent.then_some(last_chance.unwrap_or(turn))
    }

    fn dial_in_round(
        &mut self,
        path: Path,
        goal: Goal,
        is_silent_dial: bool,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) {
        self.paths.tried(&path.endpoint, now);
        let retry_inputs = self.retry_inputs(&path.endpoint, goal, now);
        self.dial(&path.endpoint, now, actions);
        let has_more = (self.paths.next_in_round(now, |it| self.paths.is_new(it))).is_some();
        let Some(round) = &mut self.round else {
            return;
        };
        round.dialled(now, &retry_inputs, &mut self.rng);
        // A dial that a firewall may drop does not use up the turn.
        if is_silent_dial && !self.paths.is_unproven(&path) {
            round.record_silent_dial(now, self.cluster.nodes, has_more, &mut self.rng);
        }
    }

    /// A new connection is no better than one that answers pings, unless it may lead elsewhere.
    fn dial_may_help(&self, path: &Path, now: Uptime) -> bool {
        let Some(round) = &self.round else {
            return false;
        };
        let mut there = (self.connections.iter()).filter(|it| it.path == path.endpoint);
        let may_be_dead = |it: &Connection| {
            it.liveness(now, &self.round_trip) == Liveness::Silent
                && (it.is_open() || path.is_shared || round.is_at_last_chance(now))
        };
        there.all(may_be_dead)
            || (path.is_shared && !self.paths.has_a_choice() && round.may_dial_again(now))
    }

    fn attempt(
        &mut self,
        index: usize,
        now: Now,
        goal: Goal,
        actions: &mut Vec<Action>,
    ) -> Option<Uptime> {
        if let Liveness::Pending(overdue_at) = self.probe(index, now.uptime, actions) {
            return Some(overdue_at);
        }
        let request = match goal.kind {
            RequestKind::Read => Request::Read,
            RequestKind::Renew if !self.health_check.has_just_passed(now.uptime) => {
                self.health_check.start(now.uptime, actions);
                return None;
            }
            RequestKind::Renew => {
                let lease = self.lease.as_ref()?;
                Request::Renew {
                    version: lease.version,
                    renewal: lease.next_renewal(&self.boot_id, now)?,
                }
            }
        };
        let now = now.uptime;
        self.cancel_expired_attempts(now, self.allowance().max_in_flight() - 1, actions);
        let connection = &mut self.connections[index];
        let is_retry = connection.tried_at.replace(now).is_some();
        let (id, path) = (connection.id, connection.path.clone());
        if self.paths.get(&path).is_some_and(|path| !path.is_shared) {
            self.paths.tried(&path, now);
        }
        let retry_inputs = self.retry_inputs(&path, goal, now);
        let known_version = self.lease.as_ref().map(|lease| lease.version);
        let attempt = (self.in_flight).add(now, id, path.clone(), &request, known_version);
        self.request_log.record(now);
        actions.push(Action::Select(id));
        actions.push(Action::Send {
            attempt,
            path,
            request,
            timeout: SERVER_TIMEOUT,
        });
        (self.round.as_mut()?).sent(now, is_retry, &retry_inputs, &mut self.rng);
        None
    }

    fn retry_inputs(&self, path: &Endpoint, goal: Goal, now: Uptime) -> RetryInputs {
        let hedge_delay = self.paths.get(path).map(Path::hedge_delay);
        let ping_timeout = self.round_trip.ping_timeout().min(MAX_HEDGE_DELAY);
        let untried = self.paths.next_in_round(now, |path| !path.is_shared);
        RetryInputs {
            deadline: goal.deadline,
            hedge_delay: hedge_delay.unwrap_or_default().max(ping_timeout),
            min_gap: self.allowance().retry_gap(),
            any_path_untried: untried.is_some_and(|(_, tried_at)| tried_at.is_none()),
        }
    }

    pub(super) fn reset_try_order(&mut self) {
        self.paths.reset_try_order();
        (self.connections.iter_mut()).for_each(|it| it.tried_at = None);
    }
}
