//! The work that no renewal waits for: watches, jobs, and the second connection.
//!
//! It takes half of the allowance at most, and only from servers that answer a ping promptly.

use std::time::Duration;

use super::{Heartbeat, Knowledge};
use crate::client::Job;
use crate::client::limiter::{ASSUMED_NODES, Turn};
use crate::client::paths::Path;
use crate::heartbeat::connection::{Connection, Liveness};
use crate::heartbeat::protocol::Action;
use crate::retry::up_to;
use crate::time::Uptime;

/// The route, and one that is warm for the first failover.
const IN_CALM: usize = 2;
/// A server that restarts costs most of the fleet a connection. Spare ones return at this rate,
const FLEET_SPARE_DIALS_PER_SECOND: u32 = 7;
/// or as much faster as it takes to be done when a fleet of this size is, after a minute.
const SPARE_DIALS_SCALE_ABOVE_NODES: u32 = 420;
const FLEET_FIRST_DIALS_PER_SECOND: u32 = 25;
const FLEET_RETURNS_PER_SECOND: u32 = 5;
const LONGEST_RETURN: Duration = Duration::from_secs(40);
/// A kubelet's back-off is 7 s at most.
const KUBELETS_RETURN_WITHIN: Duration = Duration::from_secs(10);

impl Heartbeat {
    /// Returns when it next has something to do.
    pub(super) fn keep_up(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        let wakes = [
            self.open_watches(now, actions),
            self.run_jobs(now, actions),
            self.keep_two_connections(now, actions),
        ];
        wakes.into_iter().flatten().filter(|at| *at > now).min()
    }

    /// Lets the servers catch up: for up to 10 s in a fleet, and then each agent in its turn.
    pub(super) fn put_off_upkeep(&mut self, now: Uptime) {
        let line = Turn::line(self.cluster.nodes, FLEET_RETURNS_PER_SECOND).min(LONGEST_RETURN);
        let rest = line.min(KUBELETS_RETURN_WITHIN) + up_to(line, &mut self.rng);
        self.upkeep_from = self.upkeep_from.max(now + rest);
    }

    /// Returns `Ok` if a request may go on that connection now, or else when to ask again.
    fn clear(
        &mut self,
        index: usize,
        due: Uptime,
        reserve: u32,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) -> Result<(), Option<Uptime>> {
        let free_at = self.spending.free_at(self.allowance(), reserve);
        let at =
            (due.max(free_at)).max(self.paths.upkeep_held_until(&self.connections[index].path));
        if at > now {
            return Err(Some(at));
        }
        match self.probe(index, now, actions) {
            Liveness::Prompt => Ok(()),
            Liveness::Awaited(overdue_at) => Err(Some(overdue_at)),
            Liveness::Unknown | Liveness::Silent | Liveness::Busy => Err(None),
        }
    }

    fn reserve(&self) -> u32 {
        self.allowance().requests / 2
    }

    fn open_watches(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        // While the Lease is overdue, the whole allowance goes to renewing it. After a conflict,
        // though, a new watch does the work of the read.
        let had_conflict = self.knowledge == Knowledge::Outdated && self.lease.is_some();
        let mut wake = None;
        for index in 0..self.connections.len() {
            let watching = self.connections.iter().filter(|it| it.watch.is_open());
            let (watching, connection) = (watching.count(), &self.connections[index]);
            let is_wanted = match self.round {
                Some(_) => had_conflict && watching == 0,
                None => watching < IN_CALM || self.spare == Some(connection.id),
            };
            let is_sound = connection.is_open() && connection.give_up_at.is_none();
            let Some(due) = (connection.watch.reopen_at()).filter(|_| is_wanted && is_sound) else {
                continue;
            };
            let (due, reserve) = match watching {
                0 => (due, 1),
                _ => (due.max(self.upkeep_from), self.reserve()),
            };
            if let Err(at) = self.clear(index, due, reserve, now, actions) {
                wake = wake.into_iter().chain(at).min();
                continue;
            }
            let connection = &mut self.connections[index];
            connection.watch.opened();
            self.spending.spend(now);
            actions.push(Action::Select(connection.id));
            actions.push(Action::Watch {
                path: connection.path.clone(),
                after_trouble: self.watch_trouble.is_some(),
            });
        }
        wake
    }

