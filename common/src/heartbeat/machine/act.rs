//! Does what is due. Each step returns when it next has something to do.

use std::time::Duration;

use super::{Heartbeat, Knowledge};
use crate::config::Mode;
use crate::heartbeat::attempts::SERVER_TIMEOUT;
use crate::heartbeat::protocol::{Action, Failure, Request};
use crate::heartbeat::spacing::{Deadline, Outlook, Round};
use crate::status::{AttemptResult, NotRenewing, RequestKind};
use crate::time::{Now, Span, Uptime};

/// Twice Kubernetes' objective for the latency of a write.
const SLOW_ANSWER: Duration = Duration::from_secs(2);

impl Heartbeat {
    pub(super) fn act(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Uptime> {
        if self.config.mode == Mode::Disabled {
            self.stand_down(now.uptime, actions);
            return None;
        }
        self.drop_spent_attempts(now.uptime, self.allowance().most_in_flight(), actions);
        let not_renewing = self.not_renewing(now.uptime);
        if not_renewing.is_some() {
            self.withdraw(now.uptime, |kind| kind == RequestKind::Renew, actions);
        }
        // A failing kubelet does not excuse the first read: it may pass again at any moment.
        let must_read = self.knowledge == Knowledge::Outdated
            && (self.lease.is_none() || not_renewing.is_none());
        self.next_attempt = if must_read || not_renewing.is_none() {
            self.pursue(now, actions)
        } else {
            self.poll(now.uptime, actions)
        };

        let cover_ends = self
            .lease
            .as_ref()
            .map(|lease| lease.cover_ends(self.config.max_cover.0));
        let wakes = [
            self.next_attempt,
            self.mind_kubelet(now.uptime, not_renewing, actions),
            self.mind_watch(now.uptime, actions),
            self.in_flight.next_expiry(),
            self.adaptation.next_change(now.uptime),
            cover_ends,
        ];
        wakes
            .into_iter()
            .flatten()
            .filter(|wake| *wake > now.uptime)
            .min()
    }

    /// Reads the Lease if it is not known, and renews it if it is due.
    fn pursue(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Uptime> {
        let timing = self.timing(now.uptime);
        let current = self
            .lease
            .as_ref()
            .filter(|_| self.knowledge == Knowledge::Current);
        // A time that was set back is put right at once, to stay in place for a controller pass.
        let due = current
            .filter(|lease| !lease.is_set_back())
            .map(|lease| lease.raised_at + timing.renew_at_age);
        if let Some(due) = due.filter(|due| *due > now.uptime) {
            if let Some(round) = self.round.take() {
                let turn = self.allowance().retry_gap() * (self.paths().count() as u32 - 1);
                let dragged = now.uptime.since(round.started) > turn + SLOW_ANSWER;
                self.adaptation.round_ended(now.uptime, dragged);
            }
            self.paths.start_from_the_best();
            return Some(due.max(self.free_at()));
        }

        let planned = self
            .round
            .get_or_insert_with(|| Round::new(now.uptime, &mut self.rng))
            .next
            .max(self.free_at());
        if planned > now.uptime {
            return Some(planned);
        }
        let request = match current {
            None => Request::Read,
            Some(_) if !self.gate.is_open(now.uptime) => {
                self.gate.ask(now.uptime, actions);
                return Some(now.uptime);
            }
            Some(lease) => Request::Renew {
                version: lease.version,
                renewal: lease.next_renewal(&self.boot_id, now)?,
            },
        };
        let outlook = Outlook {
            hedge_delay: self.send(now.uptime, request, actions)?,
            deadline: match &self.lease {
                Some(lease) => Deadline::At(lease.raised_at + timing.grace),
                None => Deadline::NoLaterThan(self.enabled_at + timing.grace),
            },
            shortest_gap: self.allowance().retry_gap(),
            any_path_untried: self.paths.any_untried(now.uptime),
        };
        let free_at = self.free_at();
        let round = self.round.as_mut()?;
        if round.plan_next(now.uptime, &outlook, &mut self.rng) {
            self.paths.start_from_the_best();
        }
        Some(round.next.max(free_at))
    }

    /// Reads a Lease that may not be renewed, for as long as it looks stale.
    fn poll(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        self.round = None;
        let current = self
            .lease
            .as_ref()
            .filter(|_| self.knowledge == Knowledge::Current);
        let looks_stale_at = current.map_or(now, |lease| lease.kubelet_late_at());
        if looks_stale_at.max(self.next_poll).max(self.free_at()) <= now {
            self.next_poll = now + self.poll_backoff.next_wait(&mut self.rng);
            self.gate.ask(now, actions);
            self.send(now, Request::Read, actions);
        }
        Some(looks_stale_at.max(self.next_poll).max(self.free_at()))
    }

    /// When both the allowance and some path permit a request.
    fn free_at(&self) -> Uptime {
        self.spending
            .free_at(self.allowance())
            .max(self.paths.free_at())
    }

    /// Returns the hedge delay of the path that it took.
    fn send(
        &mut self,
        now: Uptime,
        request: Request,
        actions: &mut Vec<Action>,
    ) -> Option<Duration> {
        self.drop_spent_attempts(now, self.allowance().most_in_flight() - 1, actions);
        let path = self
            .paths
            .take_for_attempt(now, |endpoint| self.in_flight.on(endpoint) > 0)?;
        let (path, hedge_delay) = (path.endpoint.clone(), path.hedge_delay());
        let known_version = self.lease.as_ref().map(|lease| lease.version);
        let attempt = self
            .in_flight
            .add(now, path.clone(), &request, known_version, hedge_delay);
        self.spending.spend(now);
        actions.push(Action::Send {
            attempt,
            path,
            request,
            timeout: SERVER_TIMEOUT,
        });
        Some(hedge_delay)
    }

    fn drop_spent_attempts(&mut self, now: Uptime, most: usize, actions: &mut Vec<Action>) {
        while let Some(attempt) = self.in_flight.take_spent(now, most) {
            actions.push(Action::Cancel(attempt.id));
            let why = format!("no answer in {}", Span::rounded(now.since(attempt.sent_at)));
            if self.round.is_some() {
                self.told.failure(now, &attempt.path, &why, actions);
            }
            self.attempt_ended(now, &attempt, AttemptResult::Unanswered, Some(why));
        }
    }

    fn withdraw(
        &mut self,
        now: Uptime,
        unwanted: impl Fn(RequestKind) -> bool,
        actions: &mut Vec<Action>,
    ) {
        while let Some(attempt) = self.in_flight.take(|attempt| unwanted(attempt.kind())) {
            actions.push(Action::Cancel(attempt.id));
            self.attempt_ended(now, &attempt, AttemptResult::Withdrawn, None);
        }
    }

    /// A renewal that waits on a stalled server must be withdrawn if the kubelet dies meanwhile.
    fn mind_kubelet(
        &mut self,
        now: Uptime,
        not_renewing: Option<NotRenewing>,
        actions: &mut Vec<Action>,
    ) -> Option<Uptime> {
        let wanted =
            self.in_flight.any_renewal() || not_renewing == Some(NotRenewing::KubeletUnhealthy);
        if wanted || self.gate.never_answered() {
            self.gate.keep_asking(now, actions)
        } else {
            None
        }
    }

    fn mind_watch(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        if self
            .watch
            .dead_at(now, self.known_version())
            .is_some_and(|dead_at| dead_at <= now)
        {
            actions.push(Action::StopWatching);
            self.watch_ended(now, Some(Failure::try_again("the watch fell behind")));
        }
        // While the Lease is overdue, the whole allowance goes to renewing it. After a conflict,
        // though, a new watch does the work of the read.
        let had_conflict = self.knowledge == Knowledge::Outdated && self.lease.is_some();
        let may_reopen = self.round.is_none() || had_conflict;
        if let Some(reopen_at) = self.watch.reopen_at().filter(|_| may_reopen) {
            let reopen_at = reopen_at.max(self.free_at());
            if reopen_at > now {
                return Some(reopen_at);
            }
            let path = self.paths.best_for_watch(now)?.clone();
            self.spending.spend(now);
            actions.push(Action::Watch {
                after_trouble: self.watch.opened(now, path.clone()),
                path,
            });
        }
        self.watch.dead_at(now, self.known_version())
    }

    fn stand_down(&mut self, now: Uptime, actions: &mut Vec<Action>) {
        self.withdraw(now, |_| true, actions);
        if std::mem::take(&mut self.watch).is_open() {
            actions.push(Action::StopWatching);
        }
        (self.knowledge, self.lease, self.round, self.next_attempt) =
            (Knowledge::Outdated, None, None, None);
    }
}
