//! Background work, which no renewal waits for: watches, jobs and the standby connection.
//!
//! It uses half of the allowance at most, and only servers that answer a ping quickly.

use std::time::Duration;

use super::standby::STEADY_CONNECTIONS;
use super::{Heartbeat, LeaseState};
use crate::client::Job;
use crate::client::limiter::Turn;
use crate::heartbeat::connection::Liveness;
use crate::heartbeat::protocol::Action;
use crate::retry::up_to;
use crate::time::Uptime;

const FLEET_RESUMES_PER_SECOND: u32 = 5;
const MAX_RESUME_SPREAD: Duration = Duration::from_secs(40);
/// A kubelet's back-off is 7 s at most.
const KUBELETS_RETURN_WITHIN: Duration = Duration::from_secs(10);

impl Heartbeat {
    /// Returns when it next has something to do.
    pub(super) fn run_background(
        &mut self,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) -> Option<Uptime> {
        // This may change the route, so it comes before any job is started there.
        self.close_surplus(now, actions);
        let wakes = [
            self.open_watches(now, actions),
            self.run_jobs(now, actions),
            self.dial_standby(now, actions),
        ];
        wakes.into_iter().flatten().filter(|at| *at > now).min()
    }

    /// Lets the servers catch up: pauses for up to 10 s, plus a random part of the fleet's spread.
    pub(super) fn postpone_background(&mut self, now: Uptime) {
        let spread =
            Turn::spread(self.cluster.nodes, FLEET_RESUMES_PER_SECOND).min(MAX_RESUME_SPREAD);
        let pause = spread.min(KUBELETS_RETURN_WITHIN) + up_to(spread, &mut self.rng);
        self.background_from = self.background_from.max(now + pause);
    }

    /// Until then, the kubelet may be late only because the servers are slow. The time grows with
    /// the fleet, since a few reconnects cost the servers little.
    pub(super) fn servers_slow_until(&self) -> Uptime {
        let spread = Turn::spread(self.cluster.nodes, FLEET_RESUMES_PER_SECOND);
        self.servers_slow_at + spread.min(MAX_RESUME_SPREAD)
    }

    /// Returns `Ok` if a request may go on that connection now, or else when to ask again.
    pub(super) fn ready_to_send(
        &mut self,
        index: usize,
        due: Uptime,
        reserve: u32,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) -> Result<(), Option<Uptime>> {
        let free_at = self.request_log.free_at(self.allowance(), reserve);
        let at = (due.max(free_at)).max(
            self.paths
                .background_held_until(&self.connections[index].path),
        );
        if at > now {
            return Err(Some(at));
        }
        match self.probe(index, now, actions) {
            Liveness::Responsive => Ok(()),
            Liveness::Pending(overdue_at) => Err(Some(overdue_at)),
            Liveness::Unknown | Liveness::Silent | Liveness::Busy => Err(None),
        }
    }

    pub(super) fn reserve(&self) -> u32 {
        self.allowance().requests / 2 + u32::from(self.is_taint_near)
    }

    fn open_watches(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        // While the Lease is overdue, the whole allowance goes to renewing it. After a conflict,
        // though, a new watch does the work of the read.
        let had_conflict = self.lease_state == LeaseState::Outdated && self.lease.is_some();
        let mut wake = None;
        for index in 0..self.connections.len() {
            let watching = self.connections.iter().filter(|it| it.watch.is_open());
            let (watching, connection) = (watching.count(), &self.connections[index]);
            let is_wanted = match self.round {
                Some(_) => had_conflict && watching == 0,
                None => watching < STEADY_CONNECTIONS || self.spare == Some(connection.id),
            };
            let is_healthy = connection.is_open() && connection.close_at.is_none();
            let Some(due) = (connection.watch.reopen_at()).filter(|_| is_wanted && is_healthy)
            else {
                continue;
            };
            let (due, reserve) = match watching {
                0 => (due, 1),
                _ => (due.max(self.background_from), self.reserve()),
            };
            if let Err(at) = self.ready_to_send(index, due, reserve, now, actions) {
                wake = wake.into_iter().chain(at).min();
                continue;
            }
            let connection = &mut self.connections[index];
            connection.watch.opened();
            self.request_log.record(now);
            actions.push(Action::Select(connection.id));
            actions.push(Action::Watch {
                path: connection.path.clone(),
                after_trouble: self.watch_error.is_some(),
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
                // Jobs wait for the round, but for one grace period at most, so that a fault that
                // affects only the Lease does not stop drains. The first discovery of the servers
                // does not wait.
                let after_round = (self.round.as_ref())
                    .filter(|_| job != Job::WatchServers || !self.paths.discovered.is_empty())
                    .map(|round| round.started + self.timing(now).grace);
                let is_for_taint =
                    job.is_taint() || (job == Job::ReadNode && self.is_taint_unconfirmed());
                let is_postponed = job != Job::CountNodes && !is_for_taint;
                let after_pause = is_postponed.then_some(self.background_from);
                let reserve = if is_for_taint { 0 } else { self.reserve() };
                let due = due.max(after_round.max(after_pause).unwrap_or_default());
                match self.ready_to_send(route, due, reserve, now, actions) {
                    Ok(()) => {
                        (self.jobs).started(job, now, self.connections[route].id, &mut self.rng);
                        self.request_log.record(now);
                        self.has_unconfirmed_patch |= job.is_taint();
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
