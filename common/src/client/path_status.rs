//! A path's part of the status: where it came from, and how its last attempt ended.

use serde::{Deserialize, Serialize};

use crate::config::Endpoint;
use crate::time::Seconds;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PathStatus {
    pub address: Endpoint,
    pub source: PathSource,
    pub in_flight: usize,
    pub write_latency_seconds: Option<Seconds>,
    pub retry_after_seconds: Option<Seconds>,
    pub last_attempt: Option<LastAttempt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PathSource {
    /// The Service or kubeconfig address.
    Seed,
    Configured,
    Discovered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastAttempt {
    pub seconds_ago: Seconds,
    pub request: RequestKind,
    pub result: AttemptResult,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RequestKind {
    Renew,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AttemptResult {
    Renewed,
    Read,
    /// Somebody else wrote first.
    Conflict,
    Missing,
    Throttled,
    /// A lasting refusal, such as a missing right.
    Refused,
    Failed,
    /// Cancelled: another write landed, a newer attempt needed its place, or it timed out.
    Unanswered,
    /// Cancelled because renewing was no longer allowed.
    Withdrawn,
}

impl AttemptResult {
    pub const ALL: [Self; 9] = [
        Self::Renewed,
        Self::Read,
        Self::Conflict,
        Self::Missing,
        Self::Throttled,
        Self::Refused,
        Self::Failed,
        Self::Unanswered,
        Self::Withdrawn,
    ];

    /// Whether the server looked up the Lease.
    pub fn was_answered(self) -> bool {
        matches!(
            self,
            Self::Renewed | Self::Read | Self::Conflict | Self::Missing
        )
    }
}
