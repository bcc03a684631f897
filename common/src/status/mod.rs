//! What the agent says about itself.

use serde::{Deserialize, Serialize};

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
