//! Opens, pings and closes connections. The first open one is the route.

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
const MAX_CONNECTIONS: usize = 4;
/// Enough for a handshake over a round trip of 5 s.
const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// When all servers return from an outage, they answer within this of each other.
const MAX_REPLY_LAG: Duration = Duration::from_secs(2);
const MAX_WATCH_LAG: Duration = Duration::from_secs(3);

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

    /// Sends a ping unless there is a recent one.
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
        if let Some(spare) = spare.filter(|_| self.connections.len() >= MAX_CONNECTIONS) {
            self.close(spare.id, now, None, actions);
        }
        self.dials += 1;
        let connection = ConnectionId(self.dials);
        (self.connections).push(Connection::dialled(connection, path.clone(), now));
        self.request_log.record(now);
        actions.push(Action::Dial {
            connection,
            path: path.clone(),
            name: self.paths.get(path).and_then(|path| path.name.clone()),
        });
    }

    /// Its handshake is done, or its ping was answered.
    pub(super) fn handle_ping_reply(&mut self, id: ConnectionId, now: Uptime) {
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
        // Extra writes have just resumed across the fleet. Pause them at the first sign of a queue,
        // before it delays the kubelets.
        let is_relapse =
            self.adaptation.has_just_resumed(now) && took > self.round_trip.ping_timeout();
        let was_prompt = self.round_trip.measured(now, took);
        let is_last_chance = (self.round.as_ref()).is_some_and(|it| it.is_at_last_chance(now));
        if was_prompt || (is_last_chance && took < HeartbeatConfig::LANDING) {
            connection.mark_responsive(now);
        } else if is_last_chance {
            // The outage delayed that ping, so it does not show an overloaded server.
            connection.back_off_until(now);
        } else {
            connection.back_off_until(now + gap * 2 + up_to(gap, &mut self.rng));
        }
        let was_closing = connection.close_at.is_some();
        if connection.failed_at.is_none() && self.in_flight.oldest_on(id).is_none() {
            connection.close_at = None;
        }
        if let Some(path) = self.paths.get_mut(&connection.path) {
            path.connected();
        }
        if let Some(round) = self.round.as_mut().filter(|_| was_prompt) {
            round.server_has_caught_up();
        }
        if !was_prompt && !was_closing {
            self.postpone_background(now);
            self.servers_slow_at = now;
            if let Some(round) = &mut self.round {
                round.hold_dials_until(now + gap * 4);
            }
        }
        if is_route && !was_closing && (!was_prompt || is_relapse) {
            self.adaptation.answer_was_slow(now, &mut self.rng);
        }
    }

    /// An attempt was answered. Schedules the close of each other connection that is silent, has an
    /// older attempt open, or has just failed.
    pub(super) fn answered_on(&mut self, attempt: &Attempt, now: Uptime) {
        let close_at = now + MAX_REPLY_LAG + self.round_trip.usual();
        for connection in &mut self.connections {
            let oldest = self.in_flight.oldest_on(connection.id);
            if connection.id == attempt.connection {
                (connection.failed_at, connection.close_at) = (None, None);
            } else if connection.liveness(now, &self.round_trip) == Liveness::Silent
                || oldest.is_some_and(|sent_at| sent_at < attempt.sent_at)
                || (connection.failed_at).is_some_and(|at| at + MAX_REPLY_LAG >= attempt.sent_at)
            {
                connection.close_at.get_or_insert(close_at);
            }
        }
        // The sort is stable, so the route changes only when it has failed or was told to wait.
        self.connections.sort_by_key(|it| {
            let is_held = self.paths.held_until(&it.path) > now;
            (it.close_at.is_some(), is_held, it.failed_at.is_some())
        });
    }

    /// Closes each connection whose time is up, and returns when the next one's is.
    pub(super) fn close_failed_connections(
        &mut self,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) -> Option<Uptime> {
        let (known, mut wake) = (self.known_version(), None);
        let max_lag = MAX_WATCH_LAG + self.round_trip.usual() * 2;
        for index in (0..self.connections.len()).rev() {
            let any_has_caught_up =
                (self.connections.iter()).any(|it| it.watch.has_caught_up(known));
            let connection = &mut self.connections[index];
            let (id, is_open, path) =
                (connection.id, connection.is_open(), connection.path.clone());
            let stale_at = (connection.watch.behind_since(now, known)).map(|since| since + max_lag);
            let dial_ends = (!is_open).then(|| connection.dialled_at + DIAL_TIMEOUT);
            let close_at = dial_ends.into_iter().chain(connection.close_at).min();
            if close_at.is_some_and(|at| at <= now) {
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
                    // No watch is current, so keep the connection and read the Node from etcd.
                    actions.extend([Action::Select(id), Action::StopWatching]);
                    self.watch_ended(id, now, Some(failure));
                    self.node = None;
                    self.jobs.request(Job::ReadNode, now, &mut self.rng);
                }
            } else {
                let back_off_ends = connection.back_off_ends().filter(|at| *at > now);
                wake = [wake, close_at, stale_at, back_off_ends]
                    .into_iter()
                    .flatten()
                    .min();
            }
        }
        wake
    }

    /// Ends all requests on it too, so the drain's calls and watches also leave the server.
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
            if self.jobs.connection_closed(job, id, now, &mut self.rng) {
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
            self.watch_error = Some(why.clone());
        }
        if self.round.is_some() {
            self.reported
                .report_failure(now, &connection.path, &why, actions);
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
