//! The requests in flight.

use std::time::Duration;

use jiff::Timestamp;

use super::protocol::{AttemptId, Request};
use crate::client::ConnectionId;
use crate::config::Endpoint;
use crate::status::RequestKind;
use crate::time::Uptime;

pub const SERVER_TIMEOUT: Duration = Duration::from_secs(30);
/// A server queues a request for a quarter of its timeout, and then answers 429. An attempt ends
/// before that, or an etcd stall would cause a `Retry-After` that lasts longer than the stall.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(7);
/// After another write has landed, an open attempt gets this long to show that its server works.
const SUPERSEDED_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub connection: ConnectionId,
    pub path: Endpoint,
    pub sent_at: Uptime,
    /// The newest version that was known when this was sent.
    pub known_version: Option<u64>,
    renew_time: Option<Timestamp>,
    expires_at: Uptime,
}

impl Attempt {
    pub fn kind(&self) -> RequestKind {
        if self.renew_time.is_some() {
            RequestKind::Renew
        } else {
            RequestKind::Read
        }
    }
}

/// Oldest first.
#[derive(Clone, Debug, Default)]
pub struct InFlight {
    attempts: Vec<Attempt>,
    sent: u64,
}

impl InFlight {
    pub fn add(
        &mut self,
        now: Uptime,
        connection: ConnectionId,
        path: Endpoint,
        request: &Request,
        known_version: Option<u64>,
    ) -> AttemptId {
        self.sent += 1;
        let id = AttemptId(self.sent);
        let renew_time = match request {
            Request::Read => None,
            Request::Renew { renewal, .. } => Some(renewal.renew_time),
        };
        self.attempts.push(Attempt {
            id,
            connection,
            path,
            sent_at: now,
            known_version,
            renew_time,
            expires_at: now + ATTEMPT_TIMEOUT,
        });
        id
    }

    pub fn take(&mut self, wanted: impl Fn(&Attempt) -> bool) -> Option<Attempt> {
        let index = self.attempts.iter().position(wanted)?;
        Some(self.attempts.remove(index))
    }

    pub fn take_expired(&mut self, now: Uptime) -> Option<Attempt> {
        self.take(|attempt| attempt.expires_at <= now)
    }

    /// Removes the oldest attempt if there are more than `max`, or with `keep_oldest` the second
    /// oldest.
    pub fn take_surplus(&mut self, max: usize, keep_oldest: bool) -> Option<Attempt> {
        let index = usize::from(keep_oldest && self.attempts.len() > 1);
        (self.attempts.len() > max).then(|| self.attempts.remove(index))
    }

    /// The Lease has a newer write, so the open attempts expire sooner.
    pub fn supersede(&mut self, now: Uptime, round_trip: Duration) {
        for attempt in &mut self.attempts {
            attempt.expires_at = attempt
                .expires_at
                .min(now + SUPERSEDED_TIMEOUT + round_trip);
        }
    }

    pub fn oldest_on(&self, connection: ConnectionId) -> Option<Uptime> {
        let mut attempts = self.attempts.iter();
        let oldest = attempts.find(|attempt| attempt.connection == connection);
        oldest.map(|attempt| attempt.sent_at)
    }

    pub fn next_expiry(&self) -> Option<Uptime> {
        self.attempts.iter().map(|attempt| attempt.expires_at).min()
    }

    pub fn on(&self, path: &Endpoint) -> usize {
        self.attempts
            .iter()
            .filter(|attempt| attempt.path == *path)
            .count()
    }

    pub fn any_renewal(&self) -> bool {
        self.attempts
            .iter()
            .any(|attempt| attempt.renew_time.is_some())
    }
}