    fn run_jobs(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        let mut wake = None;
        for job in Job::ALL {
            let is_unwanted = job == Job::WatchServers && !self.api.discover;
            let has_expired = self.jobs.expires_at(job).is_some_and(|at| at <= now);
            if has_expired || (is_unwanted && self.jobs.runs_on(job).is_some()) {
                actions.push(Action::Stop(job));
                self.jobs.ended(job, now, Err(None), &mut self.rng);
            }
            let due = self.jobs.due_at(job, self.cluster.nodes);
            if let Some((route, due)) = self.route_index().zip(due).filter(|_| !is_unwanted) {
                // An agent that starts in an outage needs the servers' addresses. And a fault that
                // keeps only the Lease from being written must not stop drains for good.
                let after_round = (self.round.as_ref())
                    .filter(|_| self.jobs.has_run(job) || !job.is_watch())
                    .map(|round| round.started + self.timing(now).grace);
                let after_rest = (job != Job::CountNodes).then_some(self.upkeep_from);
                let due = due.max(after_round.max(after_rest).unwrap_or_default());
                match self.clear(route, due, self.reserve(), now, actions) {
                    Ok(()) => {
                        (self.jobs).started(job, now, self.connections[route].id, &mut self.rng);
                        self.spending.spend(now);
                        actions.push(Action::Start(job));
                    }
                    Err(at) => wake = wake.into_iter().chain(at).min(),
                }
            }
            let renewed_at = self.jobs.due_at(job, self.cluster.nodes);
            let times = [self.jobs.expires_at(job), renewed_at.filter(|at| *at > now)];
            wake = times.into_iter().chain([wake]).flatten().min();
        }
        wake
    }

    /// Lower is better. Two connections through a balancer may both lead to one server.
    fn standing(&self, connection: &Connection) -> (bool, bool, bool) {
        let path = self.paths.get(&connection.path);
        (
            !connection.watch.has_caught_up(self.known_version()),
            path.is_none(),
            path.is_none_or(|path| path.is_shared),
        )
    }

    fn keep_two_connections(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        if self.round.is_some() {
            return None;
        }
        // A spare dial is on trial until its watch has shown that its server keeps up.
        let on_trial = self.spare.and_then(|id| self.index_of(id));
        let on_trial = on_trial.filter(|index| self.standing(&self.connections[*index]).0);
        self.spare = on_trial.map(|index| self.connections[index].id);
        let proven = |this: &Self| {
            let all = this.connections.iter();
            all.filter(|it| Some(it.id) != this.spare).count()
        };
        while proven(self) > IN_CALM && self.in_flight.next_expiry().is_none() {
            let others = self
                .connections
                .iter()
                .filter(|it| Some(it.id) != self.spare);
            let worst = others.max_by_key(|it| {
                let (_, is_gone, is_shared) = self.standing(it);
                let is_sound = it.is_open() && it.give_up_at.is_none();
                (!is_sound, !it.watch.is_open(), is_gone, is_shared)
            });
            self.close(worst?.id, now, None, actions);
        }

        let is_short = proven(self) < IN_CALM;
        let hangs = match self.spare.and_then(|id| self.index_of(id)) {
            None => false,
            // An address behind a firewall must not hold up a second connection that can work.
            Some(index) => match self.connections[index].liveness(now, &self.round_trip) {
                Liveness::Silent if is_short && !self.connections[index].is_open() => true,
                Liveness::Awaited(overdue_at) => return Some(overdue_at),
                _ => return None,
            },
        };
        let any_is = |flaw: fn((bool, bool, bool)) -> bool| {
            (self.connections.iter()).any(|it| flaw(self.standing(it)))
        };
        let (any_is_gone, any_is_shared) = (any_is(|it| it.1), any_is(|it| it.2));
        let is_wanted = |path: &Path| match path.is_shared {
            true => is_short || any_is_gone,
            false => {
                let is_unused = self.connections.iter().all(|it| it.path != path.endpoint);
                is_unused && !hangs && (is_short || any_is_shared)
            }
        };
        let Some((path, free_at)) = self.paths.next_spare(now, is_wanted) else {
            self.spare_turn = None;
            return None;
        };
        let path = path.endpoint.clone();
        // The promise needs a second connection, so only a large fleet waits in line for it.
        let is_first = self.dials == 1 && self.cluster.nodes.is_some_and(|it| it <= ASSUMED_NODES);
        let turn = match is_first {
            true => Turn::first(free_at),
            false => *(self.spare_turn).get_or_insert_with(|| Turn::draw(free_at, &mut self.rng)),
        };
        let nodes = self.cluster.nodes.unwrap_or(u32::MAX);
        let nodes = Some(nodes.min(SPARE_DIALS_SCALE_ABOVE_NODES));
        let cleared = match self.route_index() {
            Some(route) => {
                let due = free_at.max(turn.at(nodes, FLEET_SPARE_DIALS_PER_SECOND));
                self.clear(
                    route,
                    due.max(self.upkeep_from),
                    self.reserve(),
                    now,
                    actions,
                )
            }
            None => {
                let due = free_at.max(turn.at(self.cluster.nodes, FLEET_FIRST_DIALS_PER_SECOND));
                let due = due.max(self.spending.free_at(self.allowance(), self.reserve()));
                (due <= now).then_some(()).ok_or(Some(due))
            }
        };
        if let Err(at) = cleared {
            return at;
        }
        self.dial(&path, now, actions);
        self.spare_turn = None;
        if !hangs {
            self.spare = self.connections.last().map(|it| it.id);
        }
        Some(now + self.round_trip.patience() * 2)
    }
}
