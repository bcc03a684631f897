//! When to close the kubelet's connection, so that it dials again and may reach a better server.

use std::time::Duration;

use super::Heartbeat;
use crate::client::limiter::Turn;
use crate::config::{Endpoint, Mode};
use crate::heartbeat::pace::SLOW_WRITE;
use crate::heartbeat::protocol::{Action, Notice};
use crate::status::{Reconnect, ReconnectResult, Writer};
use crate::time::{Now, Uptime};

/// A kubelet that moves lists all that it watches again, on the servers that are left.
const FLEET_RECONNECTS_PER_SECOND: u32 = 75;
/// Fewer kubelets need a second try, and they are spread out already.
const FLEET_RETRIES_PER_SECOND: u32 = 500;

impl Heartbeat {
    /// When the next try is due, unless the kubelet writes first.
    pub(super) fn reconnect_due(&self) -> Option<Uptime> {
        if !self.config.reconnect_kubelet || self.reconnect_support != Some(Ok(())) {
            return None;
        }
        let began = self.lease.as_ref()?.kubelet_silent_since()?;
        let (next, stuck_at) = (
            self.reconnects
                .next_at(began, &self.history.outage_tracker.servers)?,
            self.kubelet_stuck_at()?,
        );
        let per_second = match self.reconnects.since(began).next() {
            None => FLEET_RECONNECTS_PER_SECOND,
            Some(_) if self.config.mode == Mode::Observe => return None,
            Some(_) => FLEET_RETRIES_PER_SECOND,
        };
        let turn = Turn::spread(self.cluster.nodes, per_second).mul_f64(self.position);
        // Wait while background work is postponed: a kubelet's reconnect costs servers far more.
        Some((next.max(stuck_at) + turn).max(self.background_from))
    }

    /// When to renew early, since only a renewal that has just succeeded allows a try.
    pub(super) fn early_renewal_due(&self) -> Option<Uptime> {
        // Not while writes are slow: a slow renewal allows no reconnect, and makes the kubelet's
        // write conflict.
        let lease = (self.lease.as_ref()).filter(|it| it.latency < self.max_fast_write())?;
        self.reconnect_due().filter(|due| lease.written_at < *due)
    }

    pub(super) fn max_fast_write(&self) -> Duration {
        SLOW_WRITE + self.round_trip.usual()
    }

    /// Returns when it next has something to do.
    pub(super) fn reconnect(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Uptime> {
        let is_due =
            (self.reconnect_due()).is_some_and(|due| self.has_fresh_success(due, now.uptime));
        if is_due || (self.reconnects.fails_at()).is_some_and(|at| at <= now.uptime) {
            self.settle_reconnect(ReconnectResult::StillSilent, actions);
        }
        if is_due {
            self.reconnects.begin(now);
            let dry_run = self.config.mode == Mode::Observe;
            actions.push(Action::ReconnectKubelet { dry_run });
        }
        self.reconnects.fails_at()
    }

    /// Whether the kubelet is healthy, and a request that was sent since `due` has just been answered.
    fn has_fresh_success(&self, due: Uptime, now: Uptime) -> bool {
        let Some(lease) = self.lease.as_ref().filter(|_| self.round.is_none()) else {
            return false;
        };
        match self.not_renewing(now) {
            None => {
                lease.writer == Writer::Holdfast
                    && lease.written_at >= due
                    && now.since(lease.written_at) < self.max_fast_write()
            }
            Some(_) => {
                self.config.mode == Mode::Observe
                    && self.answered_at >= due
                    && self.health_check.has_just_passed(now)
            }
        }
    }

    pub(super) fn reconnect_answered(
        &mut self,
        answer: Result<Vec<Endpoint>, String>,
        actions: &mut Vec<Action>,
    ) {
        let settled = (self.reconnects).answered(answer, self.config.mode == Mode::Observe);
        self.report_reconnect(settled, actions);
    }

    pub(super) fn settle_reconnect(&mut self, result: ReconnectResult, actions: &mut Vec<Action>) {
        let settled = self.reconnects.settle(result);
        self.report_reconnect(settled, actions);
    }

    fn report_reconnect(&mut self, settled: Option<Reconnect>, actions: &mut Vec<Action>) {
        if let Some(reconnect) = settled {
            let counts = &mut self.history.totals.reconnects;
            *counts.entry(reconnect.result).or_default() += 1;
            actions.push(Action::Report(Notice::Reconnect(reconnect)));
        }
    }
}
