//! One connection to an API server, and whether requests may be sent on it.
//!
//! Requests go only to a server that has just answered a ping quickly, so that they do not pile up
//! in one that is frozen or overloaded.

use std::time::Duration;

use super::watch::Watch;
use crate::client::ConnectionId;
use crate::client::round_trip::RoundTrip;
use crate::config::Endpoint;
use crate::time::Uptime;

/// Longer than the health check that may come between the ping and the renewal.
const PING_VALID_FOR: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Probe {
    Dialling,
    Pinged(Uptime),
    Answered(Uptime),
    /// It answered late, and gets no request until then.
    BackingOff(Uptime),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Responsive,
    /// There is no recent ping.
    Unknown,
    /// The handshake or a ping is under way, and overdue from then on.
    Pending(Uptime),
    Silent,
    /// Its server is overloaded: it answered the last ping late.
    Busy,
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub id: ConnectionId,
    pub path: Endpoint,
    pub dialled_at: Uptime,
    probe: Probe,
    pub watch: Watch,
    /// When it last got an attempt in this round.
    pub tried_at: Option<Uptime>,
    /// When its last attempt failed, unless one has been answered since.
    pub failed_at: Option<Uptime>,
    /// Set when another connection got an answer and this one did not. An answer clears it.
    pub close_at: Option<Uptime>,
}

impl Connection {
    pub fn dialled(id: ConnectionId, path: Endpoint, now: Uptime) -> Self {
        Self {
            id,
            path,
            dialled_at: now,
            probe: Probe::Dialling,
            watch: Watch::default(),
            tried_at: None,
            failed_at: None,
            close_at: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.probe != Probe::Dialling
    }

    pub fn liveness(&self, now: Uptime, round_trip: &RoundTrip) -> Liveness {
        let overdue_at = match self.probe {
            Probe::Answered(at) if now.since(at) < PING_VALID_FOR => return Liveness::Responsive,
            Probe::BackingOff(until) if now < until => return Liveness::Busy,
            Probe::Answered(_) | Probe::BackingOff(_) => return Liveness::Unknown,
            Probe::Pinged(at) => at + round_trip.ping_timeout(),
            Probe::Dialling => self.dialled_at + round_trip.ping_timeout() * 2,
        };
        match now < overdue_at {
            true => Liveness::Pending(overdue_at),
            false => Liveness::Silent,
        }
    }

    /// Returns false if the handshake or a ping is under way already.
    pub fn ping(&mut self, now: Uptime) -> bool {
        let is_free = matches!(self.probe, Probe::BackingOff(_) | Probe::Answered(_));
        if is_free {
            self.probe = Probe::Pinged(now);
        }
        is_free
    }

    /// How long the handshake or ping that is under way has taken.
    pub fn waited(&self, now: Uptime) -> Option<Duration> {
        match self.probe {
            Probe::Dialling => Some(now.since(self.dialled_at)),
            Probe::Pinged(at) => Some(now.since(at)),
            Probe::BackingOff(_) | Probe::Answered(_) => None,
        }
    }

    pub fn mark_responsive(&mut self, now: Uptime) {
        self.probe = Probe::Answered(now);
    }

    pub fn back_off_until(&mut self, until: Uptime) {
        self.probe = Probe::BackingOff(until);
    }

    pub fn back_off_ends(&self) -> Option<Uptime> {
        match self.probe {
            Probe::BackingOff(until) => Some(until),
            _ => None,
        }
    }
}
