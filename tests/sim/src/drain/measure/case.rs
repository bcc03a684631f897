//! What is drained, and the least time that the cloud needs for it.

use std::time::Duration;

use holdfast_common::config::DrainConfig;
use holdfast_common::drain::Options;

use crate::cloud::{CloudConfig, Preset, Queueing};
use crate::drain::scenario::{App, Scenario, Trigger};

/// Its pod comes first in the order of eviction.
pub(super) const SLOW_APP: &str = "archive";

/// StatefulSet pods with one disk each leave nodes that are all asked to drain at once.
#[derive(Clone, Debug)]
pub struct Case {
    pub cloud: CloudConfig,
    /// On each draining node.
    pub pods: u32,
    pub draining_nodes: u32,
    pub spare_nodes: u32,
    /// How long a pod takes to stop.
    pub grace: Duration,
    /// One pod on each node takes this long instead. The figures leave it out: they are to show
    /// what it does to the others.
    pub slow_pod: Option<Duration>,
    /// Whether a detach and a mount wait for the kubelet's next status update.
    pub kubelet_delays: bool,
    pub config: DrainConfig,
}

impl Default for Case {
    fn default() -> Self {
        Self {
            cloud: CloudConfig::default(),
            pods: 24,
            draining_nodes: 1,
            spare_nodes: 2,
            grace: Duration::ZERO,
            slow_pod: None,
            kubelet_delays: false,
            config: DrainConfig::default(),
        }
    }
}

impl Case {
    pub fn on(cloud: Preset) -> Self {
        Self {
            cloud: cloud.config(),
            ..Self::default()
        }
    }

    /// On each node.
    fn quick_pods(&self) -> u32 {
        (self.pods).saturating_sub(self.slow_pod.is_some().into())
    }

    /// No drain is shorter, at the mean call times and with no delay in Kubernetes.
    pub fn floor(&self) -> Duration {
        let cloud = &self.cloud;
        let (detach, attach) = (cloud.detach_takes, cloud.attach_takes);
        let (one, all) = (detach + attach, self.quick_pods() * self.draining_nodes);
        let shared = |each: Duration, among: usize| (each * all).div_f64(among as f64);
        // A call that times out frees its worker.
        let in_calls = detach.min(cloud.timeout) + attach.min(cloud.timeout);
        let queued = match cloud.queueing {
            Queueing::None => one,
            Queueing::Buckets(bucket) => one + bucket.refill * all.saturating_sub(bucket.size),
            Queueing::Batches { wait, .. } => one + 2 * wait,
            Queueing::Serial => Duration::max(
                detach * self.quick_pods() + attach,
                detach + attach * all.div_ceil(self.spare_nodes),
            ),
        };
        self.grace + (queued.max(shared(one, cloud.quota))).max(shared(in_calls, cloud.workers))
    }

    pub(super) fn scenario(&self, seed: u64) -> Scenario {
        let nodes = self.draining_nodes as usize;
        let app = |name: &str, pods: u32, stop_takes| App {
            name: name.into(),
            homes: Vec::from_iter(0..nodes).repeat(pods as usize),
            stop_takes,
            prefers_spares: true,
            ..App::default()
        };
        let slow = self.slow_pod.map(|grace| app(SLOW_APP, 1, grace));
        let quick = app("db", self.quick_pods(), self.grace);
        Scenario {
            seed,
            config: self.config.clone(),
            trigger: Trigger::Annotation,
            options: Options::default(),
            requests: vec![Duration::ZERO; nodes],
            apps: slow.into_iter().chain([quick]).collect(),
            spare_nodes: self.spare_nodes as usize,
            cloud: self.cloud.clone(),
            preset: None,
            kubelet_delays: self.kubelet_delays,
            faults: Vec::new(),
            faults_after_done: Vec::new(),
            sabotage: None,
        }
    }
}
