//! Applies each event to the state.

use std::time::Duration;

use super::{Heartbeat, LeaseState};
use crate::client::paths::Resolved;
use crate::client::{ConnectionId, Job, retry_after};
use crate::config::{Endpoint, Mode};
use crate::heartbeat::attempts::Attempt;
use crate::heartbeat::lease::{Lease, TrackedLease};
use crate::heartbeat::memory::Memory;
use crate::heartbeat::pace::SLOW_WRITE;
use crate::heartbeat::protocol::{Action, Event, Notice, Outcome};
use crate::retry::{Failure, FailureClass};
use crate::status::{AttemptResult, RequestKind};
use crate::time::{Now, Uptime};

/// After a conflict, wait this long for the watch to deliver the new version, which saves a read.
const WAIT_FOR_WATCH: Duration = Duration::from_millis(100);
/// The kubelet's own timeout. An older write was held by an outage, and is no latency sample.
const MAX_WRITE_LATENCY: Duration = Duration::from_secs(10);
const CHECK_ROUTE_EVERY: Duration = Duration::from_secs(10);

/// How a version of the Lease came to be known.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// From the watch or a renewal's reply: it has only just landed.
    Live,
    /// The state that a new watch starts from.
    Cache,
    /// From a read, which says nothing of when it landed.
    Read,
}

impl Heartbeat {
    pub(super) fn handle_event(&mut self, now: Now, event: Event, actions: &mut Vec<Action>) {
        if let Some(step) = self.history.clock_read(now) {
            actions.push(Action::Report(Notice::ClockStepped(step)));
        }
        match event {
            Event::Wake => {}
            Event::Configured(config, api) => {
                if self.config.mode == Mode::Disabled {
                    self.enabled_at = now.uptime;
                }
                (self.config, self.api) = (*config, api);
                self.paths.configure(&self.api, &mut self.rng);
            }
            Event::Recalled(memory) => self.restore(now.uptime, *memory),
            Event::Discovered(endpoints) => self.discover(now.uptime, endpoints),
            Event::Resolved { name, addresses } => {
                (self.paths).resolve(Resolved { name, addresses }, &self.api, &mut self.rng);
                self.paths_changed(now.uptime);
            }
            Event::Surveyed(cluster) => self.cluster = cluster.or(self.cluster),
            Event::NodeSeen(readiness) => self.node = Some(readiness),
            Event::KubeletChecked(result) => self.health_check.handle_result(now.uptime, result),
            Event::Replied { attempt, outcome } => {
                if let Some(attempt) = self.in_flight.take(|candidate| candidate.id == attempt) {
                    self.replied(now, &attempt, outcome, actions);
                }
            }
            Event::Watched(lease) => {
                if let Some(route) = self.route() {
                    self.watched(route.connection, now, lease, actions);
                }
            }
            Event::WatchEnded(failure) => {
                if let Some(route) = self.route() {
                    self.watch_ended(route.connection, now.uptime, failure);
                }
            }
            Event::WatchedOn(id, lease) => self.watched(id, now, lease, actions),
            Event::WatchEndedOn(id, failure) => self.watch_ended(id, now.uptime, failure),
            Event::Heard(id) => self.handle_ping_reply(id, now.uptime),
            Event::Disconnected(id, failure) => {
                if let Some(round) = &mut self.round {
                    round.connection_failed(now.uptime);
                }
                let refused = self.index_of(id).map(|it| &self.connections[it]);
                if let Some(path) = refused.filter(|it| !it.is_open()).map(|it| it.path.clone()) {
                    self.server_failed(&path, now.uptime);
                }
                self.close(id, now.uptime, Some(failure), actions);
            }
            Event::JobEnded(job, failure) => {
                if let Some(id) = self.jobs.runs_on(job) {
                    self.hold_background(id, now.uptime, failure.as_ref());
                }
                let result = failure.map_or(Ok(()), |failure| Err(failure.retry_after));
                self.jobs.ended(job, now.uptime, result, &mut self.rng);
                if job == Job::CountNodes && result.is_ok() {
                    (self.jobs).counted(self.cluster.nodes, now.uptime, &mut self.rng);
                }
            }
            Event::RouteDoubted => self.check_route_at = Some(self.answered_at + CHECK_ROUTE_EVERY),
            Event::TaintSeen(is_tainted) => self.taint_seen(now, is_tainted, actions),
            Event::ReconnectProbed(support) => self.reconnect_support = Some(support),
            Event::KubeletReconnected(answer) => self.reconnect_answered(answer, actions),
        }
    }

