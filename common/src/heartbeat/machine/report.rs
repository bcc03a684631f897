//! Builds the heartbeat's status, and reports each change once.

use std::time::Duration;

use super::{Heartbeat, LeaseState};
use crate::config::Mode;
use crate::heartbeat::lease::TrackedLease;
use crate::heartbeat::protocol::{Action, Notice};
use crate::status::{
    ConnectionStatus, HeartbeatStatus, LeaseStatus, NotRenewing, Readiness, ReconnectStatus,
    TimingStatus, Unprotected, WatchStatus,
};
use crate::time::{Now, Uptime};

/// Recovery is reported only after this, so that a flapping health check is logged once.
const STEADY_AFTER: Duration = Duration::from_secs(30);
/// One refusal may be a brief failure of the authenticator.
const REFUSALS_TO_REPORT: u32 = 2;
/// After a request has gone unanswered for this long, the watches may be stale too.
const WATCH_STALE_AFTER: Duration = Duration::from_secs(5);
/// A kubelet that is back posts its status within 10 s, or 20 s if a request of its still hangs.
const STATUS_IS_POSTED_WITHIN: Duration = Duration::from_secs(25);

fn changed<T: PartialEq + Copy>(reported: &mut T, present: T) -> bool {
    std::mem::replace(reported, present) != present
}

