//! A real kubelet with Holdfast beside it, each on a link of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdfast_common::config::Config;

use crate::agent::Agent;
use crate::lab::{Kubelet, Lab, LeaseWrite, Link};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct ProtectedNode {
    pub kubelet: Kubelet,
    /// The kubelet's only way to the balancer.
    pub kubelet_link: Link,
    pub agent: Agent,
    /// Holds the agent's configured address. Discovered addresses lead around it.
    pub seed_link: Link,
}

impl ProtectedNode {
    pub async fn start(lab: &Lab, name: &str) -> Result<Self> {
        Self::start_with(lab, name, |_| {}).await
    }

    /// Returns once the agent knows its Lease, the cluster's size and every path.
    pub async fn start_with(
        lab: &Lab,
        name: &str,
        adjust: impl FnOnce(&mut Config),
    ) -> Result<Self> {
        let kubelet_link = lab.link_to(lab.balancer().address())?;
        let seed_link = lab.link_to(lab.balancer().address())?;
        let kubelet = lab.start_kubelet(name, kubelet_link.address()).await?;
        let mut config = Agent::config_for(lab, &kubelet);
        adjust(&mut config);
        let paths = 1 + usize::from(config.api.discover) * lab.servers().len();
        let agent = Agent::start(lab, name, seed_link.address(), config).await?;
        agent
            .wait_for_status("the agent to know the cluster", |status| {
                status.heartbeat.paths.len() == paths && status.heartbeat.timing.nodes.is_some()
            })
            .await?;
        Ok(Self {
            kubelet,
            kubelet_link,
            agent,
            seed_link,
        })
    }

    pub fn name(&self) -> &str {
        self.kubelet.name()
    }

    /// Cuts the kubelet off just after a write of its own, and returns when that write was seen.
    pub async fn cut_off_kubelet(&self, lab: &Lab) -> Result<Instant> {
        let last = lab
            .observer()
            .next_write_where(self.name(), PATIENCE, LeaseWrite::by_kubelet)
            .await?;
        self.kubelet_link.refuse();
        Ok(last.at)
    }

    pub async fn next_renewal_by_holdfast(&self, lab: &Lab) -> Result<LeaseWrite> {
        lab.observer()
            .next_write_where(self.name(), PATIENCE, |write| !write.by_kubelet())
            .await
            .context("Holdfast did not renew")
    }

    /// When each of Holdfast's writes was seen.
    pub fn renewals_by_holdfast(&self, lab: &Lab, since: Instant) -> Vec<Instant> {
        let writes = lab.observer().writes_since(self.name(), since).into_iter();
        writes
            .filter(|write| !write.by_kubelet())
            .map(|write| write.at)
            .collect()
    }
}