    fn watched(
        &mut self,
        id: ConnectionId,
        now: Now,
        lease: Option<Lease>,
        actions: &mut Vec<Action>,
    ) {
        let watch = self.index_of(id).map(|it| &mut self.connections[it].watch);
        let Some(watch) = watch.filter(|watch| watch.is_open()) else {
            return;
        };
        let Some(lease) = lease else {
            // The watch may lag behind a Lease that was made anew, so only a read says "missing".
            self.lease_state = LeaseState::Outdated;
            return;
        };
        if Some(lease.version) == self.version_before_restore {
            return;
        }
        let source = match watch.delivered(now.uptime, lease.version) {
            true => Source::Live,
            false => Source::Cache,
        };
        let known = self.lease.as_ref().map(|known| known.version);
        if Some(lease.version) >= known {
            self.watch_error = None;
        }
        if Some(lease.version) > known {
            self.accept(now, &lease, source, actions);
        }
    }

    fn restore(&mut self, now: Uptime, memory: Memory) {
        self.stored = Some(memory.clone());
        self.cluster = self.cluster.or(memory.cluster);
        self.history.restore_outages(memory.outages);
        if self.paths.discovered.is_empty() {
            self.discover(now, memory.discovered);
        }
        for answer in memory.resolved {
            if self.paths.resolved.iter().all(|it| it.name != answer.name) {
                self.paths.resolve(answer, &self.api, &mut self.rng);
            }
        }
        for endpoint in &memory.worked {
            if let Some(path) = self.paths.get_mut(endpoint) {
                path.connected();
            }
        }
        self.paths_changed(now);
        if memory.boot_id == self.boot_id {
            for (endpoint, until) in &memory.holds {
                self.paths.hold(endpoint, *until);
            }
            self.adaptation.merge(&memory.adaptation);
            self.reconnects.restore(memory.reconnects);
        }
    }

    fn discover(&mut self, now: Uptime, endpoints: Vec<Endpoint>) {
        let has_left = |it: &&Endpoint| !endpoints.is_empty() && !endpoints.contains(it);
        let left: Vec<_> = self
            .paths
            .discovered
            .iter()
            .filter(has_left)
            .cloned()
            .collect();
        left.iter()
            .for_each(|server| self.server_failed(server, now));
        self.paths.discover(endpoints, &self.api, &mut self.rng);
        self.paths_changed(now);
    }

    /// Retry soon: there may be a new path, or a stored node count that shortens the gap.
    fn paths_changed(&mut self, now: Uptime) {
        let gap = self.allowance().retry_gap();
        if let Some(round) = &mut self.round {
            round.next = round.next.min(now + gap);
        }
    }

