//! Supervises the watch on the Lease.
//!
//! A watch on a stalled server stays open and says nothing. It gives itself away when a reply on
//! another connection brings a version that the watch does not.

use std::time::Duration;

use fastrand::Rng;

use super::protocol::Failure;
use crate::config::Endpoint;
use crate::retry::Backoff;
use crate::status::WatchStatus;
use crate::time::Uptime;

const MAY_LAG: Duration = Duration::from_secs(3);
/// A watch that ends sooner has not run out its time, however cleanly it ends.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
struct Open {
    path: Endpoint,
    since: Uptime,
    delivered: Option<u64>,
    behind_since: Option<Uptime>,
}

#[derive(Clone, Debug)]
pub struct Watch {
    open: Option<Open>,
    reopen_at: Uptime,
    /// The last watch failed without ever delivering. The next waits until a server has answered.
    awaits_answer: bool,
    backoff: Backoff,
    trouble: Option<String>,
}

impl Default for Watch {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        Self {
            open: None,
            reopen_at: Uptime::ZERO,
            awaits_answer: false,
            backoff,
            trouble: None,
        }
    }
}

impl Watch {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn reopen_at(&self) -> Option<Uptime> {
        (self.open.is_none() && !self.awaits_answer).then_some(self.reopen_at)
    }

    pub fn server_answered(&mut self) {
        self.awaits_answer = false;
    }

    /// Returns whether the watch before this one ended in trouble.
    pub fn opened(&mut self, now: Uptime, path: Endpoint) -> bool {
        self.open = Some(Open {
            path,
            since: now,
            delivered: None,
            behind_since: None,
        });
        self.trouble.is_some()
    }

    pub fn delivered(&mut self, version: u64) {
        if let Some(open) = &mut self.open {
            (open.delivered, open.behind_since) = (Some(version), None);
            self.trouble = None;
        }
    }

    /// When the watch counts as dead, unless it catches up with `known_version` first.
    pub fn dead_at(&mut self, now: Uptime, known_version: Option<u64>) -> Option<Uptime> {
        let open = self.open.as_mut()?;
        if open.delivered >= known_version {
            open.behind_since = None;
            return None;
        }
        Some(*open.behind_since.get_or_insert(now) + MAY_LAG)
    }

    /// Returns the path that the watch was on.
    pub fn ended(
        &mut self,
        now: Uptime,
        failure: Option<&Failure>,
        rng: &mut Rng,
    ) -> Option<Endpoint> {
        let open = self.open.take()?;
        if now.since(open.since) >= HEALTHY_AFTER {
            self.backoff.reset();
        }
        // A server whose cache is not ready answers a watch with 429, and can still take writes.
        // So the wait that it asks for holds back the watch, not the path.
        self.reopen_at =
            now + failure.and_then(Failure::wait).unwrap_or_default() + self.backoff.next_wait(rng);
        self.awaits_answer = failure.is_some() && open.delivered.is_none();
        self.trouble = failure.map(|failure| failure.message.clone());
        Some(open.path)
    }

    pub fn status(&self) -> WatchStatus {
        WatchStatus {
            path: self.open.as_ref().map(|open| open.path.clone()),
            error: self.trouble.clone(),
        }
    }
}
