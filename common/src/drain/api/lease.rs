//! One of the drain's Leases, as it is read and written.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::config::DrainConfig;

/// On every Lease of the drain, with the value `turn`, `slot` or `wait`.
pub const LEASE_LABEL: &str = "holdfast/drain-lease";
/// On a slot whose holder is being throttled by the cloud: a number that changes with each refusal.
pub const THROTTLED_ANNOTATION: &str = "holdfast/throttled";
/// Each node in line polls and renews, and a whole fleet can be waiting.
const MAX_IN_LINE: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeaseKind {
    Turn,
    Slot,
    /// A place in the line for a turn. Lower numbers came first.
    Wait,
}

impl LeaseKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Turn => "turn",
            Self::Slot => "slot",
            Self::Wait => "wait",
        }
    }

    /// How many may be held at a time.
    pub(crate) fn limit(self, config: &DrainConfig) -> u32 {
        match self {
            Self::Turn => config.max_draining_nodes.get(),
            Self::Slot => config.cluster_eviction_limit.get(),
            Self::Wait => MAX_IN_LINE,
        }
    }
}

/// Prints and parses as the Lease's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseId {
    pub kind: LeaseKind,
    pub index: u32,
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "holdfast-{}-{}", self.kind.as_str(), self.index)
    }
}

impl FromStr for LeaseId {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let index = name
            .rsplit('-')
            .next()
            .and_then(|index| index.parse().ok())
            .ok_or(())?;
        let ids =
            [LeaseKind::Turn, LeaseKind::Slot, LeaseKind::Wait].map(|kind| Self { kind, index });
        ids.into_iter().find(|id| id.to_string() == name).ok_or(())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseView {
    pub id: LeaseId,
    pub version: String,
    pub holder: String,
    pub duration: Duration,
    pub throttled: Option<u32>,
}

/// Makes this node the holder.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseWrite {
    pub id: LeaseId,
    /// The version to replace, or `None` to create the Lease.
    pub version: Option<String>,
    pub duration: Duration,
    pub throttled: Option<u32>,
}
