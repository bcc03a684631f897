//! Which notices have been sent, so that each change is reported once.

use std::time::Duration;

use super::protocol::{Action, Notice};
use crate::config::Endpoint;
use crate::status::{NotRenewing, Pace, Unprotected};
use crate::time::Uptime;

/// The last reported value of each condition.
#[derive(Clone, Debug, Default)]
pub struct Reported {
    pub stopped: Option<NotRenewing>,
    pub resume_at: Uptime,
    pub pace: Pace,
    pub kubelet_late: bool,
    pub fresh_but_unknown: bool,
    pub fresh_but_unknown_since: Option<Uptime>,
    pub unprotected: Option<Unprotected>,
    pub ignores_renewal: bool,
    /// Limits reports of a lasting fault, such as a missing right, to one a minute.
    failure_at: Option<Uptime>,
}

impl Reported {
    pub fn report_failure(
        &mut self,
        now: Uptime,
        path: &Endpoint,
        why: &str,
        actions: &mut Vec<Action>,
    ) {
        if self
            .failure_at
            .is_none_or(|reported_at| now.since(reported_at) >= Duration::from_secs(60))
        {
            self.failure_at = Some(now);
            actions.push(Action::Report(Notice::Struggling {
                path: path.clone(),
                why: why.into(),
            }));
        }
    }
}
