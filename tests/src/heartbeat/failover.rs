//! The server that an agent writes through fails, and the other takes no new connections.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_common::config::HeartbeatConfig;
use holdfast_common::status::Status;
use holdfast_common::time::{Seconds, Span};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde::Serialize;
use tokio::select;
use tokio::time::sleep;

use super::ProtectedNode;
use crate::agent::lab_of;
use crate::lab::{ApiServer, Lab, Link, Timers};

/// From this size on, the fleet's budget spaces an agent's attempts widely.
const NODES: u32 = 200;
const MAX_CONNECTIONS: u64 = 3;
const CALM: Duration = Duration::from_secs(8);

/// A lab of two servers, with one real node. The others are only Leases, which the agent counts.
pub struct Failover {
    pub lab: Lab,
    pub node: ProtectedNode,
    /// The one that the agent writes through at first.
    pub first: ApiServer,
    pub second: ApiServer,
    connections: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailoverResult {
    /// The most that the agent had open in calm.
    connections: u64,
    renew_at_age_seconds: Seconds,
    /// `None` if no renewal landed within the grace period.
    silence_seconds: Option<Seconds>,
}

impl Failover {
    /// Returns with the kubelet cut off, so that only the agent renews.
    pub async fn start(timers: Timers) -> Result<Self> {
        let lab = lab_of(2, timers).await?;
        add_leases(&lab).await?;
        let node = ProtectedNode::start_with(&lab, "node", |config| {
            config.heartbeat.max_cover = Span::from_secs(600);
        })
        .await?;
        let counted = node.agent.status().await?.heartbeat.timing.nodes;
        ensure!(counted == Some(NODES), "it counted {counted:?} nodes");

        node.next_renewal_by_holdfast(&lab).await?;
        let connections = most_connections(&lab, &node).await?;

        node.cut_off_kubelet(&lab).await?;
        let (mut first, mut second) = (lab.server(0), lab.server(1));
        let before = lease_patches(&first).await?;
        // A server counts a request only after the observer may have seen it.
        for _ in 0..2 {
            node.next_renewal_by_holdfast(&lab).await?;
        }
        if lease_patches(&first).await? == before {
            (first, second) = (second, first);
        }
        Ok(Self {
            lab,
            node,
            first,
            second,
            connections,
        })
    }

    /// Waits until the agent has a connection to each server, with a watch that keeps up.
    pub async fn wait_until_warm(&self) -> Result<()> {
        wait_until_warm(&self.lab, &self.node).await
    }

    /// Stalls one of the first server's links, just after a renewal, and leaves it stalled.
    pub async fn run(&self, link: fn(&ApiServer) -> &Link) -> Result<FailoverResult> {
        let (lab, node) = (&self.lab, &self.node);
        let timing = node.agent.status().await?.heartbeat.timing;
        let last = node.next_renewal_by_holdfast(lab).await?;
        link(&self.first).stall();
        self.second.link().stall_new_connections();
        let next = lab
            .observer()
            .next_write(node.name(), lab.timers().grace_period)
            .await;
        self.second.link().restore();
        Ok(FailoverResult {
            connections: self.connections,
            renew_at_age_seconds: timing.renew_at_age_seconds,
            silence_seconds: next.ok().map(|next| (next.at - last.at).into()),
        })
    }
}

impl FailoverResult {
    pub fn meets_its_targets(&self) -> Result<()> {
        ensure!((1..=MAX_CONNECTIONS).contains(&self.connections), "{self}");
        let limit = self.renew_at_age_seconds.0 + HeartbeatConfig::LANDING.as_secs_f64();
        let is_in_time = self.silence_seconds.is_some_and(|it| it.0 <= limit);
        ensure!(is_in_time, "{self}");
        Ok(())
    }
}

impl fmt::Display for FailoverResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (connections, age) = (self.connections, self.renew_at_age_seconds.0);
        write!(
            f,
            "{connections} connections in calm; renews at an age of {age:.1} s; "
        )?;
        match self.silence_seconds {
            Some(silence) => write!(f, "silent for {:.2} s", silence.0),
            None => f.write_str("no renewal landed without a new connection"),
        }
    }
}

/// Dials take turns in a fleet, so this may take a minute.
async fn wait_until_warm(lab: &Lab, node: &ProtectedNode) -> Result<()> {
    let is_warm = |status: &Status| {
        lab.servers().iter().all(|server| {
            let mut connections = status.heartbeat.connections.iter();
            connections.any(|it| it.watch_is_current && it.path == server.address().into())
        })
    };
    let what = "a connection to each server";
    node.agent.wait_for_status(what, is_warm).await.map(drop)
}

/// The most connections that the agent has at once, until it has been warm for `CALM`.
async fn most_connections(lab: &Lab, node: &ProtectedNode) -> Result<u64> {
    let (servers, mut most) = (lab.servers(), 0);
    let calm = async {
        wait_until_warm(lab, node).await?;
        sleep(CALM).await;
        anyhow::Ok(())
    };
    let count = async {
        loop {
            let open: u64 = servers.iter().map(|it| it.link().open_connections()).sum();
            most = most.max(open.saturating_sub(node.kubelet_link.open_connections()));
            sleep(Duration::from_millis(20)).await;
        }
    };
    select! {
        outcome = calm => outcome?,
        never = count => never,
    }
    Ok(most)
}

async fn add_leases(lab: &Lab) -> Result<()> {
    let leases = Api::<Lease>::namespaced(lab.client(), "kube-node-lease");
    let create = async |index| {
        let mut lease = Lease::default();
        lease.metadata.name = Some(format!("other-{index}"));
        leases.create(&Default::default(), &lease).await.map(drop)
    };
    let created = stream::iter(1..NODES).map(create).buffer_unordered(8);
    Ok(created.try_collect().await?)
}

/// Only Holdfast patches Leases: a kubelet replaces them.
async fn lease_patches(server: &ApiServer) -> Result<f64> {
    let labels = [("resource", "leases"), ("verb", "PATCH")];
    Ok(server
        .metrics()
        .await?
        .sum("apiserver_request_total", &labels))
}
