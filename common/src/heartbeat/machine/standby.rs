//! Keeps two connections open between rounds, to two different servers if their addresses are
//! known.

use super::Heartbeat;
use super::diagnose::SERVER_CHECK_TIMEOUT;
use crate::client::limiter::{ASSUMED_NODES, Turn};
use crate::client::paths::Path;
use crate::heartbeat::connection::{Connection, Liveness};
use crate::heartbeat::protocol::Action;
use crate::time::Uptime;

/// The route, and a standby for the first failover.
pub const STEADY_CONNECTIONS: usize = 2;
/// A server that restarts costs most of the fleet a connection. Spare ones return at this rate,
const FLEET_SPARE_DIALS_PER_SECOND: u32 = 7;
/// or as much faster as it takes to be done when a fleet of this size is, after a minute.
const SPARE_DIALS_SCALE_ABOVE_NODES: u32 = 420;
const FLEET_FIRST_DIALS_PER_SECOND: u32 = 25;

/// Reasons to replace a connection.
struct Drawbacks {
    watch_is_behind: bool,
    path_is_gone: bool,
    /// Two connections through a balancer may both lead to one server.
    path_is_shared: bool,
}

impl Heartbeat {
    fn drawbacks(&self, connection: &Connection) -> Drawbacks {
        let path = self.paths.get(&connection.path);
        Drawbacks {
            watch_is_behind: !connection.watch.has_caught_up(self.known_version()),
            path_is_gone: path.is_none(),
            path_is_shared: path.is_none_or(|path| path.is_shared),
        }
    }

    fn established(&self) -> impl Iterator<Item = &Connection> {
        (self.connections.iter()).filter(|it| Some(it.id) != self.spare)
    }

    pub(super) fn close_surplus(&mut self, now: Uptime, actions: &mut Vec<Action>) {
        if self.round.is_some() {
            return;
        }
        // A new standby is not counted until its watch has caught up.
        let unverified = self.spare.and_then(|id| self.index_of(id));
        let unverified =
            unverified.filter(|index| self.drawbacks(&self.connections[*index]).watch_is_behind);
        self.spare = unverified.map(|index| self.connections[index].id);
        // Close none until some watch has caught up: before that, it is unknown which ones work.
        let any_keeps_up = self
            .connections
            .iter()
            .any(|it| !self.drawbacks(it).watch_is_behind);
        while any_keeps_up
            && self.established().count() > STEADY_CONNECTIONS
            && self.in_flight.next_expiry().is_none()
        {
            let worst = self.established().max_by_key(|it| {
                let drawbacks = self.drawbacks(it);
                let is_healthy = it.is_open() && it.close_at.is_none();
                (
                    !is_healthy,
                    drawbacks.watch_is_behind,
                    !it.watch.is_open(),
                    drawbacks.path_is_gone,
                    drawbacks.path_is_shared,
                )
            });
            let worst = worst.expect("there are several").clone();
            if worst.close_at.is_some() {
                self.server_failed(&worst.path, now);
            }
            self.close(worst.id, now, None, actions);
        }
    }

    /// Returns when to go on.
    pub(super) fn dial_standby(
        &mut self,
        now: Uptime,
        actions: &mut Vec<Action>,
    ) -> Option<Uptime> {
        if self.round.is_some() {
            return None;
        }
        if !self.history.outage_tracker.kubelet_is_stuck && !self.history.may_amend(now) {
            self.unchecked_servers.clear();
        }
        let is_short = self.established().count() < STEADY_CONNECTIONS;
        let hangs = match self.spare.and_then(|id| self.index_of(id)) {
            None => false,
            // An address behind a firewall must not hold up a second connection that can work.
            Some(index) => match self.connections[index].liveness(now, &self.round_trip) {
                Liveness::Silent if is_short && !self.connections[index].is_open() => true,
                Liveness::Pending(overdue_at) => return Some(overdue_at),
                _ => return None,
            },
        };
        let drawbacks = || self.connections.iter().map(|it| self.drawbacks(it));
        let any_is_gone = drawbacks().any(|it| it.path_is_gone);
        let any_is_shared = drawbacks().any(|it| it.path_is_shared);
        let is_wanted = |path: &Path| match path.is_shared {
            true => is_short || any_is_gone,
            false => {
                let is_unused = self.connections.iter().all(|it| it.path != path.endpoint);
                let is_unchecked = self.unchecked_servers.contains(&path.endpoint);
                is_unused && !hangs && (is_short || any_is_shared || is_unchecked)
            }
        };
        let Some((path, free_at)) = self.paths.next_spare(now, is_wanted) else {
            self.spare_turn = None;
            return None;
        };
        let (is_unproven, path) = (self.paths.is_unproven(path), path.endpoint.clone());
        // That turn was for a path that must wait longer than this one.
        self.spare_turn.take_if(|turn| turn.starts() > free_at);
        // A failover needs the second connection, so only a large fleet spreads out its first dial.
        let is_first = self.dials == 1 && self.cluster.nodes.is_some_and(|it| it <= ASSUMED_NODES);
        let turn = match is_first {
            true => Turn::first(free_at),
            false => *(self.spare_turn).get_or_insert_with(|| Turn::random(free_at, &mut self.rng)),
        };
        let nodes = self.cluster.nodes.unwrap_or(u32::MAX);
        let nodes = Some(nodes.min(SPARE_DIALS_SCALE_ABOVE_NODES));
        let cleared = match self.route_index() {
            Some(route) => {
                let due = free_at.max(turn.at(nodes, FLEET_SPARE_DIALS_PER_SECOND));
                self.ready_to_send(
                    route,
                    due.max(self.background_from),
                    self.reserve(),
                    now,
                    actions,
                )
            }
            None => {
                let due = free_at.max(turn.at(self.cluster.nodes, FLEET_FIRST_DIALS_PER_SECOND));
                let due = due.max(self.request_log.free_at(self.allowance(), self.reserve()));
                (due <= now).then_some(()).ok_or(Some(due))
            }
        };
        if let Err(at) = cleared {
            return at;
        }
        self.dial(&path, now, actions);
        let unchecked = self.unchecked_servers.iter().position(|it| *it == path);
        if let Some((index, check)) = unchecked.zip(self.connections.last_mut()) {
            self.unchecked_servers.swap_remove(index);
            check.close_at = Some(now + SERVER_CHECK_TIMEOUT + self.round_trip.usual() * 3);
        }
        // A dial that a firewall may drop does not use up the turn.
        self.spare_turn = Some(turn).filter(|_| is_unproven && is_short);
        if !hangs {
            self.spare = self.connections.last().map(|it| it.id);
        }
        Some(now + self.round_trip.ping_timeout() * 2)
    }
}
