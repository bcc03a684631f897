//! The server that an agent writes through fails, and the other takes no new connections.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_common::config::HeartbeatConfig;
use holdfast_common::time::{Seconds, Span};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde::Serialize;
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
        let (began, mut connections) = (Instant::now(), 0);
        while began.elapsed() < CALM {
            let open = lab
                .servers()
                .into_iter()
                .map(|it| it.link().open_connections());
            let agents = open
                .sum::<u64>()
                .saturating_sub(node.kubelet_link.open_connections());
            connections = connections.max(agents);
            sleep(Duration::from_millis(100)).await;
        }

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
    pub fn needs_no_handshake(&self) -> Result<()> {
        ensure!(self.silence_seconds.is_some(), "{self}");
        ensure!((1..=MAX_CONNECTIONS).contains(&self.connections), "{self}");
        Ok(())
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        self.needs_no_handshake()?;
        let limit = self.renew_at_age_seconds.0 + HeartbeatConfig::LANDING.as_secs_f64();
        let silence = self.silence_seconds.context("no renewal")?;
        ensure!(silence.0 <= limit, "{self}");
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
