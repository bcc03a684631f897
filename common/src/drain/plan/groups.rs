//! Which pods leave, in what order, and which of them together.
//!
//! Pods are treated as by `kubectl drain --ignore-daemonsets`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::inventory::Inventory;
use crate::drain::api::Options;
use crate::drain::wave::Wave;
use crate::k8s::{ObjectName, Pod, Uid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// In the order of leaving.
    pub groups: Vec<Group>,
    pub staying: Vec<(Uid, Stay)>,
    /// While there is one, nothing is evicted.
    pub objections: Vec<(Uid, Objection)>,
}

/// One pod, or several that share a volume which attaches to one node only. Evicting some of those
/// would leave their replacements without the volume until the rest have gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub wave: Wave,
    pub priority: i32,
    pub pods: Vec<Uid>,
    pub takes_slot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    DaemonSet,
    Mirror,
    Skipped,
    NotSelected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    Bare,
    Orphan,
    EmptyDir,
}

impl Plan {
    /// DaemonSet pods in `own_namespace` stay whatever else holds: the agent is one of them.
    pub fn new(inventory: &Inventory, options: &Options, own_namespace: &str) -> Self {
        Self::with_daemons(inventory, options, own_namespace, |_| false)
    }

    /// Pods for which `is_daemon` holds stay as if they were a DaemonSet's.
    pub(crate) fn with_daemons(
        inventory: &Inventory,
        options: &Options,
        own_namespace: &str,
        is_daemon: impl Fn(&Pod) -> bool,
    ) -> Self {
        let mut plan = Self::default();
        let mut leaving = Vec::new();
        for pod in inventory.pods() {
            let stay = reason_to_stay(pod, inventory, options, own_namespace);
            if let Some(stay) = stay.or(is_daemon(pod).then_some(Stay::DaemonSet)) {
                plan.staying.push((pod.uid.clone(), stay));
                continue;
            }
            plan.objections
                .extend(objections(pod, options).map(|why| (pod.uid.clone(), why)));
            leaving.push(pod);
        }
        leaving.sort_by_key(|pod| by_ordinal(&pod.name));
        plan.groups = group(&leaving, inventory);
        plan.groups
            .sort_by_key(|group| (group.wave, Reverse(group.priority)));
        plan
    }
}

/// An `OrderedReady` StatefulSet recreates `db-10` only after `db-9`, so they leave in that order.
fn by_ordinal(pod: &ObjectName) -> (&str, &str, Option<u64>) {
    let numbered = pod.name.rsplit_once('-');
    let numbered = numbered.and_then(|(set, ordinal)| Some((set, ordinal.parse().ok()?)));
    match numbered {
        Some((set, ordinal)) => (&pod.namespace, set, Some(ordinal)),
        None => (&pod.namespace, &pod.name, None),
    }
}

fn reason_to_stay(
    pod: &Pod,
    inventory: &Inventory,
    options: &Options,
    own_namespace: &str,
) -> Option<Stay> {
    let is_daemon = pod.daemon_set().is_some_and(|daemon_set| {
        daemon_set.namespace == own_namespace
            || (!pod.is_finished() && inventory.has_daemon_set(&daemon_set))
    });
    let selected = options
        .pod_selector
        .iter()
        .all(|selector| selector.matches(&pod.labels));
    [
        (is_daemon, Stay::DaemonSet),
        (pod.mirror, Stay::Mirror),
        (pod.wishes.skip, Stay::Skipped),
        (!selected, Stay::NotSelected),
        (inventory.is_overdue(&pod.uid), Stay::Skipped),
    ]
    .into_iter()
    .find_map(|(applies, stay)| applies.then_some(stay))
}

fn objections(pod: &Pod, options: &Options) -> impl Iterator<Item = Objection> {
    let loses_nothing = pod.is_finished() || pod.terminating || pod.wishes.wait_completed;
    [
        (!options.force && pod.controller.is_none(), Objection::Bare),
        (
            !options.force && pod.daemon_set().is_some(),
            Objection::Orphan,
        ),
        (
            !options.delete_empty_dir_data && pod.has_empty_dir,
            Objection::EmptyDir,
        ),
    ]
    .into_iter()
    .filter_map(move |(applies, why)| (applies && !loses_nothing).then_some(why))
}

fn group(pods: &[&Pod], inventory: &Inventory) -> Vec<Group> {
    // Each pod points at the first pod of its group.
    let mut leaders: Vec<usize> = (0..pods.len()).collect();
    let mut first_users = BTreeMap::new();
    for (index, pod) in pods.iter().enumerate() {
        for (_, volume) in inventory
            .volumes(pod)
            .filter(|(_, volume)| !volume.multi_attach)
        {
            let first_user = *first_users.entry(volume.identity()).or_insert(index);
            let (one, other) = (leaders[first_user], leaders[index]);
            if one != other {
                let merged = leaders
                    .iter_mut()
                    .filter(|leader| **leader == one.max(other));
                merged.for_each(|leader| *leader = one.min(other));
            }
        }
    }
    let mut groups = BTreeMap::new();
    for (pod, leader) in pods.iter().zip(leaders) {
        let group = groups.entry(leader).or_insert(Group {
            wave: Wave::of(pod),
            priority: pod.priority,
            pods: Vec::new(),
            takes_slot: false,
        });
        group.wave = group.wave.max(Wave::of(pod));
        group.priority = group.priority.max(pod.priority);
        group.pods.push(pod.uid.clone());
        group.takes_slot |= inventory.volumes(pod).next().is_some();
    }
    groups.into_values().collect()
}

impl fmt::Display for Stay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DaemonSet => "belongs to a DaemonSet",
            Self::Mirror => "is a static pod",
            Self::Skipped => "asks to be skipped",
            Self::NotSelected => "is outside the pod selector",
        })
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bare => "has no controller to replace it (allow with --force)",
            Self::Orphan => "belongs to a DaemonSet that is gone (allow with --force)",
            Self::EmptyDir => "would lose its emptyDir data (allow with --delete-emptydir-data)",
        })
    }
}
