//! A workload.

use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct App {
    /// Part of the name of each of its pods, volumes and budgets.
    pub name: String,
    /// The first node of each pod.
    pub homes: Vec<usize>,
    pub kind: Kind,
    pub storage: Storage,
    pub max_unavailable: Option<i32>,
    pub stop_takes: Duration,
    /// From running to Ready.
    pub start_takes: Duration,
    pub order: i32,
    /// Its priority class is `system-cluster-critical`.
    pub is_critical: bool,
    /// Its replacements go to no node that is still to be drained.
    pub prefers_spares: bool,
    pub quirk: Option<Quirk>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// Replaces a pod once it is gone, under the same name.
    #[default]
    StatefulSet,
    /// The same, but only while all pods with lower ordinals are Ready.
    OrderedStatefulSet,
    /// Replaces a pod at once, under another name.
    Deployment,
    DaemonSet,
    /// Its pods' DaemonSet is gone.
    OrphanedDaemonSet,
    /// A DaemonSet of another API group.
    ForeignDaemonSet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    None,
    #[default]
    Own,
    Ephemeral,
    /// One ReadWriteOnce volume for all pods.
    Shared,
    /// One ReadWriteMany volume for all pods.
    Many,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    Skipped,
    /// `karpenter.sh/do-not-disrupt: "true"`.
    Protected,
    /// Its replacements fit on no node.
    Unschedulable,
    /// It tolerates the cordon, and its replacements go elsewhere.
    Tolerates,
    /// It tolerates the cordon, and its replacements come back.
    Returns,
    NeverReady,
    TwoBudgets,
    NeverDetaches,
    /// It has a finalizer that nobody removes.
    Finalizer,
    /// A running pod gets a label that its replacement lacks.
    GainsLabels,
    /// Its budget allows nothing. An operator deletes a pod once it has seen two evictions of it.
    Operated,
    /// A storage engine: each pod has a budget for as long as a disk is attached to its node.
    ServesDisks,
    /// It adds a pod to each node that somebody uncordons.
    FillsUncordoned,
}

impl Kind {
    /// Its pods belong to one node, and have no replacement on another.
    pub fn is_daemon(self) -> bool {
        use Kind::*;
        matches!(self, DaemonSet | OrphanedDaemonSet | ForeignDaemonSet)
    }

    pub fn keeps_names(self) -> bool {
        matches!(self, Self::StatefulSet | Self::OrderedStatefulSet)
    }

    /// As in `Controller::kind`.
    pub fn controller(self) -> &'static str {
        match self {
            Self::StatefulSet | Self::OrderedStatefulSet => "StatefulSet",
            Self::Deployment => "ReplicaSet",
            Self::DaemonSet | Self::OrphanedDaemonSet => "DaemonSet",
            Self::ForeignDaemonSet => "DaemonSet.apps.kruise.io",
        }
    }
}

impl App {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirk == Some(quirk)
    }

    /// A drain leaves its pods where they are.
    pub fn stays(&self) -> bool {
        self.kind == Kind::DaemonSet || self.has(Quirk::Skipped)
    }
}
