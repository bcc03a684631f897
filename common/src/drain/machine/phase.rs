//! The phases of a drain, and the ways in which it ends.

use super::final_check::FinalCheck;
use crate::drain::api::{DrainPhase, DrainStatus};
use crate::time::{Span, Uptime};

pub enum Phase {
    /// For the plan, and then for a turn.
    Waiting {
        /// The run continues one that has cordoned the node.
        cordoned: bool,
    },
    Cordoning,
    Evicting {
        not_before: Uptime,
    },
    /// Every pod has left.
    AwaitingReplacements {
        since: Uptime,
    },
    Verifying(FinalCheck),
    Ended(Box<DrainStatus>),
}

impl Phase {
    pub fn is_before_evictions(&self) -> bool {
        matches!(self, Self::Waiting { .. } | Self::Cordoning)
    }

    /// From here on, a schedulable node means that somebody has uncordoned it.
    pub fn has_cordoned(&self) -> bool {
        match self {
            Self::Waiting { cordoned } => *cordoned,
            Self::Cordoning => false,
            Self::Ended(status) => status.phase == DrainPhase::Done,
            _ => true,
        }
    }
}

pub enum Outcome {
    Done {
        still_attached: Vec<String>,
    },
    Failed(String),
    TimedOut(Span),
    /// The node was uncordoned after `Done`, as it is after a reboot.
    GivenBack,
}
