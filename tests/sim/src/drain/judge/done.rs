//! What `Done` and `moved` promise.

use holdfast_common::drain::{DrainPhase, DrainStatus};

use super::{Invariant, Judge, TIME_TO_LEARN};
use crate::drain::cluster::{Cluster, PodState};
use crate::drain::coverage::Occurrence;
use crate::drain::scenario::Kind;
use crate::drain::timeline::Timeline;

impl Judge {
    /// The pods that must still leave, and a missing cordon.
    pub(super) fn why_not_done(&self, cluster: &Cluster, node: usize) -> Vec<String> {
        // A pod that ignores the cordon can arrive at any time, also after the final check.
        let came_too_late = |it: &PodState| it.ignored_cordon > Some(self.records[node].last_scan);
        let pods =
            (cluster.on_node(node)).filter(|it| cluster.must_leave(it) && !came_too_late(it));
        let no_cordon = (!cluster.nodes[node].view.unschedulable).then(|| "no cordon".into());
        pods.map(|it| it.pod.name.to_string())
            .chain(no_cordon)
            .collect()
    }

    pub(super) fn check_new_done(
        &mut self,
        cluster: &Cluster,
        node: usize,
        status: &DrainStatus,
        time: &mut Timeline,
    ) {
        let volumes = &cluster.volumes;
        let mut left = self.why_not_done(cluster, node);
        for place in volumes.on_node(node) {
            let disk = &volumes.disks[place.0];
            let is_daemons = cluster.scenario.apps[disk.app].kind == Kind::DaemonSet;
            time.note_if(is_daemons, Occurrence::DaemonDiskStays);
            left.extend((!cluster.is_used(place)).then(|| disk.volume.to_string()));
        }
        (self.verdict).require(Invariant::NoEarlyDone, left.is_empty(), || {
            format!("node{node} is Done with {left:?}")
        });
        time.note(Occurrence::Done);
        time.note_if(status.pending > 0, Occurrence::DoneWithPending);
        self.check_replacements_ready(cluster, node, time);
    }

    pub(super) fn check_kept_done(&mut self, cluster: &Cluster, node: usize, time: &Timeline) {
        let left = match cluster.nodes[node].phase(cluster.scenario.trigger) {
            Some(DrainPhase::Done) => self.why_not_done(cluster, node),
            _ => Vec::new(),
        };
        let is_at_fault = !left.is_empty() && self.responsive_since(node, time).is_some();
        let since = &mut self.records[node].done_false_since;
        *since = is_at_fault.then(|| since.unwrap_or(time.now));
        let holds = since.is_none_or(|since| time.now < since + TIME_TO_LEARN);
        (self.verdict).require(Invariant::DoneStaysTrue, holds, || {
            format!("node{node} stays Done with {left:?}")
        });
    }

    fn check_replacements_ready(&mut self, cluster: &Cluster, node: usize, time: &mut Timeline) {
        let record = &self.records[node];
        let Some(since) = record.requires_since.map(|it| it.max(record.abandoned)) else {
            return;
        };
        let is_given_up = |pod: &PodState| {
            let never_created = pod
                .gone
                .map(|gone| gone + cluster.config.reattach_timeout.0);
            never_created.is_some_and(|deadline| {
                deadline <= time.now + TIME_TO_LEARN
                    && cluster
                        .successors(pod)
                        .all(|it| it.created + TIME_TO_LEARN >= deadline)
            })
        };
        let evicted =
            (cluster.gone.iter()).filter(|it| it.node == Some(node) && it.evicted > Some(since));
        let owed: Vec<_> = evicted.filter(|it| !is_given_up(it)).collect();
        let ready = count_replaced(cluster, &owed, |it| it.was_ready);
        time.note_if(!owed.is_empty(), Occurrence::DoneWithReplacements);
        self.verdict
            .require(Invariant::ReplacementsReady, ready == owed.len(), || {
                let names: Vec<_> = owed.iter().map(|it| &it.pod.name.name).collect();
                format!("node{node} is Done, and {ready} of {names:?} have had a Ready replacement")
            });
    }

    pub(super) fn check_moved(&mut self, cluster: &Cluster, node: usize, status: &DrainStatus) {
        let left: Vec<_> = cluster
            .gone
            .iter()
            .filter(|it| it.node == Some(node))
            .collect();
        let moved = count_replaced(cluster, &left, |it| it.node.is_some());
        self.verdict.require(
            Invariant::MovedHasNode,
            status.moved as usize <= moved,
            || format!("node{node} says {} moved, and {moved} have", status.moved),
        );
    }
}

/// How many of `pods` need no replacement, or have had one that `counts`.
fn count_replaced(
    cluster: &Cluster,
    pods: &[&PodState],
    counts: impl Fn(&PodState) -> bool,
) -> usize {
    let of_app = |app: usize| {
        let pods = pods.iter().filter(|it| it.app == app);
        match cluster.scenario.apps[app].kind {
            kind if kind.is_daemon() => pods.count(),
            // Nothing says which of a ReplicaSet's new pods replaces which of its old ones.
            Kind::Deployment => {
                let first = pods.clone().filter_map(|it| it.pod.deleted_at).min();
                let is_new =
                    |it: &&PodState| it.app == app && first.is_some_and(|at| at <= it.pod.created);
                let new = cluster.all_pods().filter(is_new).filter(|it| counts(it));
                new.count().min(pods.count())
            }
            _ => pods
                .filter(|it| cluster.successors(it).any(&counts))
                .count(),
        }
    };
    (0..cluster.scenario.apps.len()).map(of_app).sum()
}
