//! Stands in for the kubelets of a pool: a pod runs once its volumes are attached, and stops on time.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::CSINode;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::pool::events;
use super::record::{Departure, Record};

/// On a pod: how many seconds it takes to stop and unmount, if its grace period allows.
pub const STOP_SECONDS: &str = "lab.example/stop-seconds";
/// On a pod: it runs, but never becomes ready.
pub const UNREADY: &str = "lab.example/unready";

/// Kubernetes 1.30 attaches an in-tree disk through CSI only if the kubelet lists its plugin.
const MIGRATED_PLUGINS: &str = "kubernetes.io/aws-ebs,kubernetes.io/azure-disk,kubernetes.io/cinder,\
                                kubernetes.io/gce-pd,kubernetes.io/vsphere-volume";

pub async fn register(client: Client, name: &str) -> Result<()> {
    let annotations = json!({ "storage.alpha.kubernetes.io/migrated-plugins": MIGRATED_PLUGINS });
    let csi_node = Patch::Apply(json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": { "name": name, "annotations": annotations },
        "spec": { "drivers": [] },
    }));
    // Applied, since it outlives a Node that is deleted and registered again.
    let csi_nodes = Api::<CSINode>::all(client.clone());
    (csi_nodes.patch(name, &PatchParams::apply("kubelet"), &csi_node)).await?;

    let nodes = Api::<Node>::all(client);
    let node = serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": { "kubernetes.io/hostname": name },
            "annotations": { "volumes.kubernetes.io/controller-managed-attach-detach": "true" },
        },
        "status": {
            "capacity": { "cpu": "64", "memory": "256Gi", "pods": "500" },
            "conditions": [{ "type": "Ready", "status": "True" }],
        },
    }))?;
    nodes.create(&Default::default(), &node).await?;
    // Admission taints a new node as not ready, and no node controller runs to lift that.
    let untainted = Patch::Merge(json!({ "spec": { "taints": null } }));
    nodes.patch(name, &Default::default(), &untainted).await?;
    Ok(())
}

/// Runs the pods of `namespace` that are on `nodes`.
pub async fn serve(
    client: Client,
    namespace: String,
    nodes: Vec<String>,
    record: watch::Sender<Record>,
) {
    let pods = Api::<Pod>::namespaced(client, &namespace);
    let (mut starting, mut stopping) = (HashMap::new(), HashSet::new());
    let mut tasks = JoinSet::new();
    let mut seen = events(pods.clone());
    while let Some(event) = seen.next().await {
        let (pod, is_gone) = match event {
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => (pod, false),
            Ok(Event::Delete(pod)) => (pod, true),
            _ => continue,
        };
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        let Some(node) = node.filter(|node| nodes.contains(node)) else {
            continue;
        };
        let volumes = disks(&pod, &record.borrow());
        if !is_gone && pod.metadata.deletion_timestamp.is_none() {
            starting.entry(pod.uid()).or_insert_with(|| {
                tasks.spawn(start(pods.clone(), pod, node, volumes, record.clone()))
            });
        } else if stopping.insert(pod.uid()) {
            if let Some(start) = starting.get(&pod.uid()) {
                start.abort();
            }
            let seconds = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
            let grace_period = Duration::from_secs(seconds.unsigned_abs());
            record.send_modify(|record| {
                record.running.remove(&pod.name_any());
                record.departures.push(Departure {
                    pod: pod.name_any(),
                    node,
                    volumes,
                    grace_period,
                    at: Instant::now(),
                    replaced_at: None,
                });
            });
            tasks.spawn(stop(pods.clone(), pod, grace_period));
        }
    }
}

/// A claim's PersistentVolume is named after it.
fn disks(pod: &Pod, record: &Record) -> Vec<String> {
    let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
    let claims = volumes.map(|volume| match &volume.persistent_volume_claim {
        Some(source) => source.claim_name.clone(),
        None => format!("{}-{}", pod.name_any(), volume.name),
    });
    claims
        .map(|claim| format!("{}-{claim}", pod.namespace().unwrap_or_default()))
        .filter(|volume| record.disks.contains(volume))
        .collect()
}

async fn start(
    pods: Api<Pod>,
    pod: Pod,
    node: String,
    volumes: Vec<String>,
    record: watch::Sender<Record>,
) {
    let places: Vec<_> = volumes.into_iter().map(|it| (it, node.clone())).collect();
    let has_all = |record: &Record| places.iter().all(|place| record.attached.contains(place));
    _ = record.subscribe().wait_for(has_all).await;

    let name = pod.name_any();
    let is_ready = !pod.annotations().contains_key(UNREADY);
    let running = Patch::Merge(json!({
        "metadata": { "uid": pod.uid() },
        "status": {
            "phase": "Running",
            "conditions": [{ "type": "Ready", "status": if is_ready { "True" } else { "False" } }],
        },
    }));
    if pods
        .patch_status(&name, &Default::default(), &running)
        .await
        .is_ok()
    {
        record.send_modify(|record| {
            for departure in record.departures.iter_mut().filter(|one| one.pod == name) {
                departure.replaced_at.get_or_insert_with(Instant::now);
            }
            record.running.insert(name, node);
        });
    }
}

async fn stop(pods: Api<Pod>, pod: Pod, grace_period: Duration) {
    let seconds = pod.annotations().get(STOP_SECONDS);
    let seconds = seconds.map_or(0, |text| text.parse().expect("a number of seconds"));
    tokio::time::sleep(grace_period.min(Duration::from_secs(seconds))).await;
    let this_pod = Preconditions {
        uid: pod.uid(),
        resource_version: None,
    };
    let params = DeleteParams::default()
        .grace_period(0)
        .preconditions(this_pod);
    _ = pods.delete(&pod.name_any(), &params).await;
}
