//! Does what is due. Each step returns when it next has something to do.

use super::Heartbeat;
use super::connections::no_answer_in;
use crate::config::Mode;
use crate::heartbeat::protocol::Action;
use crate::status::{AttemptResult, NotRenewing, RequestKind};
use crate::time::{Now, Uptime};

impl Heartbeat {
    pub(super) fn advance(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Uptime> {
        self.close_failed_connections(now.uptime, actions);
        self.cancel_expired_attempts(now.uptime, self.allowance().max_in_flight(), actions);
        let not_renewing = self.not_renewing(now.uptime);
        if not_renewing.is_some() {
            self.withdraw_renewals(now.uptime, actions);
        }
        self.next_attempt = self.drive_round(now, actions);
        self.diagnose(now.uptime);

        let cover_ends = self
            .lease
            .as_ref()
            .map(|lease| lease.cover_ends(self.config.max_cover.0));
        let wakes = [
            self.next_attempt,
            self.poll_kubelet_health(now.uptime, not_renewing, actions),
            self.reconnect(now, actions),
            self.reconcile_taint(now.uptime),
            self.run_background(now.uptime, actions),
            // Again, for the deadlines of what has just been opened.
            self.close_failed_connections(now.uptime, actions),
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

    pub(super) fn cancel_expired_attempts(
        &mut self,
        now: Uptime,
        max: usize,
        actions: &mut Vec<Action>,
    ) {
        // When etcd returns, the oldest is nearest to the head of a server's queue.
        let keep_oldest = (self.round.as_ref()).is_some_and(|it| it.is_at_last_chance(now));
        while let Some(attempt) = (self.in_flight.take_expired(now))
            .or_else(|| self.in_flight.take_surplus(max, keep_oldest))
        {
            actions.push(Action::Cancel(attempt.id));
            let why = no_answer_in(now.since(attempt.sent_at));
            if self.round.is_some() {
                self.reported
                    .report_failure(now, &attempt.path, &why, actions);
            }
            if let Some(index) = self.index_of(attempt.connection) {
                self.connections[index].failed_at = Some(now);
            }
            self.attempt_ended(now, &attempt, AttemptResult::Unanswered, Some(why));
        }
    }

    fn withdraw_renewals(&mut self, now: Uptime, actions: &mut Vec<Action>) {
        while let Some(attempt) = self.in_flight.take(|it| it.kind() == RequestKind::Renew) {
            actions.push(Action::Cancel(attempt.id));
            self.attempt_ended(now, &attempt, AttemptResult::Withdrawn, None);
        }
    }

    /// A renewal that waits on a stalled server must be withdrawn if the kubelet dies meanwhile.
    fn poll_kubelet_health(
        &mut self,
        now: Uptime,
        not_renewing: Option<NotRenewing>,
        actions: &mut Vec<Action>,
    ) -> Option<Uptime> {
        let is_late = (self.lease.as_ref()).is_some_and(|lease| now >= lease.kubelet_late_at());
        let wanted = self.in_flight.any_renewal()
            || not_renewing == Some(NotRenewing::KubeletUnhealthy)
            || (not_renewing.is_some() && is_late)
            || self.health_check.never_answered();
        if wanted && self.config.mode != Mode::Disabled {
            self.health_check.repeat(now, actions)
        } else {
            None
        }
    }
}
