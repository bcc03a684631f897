//! Which notices have been sent, so that each change is reported once.

use std::time::Duration;

use super::protocol::{Action, Notice};
use crate::config::Endpoint;
use crate::status::{NotRenewing, Pace, Unprotected};
use crate::time::Uptime;

/// What the operator has been told already.
#[derive(Clone, Debug, Default)]
pub struct Told {
    pub stopped: Option<NotRenewing>,
    pub resume_at: Uptime,
    pub pace: Pace,
    pub kubelet_late: bool,
    pub fresh_but_unknown: bool,
    pub fresh_but_unknown_since: Option<Uptime>,
    pub unprotected: Option<Unprotected>,
    pub ignores_renewal: bool,
    /// A lasting fault, such as a missing right, would otherwise be told every kubelet period.
    struggling_at: Option<Uptime>,
}

impl Told {
    pub fn failure(&mut self, now: Uptime, path: &Endpoint, why: &str, actions: &mut Vec<Action>) {
        if self
            .struggling_at
            .is_none_or(|told_at| now.since(told_at) >= Duration::from_secs(60))
        {
            self.struggling_at = Some(now);
            actions.push(Action::Report(Notice::Struggling {
                path: path.clone(),
                why: why.into(),
            }));
        }
    }
}
