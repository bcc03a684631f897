//! Takes in what an event says.

use std::time::Duration;

use super::{Heartbeat, Knowledge};
use crate::config::{Endpoint, Mode};
use crate::heartbeat::attempts::Attempt;
use crate::heartbeat::lease::{Lease, Tracked};
use crate::heartbeat::protocol::{Action, Event, Failure, Memory, Notice, Outcome};
use crate::retry::FailureClass;
use crate::status::{AttemptResult, RequestKind};
use crate::time::{Now, Uptime};

/// After a conflict, a watch that works brings the new version within this, and saves the read.
const WATCH_MAY_TELL: Duration = Duration::from_millis(100);

/// How a version of the Lease came to be known.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// From the watch or a renewal's reply: it has only just landed.
    Live,
    /// From a read, which says nothing of when it landed.
    Read,
}

impl Heartbeat {
    pub(super) fn learn(&mut self, now: Now, event: Event, actions: &mut Vec<Action>) {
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
            Event::Recalled(memory) => self.recall(now.uptime, *memory),
            Event::Discovered(endpoints) => self.discover(now.uptime, endpoints),
            Event::Surveyed(cluster) => self.cluster = cluster.or(self.cluster),
            Event::NodeSeen(readiness) => self.node = Some(readiness),
            Event::KubeletChecked(result) => self.gate.answered(now.uptime, result),
            Event::Replied { attempt, outcome } => {
                if let Some(attempt) = self.in_flight.take(|candidate| candidate.id == attempt) {
                    self.replied(now, &attempt, outcome, actions);
                }
            }
            Event::Watched(_) if !self.watch.is_open() => {}
            Event::Watched(Some(lease)) => {
                self.watch.delivered(lease.version);
                if self
                    .lease
                    .as_ref()
                    .is_none_or(|known| lease.version > known.version)
                {
                    self.accept(now, &lease, Source::Live, actions);
                }
            }
            // The watch may lag behind a Lease that was made anew, so only a read says "missing".
            Event::Watched(None) => self.knowledge = Knowledge::Outdated,
            Event::WatchEnded(failure) => self.watch_ended(now.uptime, failure),
        }
    }

    fn recall(&mut self, now: Uptime, memory: Memory) {
        self.remembered = Some(memory.clone());
        self.cluster = self.cluster.or(memory.cluster);
        self.history.recall_outages(memory.outages);
        if self.paths.discovered.is_empty() {
            self.discover(now, memory.discovered);
        }
        if memory.boot_id == self.boot_id {
            self.paths.restore_holds(&memory.holds);
            self.adaptation.merge(&memory.adaptation);
        }
    }

    fn discover(&mut self, now: Uptime, endpoints: Vec<Endpoint>) {
        self.paths.discover(endpoints, &self.api, &mut self.rng);
        // A new path is worth a try, and the store may have shortened the gap.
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
                    self.knowledge = Knowledge::Outdated;
                    self.follow_up(now.uptime + WATCH_MAY_TELL);
                }
                AttemptResult::Conflict
            }
            (Outcome::Missing, _) => {
                if nothing_newer_known {
                    self.knowledge = Knowledge::Missing;
                    self.next_poll = now.uptime + self.poll_backoff.next_wait(&mut self.rng);
                }
                AttemptResult::Missing
            }
        };
        self.watch.server_answered();
        self.paths.start_from_the_best();
        self.attempt_ended(now.uptime, attempt, result, None);
    }

    fn accept(&mut self, now: Now, lease: &Lease, source: Source, actions: &mut Vec<Action>) {
        let grace = self.timing(now.uptime).grace;
        let tracked = Tracked::new(lease, self.lease.as_ref(), &self.boot_id, now);
        let before = self.lease.take();
        if before
            .as_ref()
            .is_none_or(|before| before.renew_time != tracked.renew_time)
        {
            // A write that was sent while nothing got through may have waited in a server until now.
            let may_have_waited =
                (self.round.as_ref()).is_some_and(|round| round.started <= tracked.raised_at);
            let landed_at = if source == Source::Live || may_have_waited {
                now.uptime
            } else {
                tracked.raised_at
            };
            if before
                .as_ref()
                .is_some_and(|before| landed_at.since(before.raised_at) > grace / 2)
            {
                self.adaptation.had_costly_outage(now.uptime);
            }
            let outage =
                self.history
                    .written(now, landed_at, before.as_ref(), tracked.writer, grace);
            actions.extend(outage.map(|outage| Action::Report(Notice::OutageEnded(outage))));
            self.in_flight.overtaken_by(now.uptime, tracked.renew_time);
            self.poll_backoff.reset();
        }
        if self.knowledge != Knowledge::Current
            || before.is_none_or(|before| before.version != tracked.version)
        {
            self.follow_up(now.uptime);
        }
        (self.lease, self.knowledge) = (Some(tracked), Knowledge::Current);
    }

    /// A server has answered, so whatever must come next need not wait for its turn.
    fn follow_up(&mut self, at: Uptime) {
        self.paths.start_from_the_best();
        if let Some(round) = &mut self.round {
            round.next = at;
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
        if let Some((path, wait)) = self.paths.get_mut(&attempt.path).zip(failure.wait()) {
            path.hold(now, wait, &mut self.rng);
        }
        if let Some(round) = &mut self.round {
            round.attempt_failed(failure.class);
        }
        let result = match failure.class {
            FailureClass::SlowDown => AttemptResult::Throttled,
            FailureClass::Permanent => AttemptResult::Refused,
            FailureClass::TryAgain | FailureClass::Blocked => AttemptResult::Failed,
        };
        self.told
            .failure(now, &attempt.path, &failure.message, actions);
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

    pub(super) fn watch_ended(&mut self, now: Uptime, failure: Option<Failure>) {
        let endpoint = self
            .watch
            .ended(now, failure.as_ref(), &mut self.rng)
            .filter(|_| failure.is_some());
        if let Some(path) = endpoint.and_then(|endpoint| self.paths.get_mut(&endpoint)) {
            path.watch_failed(now);
        }
    }
}
