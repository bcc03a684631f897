//! How the agent reaches the API: through proxies, past bad servers, and over slow links.

mod failover;
mod faults_of_one_node;
mod haproxy;
mod slow;

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_tests::lab::{Lab, holdfast_binary};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::json;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(90);
/// For the drain of one pod by an agent that has a working connection.
const PROMPTLY: Duration = Duration::from_secs(10);
/// The same, for an agent that has yet to notice that its server has stalled.
const AFTER_NOTICING: Duration = Duration::from_secs(20);

/// Puts a pod on the node, and expects `holdfast drain` to evict it and succeed within `limit`.
async fn drains_within(limit: Duration, lab: &Lab, node: &str) -> Result<()> {
    // A stand-in for a workload. It waits for a missing volume, so it needs no container runtime,
    // and with no grace period it leaves without its kubelet.
    let pod = json!({
        "metadata": { "name": node },
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": 0,
            "containers": [{ "name": "main", "image": "none", "volumeMounts": [{ "name": "missing", "mountPath": "/missing" }] }],
            "volumes": [{ "name": "missing", "configMap": { "name": "missing" } }],
        },
    });
    let pods = Api::<Pod>::default_namespaced(lab.client());
    pods.create(&Default::default(), &serde_json::from_value(pod)?)
        .await?;

    let mut command = Command::new(holdfast_binary()?);
    command
        .args(["drain", node, "--force"])
        .env("KUBECONFIG", lab.admin_kubeconfig());
    let (began, drain) = (
        Instant::now(),
        lab.spawn(&format!("drain-{node}"), command)?,
    );
    let exit = timeout(limit, drain.wait()).await;
    let exit =
        exit.with_context(|| format!("{node} was not drained in {limit:?}:\n{}", drain.log()))?;
    ensure!(exit.success(), "{node} was not drained:\n{}", drain.log());
    println!("{node} was drained in {:.1?}", began.elapsed());
    ensure!(
        pods.get_opt(node).await?.is_none(),
        "{node} still has its pod"
    );
    Ok(())
}

/// With short timers: the node is still Ready, and never used up half of its grace period.
fn is_covered(lab: &Lab, node: &str, since: Instant) -> Result<()> {
    let silence = lab.observer().longest_silence(node, since);
    println!("{node} was silent for {silence:.1?}");
    ensure!(
        silence < lab.timers().grace_period / 2,
        "{node} was silent for {silence:.1?}"
    );
    let lost = lab.observer().not_ready_at(node, since);
    ensure!(lost.is_none(), "{node} went NotReady");
    Ok(())
}
