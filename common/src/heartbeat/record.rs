//! The store's `heartbeat` record. Older and newer releases read it, so never rename a field, and
//! give each new one a default. Its enums are those of the status JSON, which is as fixed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Endpoint;
use crate::status::{OutageCause, ReconnectResult, Verdict};
use crate::time::{BootId, Seconds, Uptime};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatRecord {
    pub discovered: Vec<Endpoint>,
    #[serde(default)]
    pub resolved: Vec<ResolvedRecord>,
    #[serde(default)]
    pub worked: Vec<Endpoint>,
    pub cluster: ClusterRecord,
    pub outages: Vec<OutageRecord>,
    pub boot_id: BootId,
    pub holds: Vec<(Endpoint, Uptime)>,
    pub adaptation: AdaptationRecord,
    #[serde(default)]
    pub reconnects: Vec<(Uptime, ReconnectRecord)>,
}

#[derive(Serialize, Deserialize)]
pub struct ResolvedRecord {
    pub name: Endpoint,
    pub addresses: Vec<Endpoint>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRecord {
    pub nodes: Option<u32>,
    pub minor_version: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OutageRecord {
    pub started: Timestamp,
    pub kubelet_silent_seconds: Seconds,
    pub longest_silence_seconds: Seconds,
    pub margin_seconds: Seconds,
    pub renewals: u32,
    pub attempts: u32,
    pub cause: Option<OutageCause>,
    #[serde(default)]
    pub servers: Vec<Endpoint>,
    pub verdict: Option<Verdict>,
    #[serde(default)]
    pub reconnects: Vec<ReconnectRecord>,
    pub tainted_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdaptationRecord {
    #[serde(default)]
    pub careful_from: Uptime,
    pub careful_until: Uptime,
    pub throttled_until: Uptime,
    pub last_throttled_at: Option<Uptime>,
}

#[derive(Serialize, Deserialize)]
pub struct ReconnectRecord {
    pub at: Timestamp,
    pub peers: Vec<Endpoint>,
    pub result: ReconnectResult,
    pub error: Option<String>,
}
