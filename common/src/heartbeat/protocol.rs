//! What goes into the heartbeat, and what comes out.

use std::time::Duration;

use super::cluster::Cluster;
use super::lease::{Lease, Renewal};
use super::memory::Memory;
use crate::client::{ConnectionId, Job};
use crate::config::{ApiConfig, Endpoint, HeartbeatConfig};
use crate::retry::Failure;
use crate::status::{NotRenewing, Outage, Pace, Readiness, Reconnect, Unprotected};
use crate::time::{Seconds, Uptime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Wake,
    Configured(Box<HeartbeatConfig>, ApiConfig),
    /// What the store held at the start. No [`Action::Remember`] comes before it.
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
    /// [`Self::WatchedOn`] the route's connection.
    Watched(Option<Lease>),
    /// [`Self::WatchEndedOn`] the route's connection.
    WatchEnded(Option<Failure>),
    /// `None` means that the Lease was deleted.
    WatchedOn(ConnectionId, Option<Lease>),
    /// With no failure if the watch only ran out its time.
    WatchEndedOn(ConnectionId, Option<Failure>),
    /// The handshake is done, or the ping was answered.
    Heard(ConnectionId),
    /// The dial has failed, or the connection has ended.
    Disconnected(ConnectionId, Failure),
    JobEnded(Job, Option<Failure>),
    /// Some other call on the route was slow, or failed in a way that may be the server's fault.
    RouteDoubted,
    /// What DNS says of the seed, or of one of `api.endpoints`.
    Resolved {
        name: Endpoint,
        addresses: Vec<Endpoint>,
    },
    /// Whether the Node has [`super::COVERED_TAINT`].
    TaintSeen(bool),
    /// Whether the helper can close sockets, or why not. No reconnect is requested until it can.
    ReconnectProbed(Result<(), String>),
    /// The answer to [`Action::ReconnectKubelet`]: the peers of the kubelet's connections, or why
    /// none is closed. The peers are sent before the sockets are closed, so an error may follow.
    KubeletReconnected(Result<Vec<Endpoint>, String>),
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
pub enum Request {
    /// Read the Lease from etcd.
    Read,
    /// Patch the Lease, if it is still at `version`.
    Renew { version: u64, renewal: Renewal },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Answer with [`Event::Heard`] or [`Event::Disconnected`].
    Dial {
        connection: ConnectionId,
        path: Endpoint,
        /// The host name that `path` is an address of.
        name: Option<Endpoint>,
    },
    /// Send `OPTIONS *`, and answer with [`Event::Heard`].
    Ping(ConnectionId),
    /// Close the connection and all requests on it. Send no more events about it.
    Close(ConnectionId),
    /// Names the connection for the `Send`, `Watch` or `StopWatching` that follows.
    Select(ConnectionId),
    Send {
        attempt: AttemptId,
        path: Endpoint,
        request: Request,
        timeout: Duration,
    },
    /// Reset the attempt's stream. No reply is expected.
    Cancel(AttemptId),
    /// Ask the kubelet's health port, and answer within [`super::HEALTH_CHECK_TIMEOUT`].
    CheckKubelet,
    /// Watch the Lease from the server's cached state.
    Watch {
        path: Endpoint,
        /// An earlier watch broke or fell behind.
        after_trouble: bool,
    },
    StopWatching,
    /// Run it on [`super::Heartbeat::route`], in place of any earlier run.
    Start(Job),
    Stop(Job),
    /// Close the kubelet's connections to the API at once. In a dry run, only find them.
    ReconnectKubelet {
        dry_run: bool,
    },
    Remember(Box<Memory>),
    Report(Notice),
}

/// A change to log.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    KubeletLate {
        silent_for: Seconds,
    },
    /// A failed attempt. Reported once a minute at most.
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
    Unprotected(Unprotected),
    /// The Lease's annotation is dated over a year ahead, and is ignored.
    RenewalIgnored,
    /// A reconnect has ended.
    Reconnect(Reconnect),
    /// The Node has got [`super::COVERED_TAINT`], or lost it.
    Tainted(bool),
}

/// The connection for all calls other than those for the Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub connection: ConnectionId,
    pub path: Endpoint,
    /// The end of the path's `Retry-After`.
    pub held_until: Uptime,
}
