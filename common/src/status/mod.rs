//! What the agent says about itself. One type is behind the JSON, the page, the terminal and the
//! metrics.

mod heartbeat;
mod outage;
mod page;
mod terminal;
mod wording;

use serde::{Deserialize, Serialize};

pub use self::heartbeat::*;
pub use self::outage::*;
pub use self::wording::name_of;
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
pub struct ConfigStatus {
    pub file: Option<String>,
    /// The settings that this node runs with, as the config file would spell them. Left untyped so
    /// that any release of `holdfast status` can read any agent's.
    pub in_force: serde_json::Value,
    /// The name of the override that applies to this node.
    pub r#override: Option<String>,
    /// Why the file on disk is not in force.
    pub refused: Option<String>,
    /// Keys whose new values wait for a restart.
    pub needs_restart: Vec<String>,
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
