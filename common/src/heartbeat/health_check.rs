//! The kubelet's health check, which every renewal must pass.

use std::time::Duration;

use super::protocol::Action;
use crate::status::KubeletStatus;
use crate::time::Uptime;

pub const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// Bounds how long after the kubelet's death a renewal can still be sent.
const FRESH_FOR: Duration = Duration::from_millis(500);
const RECHECK_AFTER: Duration = Duration::from_secs(1);
/// A kubelet that is starting or stopping may write and fail its check this close together.
const OVERLAP: Duration = HEALTH_CHECK_TIMEOUT.saturating_mul(2);

/// Checks that have failed in a row.
#[derive(Clone, Copy, Debug)]
struct Failing {
    since: Uptime,
    /// The kubelet's first write at least `OVERLAP` after `since`.
    kubelet_wrote_at: Option<Uptime>,
}

#[derive(Clone, Debug, Default)]
pub struct HealthCheck {
    started_at: Option<Uptime>,
    answer: Option<(Uptime, Result<(), String>)>,
    failing: Option<Failing>,
    failed_at: Option<Uptime>,
}

impl HealthCheck {
    pub fn start(&mut self, now: Uptime, actions: &mut Vec<Action>) {
        if self.started_at.is_none() {
            self.started_at = Some(now);
            actions.push(Action::CheckKubelet);
        }
    }

    pub fn handle_result(&mut self, now: Uptime, result: Result<(), String>) {
        let Some(started_at) = self.started_at.take() else {
            return;
        };
        // Ignore a pass that arrives late, as when the agent was paused.
        if result.is_err() || now.since(started_at) <= HEALTH_CHECK_TIMEOUT {
            let first = Failing {
                since: now,
                kubelet_wrote_at: None,
            };
            self.failing = result.is_err().then_some(self.failing.unwrap_or(first));
            self.failed_at = result.is_err().then_some(now).or(self.failed_at);
            self.answer = Some((now, result));
        }
    }

    pub fn has_just_passed(&self, now: Uptime) -> bool {
        matches!(self.answer, Some((at, Ok(()))) if now.since(at) <= FRESH_FOR)
    }

    pub fn error(&self) -> Option<&str> {
        self.answer.as_ref()?.1.as_ref().err().map(String::as_str)
    }

    /// When the check last failed.
    pub fn failed_at(&self) -> Option<Uptime> {
        self.failed_at
    }

    pub fn kubelet_wrote(&mut self, at: Uptime) {
        if let Some(failing) = self.failing.as_mut().filter(|it| it.since + OVERLAP <= at) {
            failing.kubelet_wrote_at.get_or_insert(at);
        }
    }

    /// Whether the check has failed from well before a write by the kubelet until well after it.
    pub fn fails_while_kubelet_renews(&self) -> bool {
        let wrote_at = self.failing.and_then(|it| it.kubelet_wrote_at);
        (wrote_at.zip(self.answer.as_ref())).is_some_and(|(at, (last, _))| *last >= at + OVERLAP)
    }

    pub fn never_answered(&self) -> bool {
        self.answer.is_none()
    }

    /// Starts a check once a second, and returns when to call again.
    pub fn repeat(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        let due = self
            .answer
            .as_ref()
            .map_or(now, |(at, _)| *at + RECHECK_AFTER);
        if due > now {
            return Some(due);
        }
        self.start(now, actions);
        None
    }

    pub fn status(&self, now: Uptime) -> Option<KubeletStatus> {
        let (at, result) = self.answer.as_ref()?;
        Some(KubeletStatus {
            healthy: result.is_ok(),
            checked_seconds_ago: now.since(*at).into(),
            error: result.clone().err(),
        })
    }
}
