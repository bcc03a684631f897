//! One connection's watch on the Lease.
//!
//! A watch on a stalled server stays open and delivers nothing. That is detected when another
//! watch, or a reply, has a newer version.

use std::time::Duration;

use fastrand::Rng;

use crate::client::Reopen;
use crate::retry::Failure;
use crate::time::Uptime;

#[derive(Clone, Debug)]
struct Open {
    /// The latest version, and when the first came.
    delivered: Option<(u64, Uptime)>,
    behind_since: Option<Uptime>,
}

#[derive(Clone, Debug)]
pub struct Watch {
    open: Option<Open>,
    reopen_at: Uptime,
    reopen: Reopen,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            open: None,
            reopen_at: Uptime::ZERO,
            reopen: Reopen::new(Duration::from_secs(30)),
        }
    }
}

impl Watch {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn reopen_at(&self) -> Option<Uptime> {
        self.open.is_none().then_some(self.reopen_at)
    }

    pub fn opened(&mut self) {
        self.open = Some(Open {
            delivered: None,
            behind_since: None,
        });
    }

    /// Returns whether this is a change, as opposed to the state that the watch starts from.
    pub fn delivered(&mut self, now: Uptime, version: u64) -> bool {
        let Some(open) = &mut self.open else {
            return false;
        };
        let first_at = open.delivered.map(|(_, first_at)| first_at);
        open.delivered = Some((version, first_at.unwrap_or(now)));
        open.behind_since = None;
        first_at.is_some()
    }

    /// Forgets the delivered version, after etcd was restored from a backup.
    pub fn invalidate(&mut self) {
        if let Some(open) = &mut self.open {
            open.delivered = None;
        }
    }

    pub fn has_caught_up(&self, known_version: Option<u64>) -> bool {
        let delivered = |open: &Open| open.delivered.map(|(version, _)| version);
        (self.open.as_ref()).is_some_and(|open| delivered(open) >= known_version)
    }

    /// Since when it has been behind `known_version`.
    pub fn behind_since(&mut self, now: Uptime, known_version: Option<u64>) -> Option<Uptime> {
        let has_caught_up = self.has_caught_up(known_version);
        let open = self.open.as_mut()?;
        open.behind_since = (!has_caught_up).then(|| open.behind_since.unwrap_or(now));
        open.behind_since
    }

    pub fn ended(&mut self, now: Uptime, failure: Option<&Failure>, rng: &mut Rng) {
        let Some(open) = self.open.take() else {
            return;
        };
        let served = open.delivered.filter(|_| open.behind_since.is_none());
        let served_for = served.map_or(Duration::ZERO, |(_, first_at)| now.since(first_at));
        let asked = failure.and_then(|failure| failure.retry_after);
        self.reopen_at = now + self.reopen.next_wait(served_for, asked, rng);
    }
}
