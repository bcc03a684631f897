//! Picks the pods that may replace evicted ones out of a list of any length.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::k8s::{Mount, Pod, Uid};

/// Twice the pods of a full node.
const MAX_FOUND: usize = 512;

/// Labels are of no use here: a running pod can gain some that its replacement lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodQuery {
    pub namespace: String,
    /// List with the field selector `status.phase=Pending`, which keeps the reply small.
    pub pending_only: bool,
    pub(crate) names: BTreeSet<String>,
    pub(crate) mounts: Vec<Mount>,
    /// Each with the time from which its new pods count.
    pub(crate) controllers: BTreeMap<Uid, Timestamp>,
}

impl PodQuery {
    /// Call it with each pod of the list. `found` stays small: the newest pods are kept.
    pub fn collect(&self, found: &mut Vec<Pod>, mut pod: Pod) {
        let since = (pod.controller.as_ref()).and_then(|it| self.controllers.get(&it.uid));
        let matches = self.names.contains(&pod.name.name)
            || pod.mounts.iter().any(|mount| self.mounts.contains(mount))
            || since.is_some_and(|since| *since <= pod.created);
        if !matches || pod.terminating {
            return;
        }
        pod.labels.clear();
        found.push(pod);
        if found.len() == 2 * MAX_FOUND {
            found.sort_by_key(|pod| Reverse(pod.created));
            found.truncate(MAX_FOUND);
        }
    }
}
