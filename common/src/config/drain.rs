//! The `drain` section.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Conflict;
use crate::time::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DrainConfig {
    /// Answer drain requests.
    pub enabled: bool,
    /// How many volume pods one node moves at a time, at most. 1 is the serial drain.
    pub parallel_eviction_limit: NonZeroU32,
    /// How many volume pods all draining nodes together move at a time, at most.
    pub cluster_eviction_limit: NonZeroU32,
    /// How many nodes drain at a time.
    pub max_draining_nodes: NonZeroU32,
    /// How long to wait for a volume to detach, after its pod has stopped.
    pub detach_timeout: Span,
    /// How long to wait for a volume to attach on its next node.
    pub reattach_timeout: Span,
    /// How long a whole drain may take before it fails.
    pub timeout: Span,
    #[serde(deserialize_with = "super::or_default")]
    pub triggers: DrainTriggers,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DrainTriggers {
    /// Drain a node when somebody cordons it.
    pub cordon: bool,
    /// Drain a node when it gets a taint with one of these keys.
    pub taints: Vec<String>,
}

impl Default for DrainConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            parallel_eviction_limit: const { NonZeroU32::new(4).unwrap() },
            cluster_eviction_limit: const { NonZeroU32::new(20).unwrap() },
            max_draining_nodes: const { NonZeroU32::new(5).unwrap() },
            detach_timeout: Span::from_secs(120),
            reattach_timeout: Span::from_secs(90),
            timeout: Span::from_secs(2 * 3600),
            triggers: DrainTriggers::default(),
        }
    }
}

impl DrainConfig {
    pub(super) fn check(&self) -> Result<(), Conflict> {
        if self.timeout.0.is_zero() {
            return Err(Conflict {
                key: "drain.timeout",
                advice: "no drain ends in 0s: use a time such as 2h".into(),
            });
        }
        Ok(())
    }
}
