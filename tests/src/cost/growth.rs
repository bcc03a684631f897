//! One agent in a cluster, and again in one with ten times the nodes, pods and volumes.

use std::fmt::{self, Debug};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::Api;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::usage::{Requests, Usage};
use crate::agent::HOLDFAST;
use crate::deploy::grant_shipped_rights;
use crate::heartbeat::ProtectedNode;
use crate::lab::{Controller, Lab, Spec};

/// Both take the default pace, which ends at 1,000 nodes.
const NODES: [u32; 2] = [90, 900];
const VOLUME_PODS_PER_NODE: u32 = 10;
const WATCHED_FOR: Duration = Duration::from_secs(60);

#[derive(Serialize)]
pub struct Growth([Size; 2]);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Size {
    nodes: u32,
    volume_pods: u32,
    resident_mib: f64,
    anonymous_mib: f64,
    requests: f64,
}

impl Growth {
    pub async fn measure() -> Result<Self> {
        // No node controller, which would be busy marking the made-up nodes.
        let lab = &Lab::start(Spec {
            controllers: vec![Controller::ServiceAccount],
            ..Spec::default()
        })
        .await?;
        grant_shipped_rights(lab, HOLDFAST).await?;
        let mut node = ProtectedNode::start(lab, "node").await?;
        let small = grow_and_watch(lab, &mut node, 0..NODES[0]).await?;
        let large = grow_and_watch(lab, &mut node, NODES[0]..NODES[1]).await?;
        Ok(Self([small, large]))
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        let [small, large] = &self.0;
        ensure!(small.requests > 0.0, "no request was counted");
        // One renewal more or less fits in the time, depending on the kubelet's phase.
        ensure!(large.requests <= small.requests + 1.0, "requests grow");
        ensure!(
            large.anonymous_mib < small.anonymous_mib + 0.25,
            "memory grows"
        );
        Ok(())
    }
}

/// The agent starts anew, so that what it reads at the start counts too.
async fn grow_and_watch(lab: &Lab, node: &mut ProtectedNode, new: Range<u32>) -> Result<Size> {
    let nodes = new.end;
    add_nodes(lab, new).await?;
    node.next_renewal_by_holdfast(lab).await?;
    let before = Requests::to(lab).await?;
    node.agent.restart(lab).await?;
    sleep(WATCHED_FOR).await;
    let usage = Usage::of(&node.agent.process)?;
    let counted = node.agent.status().await?.heartbeat.timing.nodes;
    ensure!(counted == Some(nodes + 1), "it counted {counted:?} nodes");
    Ok(Size {
        nodes,
        volume_pods: nodes * VOLUME_PODS_PER_NODE,
        resident_mib: usage.resident_mib,
        anonymous_mib: usage.anonymous_mib,
        requests: Requests::to(lab).await?.by_agents - before.by_agents,
    })
}

/// Only the objects: nothing runs on these nodes.
async fn add_nodes(lab: &Lab, nodes: Range<u32>) -> Result<()> {
    let client = || lab.client();
    let name = |index: u32| format!("other-{index}");
    let host = |pod: u32| name(pod / VOLUME_PODS_PER_NODE);
    let pods = nodes.start * VOLUME_PODS_PER_NODE..nodes.end * VOLUME_PODS_PER_NODE;

    create(Api::<Node>::all(client()), &nodes, |_| json!({})).await?;
    let leases = Api::<Lease>::namespaced(client(), "kube-node-lease");
    create(leases, &nodes, |_| json!({})).await?;
    create(
        Api::<Pod>::default_namespaced(client()),
        &pods,
        |pod| json!({ "nodeName": host(pod), "containers": [{ "name": "app", "image": "app" }] }),
    )
    .await?;
    create(Api::<PersistentVolume>::all(client()), &pods, |pod| {
        json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "csi": { "driver": "disk.test", "volumeHandle": name(pod) },
        })
    })
    .await?;
    create(Api::<VolumeAttachment>::all(client()), &pods, |pod| {
        json!({
            "attacher": "disk.test",
            "nodeName": host(pod),
            "source": { "persistentVolumeName": name(pod) },
        })
    })
    .await
}

async fn create<K>(api: Api<K>, indices: &Range<u32>, spec: impl Fn(u32) -> Value) -> Result<()>
where
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let create_one = async |index| {
        let object =
            json!({ "metadata": { "name": format!("other-{index}") }, "spec": spec(index) });
        let object = serde_json::from_value(object)?;
        api.create(&Default::default(), &object).await?;
        Ok(())
    };
    let created = stream::iter(indices.clone()).map(create_one);
    created.buffer_unordered(8).try_collect().await
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("nodes  volume pods  resident  of it anonymous  requests in the first minute")?;
        self.0.iter().try_for_each(|size| {
            write!(
                f,
                "\n{:>5}{:>13}{:>6.1} MiB{:>13.2} MiB{:>30}",
                size.nodes, size.volume_pods, size.resident_mib, size.anonymous_mib, size.requests
            )
        })
    }
}