impl Heartbeat {
    /// Returns when the kubelet will be late.
    pub(super) fn report_changes(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Uptime> {
        let now = now.uptime;
        let mut report = |notice| actions.push(Action::Report(notice));
        let stopped = self.not_renewing(now).filter(|reason| reason.is_fault());
        if stopped == Some(NotRenewing::KubeletUnhealthy) {
            self.reported.resume_at = now + STEADY_AFTER;
        }
        let may_be_flapping = stopped.is_none() && now < self.reported.resume_at;
        if !may_be_flapping && changed(&mut self.reported.stopped, stopped) {
            report(stopped.map_or(Notice::Resumed, Notice::Stopped));
        }
        let pace = self.timing(now).pace;
        if changed(&mut self.reported.pace, pace) {
            report(Notice::PaceChanged(pace));
        }
        let since = self.reported.fresh_but_unknown_since.unwrap_or(now);
        self.reported.fresh_but_unknown_since = self.looks_fresh_but_unknown(now).then_some(since);
        let fresh_but_unknown = self.is_fresh_but_unknown(now);
        if changed(&mut self.reported.fresh_but_unknown, fresh_but_unknown) && fresh_but_unknown {
            report(Notice::FreshButUnknown);
        }
        let unprotected = self.unprotected();
        if changed(&mut self.reported.unprotected, unprotected)
            && let Some(why) = unprotected
        {
            report(Notice::Unprotected(why));
        }
        let lease = (self.lease.as_ref()).filter(|_| self.config.mode != Mode::Disabled)?;
        if changed(&mut self.reported.ignores_renewal, lease.ignores_renewal)
            && lease.ignores_renewal
        {
            report(Notice::RenewalIgnored);
        }
        let late_at = self.known_late_at(lease);
        let is_late = now >= late_at;
        if changed(&mut self.reported.kubelet_late, is_late) && is_late {
            report(Notice::KubeletLate {
                silent_for: now.since(lease.kubelet_silent_since()?).into(),
            });
        }
        (!is_late).then_some(late_at)
    }

    /// In `observe` mode only the watches show the kubelet's writes, and they may have stalled. So
    /// the kubelet counts as late once a read confirms it, or goes unanswered.
    fn known_late_at(&self, lease: &TrackedLease) -> Uptime {
        let late_at = lease.kubelet_late_at();
        match self.config.mode == Mode::Observe && self.answered_at < late_at {
            true => late_at + WATCH_STALE_AFTER,
            false => late_at,
        }
    }

    pub(super) fn unprotected(&self) -> Option<Unprotected> {
        if self.config.mode == Mode::Disabled {
            None
        } else if self.refusals.is_some_and(|it| it.0 >= REFUSALS_TO_REPORT) {
            Some(Unprotected::Refused)
        } else {
            (self.health_check.fails_while_kubelet_renews()).then_some(Unprotected::HealthCheck)
        }
    }

    /// In `disabled` mode the Lease is followed only to judge the connections.
    fn reported_lease(&self) -> Option<&TrackedLease> {
        let is_shown =
            self.lease_state != LeaseState::Missing && self.config.mode != Mode::Disabled;
        self.lease.as_ref().filter(|_| is_shown)
    }

    fn is_fresh_but_unknown(&self, now: Uptime) -> bool {
        let since = self.reported.fresh_but_unknown_since;
        since.is_some_and(|since| now.since(since) >= STATUS_IS_POSTED_WITHIN)
            && self.looks_fresh_but_unknown(now)
    }

    fn looks_fresh_but_unknown(&self, now: Uptime) -> bool {
        let is_fresh = self
            .reported_lease()
            .is_some_and(|lease| now.since(lease.raised_at) < lease.kubelet_period * 3 / 2);
        is_fresh && self.node == Some(Readiness::Unknown)
    }

    /// Whether an API server has answered since the start.
    pub fn has_reached_the_api(&self) -> bool {
        self.lease.is_some() || self.lease_state == LeaseState::Missing
    }

    pub fn status(&self, now: Now) -> HeartbeatStatus {
        let timing = self.timing(now.uptime);
        let allowance = self.allowance();
        let not_renewing = self.not_renewing(now.uptime);
        let tracked = self.reported_lease();
        let late = tracked.filter(|lease| now.uptime >= self.known_late_at(lease));
        let is_cut_off = (self.round.as_ref())
            .is_some_and(|round| now.uptime.since(round.started) >= WATCH_STALE_AFTER);
        let watching = self.connections.iter().find(|it| it.watch.is_open());
        let connections = self.connections.iter().map(|it| ConnectionStatus {
            path: it.path.clone(),
            open: it.is_open(),
            age_seconds: now.uptime.since(it.dialled_at).into(),
            watch_is_current: it.watch.has_caught_up(self.known_version()),
        });
        let lease = tracked.map(|lease| LeaseStatus {
            age_seconds: now.uptime.since(lease.raised_at).into(),
            writer: lease.writer,
            renew_time: lease.renew_time,
            grace_left_seconds: (lease.raised_at + timing.grace).since(now.uptime).into(),
            kubelet_silent_seconds: lease
                .kubelet_wrote_at
                .map(|wrote_at| now.uptime.since(wrote_at).into()),
            cover_left_seconds: lease
                .cover_ends(self.config.max_cover.0)
                .since(now.uptime)
                .into(),
            ahead_of_clock_seconds: Duration::try_from(lease.highest.duration_since(now.wall))
                .unwrap_or_default()
                .into(),
        });
        let mut status = HeartbeatStatus {
            summary: String::new(),
            mode: self.config.mode,
            not_renewing,
            unprotected: self.unprotected(),
            ignored_renewal: tracked.is_some_and(|lease| lease.ignores_renewal),
            node: self.node.filter(|_| !is_cut_off),
            fresh_but_unknown: self.is_fresh_but_unknown(now.uptime),
            lease,
            kubelet: self.health_check.status(now.uptime),
            reconnect: ReconnectStatus {
                enabled: self.config.reconnect_kubelet && self.config.mode != Mode::Disabled,
                supported: self.reconnect_support == Some(Ok(())),
                error: self.reconnect_support.clone().and_then(Result::err),
                gave_up: (tracked.and_then(TrackedLease::kubelet_silent_since)).is_some_and(
                    |began| {
                        self.reconnects
                            .next_at(began, &self.history.outage_tracker.servers)
                            .is_none()
                    },
                ),
            },
            tainted: self.is_tainted == Some(true),
            timing: TimingStatus {
                grace_period_seconds: timing.grace.into(),
                grace_period_source: timing.grace_source,
                ride_through_seconds: timing.ride_through().into(),
                renew_at_age_seconds: timing.renew_at_age.into(),
                max_cover_seconds: self.config.max_cover.0.into(),
                pace: timing.pace,
                nodes: self.cluster.nodes,
                most_requests_per_second: f64::from(allowance.requests)
                    / allowance.window.as_secs_f64(),
            },
            next_attempt_in_seconds: self.next_attempt.map(|at| at.since(now.uptime).into()),
            paths: self
                .paths
                .status(now.uptime, |endpoint| self.in_flight.on(endpoint)),
            connections: connections.collect(),
            watch: WatchStatus {
                path: watching.map(|it| it.path.clone()),
                error: self.watch_error.clone(),
            },
            ongoing_outage: late.and_then(|lease| {
                let context = self.outage_context(lease, now.uptime);
                self.history
                    .outage_tracker
                    .outage(now, now.uptime, lease, context)
            }),
            outages: self.history.outages.clone(),
            last_clock_step: self.history.clock_step.clone(),
            totals: self.history.totals.clone(),
            timeline: self.history.timeline(now.uptime),
        };
        status.summary = status.summary_sentence();
        status
    }
}
