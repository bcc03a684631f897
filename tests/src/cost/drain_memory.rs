//! The agent's peak memory during the drains that have the most to read.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_common::config::DrainConfig;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::PodStatus;
use kube::Api;
use kube::api::ListParams;
use serde::Serialize;
use serde_json::{Value, json};

use super::usage::{MIB, Usage};
use crate::drain::{Pool, Storage, Weather, Workload, crowd, start_lab};
use crate::lab::{Lab, wait_until};

const TARGET_MIB: f64 = 48.0;
const PATIENCE: Duration = Duration::from_secs(60);
const POD_KIB: usize = 250;
const SIBLINGS: usize = 5000;

#[derive(Serialize)]
pub struct DrainMemory(Vec<Case>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    name: &'static str,
    /// The mean size of the node's pods, as JSON.
    pod_kib: f64,
    before_mib: f64,
    peak_mib: f64,
    /// What the agent got and listed of pods. Only it uses that API server.
    read_mib: f64,
}

impl DrainMemory {
    pub async fn measure() -> Result<Self> {
        let shared = Storage::Shared("ReadWriteMany");
        Ok(Self(vec![
            with_siblings("4 pods with 5,000 siblings", Storage::None).await?,
            with_siblings("4 pods that share a disk with 5,000 siblings", shared).await?,
            large_pods().await?,
        ]))
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        for Case { name, peak_mib, .. } in &self.0 {
            ensure!(*peak_mib <= TARGET_MIB, "{name}: over {TARGET_MIB} MiB");
        }
        Ok(())
    }
}

/// One long string is the cheapest to decode, so a fifth of the pods have many small fields instead.
async fn large_pods() -> Result<Case> {
    let lab = start_lab(&[]).await?;
    let variable = |number| json!({ "name": format!("V{number:04}"), "value": "x".repeat(50) });
    let env: Vec<Value> = (0..2000).map(variable).collect();
    let containers = json!([{ "name": "main", "image": "none", "env": env }]);
    let workloads = [
        Workload::new("web", 200, Storage::None)
            .of_kind("Deployment")
            .annotated("lab.example/padding", &"x".repeat(POD_KIB << 10)),
        Workload::new("cache", 38, Storage::None).with("containers", containers.clone()),
        Workload::new("db", 12, Storage::Disk).with("containers", containers),
    ];
    let pool = Pool::start(&lab, "large", &workloads).await?;
    let case = drain("250 pods of 250 KiB", &pool).await?;
    ensure!(case.pod_kib >= POD_KIB as f64, "the pods are too small");
    Ok(case)
}

/// The siblings are Pending, so that each search for a replacement reads them all.
async fn with_siblings(name: &'static str, storage: Storage) -> Result<Case> {
    let lab = start_lab(&[]).await?;
    let kubectl = async |args: &str| lab.kubectl(args.split(' ')).await;
    kubectl("create priorityclass web").await?;
    let web = Workload::new("web", 4, storage)
        .of_kind("ReplicaSet")
        .with("priorityClassName", "web".into());
    let pool = Pool::start(&lab, "siblings", &[web]).await?;
    let mut pod = pool.pods().list(&ListParams::default()).await?.items.pop();
    let pod = pod.as_mut().context("the pool has no pod")?;
    pod.status = Some(PodStatus {
        phase: Some("Pending".into()),
        ..PodStatus::default()
    });

    // Without its class no pod is admitted, so the ReplicaSet waits for the copies.
    let replicas = SIBLINGS + 4;
    kubectl("delete priorityclass web").await?;
    kubectl(&format!(
        "scale -n siblings replicaset/web --replicas={replicas}"
    ))
    .await?;
    let sets = Api::<ReplicaSet>::namespaced(lab.client(), &pool.name);
    crowd::add_siblings(&lab, pod, SIBLINGS).await?;
    wait_until("the ReplicaSet to count them", PATIENCE, async || {
        let status = sets.get("web").await.ok().and_then(|set| set.status);
        status.is_some_and(|status| status.replicas as usize == replicas)
    })
    .await?;
    kubectl("create priorityclass web").await?;
    drain(name, &pool).await
}

async fn bytes_read(lab: &Lab) -> Result<f64> {
    let metrics = lab.server(0).metrics().await?;
    let of = |verb| {
        metrics.sum(
            "apiserver_response_sizes_sum",
            &[("resource", "pods"), ("verb", verb)],
        )
    };
    Ok(of("GET") + of("LIST"))
}

async fn drain(name: &'static str, pool: &Pool<'_>) -> Result<Case> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={}", pool.node()));
    let pods = pool.pods().list(&on_node).await?.items;
    let (count, bytes) = (pods.len(), serde_json::to_vec(&pods)?.len());
    let agent = pool.start_agent(DrainConfig::default()).await?;
    let before_mib = Usage::of(&agent.process)?.resident_mib;
    pool.cloud.set(Weather::taking(Duration::from_secs(2)));
    let output = pool.drain(&["--require-replacements"], 0).await?;
    ensure!(output.contains(&format!("Done: {count} moved")), "{output}");
    Ok(Case {
        name,
        pod_kib: bytes as f64 / count as f64 / 1024.0,
        before_mib,
        peak_mib: Usage::of(&agent.process)?.peak_resident_mib,
        read_mib: bytes_read(pool.lab).await? / MIB,
    })
}

impl fmt::Display for DrainMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<46}each pod   pods read      before        peak", "")?;
        self.0.iter().try_for_each(|case| {
            write!(
                f,
                "\n{:<44}{:>6.1} KiB{:>8.1} MiB{:>8.1} MiB{:>8.1} MiB",
                case.name, case.pod_kib, case.read_mib, case.before_mib, case.peak_mib
            )
        })
    }
}
