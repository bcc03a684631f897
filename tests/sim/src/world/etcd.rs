//! The Leases. A version is the index of a write in the node's journal.

use holdfast_common::heartbeat::{Lease, Renewal};
use holdfast_common::status::Writer;
use jiff::Timestamp;

use super::World;
use super::network::Operation;
use crate::Time;
use crate::journal::{Reply, Write};
use crate::scenario::ServerFault;

impl World<'_> {
    pub(super) fn create_lease(&mut self, node: usize) {
        self.write(node, self.now, self.clocks().wall, None);
    }

    pub(super) fn newest_version(&self, node: usize) -> usize {
        self.nodes[node].journal.writes.len() - 1
    }

    /// Since when this server's watch cache has stood still.
    pub(super) fn cache_stale_since(&self, server: usize) -> Option<Time> {
        let cache_stale_since = self
            .server_faults(server)
            .filter_map(|(since, server_fault)| {
                use ServerFault::{EtcdConnectionDies, EtcdStalls, WatchesLag};
                matches!(server_fault, EtcdStalls | EtcdConnectionDies | WatchesLag)
                    .then_some(since)
            });
        cache_stale_since.min()
    }

    /// The newest version that has reached this server's watch cache.
    pub(super) fn cached_version(&self, node: usize, server: usize) -> usize {
        let cut = self.cache_stale_since(server).unwrap_or(self.now);
        let writes = &self.nodes[node].journal.writes;
        writes.partition_point(|write| write.at <= cut) - 1
    }

    pub(super) fn lease(&self, node: usize, version: usize) -> Lease {
        let node = &self.nodes[node];
        Lease {
            version: version as u64,
            renew_time: node.journal.writes[version].renew_time,
            duration: self.scenario.lease_duration,
            last_renewal: node.annotations[version].clone(),
        }
    }

    pub(super) fn commit(&mut self, node: usize, operation: &Operation) -> Reply {
        if let Operation::Taint(is_tainted) = *operation {
            self.set_taint(node, is_tainted);
        }
        if let Operation::Write {
            version,
            made_at,
            renew_time,
            annotation,
        } = operation
        {
            if version.is_some_and(|version| version != self.newest_version(node)) {
                return Reply::Conflict;
            }
            self.write(node, *made_at, *renew_time, annotation.clone());
        }
        Reply::Lease(self.newest_version(node))
    }

    fn write(&mut self, index: usize, sent_at: Time, renew_time: Timestamp, own: Option<Renewal>) {
        let node = &mut self.nodes[index];
        node.journal.writes.push(Write {
            at: self.now,
            writer: own.as_ref().map_or(Writer::Kubelet, |_| Writer::Holdfast),
            sent_at,
            renew_time,
        });
        // The kubelet puts back the annotations that it read.
        let annotation = own.or_else(|| node.annotations.last().cloned().flatten());
        node.annotations.push(annotation);
        self.notify_watches(index);
    }
}
