//! What a lab is made of.

use std::time::Duration;

use crate::programs::KubernetesVersion;

/// Set what matters and take the rest from the default: `Spec { servers: 2, ..Spec::default() }`.
#[derive(Clone, Debug)]
pub struct Spec {
    /// API servers that clients can find. The private one comes on top.
    pub servers: usize,
    pub timers: Timers,
    /// The controllers to run. The default is [`Controller::BASIC`].
    pub controllers: Vec<Controller>,
    pub scheduler: bool,
    /// These come last, so they override the lab's own.
    pub controller_manager_flags: Vec<String>,
    /// Likewise. The private server does not get them.
    pub api_server_flags: Vec<String>,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            servers: 1,
            timers: Timers::DEFAULT,
            controllers: Controller::BASIC.into(),
            scheduler: false,
            controller_manager_flags: Vec::new(),
            api_server_flags: Vec::new(),
        }
    }
}

impl Spec {
    /// Adds the scheduler and every controller in [`Controller::WORKLOADS`].
    pub fn with_workloads(mut self) -> Self {
        self.controllers.extend(Controller::WORKLOADS);
        self.scheduler = true;
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    /// How long a silence the node controller allows.
    pub grace_period: Duration,
    /// How often it looks.
    pub monitor_period: Duration,
    /// The kubelet's `nodeLeaseDurationSeconds`.
    pub lease_duration: Duration,
}

impl Timers {
    /// Kubernetes' own, as of 1.32. The lab then sets no timer at all, so an older version has a
    /// shorter grace period, which `Lab::timers` gives.
    pub const DEFAULT: Self = Self {
        grace_period: Duration::from_secs(50),
        monitor_period: Duration::from_secs(5),
        lease_duration: Duration::from_secs(40),
    };

    /// Five kubelet periods to the grace period, as by default, in two fifths of the time.
    pub const SHORT: Self = Self {
        grace_period: Duration::from_secs(20),
        monitor_period: Duration::from_secs(1),
        lease_duration: Duration::from_secs(16),
    };

    /// What a cluster of this version runs with, when these are asked for.
    pub(super) fn on(mut self, kubernetes: KubernetesVersion) -> Self {
        if self == Self::DEFAULT && kubernetes.minor() < 32 {
            self.grace_period = Duration::from_secs(40);
        }
        self
    }

    /// How often a kubelet renews its Lease, before jitter.
    pub fn kubelet_period(&self) -> Duration {
        self.lease_duration / 4
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    NodeLifecycle,
    ServiceAccount,
    RootCaPublisher,
    DaemonSet,
    Deployment,
    ReplicaSet,
    StatefulSet,
    Job,
    Disruption,
    AttachDetach,
    VolumeBinder,
    EphemeralVolume,
    VolumeProtection,
    ClaimProtection,
    GarbageCollector,
    Namespace,
    /// Not among [`Self::WORKLOADS`].
    EndpointSlice,
    /// Any other, by the name that `--controllers` takes.
    Named(&'static str),
}

impl Controller {
    /// What nodes need to go NotReady, and pods to be admitted and started.
    pub const BASIC: [Self; 3] = [
        Self::NodeLifecycle,
        Self::ServiceAccount,
        Self::RootCaPublisher,
    ];

    /// What creates, guards and removes pods and their volumes.
    pub const WORKLOADS: [Self; 13] = [
        Self::DaemonSet,
        Self::Deployment,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::Job,
        Self::Disruption,
        Self::AttachDetach,
        Self::VolumeBinder,
        Self::EphemeralVolume,
        Self::VolumeProtection,
        Self::ClaimProtection,
        Self::GarbageCollector,
        Self::Namespace,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::NodeLifecycle => "node-lifecycle-controller",
            Self::ServiceAccount => "serviceaccount-controller",
            Self::RootCaPublisher => "root-ca-certificate-publisher-controller",
            Self::DaemonSet => "daemonset-controller",
            Self::Deployment => "deployment-controller",
            Self::ReplicaSet => "replicaset-controller",
            Self::StatefulSet => "statefulset-controller",
            Self::Job => "job-controller",
            Self::Disruption => "disruption-controller",
            Self::AttachDetach => "persistentvolume-attach-detach-controller",
            Self::VolumeBinder => "persistentvolume-binder-controller",
            Self::EphemeralVolume => "ephemeral-volume-controller",
            Self::VolumeProtection => "persistentvolume-protection-controller",
            Self::ClaimProtection => "persistentvolumeclaim-protection-controller",
            Self::GarbageCollector => "garbage-collector-controller",
            Self::Namespace => "namespace-controller",
            Self::EndpointSlice => "endpointslice-controller",
            Self::Named(name) => name,
        }
    }
}