    fn replied(
        &mut self,
        now: Now,
        attempt: &Attempt,
        outcome: Outcome,
        actions: &mut Vec<Action>,
    ) {
        self.round_trip
            .is_at_most(now.uptime.since(attempt.sent_at));
        let nothing_newer_known =
            self.lease.as_ref().map(|lease| lease.version) == attempt.known_version;
        let result = match (outcome, attempt.kind()) {
            (Outcome::Failed(failure), _) => {
                return self.attempt_failed(now.uptime, attempt, failure, actions);
            }
            (Outcome::Lease(lease), kind) => {
                let is_newer = self
                    .lease
                    .as_ref()
                    .is_none_or(|known| lease.version > known.version);
                // A read goes to etcd. If that has an older version, it was restored from a backup.
                if nothing_newer_known && attempt.known_version > Some(lease.version) {
                    self.etcd_restored(now.uptime);
                }
                if is_newer || nothing_newer_known {
                    self.accept(
                        now,
                        &lease,
                        if kind == RequestKind::Read {
                            Source::Read
                        } else {
                            Source::Live
                        },
                        actions,
                    );
                }
                if kind == RequestKind::Read {
                    AttemptResult::Read
                } else {
                    AttemptResult::Renewed
                }
            }
            (Outcome::Conflict, _) => {
                if nothing_newer_known {
                    self.lease_state = LeaseState::Outdated;
                    self.follow_up(now.uptime + WAIT_FOR_WATCH);
                }
                AttemptResult::Conflict
            }
            (Outcome::Missing, _) => {
                if nothing_newer_known {
                    self.lease_state = LeaseState::Missing;
                }
                AttemptResult::Missing
            }
        };
        if attempt.kind() == RequestKind::Read || result == AttemptResult::Missing {
            self.next_poll = now.uptime + self.poll_backoff.next_wait(&mut self.rng);
        }
        // A successful read does not clear refused writes.
        (self.refusals).take_if(|it| it.1 == RequestKind::Read || it.1 == attempt.kind());
        let silent_since = self
            .lease
            .as_ref()
            .and_then(TrackedLease::kubelet_silent_since);
        let unanswered = (now.uptime).since(self.answered_at.max(silent_since.unwrap_or_default()));
        let outage_tracker = &mut self.history.outage_tracker;
        outage_tracker.longest_unanswered = outage_tracker.longest_unanswered.max(unanswered);
        (self.check_route_at, self.answered_at) = (None, now.uptime);
        self.answered_on(attempt, now.uptime);
        self.attempt_ended(now.uptime, attempt, result, None);
    }

    /// Restarts the watches, which wait for versions from before the restore.
    fn etcd_restored(&mut self, now: Uptime) {
        self.version_before_restore = self.known_version();
        (self.connections.iter_mut()).for_each(|it| it.watch.invalidate());
        for job in [Job::WatchNode, Job::WatchServers] {
            self.jobs.restart(job, now, &mut self.rng);
        }
    }

    fn accept(&mut self, now: Now, lease: &Lease, source: Source, actions: &mut Vec<Action>) {
        let grace = self.timing(now.uptime).grace;
        let mut tracked = TrackedLease::new(lease, self.lease.as_ref(), &self.boot_id, now);
        if let Some(at) = tracked.kubelet_wrote_at {
            self.health_check.kubelet_wrote(at);
        }
        let before = self.lease.take();
        let mut go_on_at = now.uptime;
        if before
            .as_ref()
            .is_none_or(|before| before.renew_time != tracked.renew_time)
        {
            // A write that was sent while nothing got through may have waited in a server until now.
            // A round that took only its few round trips was never held up.
            let may_have_waited = self.round.as_ref().is_some_and(|round| {
                round.started <= tracked.raised_at
                    && now.uptime.since(round.started) > SLOW_WRITE + self.round_trip.usual() * 6
            });
            let landed_at = if source == Source::Live || may_have_waited {
                now.uptime
            } else {
                tracked.raised_at
            };
            let latency = Some(now.uptime.since(tracked.written_at))
                .filter(|latency| source == Source::Live && *latency <= MAX_WRITE_LATENCY);
            tracked.took(latency.unwrap_or_default().max(self.round_trip.usual()));
            if tracked.latency >= SLOW_WRITE {
                self.adaptation.answer_was_slow(now.uptime, &mut self.rng);
            }
            if tracked.latency >= self.max_fast_write() {
                self.servers_slow_at = now.uptime;
            }
            if before
                .as_ref()
                .is_some_and(|before| landed_at.since(before.raised_at) > grace / 2)
            {
                self.adaptation.had_costly_outage(now.uptime, &mut self.rng);
            }
            tracked.landed(landed_at);
            self.record_write(now, landed_at, before.as_ref(), tracked.writer, actions);
            self.in_flight
                .supersede(now.uptime, self.round_trip.usual());
            self.poll_backoff.reset();
            let was_held_up = now.uptime.since(tracked.written_at) > MAX_WRITE_LATENCY
                && (before.as_ref()).is_some_and(|before| before.raised_at < tracked.raised_at);
            if let Some(round) = self.round.as_ref().filter(|_| was_held_up) {
                let time_left = (tracked.raised_at + grace).since(now.uptime);
                go_on_at = now.uptime
                    + round.yield_to_kubelet(self.cluster.nodes, time_left, &mut self.rng);
            }
        }
        if self.lease_state != LeaseState::Current
            || before.is_none_or(|before| before.version != tracked.version)
        {
            self.follow_up(go_on_at);
        }
        (self.lease, self.lease_state) = (Some(tracked), LeaseState::Current);
    }

