//! One connection to an API server, and whether it may be given work.
//!
//! Work goes only to a server that has just answered a ping promptly. One that is frozen, or behind
//! with its queue, so gets nothing that it would have to work off later.

use std::time::Duration;

use super::watch::Watch;
use crate::client::ConnectionId;
use crate::client::round_trip::RoundTrip;
use crate::config::Endpoint;
use crate::time::Uptime;

/// Longer than the health check that may come between the ping and the renewal.
const PONG_COUNTS_FOR: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Probe {
    Dialling,
    Pinged(Uptime),
    Answered(Uptime),
    /// It answered late, and is left alone until then.
    Resting(Uptime),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Prompt,
    /// Only a ping can tell.
    Unknown,
    /// The handshake or a ping is under way, and overdue from then on.
    Awaited(Uptime),
    Silent,
    /// Its server is behind with its work.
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
    /// Another connection has done better. It is closed then, unless it answers first.
    pub give_up_at: Option<Uptime>,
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
            give_up_at: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.probe != Probe::Dialling
    }

    pub fn liveness(&self, now: Uptime, round_trip: &RoundTrip) -> Liveness {
        let overdue_at = match self.probe {
            Probe::Answered(at) if now.since(at) < PONG_COUNTS_FOR => return Liveness::Prompt,
            Probe::Resting(until) if now < until => return Liveness::Busy,
            Probe::Answered(_) | Probe::Resting(_) => return Liveness::Unknown,
            Probe::Pinged(at) => at + round_trip.patience(),
            Probe::Dialling => self.dialled_at + round_trip.patience() * 2,
        };
        match now < overdue_at {
            true => Liveness::Awaited(overdue_at),
            false => Liveness::Silent,
        }
    }

    /// Returns false if the handshake or a ping is under way already.
    pub fn ping(&mut self, now: Uptime) -> bool {
        let is_free = matches!(self.probe, Probe::Resting(_) | Probe::Answered(_));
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
            Probe::Resting(_) | Probe::Answered(_) => None,
        }
    }

    pub fn heard_promptly(&mut self, now: Uptime) {
        self.probe = Probe::Answered(now);
    }

    pub fn rest_until(&mut self, until: Uptime) {
        self.probe = Probe::Resting(until);
    }

    pub fn rest_ends(&self) -> Option<Uptime> {
        match self.probe {
            Probe::Resting(until) => Some(until),
            _ => None,
        }
    }
}
