//! The state that the heartbeat keeps over a restart, and its conversion to the stored record.

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::pace::Adaptation;
use super::reconnects::Reconnects;
use super::record::{
    AdaptationRecord, ClusterRecord, HeartbeatRecord, OutageRecord, ReconnectRecord, ResolvedRecord,
};
use crate::client::paths::Resolved;
use crate::config::Endpoint;
use crate::status::{Outage, Reconnect};
use crate::time::{BootId, Uptime};

/// Losing it is safe: the time that limits `maxCover` is in the Lease's annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "HeartbeatRecord", into = "HeartbeatRecord")]
pub struct Memory {
    pub(super) discovered: Vec<Endpoint>,
    pub(super) resolved: Vec<Resolved>,
    /// The paths that have ever accepted a connection.
    pub(super) worked: Vec<Endpoint>,
    pub(super) cluster: Cluster,
    pub(super) outages: Vec<Outage>,
    /// The boot to which the times below belong.
    pub(super) boot_id: BootId,
    /// When each path's `Retry-After` ends.
    pub(super) holds: Vec<(Endpoint, Uptime)>,
    pub(super) adaptation: Adaptation,
    pub(super) reconnects: Reconnects,
}

fn convert_all<T>(items: Vec<impl Into<T>>) -> Vec<T> {
    items.into_iter().map(Into::into).collect()
}

impl From<Memory> for HeartbeatRecord {
    fn from(it: Memory) -> Self {
        let reconnects = it.reconnects.0.into_iter().map(|(at, it)| (at, it.into()));
        Self {
            discovered: it.discovered,
            resolved: convert_all(it.resolved),
            worked: it.worked,
            cluster: it.cluster.into(),
            outages: convert_all(it.outages),
            boot_id: it.boot_id,
            holds: it.holds,
            adaptation: it.adaptation.into(),
            reconnects: reconnects.collect(),
        }
    }
}

impl From<HeartbeatRecord> for Memory {
    fn from(it: HeartbeatRecord) -> Self {
        let reconnects = it.reconnects.into_iter().map(|(at, it)| (at, it.into()));
        Self {
            discovered: it.discovered,
            resolved: convert_all(it.resolved),
            worked: it.worked,
            cluster: it.cluster.into(),
            outages: convert_all(it.outages),
            boot_id: it.boot_id,
            holds: it.holds,
            adaptation: it.adaptation.into(),
            reconnects: Reconnects(reconnects.collect()),
        }
    }
}

impl From<Resolved> for ResolvedRecord {
    fn from(it: Resolved) -> Self {
        Self {
            name: it.name,
            addresses: it.addresses,
        }
    }
}

impl From<ResolvedRecord> for Resolved {
    fn from(it: ResolvedRecord) -> Self {
        Self {
            name: it.name,
            addresses: it.addresses,
        }
    }
}

impl From<Cluster> for ClusterRecord {
    fn from(it: Cluster) -> Self {
        Self {
            nodes: it.nodes,
            minor_version: it.minor_version,
        }
    }
}

impl From<ClusterRecord> for Cluster {
    fn from(it: ClusterRecord) -> Self {
        Self {
            nodes: it.nodes,
            minor_version: it.minor_version,
        }
    }
}

impl From<Outage> for OutageRecord {
    fn from(it: Outage) -> Self {
        Self {
            started: it.started,
            kubelet_silent_seconds: it.kubelet_silent_seconds,
            longest_silence_seconds: it.longest_silence_seconds,
            margin_seconds: it.margin_seconds,
            renewals: it.renewals,
            attempts: it.attempts,
            cause: it.cause,
            servers: it.servers,
            verdict: it.verdict,
            reconnects: convert_all(it.reconnects),
            tainted_at: it.tainted_at,
        }
    }
}

impl From<OutageRecord> for Outage {
    fn from(it: OutageRecord) -> Self {
        Self {
            started: it.started,
            kubelet_silent_seconds: it.kubelet_silent_seconds,
            longest_silence_seconds: it.longest_silence_seconds,
            margin_seconds: it.margin_seconds,
            renewals: it.renewals,
            attempts: it.attempts,
            cause: it.cause,
            servers: it.servers,
            verdict: it.verdict,
            reconnects: convert_all(it.reconnects),
            tainted_at: it.tainted_at,
        }
    }
}

impl From<Adaptation> for AdaptationRecord {
    fn from(it: Adaptation) -> Self {
        Self {
            careful_from: it.careful_from,
            careful_until: it.careful_until,
            throttled_until: it.throttled_until,
            last_throttled_at: it.last_throttled_at,
        }
    }
}

impl From<AdaptationRecord> for Adaptation {
    fn from(it: AdaptationRecord) -> Self {
        Self {
            careful_from: it.careful_from,
            careful_until: it.careful_until,
            throttled_until: it.throttled_until,
            last_throttled_at: it.last_throttled_at,
        }
    }
}

impl From<Reconnect> for ReconnectRecord {
    fn from(it: Reconnect) -> Self {
        Self {
            at: it.at,
            peers: it.peers,
            result: it.result,
            error: it.error,
        }
    }
}

impl From<ReconnectRecord> for Reconnect {
    fn from(it: ReconnectRecord) -> Self {
        Self {
            at: it.at,
            peers: it.peers,
            result: it.result,
            error: it.error,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_field_keeps_its_stored_name_and_value() {
        let reconnect = json!({
            "at": "2026-01-01T00:00:15Z", "peers": ["lb:443"], "result": "nothingClosed", "error": "why",
        });
        let record = json!({
            "discovered": ["10.0.0.1:6443"],
            "resolved": [{ "name": "lb:443", "addresses": ["10.0.0.2:443"] }],
            "worked": ["10.0.0.3:6443"],
            "cluster": { "nodes": 3, "minorVersion": 34 },
            "outages": [{
                "started": "2026-01-01T00:00:00Z", "kubeletSilentSeconds": 60.5,
                "longestSilenceSeconds": 6.5, "marginSeconds": 43.5, "renewals": 1, "attempts": 2,
                "cause": "someServers", "servers": ["10.0.0.4:6443"], "verdict": "kept",
                "reconnects": [reconnect], "taintedAt": "2026-01-01T00:00:48Z",
            }],
            "bootId": "boot",
            "holds": [["10.0.0.5:6443", 1]],
            "adaptation": { "carefulFrom": 2, "carefulUntil": 3, "throttledUntil": 4, "lastThrottledAt": 5 },
            "reconnects": [[6, reconnect]],
        });
        let memory: Memory = serde_json::from_value(record.clone()).unwrap();
        assert_eq!(json!(memory), record);
    }
}