    /// A server has answered, so the next attempt need not wait for the usual gap.
    fn follow_up(&mut self, at: Uptime) {
        self.reset_try_order();
        if let Some(round) = &mut self.round {
            round.follow_up(at);
        }
    }

    fn attempt_failed(
        &mut self,
        now: Uptime,
        attempt: &Attempt,
        failure: Failure,
        actions: &mut Vec<Action>,
    ) {
        if failure.class == FailureClass::SlowDown {
            self.adaptation.was_throttled(now);
        }
        if failure.retry_after.is_some() {
            let until = now + retry_after(failure.retry_after, &mut self.rng);
            self.paths.hold(&attempt.path, until);
        }
        // Keep the connection to a server that throttles: a new handshake would add to its load.
        let index = self.index_of(attempt.connection);
        if let Some(index) = index.filter(|_| failure.class != FailureClass::SlowDown) {
            self.connections[index].failed_at = Some(now);
        }
        if failure.class == FailureClass::Permanent {
            let before = self.refusals.map_or(0, |(count, _)| count);
            self.refusals = Some((before.saturating_add(1), attempt.kind()));
        }
        if let Some(round) = &mut self.round {
            round.attempt_failed(now, failure.class);
        }
        let result = match failure.class {
            FailureClass::SlowDown => AttemptResult::Throttled,
            FailureClass::Permanent => AttemptResult::Refused,
            FailureClass::TryAgain | FailureClass::Blocked => AttemptResult::Failed,
        };
        self.reported
            .report_failure(now, &attempt.path, &failure.message, actions);
        self.attempt_ended(now, attempt, result, Some(failure.message));
    }

    pub(super) fn attempt_ended(
        &mut self,
        now: Uptime,
        attempt: &Attempt,
        result: AttemptResult,
        error: Option<String>,
    ) {
        self.history.attempt_ended(now, attempt, result);
        if let Some(path) = self
            .paths
            .get_mut(&attempt.path)
            .filter(|_| result != AttemptResult::Withdrawn)
        {
            path.attempt_ended(
                now,
                attempt.kind(),
                result,
                now.since(attempt.sent_at),
                error,
            );
        }
    }

    fn hold_background(&mut self, id: ConnectionId, now: Uptime, failure: Option<&Failure>) {
        let asked = failure.and_then(|failure| failure.retry_after);
        if let Some(index) = self.index_of(id).filter(|_| asked.is_some()) {
            let until = now + retry_after(asked, &mut self.rng);
            (self.paths).hold_background(&self.connections[index].path, until);
        }
    }

    pub(super) fn watch_ended(&mut self, id: ConnectionId, now: Uptime, failure: Option<Failure>) {
        self.hold_background(id, now, failure.as_ref());
        if let Some(index) = self.index_of(id) {
            (self.connections[index].watch).ended(now, failure.as_ref(), &mut self.rng);
            self.watch_error = failure.map(|failure| failure.message);
        }
    }
}
