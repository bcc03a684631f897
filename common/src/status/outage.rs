//! The record of one outage, and its words.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Endpoint;
use crate::text::listed;
use crate::time::Seconds;

/// A time in which the kubelet was not seen to write for one and a half of its periods or more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    /// The kubelet's last write before it.
    pub started: Timestamp,
    pub kubelet_silent_seconds: Seconds,
    /// The longest time with no renewal from either writer.
    pub longest_silence_seconds: Seconds,
    /// The grace period less the longest silence. Below zero, the node may have gone NotReady.
    pub margin_seconds: Seconds,
    pub renewals: u32,
    pub attempts: u32,
    /// Absent if the servers refused the agent, and in records of the first release.
    #[serde(default)]
    pub cause: Option<OutageCause>,
    /// The API servers that failed while another worked.
    #[serde(default)]
    pub servers: Vec<Endpoint>,
    #[serde(default)]
    pub verdict: Option<Verdict>,
    /// Oldest first.
    #[serde(default)]
    pub reconnects: Vec<Reconnect>,
    #[serde(default)]
    pub tainted_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OutageCause {
    SomeServers,
    AllServers,
    KubeletConnection,
    KubeletUnhealthy,
}

impl OutageCause {
    pub const ALL: [Self; 4] = [
        Self::SomeServers,
        Self::AllServers,
        Self::KubeletConnection,
        Self::KubeletUnhealthy,
    ];
}

/// What Holdfast did for the node, or in `observe` mode would have done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    WithinGrace,
    Kept,
    PastGrace,
    WouldHaveKept,
    /// The kubelet's silence outlasted `maxCover` and the grace period together.
    WouldHaveKeptIfFreed,
    WouldNotHaveKept,
}

/// One try at making the kubelet dial again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconnect {
    pub at: Timestamp,
    /// Where the kubelet's connections led.
    pub peers: Vec<Endpoint>,
    pub result: ReconnectResult,
    /// Why nothing was closed.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReconnectResult {
    Pending,
    Freed,
    StillSilent,
    NothingClosed,
    /// In `observe` mode.
    WouldHaveClosed,
}

impl ReconnectResult {
    pub const FINAL: [Self; 4] = [
        Self::Freed,
        Self::StillSilent,
        Self::NothingClosed,
        Self::WouldHaveClosed,
    ];
}

impl Outage {
    /// The cause in words, with the servers at fault.
    pub fn explanation(&self) -> Option<String> {
        Some(match (self.cause?, &self.servers[..]) {
            (OutageCause::SomeServers, []) => "an API server behind the balancer failed".into(),
            (OutageCause::SomeServers, [server]) => format!("API server {server} failed"),
            (OutageCause::SomeServers, all) => format!("API servers {} failed", listed(all)),
            (OutageCause::AllServers, _) => "no API server answered".into(),
            (OutageCause::KubeletConnection, _) => "only the kubelet could not get through".into(),
            (OutageCause::KubeletUnhealthy, _) => "the kubelet failed its health check".into(),
        })
    }

    /// What was done about it, oldest first.
    pub fn steps(&self) -> Vec<(Timestamp, String)> {
        let reconnects = self.reconnects.iter().map(|it| (it.at, it.to_string()));
        let taint = self.tainted_at.map(|at| (at, "tainted the node".into()));
        let mut steps: Vec<_> = reconnects.chain(taint).collect();
        steps.sort_by_key(|(at, _)| *at);
        steps
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(cause) = self.explanation() {
            write!(f, "{cause}; ")?;
        }
        write!(
            f,
            "kubelet silent for {}, Lease for at most {}, margin {}; renewals by Holdfast: {}, attempts: {}",
            self.kubelet_silent_seconds,
            self.longest_silence_seconds,
            self.margin_seconds,
            self.renewals,
            self.attempts
        )?;
        self.verdict.map_or(Ok(()), |it| write!(f, "; {it}"))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WithinGrace => "within the grace period",
            Self::Kept => "Holdfast kept the node Ready",
            Self::PastGrace => "past the grace period",
            Self::WouldHaveKept => "Holdfast would have kept the node Ready",
            Self::WouldHaveKeptIfFreed => {
                "Holdfast would have kept the node Ready for maxCover, and to the end if a reconnect had freed the kubelet"
            }
            Self::WouldNotHaveKept => "Holdfast would not have kept the node Ready",
        })
    }
}

impl fmt::Display for Reconnect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connection = format!("the kubelet's connection to {}", listed(&self.peers));
        match self.result {
            ReconnectResult::Pending if self.peers.is_empty() => {
                f.write_str("closing the kubelet's connection")
            }
            ReconnectResult::Pending => write!(f, "closed {connection}"),
            ReconnectResult::Freed => write!(f, "closed {connection}, and it renewed"),
            ReconnectResult::StillSilent => write!(f, "closed {connection}, but it stayed silent"),
            ReconnectResult::WouldHaveClosed => write!(f, "would have closed {connection}"),
            ReconnectResult::NothingClosed => {
                write!(f, "closed nothing: {}", self.error.as_deref().unwrap_or(""))
            }
        }
    }
}
