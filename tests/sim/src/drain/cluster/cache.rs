//! The history of all pods, from which a cache that lags serves lists and watches.

use std::collections::BTreeMap;

use holdfast_common::drain::Pod;
use jiff::Timestamp;

pub struct Change {
    pub at: Timestamp,
    pub node: Option<usize>,
    pub pod: Pod,
    pub is_gone: bool,
}

/// In the order of time. A position in it is a `resourceVersion`.
#[derive(Default)]
pub struct PodCache(Vec<Change>);

impl PodCache {
    pub fn push(&mut self, change: Change) {
        self.0.push(change);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn position_at(&self, time: Timestamp) -> usize {
        self.0.partition_point(|change| change.at <= time)
    }

    /// The first change to one of the node's pods from `position` on, with its position.
    pub fn next_on(&self, node: usize, position: usize) -> Option<(usize, &Change)> {
        let mut later = self.0.iter().enumerate().skip(position);
        later.find(|(_, change)| change.node == Some(node))
    }

    /// The pods as they were before `position`: those of one node, or all.
    pub fn list(&self, node: Option<usize>, position: usize) -> impl Iterator<Item = &Pod> {
        let changes = self.0[..position].iter();
        let changes = changes.filter(|change| node.is_none() || change.node == node);
        let latest: BTreeMap<_, _> = changes.map(|change| (&change.pod.uid, change)).collect();
        let existing = latest.into_values().filter(|change| !change.is_gone);
        existing.map(|change| &change.pod)
    }
}
