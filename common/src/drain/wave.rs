//! The order in which a node's pods leave.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::k8s::Pod;

/// The priority of the class `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// A wave starts when all earlier ones have moved. A tier that is only blocked lets the next start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wave {
    pub tier: Tier,
    pub order: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tier {
    Ordinary,
    Critical,
    Attacher,
}

impl Wave {
    pub(crate) fn of(pod: &Pod) -> Self {
        let tier = match pod {
            Pod {
                runs_attacher: true,
                ..
            } => Tier::Attacher,
            Pod {
                priority: CRITICAL_PRIORITY..,
                ..
            } => Tier::Critical,
            _ => Tier::Ordinary,
        };
        Self {
            tier,
            order: pod.wishes.order,
        }
    }
}

impl fmt::Display for Wave {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.tier {
            Tier::Ordinary => "ordinary pods",
            Tier::Critical => "critical pods",
            Tier::Attacher => "CSI attachers",
        })?;
        match self.order {
            0 => Ok(()),
            order => write!(f, " of order {order}"),
        }
    }
}
