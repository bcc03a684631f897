//! Opens, probes, judges and closes connections. The first that is open carries all other calls.

use std::time::Duration;

use super::Heartbeat;
use crate::client::{ConnectionId, Job};
use crate::config::{Endpoint, HeartbeatConfig};
use crate::heartbeat::attempts::Attempt;
use crate::heartbeat::connection::{Connection, Liveness};
use crate::heartbeat::protocol::Action;
use crate::retry::{Failure, up_to};
use crate::status::{AttemptResult, RequestKind};
use crate::time::{Span, Uptime};

/// While the Lease is overdue: one for each of three servers, and one for the balancer.
const MOST_CONNECTIONS: usize = 4;
/// Enough for a handshake over a round trip of 5 s.
const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// When all servers return from an outage, they answer within this of each other.
const MAY_TRAIL: Duration = Duration::from_secs(2);
const WATCH_MAY_LAG: Duration = Duration::from_secs(3);

impl Heartbeat {
    pub(super) fn index_of(&self, id: ConnectionId) -> Option<usize> {
        self.connections.iter().position(|it| it.id == id)
    }

    pub(super) fn route_index(&self) -> Option<usize> {
        self.connections.iter().position(Connection::is_open)
    }

    pub(super) fn is_unresponsive(&self, connection: &Connection, now: Uptime) -> bool {
        let liveness = connection.liveness(now, &self.round_trip);
        matches!(liveness, Liveness::Silent | Liveness::Busy)
    }

    pub(super) fn ping(&mut self, index: usize, now: Uptime, actions: &mut Vec<Action>) {
        if self.connections[index].ping(now) {
            actions.push(Action::Ping(self.connections[index].id));
        }
    }

    /// Sends a ping if only that can tell.
    pub(super) fn probe(
        &mut self,
        index: usize,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) -> Liveness {
        if self.connections[index].liveness(now, &self.round_trip) == Liveness::Unknown {
            self.ping(index, now, actions);
        }
        self.connections[index].liveness(now, &self.round_trip)
    }

    pub(super) fn dial(&mut self, path: &Endpoint, now: Uptime, actions: &mut Vec<Action>) {
        // Those with a watch were in use before the trouble, and would cost more to replace.
        let spare = (self.connections.iter()).min_by_key(|it| (it.watch.is_open(), it.dialled_at));
        if let Some(spare) = spare.filter(|_| self.connections.len() >= MOST_CONNECTIONS) {
            self.close(spare.id, now, None, actions);
        }
        self.dials += 1;
        let connection = ConnectionId(self.dials);
        (self.connections).push(Connection::dialled(connection, path.clone(), now));
        self.spending.spend(now);
        actions.push(Action::Dial {
            connection,
            path: path.clone(),
            name: self.paths.get(path).and_then(|path| path.name.clone()),
        });
    }

    /// Its handshake is done, or its ping was answered.
    pub(super) fn heard_from(&mut self, id: ConnectionId, now: Uptime) {
        let Some(index) = self.index_of(id) else {
            return;
        };
        let (is_route, gap) = (
            self.route_index() == Some(index),
            self.allowance().retry_gap(),
        );
        let connection = &mut self.connections[index];
        let Some(took) = connection.waited(now) else {
            return;
        };
        let took = match connection.is_open() {
            true => took,
            false => self.round_trip.of_handshake(took),
        };
        // The fleet resumes until something stops it, so stop before the kubelets feel the queue.
        let is_relapse = self.adaptation.has_just_resumed(now) && took > self.round_trip.patience();
        let was_prompt = self.round_trip.measured(now, took);
        let is_last_chance = (self.round.as_ref()).is_some_and(|it| it.is_at_last_chance(now));
        if was_prompt || (is_last_chance && took < HeartbeatConfig::LANDING) {
            connection.heard_promptly(now);
        } else if is_last_chance {
            // That ping waited out the outage, and says nothing of the server's queue.
            connection.rest_until(now);
        } else {
            connection.rest_until(now + gap * 2 + up_to(gap, &mut self.rng));
        }
        let was_shown_up = connection.give_up_at.is_some();
        if connection.failed_at.is_none() && self.in_flight.oldest_on(id).is_none() {
            connection.give_up_at = None;
        }
        if let Some(path) = self.paths.get_mut(&connection.path) {
            path.connected();
        }
        if let Some(round) = self.round.as_mut().filter(|_| was_prompt) {
            round.server_has_caught_up();
        }
        if !was_prompt && !was_shown_up {
            self.put_off_upkeep(now);
            self.servers_slow_at = now;
            if let Some(round) = &mut self.round {
                round.spare_the_servers_until(now + gap * 4);
            }
        }
        if is_route && !was_shown_up && (!was_prompt || is_relapse) {
            self.adaptation.answer_was_slow(now, &mut self.rng);
        }
    }

