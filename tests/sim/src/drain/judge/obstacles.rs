//! What really keeps one node's drain from ending.

use holdfast_common::drain::{LeaseKind, Lifecycle};

use crate::drain::cluster::{Cluster, PodState, node_name};
use crate::drain::scenario::{Fault, Kind, Quirk};
use crate::drain::timeline::Timeline;

/// A pod, a volume or another node, by the name that a message has to give.
pub type Obstacle = String;

/// `requires` tells whether the node's drain waits for Ready replacements.
pub fn obstacles(cluster: &Cluster, node: usize, requires: bool, time: &Timeline) -> Vec<Obstacle> {
    let leaving = cluster.on_node(node).filter(|it| cluster.must_leave(it));
    let held = leaving.filter(|it| is_held(cluster, it, node, time));
    let mut found: Vec<_> = held.map(|it| it.pod.name.to_string()).collect();
    let volumes = &cluster.volumes;
    found.extend(stuck_volumes(cluster, node).map(|it| volumes.disks[it].volume.to_string()));
    if requires {
        found.extend(lacking_replacement(cluster, node).map(|it| it.pod.name.to_string()));
    }
    let needs_slot = |it: &PodState| it.volume.is_some() && !it.pod.terminating;
    if (cluster.on_node(node)).any(|it| needs_slot(it) && !cluster.app(it).stays()) {
        found.extend(
            holders_of_all_slots(cluster, node, time)
                .into_iter()
                .map(node_name),
        );
    }
    found
}

/// Whether the pod can neither be evicted nor stop.
fn is_held(cluster: &Cluster, pod: &PodState, node: usize, time: &Timeline) -> bool {
    if pod.pod.terminating {
        return !pod.pod.finalizers.is_empty() || time.suffers(Fault::DeadKubelet { node });
    }
    let is_refused =
        !cluster.refusing_budgets(pod).is_empty() || cluster.budget_short_for_group(pod).is_some();
    match cluster.app(pod).quirk {
        Some(Quirk::Protected) => true,
        Some(Quirk::Returns) if pod.ignored_cordon.is_some() => true,
        // Evicting it again is the drain's to do.
        Some(Quirk::Operated) => false,
        // So is moving the disks, unless one is stuck or belongs to a pod that stays.
        Some(Quirk::ServesDisks) => {
            let mut users = cluster.on_node(node).filter(|it| it.volume.is_some());
            is_refused
                && (users.any(|it| keeps_coming_back(cluster, it))
                    || stuck_volumes(cluster, node).next().is_some())
        }
        _ => is_refused,
    }
}

fn keeps_coming_back(cluster: &Cluster, pod: &PodState) -> bool {
    cluster.app(pod).stays() || cluster.app(pod).kind == Kind::ForeignDaemonSet
}

fn stuck_volumes(cluster: &Cluster, node: usize) -> impl Iterator<Item = usize> {
    let volumes = &cluster.volumes;
    let deleted = volumes
        .on_node(node)
        .filter(|it| volumes.attachments[it].is_deleted());
    (deleted.map(|place| place.0))
        .filter(|it| cluster.scenario.apps[volumes.disks[*it].app].has(Quirk::NeverDetaches))
}

/// Pods that have left the node, and whose replacement is not Ready.
fn lacking_replacement<'a>(
    cluster: &'a Cluster,
    node: usize,
) -> impl Iterator<Item = &'a PodState> {
    let left = cluster.gone.iter().filter(move |it| it.node == Some(node));
    left.filter(|pod| match cluster.app(pod).kind {
        kind if kind.is_daemon() => false,
        Kind::Deployment => (cluster.pods.values())
            .any(|it| it.app == pod.app && it.pod.lifecycle != Lifecycle::Ready),
        _ => !cluster.successors(pod).any(PodState::is_healthy),
    })
}

/// The other nodes that hold slots for stuck moves, if those are all the slots of the cluster.
fn holders_of_all_slots(cluster: &Cluster, node: usize, time: &Timeline) -> Vec<usize> {
    let stuck_slots = |holder: usize| {
        let slots = cluster.held_by(holder, LeaseKind::Slot);
        if slots == 0 {
            return 0;
        }
        let never_stops = |it: &&PodState| it.pod.terminating && is_held(cluster, it, holder, time);
        let requires =
            cluster.config.require_replacements || cluster.scenario.options.require_replacements;
        let unplaced = lacking_replacement(cluster, holder).filter(|_| requires);
        // Each pod of a ReadWriteMany volume has a slot of its own, and can be awaiting its detach.
        let left_stuck = |it: &&PodState| {
            it.node == Some(holder)
                && stuck_volumes(cluster, holder).any(|volume| it.volume == Some(volume))
        };
        let detaching = cluster.all_pods().filter(left_stuck);
        let pods = cluster
            .on_node(holder)
            .filter(never_stops)
            .chain(unplaced)
            .chain(detaching);
        slots.min(pods.filter(|it| it.volume.is_some()).count())
    };
    let others = (0..cluster.scenario.nodes()).filter(|other| *other != node);
    let holders: Vec<_> = others
        .map(|it| (it, stuck_slots(it)))
        .filter(|(_, slots)| *slots > 0)
        .collect();
    let stuck: usize = holders.iter().map(|(_, slots)| slots).sum();
    let are_all = stuck >= cluster.config.cluster_eviction_limit.get() as usize;
    (holders.into_iter().filter(|_| are_all))
        .map(|(holder, _)| holder)
        .collect()
}
