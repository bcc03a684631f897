//! Gets one read or renewal of the Lease through: on which connection, and when to dial another.

use std::time::Duration;

use super::{Heartbeat, Knowledge};
use crate::client::paths::Path;
use crate::config::Endpoint;
use crate::heartbeat::attempts::SERVER_TIMEOUT;
use crate::heartbeat::connection::{Connection, Liveness};
use crate::heartbeat::protocol::{Action, Request};
use crate::heartbeat::spacing::{Deadline, Outlook, Round};
use crate::status::RequestKind;
use crate::time::{Now, Uptime};

/// Enough for a dial, a renewal, and a read and another renewal after a conflict.
const RESERVE_FOR_LAST_CHANCE: u32 = 4;
/// A connection that answers only pings must not keep the others from their first attempt.
const MOST_HEDGE_DELAY: Duration = Duration::from_secs(2);

/// How long the pings of the last chance get before a dial, which must still land in time.
const LAST_CHANCE_PATIENCE: Duration = Duration::from_millis(600);
/// Longer than a failover. After such a round the kubelets are on their way back too.
const LONG_ROUND: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Goal {
    kind: RequestKind,
    deadline: Deadline,
}

enum Need {
    Now(Goal),
    NotBefore(Uptime),
}

impl Heartbeat {
    /// Returns when it next has something to do.
    pub(super) fn pursue(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Uptime> {
        let goal = match self.need(now.uptime) {
            Need::Now(goal) => goal,
            Need::NotBefore(due) => {
                let Some(round) = self.round.take() else {
                    return Some(due);
                };
                if now.uptime.since(round.started) >= LONG_ROUND {
                    self.put_off_upkeep(now.uptime);
                }
                self.round_ended(round.started, now.uptime);
                return Some(due);
            }
        };
        if self.round.is_none() {
            self.round = Some(Round::new(now.uptime, &mut self.rng));
            (self.paths).begin_round(self.connections.iter().map(|it| &it.path));
            self.start_from_the_best();
        }
        let round = self.round.as_mut()?;
        if (round.last_chance(goal.deadline)).is_some_and(|at| at <= now.uptime) {
            round.take_last_chance(now.uptime);
            // The pings below may be slow only because the outage has just ended.
            let liveness = |it: &Connection| it.liveness(now.uptime, &self.round_trip);
            if (self.connections.iter()).any(|it| liveness(it) != Liveness::Silent) {
                round.spare_the_servers_until(now.uptime + LAST_CHANCE_PATIENCE);
            }
            self.start_from_the_best();
            (0..self.connections.len()).for_each(|index| self.ping(index, now.uptime, actions));
        }
        let last_chance = self.round.as_ref()?.last_chance(goal.deadline);
        // After a step, the next may have to wait for nothing that would wake the machine.
        let next = (self.step(now, goal, actions)).or_else(|| self.step(now, goal, actions));
        let wakes = [next, last_chance, self.paths.next_release(now.uptime)];
        (wakes.into_iter().flatten().filter(|at| *at > now.uptime)).min()
    }

    fn need(&self, now: Uptime) -> Need {
        let timing = self.timing(now);
        let may_renew = self.not_renewing(now).is_none();
        let deadline = match &self.lease {
            Some(lease) => Deadline::At(lease.raised_at + timing.grace),
            None => Deadline::NoLaterThan(self.enabled_at + timing.grace),
        };
        let goal = |kind, deadline| Need::Now(Goal { kind, deadline });
        let current = (self.lease.as_ref()).filter(|_| self.knowledge == Knowledge::Current);
        // A failing kubelet does not excuse the first read: it may pass again at any moment.
        if self.knowledge == Knowledge::Outdated && (self.lease.is_none() || may_renew) {
            return goal(RequestKind::Read, deadline);
        }
        let due = match current {
            // A time that was set back is put right at once, to stay in place for a controller pass.
            Some(lease) if may_renew && lease.is_set_back() => now,
            Some(lease) if may_renew => {
                let due = lease.raised_at + timing.renew_at_age;
                due.min(self.proof_due().unwrap_or(due))
            }
            // A Lease that may not be renewed is read while it looks stale: the watch may be.
            Some(lease) => lease.kubelet_late_at().max(self.next_poll),
            None => self.next_poll,
        };
        let due_or_check = due.min(self.check_route_at.unwrap_or(due));
        if due <= now && may_renew {
            goal(RequestKind::Renew, deadline)
        } else if due_or_check <= now {
            goal(RequestKind::Read, Deadline::None)
        } else {
            Need::NotBefore(due_or_check)
        }
    }

    /// Returns when to go on, or `None` if it has sent, dialled, or can only wait for an event.
    fn step(&mut self, now: Now, goal: Goal, actions: &mut Vec<Action>) -> Option<Uptime> {
        let (uptime, round) = (now.uptime, self.round.as_ref()?);
        let allowance = self.allowance();
        let is_near_last_chance =
            (round.last_chance(goal.deadline)).is_some_and(|at| at < uptime + allowance.window);
        let reserve = RESERVE_FOR_LAST_CHANCE.min(allowance.requests / 2);
        // What a read brings is soon outdated, so it waits until the renewal can follow at once.
        let reserve = (reserve * u32::from(is_near_last_chance))
            .max(u32::from(goal.kind == RequestKind::Read));
        let free_at = self.spending.free_at(allowance, reserve);
        if free_at > uptime {
            return Some(free_at);
        }

        let usable = self.connections.iter().enumerate().filter(|(_, it)| {
            !self.is_unresponsive(it, uptime) && self.paths.held_until(&it.path) <= uptime
        });
        let longest_idle = usable.min_by_key(|(_, it)| (it.tried_at, it.give_up_at));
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

        let silence_turn = self.turn_to_dial_into_silence(round, goal, uptime);
        if let Some(turn) = silence_turn.filter(|turn| *turn > uptime) {
            return Some(turn);
        }
        let path = (self.paths).next_in_round(uptime, |path| self.dial_may_help(path, uptime));
        // Behind a balancer, a new connection is a better bet than one whose attempt still hangs.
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
    fn turn_to_dial_into_silence(&self, round: &Round, goal: Goal, now: Uptime) -> Option<Uptime> {
        // An address that never worked may drop its packets, and then a dial costs no server a thing.
        let has_worked = |it: &Connection| self.paths.get(&it.path).is_some_and(Path::has_worked);
        let is_silence = self.connections.iter().any(has_worked)
            && (self.connections.iter()).all(|it| self.is_unresponsive(it, now));
        let turn = round.dial_into_silence_at(self.cluster.nodes);
        // Two that fell silent at once point to the servers. A whole fleet's handshakes would then
        // delay the answers to its pings, and so bring on the dials of the last chance too.
        let open = self.connections.iter().filter(|it| it.is_open());
        let is_direct = |it: &Connection| self.paths.get(&it.path).is_some_and(|it| !it.is_shared);
        let has_standby =
            open.clone().count() > 1 && (open.clone().any(is_direct) || !self.paths.has_a_choice());
        let last_chance = (round.last_chance(goal.deadline))
            .filter(|_| has_standby && !round.has_an_early_turn(self.cluster.nodes));
        is_silence.then_some(last_chance.unwrap_or(turn))
    }

    fn dial_in_round(
        &mut self,
        path: Path,
        goal: Goal,
        is_into_silence: bool,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) {
        self.paths.tried(&path.endpoint, now);
        let outlook = self.outlook(&path.endpoint, goal, now);
        self.dial(&path.endpoint, now, actions);
        let has_more = (self.paths.next_in_round(now, |it| self.paths.is_new(it))).is_some();
        let Some(round) = &mut self.round else {
            return;
        };
        round.dialled(now, &outlook, &mut self.rng);
        // A dial that a firewall may drop does not use up the turn.
        if is_into_silence && !self.paths.is_unproven(&path) {
            round.dialled_into_silence(now, self.cluster.nodes, has_more, &mut self.rng);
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
        if let Liveness::Awaited(overdue_at) = self.probe(index, now.uptime, actions) {
            return Some(overdue_at);
        }
        let request = match goal.kind {
            RequestKind::Read => Request::Read,
            RequestKind::Renew if !self.gate.is_open(now.uptime) => {
                self.gate.ask(now.uptime, actions);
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
        self.drop_spent_attempts(now, self.allowance().most_in_flight() - 1, actions);
        let connection = &mut self.connections[index];
        let is_retry = connection.tried_at.replace(now).is_some();
        let (id, path) = (connection.id, connection.path.clone());
        if self.paths.get(&path).is_some_and(|path| !path.is_shared) {
            self.paths.tried(&path, now);
        }
        let outlook = self.outlook(&path, goal, now);
        let known_version = self.lease.as_ref().map(|lease| lease.version);
        let attempt = (self.in_flight).add(now, id, path.clone(), &request, known_version);
        self.spending.spend(now);
        actions.push(Action::Select(id));
        actions.push(Action::Send {
            attempt,
            path,
            request,
            timeout: SERVER_TIMEOUT,
        });
        (self.round.as_mut()?).sent(now, is_retry, &outlook, &mut self.rng);
        None
    }

    fn outlook(&self, path: &Endpoint, goal: Goal, now: Uptime) -> Outlook {
        let hedge_delay = self.paths.get(path).map(Path::hedge_delay);
        let patience = self.round_trip.patience().min(MOST_HEDGE_DELAY);
        let untried = self.paths.next_in_round(now, |path| !path.is_shared);
        Outlook {
            deadline: goal.deadline,
            hedge_delay: hedge_delay.unwrap_or_default().max(patience),
            shortest_gap: self.allowance().retry_gap(),
            any_path_untried: untried.is_some_and(|(_, tried_at)| tried_at.is_none()),
        }
    }

    pub(super) fn start_from_the_best(&mut self) {
        self.paths.start_from_the_best();
        (self.connections.iter_mut()).for_each(|it| it.tried_at = None);
    }
}
