//! Works out why the kubelet is late: all servers, some, its own connection, or itself.

use std::time::Duration;

use super::Heartbeat;
use crate::client::Job;
use crate::client::limiter::ASSUMED_NODES;
use crate::config::{Endpoint, Mode};
use crate::heartbeat::lease::TrackedLease;
use crate::heartbeat::outage::OutageContext;
use crate::heartbeat::protocol::{Action, Notice};
use crate::status::{ReconnectResult, Unprotected, Writer};
use crate::time::{Now, Uptime};

/// A round that takes longer than this and its round trips was more than a failover to the standby.
const FAILOVER: Duration = Duration::from_secs(2);
/// A kubelet's request may hang for 10 s, and it then backs off for up to 7 s.
const KUBELET_RETURNS_WITHIN: Duration = Duration::from_secs(18);
/// At most this many agents of a fleet dial other servers to find out which one failed.
const FLEET_CHECKERS: f64 = 200.0;
/// For a handshake, and for a watch to show that it is behind.
pub const SERVER_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

impl Heartbeat {
    /// From then on, a healthy kubelet that is still silent is not expected to recover by itself.
    pub(super) fn kubelet_stuck_at(&self) -> Option<Uptime> {
        let lease = self.lease.as_ref()?;
        // One that has just been restarted may write only after a period.
        let restarted = (self.health_check.failed_at()).map(|at| at + lease.kubelet_period * 3 / 2);
        let late =
            (lease.kubelet_late_at()).max(self.servers_back_at.max(self.servers_slow_until()));
        Some(late.max(restarted.unwrap_or(late)))
    }

    /// Zero unless the round that began at `started` has taken longer than a failover.
    fn cut_off_for(&self, started: Uptime, now: Uptime) -> Duration {
        let took = now.since(started);
        let is_long = took > FAILOVER + self.round_trip.usual() * 6;
        if is_long { took } else { Duration::ZERO }
    }

    pub(super) fn round_ended(&mut self, started: Uptime, now: Uptime) {
        let took = self.cut_off_for(started, now);
        if took.is_zero() {
            return;
        }
        // A kubelet's back-off doubles, so it is back within as long again.
        let back_at = now + (took + FAILOVER).min(KUBELET_RETURNS_WITHIN);
        self.servers_back_at = self.servers_back_at.max(back_at);
        // A round that the kubelet's write has ended is in that outage's record.
        let began = self
            .lease
            .as_ref()
            .and_then(TrackedLease::kubelet_silent_since);
        let outage_tracker = &mut self.history.outage_tracker;
        let took = took.min(now.since(began.unwrap_or(started)));
        if took > FAILOVER {
            outage_tracker.cut_off_for = outage_tracker.cut_off_for.max(took);
        }
    }

    pub(super) fn diagnose(&mut self, now: Uptime) {
        let is_late = (self.lease.as_ref()).is_some_and(|it| now >= it.kubelet_late_at());
        if !is_late || self.config.mode == Mode::Disabled {
            return;
        }
        let is_stuck = (self.kubelet_stuck_at()).is_some_and(|at| self.answered_at >= at);
        let outage_tracker = &mut self.history.outage_tracker;
        if self.health_check.error().is_some() {
            outage_tracker.kubelet_failed_check |= !self.health_check.fails_while_kubelet_renews();
        } else if is_stuck
            && self.round.is_none()
            && self.health_check.has_just_passed(now)
            && !std::mem::replace(&mut outage_tracker.kubelet_is_stuck, true)
            && outage_tracker.servers.is_empty()
            && f64::from(self.cluster.nodes.unwrap_or(ASSUMED_NODES)) * self.position
                < FLEET_CHECKERS
        {
            // The kubelet's server may be one that the agent has no connection to.
            let is_unused = |it: &&Endpoint| self.connections.iter().all(|to| to.path != **it);
            self.unchecked_servers = self.paths.servers().filter(is_unused).cloned().collect();
        }
    }

    /// A connection on `path` has failed while another worked, or `path` has left the
    /// EndpointSlice.
    pub(super) fn server_failed(&mut self, path: &Endpoint, now: Uptime) {
        if (self.paths.get(path)).is_some_and(|it| self.paths.is_unproven(it)) {
            return;
        }
        let server = self.paths.servers().find(|it| *it == path);
        if server.is_some() {
            self.unchecked_servers.clear();
        }
        self.history.server_failed(now, server);
    }

    /// Records the write that follows `before`. One by the kubelet ends any outage.
    pub(super) fn record_write(
        &mut self,
        now: Now,
        landed_at: Uptime,
        before: Option<&TrackedLease>,
        writer: Writer,
        actions: &mut Vec<Action>,
    ) {
        if writer == Writer::Kubelet {
            self.settle_reconnect(ReconnectResult::Freed, actions);
        }
        let is_checking = self.history.outage_tracker.kubelet_is_stuck
            && (!self.unchecked_servers.is_empty() || self.spare.is_some());
        let before = before.filter(|_| self.config.mode != Mode::Disabled);
        let before = before.map(|it| (it, self.outage_context(it, now.uptime)));
        let Some(outage) = self.history.written(now, landed_at, before, writer) else {
            return;
        };
        if outage.renewals > 0 {
            // The Event should name the server, if a check is about to find it.
            let wait =
                SERVER_CHECK_TIMEOUT * 2 * u32::from(is_checking && outage.servers.is_empty());
            (self.jobs).request(Job::PostEvent, now.uptime + wait, &mut self.rng);
        }
        actions.push(Action::Report(Notice::OutageEnded(outage)));
    }

    pub(super) fn outage_context(&self, lease: &TrackedLease, now: Uptime) -> OutageContext {
        let began = lease.kubelet_silent_since().unwrap_or_default();
        let round = self.round.as_ref();
        OutageContext {
            grace: self.timing(now).grace,
            max_cover: self.config.max_cover.0,
            is_observing: self.config.mode == Mode::Observe,
            is_refused: self.unprotected() == Some(Unprotected::Refused),
            cut_off_for: round.map_or(Duration::ZERO, |it| self.cut_off_for(it.started, now)),
            unanswered_for: now.since(self.answered_at.max(began)),
            reconnects: self.reconnects.since(began).cloned().collect(),
        }
    }
}
