//! What draining nodes tell each other about the cloud.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::Span;

/// On a turn: its holder's [`CallTimesByDriver`], as JSON.
pub const CALL_TIMES_ANNOTATION: &str = "holdfast/call-times";

/// How long a CSI driver's calls take when they do not queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallTimes {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detach: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attach: Option<Span>,
}

pub type CallTimesByDriver = BTreeMap<String, CallTimes>;

impl CallTimes {
    /// The shorter time of each.
    pub(crate) fn min(self, other: Self) -> Self {
        let min = |one: Option<Span>, other| one.into_iter().chain(other).min();
        Self {
            detach: min(self.detach, other.detach),
            attach: min(self.attach, other.attach),
        }
    }
}
