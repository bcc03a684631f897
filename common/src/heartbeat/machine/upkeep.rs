//! The work that no renewal waits for: watches, jobs, and the second connection.
//!
//! It takes half of the allowance at most, and only from servers that answer a ping promptly.

use std::time::Duration;

use super::standby::IN_CALM;
use super::{Heartbeat, Knowledge};
use crate::client::Job;
use crate::client::limiter::Turn;
use crate::heartbeat::connection::Liveness;
use crate::heartbeat::protocol::Action;
use crate::retry::up_to;
use crate::time::Uptime;

const FLEET_RETURNS_PER_SECOND: u32 = 5;
const LONGEST_RETURN: Duration = Duration::from_secs(40);
/// A kubelet's back-off is 7 s at most.
const KUBELETS_RETURN_WITHIN: Duration = Duration::from_secs(10);

impl Heartbeat {
    /// Returns when it next has something to do.
    pub(super) fn keep_up(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        // This may change the route, so it comes before any job is started there.
        self.close_surplus(now, actions);
        let wakes = [
            self.open_watches(now, actions),
            self.run_jobs(now, actions),
            self.dial_standby(now, actions),
        ];
        wakes.into_iter().flatten().filter(|at| *at > now).min()
    }

    /// Lets the servers catch up: for up to 10 s in a fleet, and then each agent in its turn.
    pub(super) fn put_off_upkeep(&mut self, now: Uptime) {
        let line = Turn::line(self.cluster.nodes, FLEET_RETURNS_PER_SECOND).min(LONGEST_RETURN);
        let rest = line.min(KUBELETS_RETURN_WITHIN) + up_to(line, &mut self.rng);
        self.upkeep_from = self.upkeep_from.max(now + rest);
    }

    /// Until then, the kubelet may be late only because the servers are slow. A small cluster's
    /// kubelets cost little to move, so there one slow answer holds up nothing.
    pub(super) fn servers_slow_until(&self) -> Uptime {
        let line = Turn::line(self.cluster.nodes, FLEET_RETURNS_PER_SECOND);
        self.servers_slow_at + line.min(LONGEST_RETURN)
    }

    /// Returns `Ok` if a request may go on that connection now, or else when to ask again.
    pub(super) fn clear(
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

    pub(super) fn reserve(&self) -> u32 {
        self.allowance().requests / 2 + u32::from(self.is_taint_near)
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
                    .filter(|_| job != Job::WatchServers || !self.paths.discovered.is_empty())
                    .map(|round| round.started + self.timing(now).grace);
                let is_for_taint =
                    job.is_taint() || (job == Job::ReadNode && self.is_taint_in_doubt());
                let rests = job != Job::CountNodes && !is_for_taint;
                let after_rest = rests.then_some(self.upkeep_from);
                let reserve = if is_for_taint { 0 } else { self.reserve() };
                let due = due.max(after_round.max(after_rest).unwrap_or_default());
                match self.clear(route, due, reserve, now, actions) {
                    Ok(()) => {
                        (self.jobs).started(job, now, self.connections[route].id, &mut self.rng);
                        self.spending.spend(now);
                        self.has_patched_unseen |= job.is_taint();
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
}
