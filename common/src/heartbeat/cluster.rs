//! The cluster's size and version, which set the limits and the default timing.

use serde::{Deserialize, Serialize};

/// `None` until it has been read.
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
