//! What goes into the heartbeat, and what comes out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lease::{Lease, Renewal};
use super::pace::Adaptation;
use crate::config::{ApiConfig, Endpoint, HeartbeatConfig};
use crate::retry::FailureClass;
use crate::status::{NotRenewing, Outage, Pace, Readiness};
use crate::time::{BootId, Seconds, Uptime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Wake,
    Configured(Box<HeartbeatConfig>, ApiConfig),
    /// What the store held at the start. Nothing is remembered until this has come.
    Recalled(Box<Memory>),
    /// The addresses in the `kubernetes` EndpointSlice.
    Discovered(Vec<Endpoint>),
    Surveyed(Cluster),
    /// The Ready condition of this node's Node object.
    NodeSeen(Readiness),
    /// The answer to [`Action::CheckKubelet`].
    KubeletChecked(Result<(), String>),
    Replied {
        attempt: AttemptId,
        outcome: Outcome,
    },
    /// From the current watch. `None` means that the Lease was deleted.
    Watched(Option<Lease>),
    /// The current watch has ended, with no failure if it only ran out its time.
    WatchEnded(Option<Failure>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The Lease as it was read, or as the renewal left it.
    Lease(Lease),
    Conflict,
    Missing,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub class: FailureClass,
    pub retry_after: Option<Duration>,
    pub message: String,
}

impl Failure {
    pub fn try_again(message: impl Into<String>) -> Self {
        Self {
            class: FailureClass::TryAgain,
            retry_after: None,
            message: message.into(),
        }
    }

    /// API servers ask for at most 32 s. A proxy that asks for an hour must not end the heartbeat.
    pub(super) fn wait(&self) -> Option<Duration> {
        self.retry_after
            .map(|wait| wait.min(Duration::from_secs(60)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Read the Lease from etcd.
    Read,
    /// Patch the Lease, if it is still at `version`.
    Renew { version: u64, renewal: Renewal },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// After a failed reply, the next request on that path must use a new connection.
    Send {
        attempt: AttemptId,
        path: Endpoint,
        request: Request,
        timeout: Duration,
    },
    /// Close the attempt's connection. No reply is expected.
    Cancel(AttemptId),
    /// Ask the kubelet's health port, and answer within [`super::HEALTH_CHECK_TIMEOUT`].
    CheckKubelet,
    /// Watch the Lease from the server's cached state, in place of any earlier watch.
    Watch {
        path: Endpoint,
        /// The earlier watch broke or fell behind, so other connections may have too.
        after_trouble: bool,
    },
    StopWatching,
    Remember(Box<Memory>),
    Report(Notice),
}

/// A change that an operator should hear of.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    KubeletLate {
        silent_for: Seconds,
    },
    /// A failed attempt. Told once a minute at most.
    Struggling {
        path: Endpoint,
        why: String,
    },
    OutageEnded(Outage),
    Stopped(NotRenewing),
    Resumed,
    PaceChanged(Pace),
    ClockStepped(Seconds),
    /// The Lease is fresh, yet the node controller has marked the node `Unknown`.
    FreshButUnknown,
}

/// What is known of the cluster as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub nodes: Option<u32>,
    /// 34 for Kubernetes 1.34.
    pub minor_version: Option<u32>,
}

impl Cluster {
    pub(super) fn or(self, older: Self) -> Self {
        Self {
            nodes: self.nodes.or(older.nodes),
            minor_version: self.minor_version.or(older.minor_version),
        }
    }
}

/// What the heartbeat keeps over a restart. No promise rests on it: the cover is on the Lease.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    pub(super) discovered: Vec<Endpoint>,
    pub(super) cluster: Cluster,
    pub(super) outages: Vec<Outage>,
    /// The boot to which the times below belong.
    pub(super) boot_id: BootId,
    pub(super) holds: Vec<(Endpoint, Uptime)>,
    pub(super) adaptation: Adaptation,
}