    /// A server has got as far as the Lease. That shows up each connection that did not.
    pub(super) fn answered_on(&mut self, attempt: &Attempt, now: Uptime) {
        let give_up_at = now + MAY_TRAIL + self.round_trip.usual();
        for connection in &mut self.connections {
            let oldest = self.in_flight.oldest_on(connection.id);
            if connection.id == attempt.connection {
                (connection.failed_at, connection.give_up_at) = (None, None);
            } else if connection.liveness(now, &self.round_trip) == Liveness::Silent
                || oldest.is_some_and(|sent_at| sent_at < attempt.sent_at)
                || (connection.failed_at).is_some_and(|at| at + MAY_TRAIL >= attempt.sent_at)
            {
                connection.give_up_at.get_or_insert(give_up_at);
            }
        }
        // The sort is stable, so the route changes only when it has failed or was told to wait.
        self.connections.sort_by_key(|it| {
            let is_held = self.paths.held_until(&it.path) > now;
            (it.give_up_at.is_some(), is_held, it.failed_at.is_some())
        });
    }

    /// Closes each connection whose time is up, and returns when the next one's is.
    pub(super) fn drop_bad_connections(
        &mut self,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) -> Option<Uptime> {
        let (known, mut wake) = (self.known_version(), None);
        let may_lag = WATCH_MAY_LAG + self.round_trip.usual() * 2;
        for index in (0..self.connections.len()).rev() {
            let any_has_caught_up =
                (self.connections.iter()).any(|it| it.watch.has_caught_up(known));
            let connection = &mut self.connections[index];
            let (id, is_open, path) =
                (connection.id, connection.is_open(), connection.path.clone());
            let stale_at = (connection.watch.behind_since(now, known)).map(|since| since + may_lag);
            let dial_ends = (!is_open).then(|| connection.dialled_at + DIAL_TIMEOUT);
            let give_up_at = dial_ends.into_iter().chain(connection.give_up_at).min();
            if give_up_at.is_some_and(|at| at <= now) {
                let why = match connection.waited(now) {
                    Some(waited) => no_answer_in(waited),
                    None => "another connection was answered, and this one was not".into(),
                };
                self.server_failed(&path, now);
                self.close(id, now, Some(Failure::try_again(why)), actions);
            } else if stale_at.is_some_and(|at| at <= now) {
                let failure = Failure::try_again("the watch fell behind");
                if any_has_caught_up {
                    self.server_failed(&path, now);
                    self.close(id, now, Some(failure), actions);
                } else {
                    // No other server is known to do better, so only a read can tell of the Node.
                    actions.extend([Action::Select(id), Action::StopWatching]);
                    self.watch_ended(id, now, Some(failure));
                    self.node = None;
                    self.jobs.request(Job::ReadNode, now, &mut self.rng);
                }
            } else {
                let rest_ends = connection.rest_ends().filter(|at| *at > now);
                wake = [wake, give_up_at, stale_at, rest_ends]
                    .into_iter()
                    .flatten()
                    .min();
            }
        }
        wake
    }

    /// Everything on it ends, so the drain's calls and watches leave the server too.
    pub(super) fn close(
        &mut self,
        id: ConnectionId,
        now: Uptime,
        failure: Option<Failure>,
        actions: &mut Vec<Action>,
    ) {
        let Some(index) = self.index_of(id) else {
            return;
        };
        let connection = self.connections.remove(index);
        let why = failure.map(|failure| failure.message);
        while let Some(attempt) = self.in_flight.take(|it| it.connection == id) {
            actions.push(Action::Cancel(attempt.id));
            self.attempt_ended(now, &attempt, AttemptResult::Unanswered, why.clone());
        }
        for job in Job::ALL {
            if self.jobs.lost(job, id, now, &mut self.rng) {
                actions.push(Action::Stop(job));
                self.node = self.node.filter(|_| job != Job::WatchNode || why.is_none());
            }
        }
        actions.push(Action::Close(id));
        let Some(why) = why else {
            return;
        };
        let lasted = now.since(connection.dialled_at);
        (self.paths).failed(&connection.path, now, lasted, &mut self.rng);
        if connection.watch.is_open() {
            self.watch_trouble = Some(why.clone());
        }
        if self.round.is_some() {
            self.told.failure(now, &connection.path, &why, actions);
        }
        // Status must name the cause even where no request got as far as being sent.
        let is_unexplained = !connection.is_open() || connection.waited(now).is_some();
        if let Some(path) = (self.paths.get_mut(&connection.path)).filter(|_| is_unexplained) {
            let kind = match self.lease.is_some() && self.round.is_some() {
                true => RequestKind::Renew,
                false => RequestKind::Read,
            };
            path.attempt_ended(now, kind, AttemptResult::Failed, lasted, Some(why));
            if self.round.is_some() {
                let failed = (connection.dialled_at, connection.path, kind);
                self.history.connection_failed(now, failed);
            }
        }
    }
}

pub(super) fn no_answer_in(waited: Duration) -> String {
    format!("no answer in {}", Span::rounded(waited))
}
