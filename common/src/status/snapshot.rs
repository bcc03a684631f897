//! The whole status of one agent at one time.

use serde::{Deserialize, Serialize};

use super::HeartbeatStatus;
use crate::config::ConfigStatus;
use crate::drain::DrainStatus;
use crate::time::Seconds;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub node: String,
    pub version: String,
    pub time: jiff::Timestamp,
    pub running_seconds: Seconds,
    pub heartbeat: HeartbeatStatus,
    pub drain: Option<DrainStatus>,
    pub config: ConfigStatus,
    pub store: StoreStatus,
    /// Why the token or CA file on disk is not in use. The last good ones are.
    pub credentials_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreStatus {
    pub directory: String,
    pub bytes: u64,
    /// Why state is kept in memory only.
    pub error: Option<String>,
    /// Where a corrupt store was moved.
    pub set_aside: Option<String>,
}
