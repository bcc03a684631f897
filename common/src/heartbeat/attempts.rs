//! The requests in flight.

use std::time::Duration;

use jiff::Timestamp;

use super::protocol::{AttemptId, Request};
use crate::config::Endpoint;
use crate::status::RequestKind;
use crate::time::Uptime;

pub const SERVER_TIMEOUT: Duration = Duration::from_secs(30);
/// A server queues a request for a quarter of its timeout, and then answers 429. An attempt ends
/// before that, or a stalled etcd would earn it a `Retry-After` that outlasts the stall.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(7);
/// The watch can bring a renewal before its reply does. Waiting for the reply saves the connection.
const REPLY_MAY_LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub path: Endpoint,
    pub sent_at: Uptime,
    /// The newest version that was known when this was sent.
    pub known_version: Option<u64>,
    renew_time: Option<Timestamp>,
    slow_at: Uptime,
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
        path: Endpoint,
        request: &Request,
        known_version: Option<u64>,
        hedge_delay: Duration,
    ) -> AttemptId {
        self.sent += 1;
        let id = AttemptId(self.sent);
        let renew_time = match request {
            Request::Read => None,
            Request::Renew { renewal, .. } => Some(renewal.renew_time),
        };
        let (slow_at, expires_at) = (now + hedge_delay, now + ATTEMPT_TIMEOUT);
        self.attempts.push(Attempt {
            id,
            path,
            sent_at: now,
            known_version,
            renew_time,
            slow_at,
            expires_at,
        });
        id
    }

    pub fn take(&mut self, wanted: impl Fn(&Attempt) -> bool) -> Option<Attempt> {
        let index = self.attempts.iter().position(wanted)?;
        Some(self.attempts.remove(index))
    }

    /// Takes an attempt that has run out of time, or the oldest while there are more than `most`.
    pub fn take_spent(&mut self, now: Uptime, most: usize) -> Option<Attempt> {
        let too_many = self.attempts.len() > most;
        self.take(|attempt| attempt.expires_at <= now)
            .or_else(|| self.take(|_| too_many))
    }

    /// The Lease has moved on. Attempts that are not yet slow may finish, and keep their connections.
    pub fn overtaken_by(&mut self, now: Uptime, renew_time: Timestamp) {
        for attempt in &mut self.attempts {
            let won = attempt.renew_time == Some(renew_time);
            attempt.expires_at = attempt.expires_at.min(if won {
                now + REPLY_MAY_LAG
            } else {
                attempt.slow_at
            });
        }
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
