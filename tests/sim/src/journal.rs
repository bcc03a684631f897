//! What happened on one node, as seen from outside the state machine.

use std::fmt;
use std::time::Duration;

use holdfast_common::status::{Pace, Writer};
use jiff::Timestamp;

use crate::Time;
use crate::scenario::server_name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journal {
    pub entries: Vec<(Time, Entry)>,
    /// Every version of the Lease, oldest first.
    pub writes: Vec<Write>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Write {
    pub at: Time,
    pub writer: Writer,
    /// When its writer made the request.
    pub sent_at: Time,
    pub renew_time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    AgentStarted,
    /// The agent has been told the cluster's size, by a server or by its store.
    AgentKnowsCluster,
    AgentKnowsVersion,
    /// It has the servers' addresses, and has reached one of them.
    AgentKnowsServers,
    AgentChangedPace(Pace),
    /// The agent has been shown this one of the journal's writes.
    AgentSaw {
        write: usize,
    },
    AgentSent {
        path: Path,
        request: Kind,
        /// Reads and renewals, with this one.
        in_flight: usize,
    },
    AgentPinged {
        path: Path,
    },
    /// Open, or being dialled.
    AgentHolds {
        connections: usize,
    },
    AgentGot {
        path: Path,
        request: Kind,
        reply: Reply,
    },
    AgentCancelled {
        path: Path,
    },
    KubeletConnected {
        server: usize,
    },
    /// The agent has closed the kubelet's connection.
    KubeletReconnected,
    /// The Node has got Holdfast's taint, or lost it.
    Tainted(bool),
    KubeletGot {
        reply: Reply,
        sent_at: Time,
    },
    /// The controller has marked the node, having last counted this one of the journal's writes.
    NotReady {
        counted: usize,
    },
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Renew,
    Read,
    Watch,
    /// Any request that is not for the Lease.
    Job,
    Dial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// With the index of the write that the Lease is at.
    Lease(usize),
    Conflict,
    Throttled(Duration),
    Failed,
    /// The answer to a dial or a ping.
    Done,
}

impl Reply {
    /// Whether the server got as far as the Lease.
    pub fn is_served(self) -> bool {
        matches!(self, Self::Lease(_) | Self::Conflict)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Path {
    Balancer,
    Server(usize),
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Balancer => f.write_str("balancer"),
            Self::Server(server) => write!(f, "{}", server_name(*server)),
        }
    }
}

impl Journal {
    /// The writes that can count as renewals, since each has the highest `renewTime` so far.
    pub fn renewals(&self) -> impl Iterator<Item = (usize, &Write)> {
        let mut highest = Timestamp::MIN;
        self.writes.iter().enumerate().filter(move |(_, write)| {
            let is_higher = write.renew_time > highest;
            highest = highest.max(write.renew_time);
            is_higher
        })
    }

    pub fn kubelet_writes(&self) -> impl DoubleEndedIterator<Item = &Write> {
        let writes = self.writes.iter();
        writes.filter(|write| write.writer == Writer::Kubelet)
    }

    /// The longest time between two renewals, or from the last one to `end`.
    pub fn longest_silence(&self, end: Time) -> Duration {
        let renewals = self.renewals().map(|(_, write)| write.at);
        let silences = gaps(renewals, end).map(|(from, until)| until - from);
        silences.max().unwrap_or_default()
    }

    pub fn went_not_ready(&self) -> bool {
        let mut entries = self.entries.iter();
        entries.any(|(_, entry)| matches!(entry, Entry::NotReady { .. }))
    }

    pub fn is_tainted_at(&self, when: Time) -> bool {
        let mut latest_first = self.entries.iter().rev().skip_while(|(at, _)| *at > when);
        let latest = latest_first.find(|(_, entry)| matches!(entry, Entry::Tainted(_)));
        latest.is_some_and(|(_, entry)| *entry == Entry::Tainted(true))
    }

    /// How many connections the agent has open, or is dialling.
    pub fn connections_at(&self, when: Time) -> usize {
        let mut latest_first = self.entries.iter().rev().skip_while(|(at, _)| *at > when);
        let held = latest_first.find_map(|(_, entry)| match entry {
            Entry::AgentHolds { connections } => Some(*connections),
            Entry::AgentStarted => Some(0),
            _ => None,
        });
        held.unwrap_or_default()
    }

    pub fn agent_requests(&self) -> impl Iterator<Item = (Time, Kind)> {
        self.entries.iter().filter_map(|(at, entry)| match entry {
            Entry::AgentSent { request, .. } => Some((*at, *request)),
            _ => None,
        })
    }
}

/// Pairs each time with the next, and the last with `end`.
pub fn gaps(times: impl Iterator<Item = Time>, end: Time) -> impl Iterator<Item = (Time, Time)> {
    let mut last = None;
    let times = times.chain([end]);
    times.filter_map(move |at| Some((last.replace(at)?, at)))
}

impl fmt::Display for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let writes = self.writes.iter().enumerate().map(|(index, write)| {
            let line = format!(
                "write {index} by {:?}, sent at {:.3}: renewTime {}",
                write.writer,
                write.sent_at.as_secs_f64(),
                write.renew_time
            );
            (write.at, line)
        });
        let entries = self.entries.iter();
        let mut lines: Vec<_> = writes
            .chain(entries.map(|(at, entry)| (*at, format!("  {entry:?}"))))
            .collect();
        lines.sort_by_key(|(at, _)| *at);
        let mut lines = lines.iter();
        lines.try_for_each(|(at, line)| writeln!(f, "{:9.3}  {line}", at.as_secs_f64()))
    }
}
