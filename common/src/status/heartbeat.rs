//! The heartbeat's part of the status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AttemptResult, Outage, OutageCause, PathStatus, ReconnectResult, RequestKind};
use crate::config::{Endpoint, Mode};
use crate::time::Seconds;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatStatus {
    /// The state in a sentence.
    pub summary: String,
    pub mode: Mode,
    pub not_renewing: Option<NotRenewing>,
    #[serde(default)]
    pub unprotected: Option<Unprotected>,
    /// The Lease's annotation is dated over a year ahead, and is ignored.
    #[serde(default)]
    pub ignored_renewal: bool,
    /// The Ready condition of the Node. Absent while the watch on it may be stale.
    pub node: Option<Readiness>,
    pub fresh_but_unknown: bool,
    pub lease: Option<LeaseStatus>,
    pub kubelet: Option<KubeletStatus>,
    #[serde(default)]
    pub reconnect: ReconnectStatus,
    /// Whether the Node has the taint `holdfast/covered`.
    #[serde(default)]
    pub tainted: bool,
    pub timing: TimingStatus,
    pub next_attempt_in_seconds: Option<Seconds>,
    pub paths: Vec<PathStatus>,
    /// The first that is open carries all calls.
    #[serde(default)]
    pub connections: Vec<ConnectionStatus>,
    pub watch: WatchStatus,
    pub ongoing_outage: Option<Outage>,
    /// Oldest first.
    pub outages: Vec<Outage>,
    pub last_clock_step: Option<ClockStep>,
    pub totals: Totals,
    pub timeline: Timeline,
}

impl HeartbeatStatus {
    /// A renewal was due over a second ago, and none has landed.
    pub(crate) fn is_overdue(&self) -> bool {
        let due = self.timing.renew_at_age_seconds;
        (self.lease.as_ref()).is_some_and(|lease| lease.age_seconds.0 > due.0 + 1.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NotRenewing {
    Disabled,
    Observing,
    LeaseMissing,
    KubeletUnhealthy,
    CoverSpent,
}

impl NotRenewing {
    pub const ALL: [Self; 5] = [
        Self::Disabled,
        Self::Observing,
        Self::LeaseMissing,
        Self::KubeletUnhealthy,
        Self::CoverSpent,
    ];

    /// Whether something is wrong, as opposed to configured.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Disabled | Self::Observing)
    }
}

/// Why Holdfast could not help in an outage, although the kubelet is well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Unprotected {
    /// API servers refuse its requests, as with 401 or 403.
    Refused,
    /// The kubelet renews its Lease, yet fails the health check.
    HealthCheck,
}

impl Unprotected {
    pub const ALL: [Self; 2] = [Self::Refused, Self::HealthCheck];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionStatus {
    pub path: Endpoint,
    /// Its handshake is done.
    pub open: bool,
    pub age_seconds: Seconds,
    /// Its watch has brought the newest version of the Lease that is known.
    pub watch_is_current: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readiness {
    Ready,
    NotReady,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Writer {
    Kubelet,
    Holdfast,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseStatus {
    /// Since the last write that the node controller counts as a renewal.
    pub age_seconds: Seconds,
    pub writer: Writer,
    pub renew_time: Timestamp,
    pub grace_left_seconds: Seconds,
    /// Absent if the kubelet has not written since the machine started.
    pub kubelet_silent_seconds: Option<Seconds>,
    pub cover_left_seconds: Seconds,
    /// Above zero after the clock stepped back. The controller then ignores the kubelet's writes.
    pub ahead_of_clock_seconds: Seconds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletStatus {
    pub healthy: bool,
    pub checked_seconds_ago: Seconds,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TimingStatus {
    pub grace_period_seconds: Seconds,
    pub grace_period_source: GraceSource,
    /// At the pace in force.
    pub ride_through_seconds: Seconds,
    pub renew_at_age_seconds: Seconds,
    pub max_cover_seconds: Seconds,
    pub pace: Pace,
    pub nodes: Option<u32>,
    pub most_requests_per_second: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GraceSource {
    Configured,
    AssumedFromVersion,
    AssumedUntilVersionIsKnown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Pace {
    #[default]
    Configured,
    /// Takes one extra write per kubelet period, after an outage that used much of the grace period.
    Careful,
    /// Drops the extra write, because API servers were slow or answered 429.
    Throttled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WatchStatus {
    pub path: Option<Endpoint>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReconnectStatus {
    /// `heartbeat.reconnectKubelet`.
    pub enabled: bool,
    /// The helper has closed a connection of its own.
    pub supported: bool,
    /// Why it is not supported.
    pub error: Option<String>,
    /// The ongoing outage gets no more tries.
    pub gave_up: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClockStep {
    pub at: Timestamp,
    pub by_seconds: Seconds,
}

/// Since the agent started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub renewals: u64,
    pub outages: u64,
    pub clock_steps: u64,
    pub attempts: BTreeMap<AttemptResult, u64>,
    #[serde(default)]
    pub outage_causes: BTreeMap<OutageCause, u64>,
    #[serde(default)]
    pub reconnects: BTreeMap<ReconnectResult, u64>,
}

/// Oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub writes: Vec<WriteMark>,
    pub attempts: Vec<AttemptMark>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteMark {
    pub seconds_ago: Seconds,
    pub writer: Writer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptMark {
    pub sent_seconds_ago: Seconds,
    pub took_seconds: Seconds,
    pub path: Endpoint,
    pub request: RequestKind,
    pub result: AttemptResult,
}
