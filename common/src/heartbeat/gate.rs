//! The kubelet's health check, which every renewal must pass.

use std::time::Duration;

use super::protocol::Action;
use crate::status::KubeletStatus;
use crate::time::Uptime;

pub const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// Bounds how long after the kubelet's death a renewal can still be sent.
const FRESH_FOR: Duration = Duration::from_millis(500);
const RECHECK_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Gate {
    asked_at: Option<Uptime>,
    answer: Option<(Uptime, Result<(), String>)>,
    failing_since: Option<Uptime>,
}

impl Gate {
    pub fn ask(&mut self, now: Uptime, actions: &mut Vec<Action>) {
        if self.asked_at.is_none() {
            self.asked_at = Some(now);
            actions.push(Action::CheckKubelet);
        }
    }

    pub fn answered(&mut self, now: Uptime, result: Result<(), String>) {
        let Some(asked_at) = self.asked_at.take() else {
            return;
        };
        // A pass that lay unread while the agent was paused says nothing about the present.
        if result.is_err() || now.since(asked_at) <= HEALTH_CHECK_TIMEOUT {
            self.failing_since = (result.is_err()).then(|| self.failing_since.unwrap_or(now));
            self.answer = Some((now, result));
        }
    }

    pub fn is_open(&self, now: Uptime) -> bool {
        matches!(self.answer, Some((at, Ok(()))) if now.since(at) <= FRESH_FOR)
    }

    pub fn failure(&self) -> Option<&str> {
        self.answer.as_ref()?.1.as_ref().err().map(String::as_str)
    }

    /// Whether the check has failed from well before `at` until well after it.
    pub fn failed_around(&self, at: Uptime) -> bool {
        let margin = HEALTH_CHECK_TIMEOUT * 2;
        self.failing_since.is_some_and(|since| since + margin <= at)
            && (self.answer.as_ref()).is_some_and(|(last, _)| *last >= at + margin)
    }

    pub fn never_answered(&self) -> bool {
        self.answer.is_none()
    }

    /// Asks once a second, and returns when to call again.
    pub fn keep_asking(&mut self, now: Uptime, actions: &mut Vec<Action>) -> Option<Uptime> {
        let due = self
            .answer
            .as_ref()
            .map_or(now, |(at, _)| *at + RECHECK_AFTER);
        if due > now {
            return Some(due);
        }
        self.ask(now, actions);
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
