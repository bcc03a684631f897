//! What a run is made of: workloads, a cloud, and a schedule of faults.

mod app;
mod fault;
mod random;

use std::ops::Range;
use std::time::Duration;

use holdfast_common::config::DrainConfig;
use holdfast_common::drain::Options;

pub use self::app::{App, Kind, Quirk, Storage};
pub use self::fault::{FOREVER, Fault, PERMANENT, Reload, Store, THROTTLED, Window};
use super::cluster::NODE_STATUS_PERIOD;
pub use crate::cloud::Operation;
use crate::cloud::{CloudConfig, Preset, Queueing};

pub const TRIGGER_TAINT: &str = "example.com/retire";

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    /// The settings at the start.
    pub config: DrainConfig,
    pub trigger: Trigger,
    /// Those of every request by annotation.
    pub options: Options,
    /// When each node is asked to drain.
    pub requests: Vec<Duration>,
    pub apps: Vec<App>,
    /// How many more nodes there are. At least one.
    pub spare_nodes: usize,
    pub cloud: CloudConfig,
    /// What a random `cloud` was drawn from.
    pub preset: Option<Preset>,
    /// Whether a detach and a mount wait for the kubelet's next status update.
    pub kubelet_delays: bool,
    pub faults: Vec<Window>,
    /// Their times count from the first `Done` of node 0.
    pub faults_after_done: Vec<Window>,
    pub sabotage: Option<Sabotage>,
}

/// How drains are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Annotation,
    Taint,
    Cordon,
}

/// Breaks a rule from outside the state machine, to show that the judge notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(test), expect(dead_code, reason = "only tests sabotage a run"))]
pub enum Sabotage {
    RaiseNodeLimit,
    RaiseClusterLimit,
    RaiseTurns,
    RaiseSlotTimeout,
    IgnoreReloads,
    /// An attachment reads as gone once its deletion is asked for, as `volumesAttached` does.
    DetachLooksFinished,
    EvictByNameAlone,
    DeleteInsteadOfEvicting,
    HideBudgets,
    NeverWake,
    /// Every eviction on the last node is denied, whatever holds up the others.
    DenyLastNode,
    BlankMessages,
    /// A failure names another node's pods and volumes instead of its own.
    BlameOthers,
    HideCordonTime,
    HideForeignCordon,
    HideWaiters,
    /// A blocked node's turn is renewed whenever it tries to release it.
    KeepBlockedTurns,
    FailInsteadOfCancelling,
    PendingLooksScheduled,
    UnreadyLooksReady,
    /// Scans of the pods come from the lagging cache, and the cordon has no time.
    ScanTheCache,
}

impl Scenario {
    /// How many nodes drain.
    pub fn nodes(&self) -> usize {
        self.requests.len()
    }

    /// The nodes that do not.
    pub fn spares(&self) -> Range<usize> {
        self.nodes()..self.nodes() + self.spare_nodes
    }

    pub fn suffers(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    /// The time that all pods take to move, one after the other, if no fault delays them.
    pub fn serial_time(&self) -> Duration {
        let lacks_room = self.faults.iter().any(|it| it.fault == Fault::NoRoom);
        let of_app = |app: &App| {
            let mut each = app.stop_takes + app.start_takes + Duration::from_secs(2);
            if app.storage != Storage::None {
                each += self.lone_move();
            }
            if lacks_room || app.quirk.is_some() || app.kind == Kind::OrderedStatefulSet {
                each += self.config.reattach_timeout.0;
            }
            each * app.homes.len().max(1) as u32
        };
        self.apps.iter().map(of_app).sum()
    }

    /// The time from a pod's stop until its disk is mounted again, if no other disk is moving.
    fn lone_move(&self) -> Duration {
        let queued = match self.cloud.queueing {
            Queueing::None | Queueing::Serial => Duration::ZERO,
            Queueing::Buckets(bucket) => bucket.refill,
            Queueing::Batches { wait, bucket } => wait.max(bucket.refill) * 2,
        };
        let kubelets = NODE_STATUS_PERIOD * self.kubelet_delays.into();
        self.cloud.detach_takes + self.cloud.attach_takes + queued + kubelets
    }

    /// What an agent gets of the settings in force.
    pub fn agents_config(&self, in_force: &DrainConfig) -> DrainConfig {
        let mut config = in_force.clone();
        let raise = |limit: &mut std::num::NonZeroU32| *limit = limit.saturating_add(1);
        match self.sabotage {
            Some(Sabotage::RaiseNodeLimit) => raise(&mut config.parallel_eviction_limit),
            Some(Sabotage::RaiseClusterLimit) => raise(&mut config.cluster_eviction_limit),
            Some(Sabotage::RaiseTurns) => raise(&mut config.max_draining_nodes),
            Some(Sabotage::RaiseSlotTimeout) => config.slot_timeout.0 *= 10,
            Some(Sabotage::IgnoreReloads) => config = self.config.clone(),
            _ => {}
        }
        config
    }
}
