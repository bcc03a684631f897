//! `holdfast drain --dry-run` and `holdfast cleanup`, which look at the whole cluster.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use holdfast_common::config::DrainConfig;
use holdfast_common::drain::LEASE_LABEL;
use holdfast_tests::drain::{Pool, Storage, Workload, start_lab};
use holdfast_tests::lab::{self, Identity, holdfast_binary, wait_until};
use holdfast_tests::says;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::Patch;
use kube::{Api, ResourceExt};
use serde_json::json;

#[test]
fn the_preflight_names_what_would_stop_a_drain() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        let workloads = [
            Workload::new("db", 1, Storage::Disk),
            Workload::new("web", 2, Storage::None),
            Workload::new("report", 1, Storage::None)
                .of_kind("Job")
                .on_node(1),
            // Stands in for the agent's pod. It runs on the first node alone.
            Workload::new("agent", 1, Storage::None)
                .of_kind("DaemonSet")
                .labelled("app.kubernetes.io/name", "holdfast"),
        ];
        let pool = Pool::start(&lab, "pre", &workloads).await?;
        let healthy = dry_run(&pool, 0).await?;
        says!(healthy, "Dry run: 3 would move");
        assert!(!healthy.contains("warning"), "{healthy}");

        a_job_and_a_missing_agent(&pool).await?;
        budgets_that_never_allow(&pool).await?;
        no_other_node(&pool).await?;
        a_covered_and_a_dead_kubelet(&pool).await?;
        with_few_rights(&pool).await?;
        assert!(pool.record().departures.is_empty() && pool.record().answers.is_empty());
        pool.wait_until_given_back().await?;
        cleanup_lifts_only_holdfasts_cordons(&pool).await
    })
}

async fn dry_run(pool: &Pool<'_>, code: i32) -> Result<String> {
    pool.drain(&["--dry-run"], code).await
}

async fn a_job_and_a_missing_agent(pool: &Pool<'_>) -> Result<()> {
    let second = async |code| {
        let command = pool.begin_drain_of("pre-1", &["--dry-run"])?;
        pool.expect_exit(&command, code).await
    };
    says!(
        second(0).await?,
        "warning: pre/report-",
        "Job report will be killed",
        "warning: Holdfast's DaemonSet is not installed"
    );
    let label = async |change| {
        let args = ["label", "--namespace=pre", "daemonset/agent", change];
        pool.lab.kubectl(args).await
    };
    label("app.kubernetes.io/name=holdfast").await?;
    says!(
        second(1).await?,
        "stops the drain: Holdfast's DaemonSet has no pod on this node"
    );
    label("app.kubernetes.io/name-").await.map(drop)
}

async fn budgets_that_never_allow(pool: &Pool<'_>) -> Result<()> {
    pool.add_budget_with("lone", "db", json!({ "minAvailable": 1 }))
        .await?;
    pool.add_budget("strict", "web", 0).await?;
    let output = dry_run(pool, 1).await?;
    says!(
        output,
        "stops the drain: pre/db-0: disruption budget lone needs 1 of 1 pods healthy",
        "stops the drain: pre/web-1: disruption budget strict needs 2 of 2 pods healthy",
        "set maxUnavailable: 1"
    );
    pool.add_budget("lone", "db", 1).await?;
    pool.add_budget("strict", "web", 1).await?;
    dry_run(pool, 0).await?;
    pool.add_budget("second", "db", 1).await?;
    says!(
        dry_run(pool, 1).await?,
        "stops the drain: pre/db-0: disruption budgets lone and second overlap"
    );
    let args = ["delete", "--namespace=pre", "pdb/second"];
    pool.lab.kubectl(args).await.map(drop)
}

async fn no_other_node(pool: &Pool<'_>) -> Result<()> {
    const WARNING: &str = "warning: no other node is Ready and schedulable";
    pool.lab.kubectl(["cordon", &pool.spare]).await?;
    assert!(!dry_run(pool, 0).await?.contains(WARNING));
    says!(pool.drain(&["pre-1", "--dry-run"], 0).await?, WARNING);
    pool.lab.kubectl(["uncordon", &pool.spare]).await.map(drop)
}

async fn a_covered_and_a_dead_kubelet(pool: &Pool<'_>) -> Result<()> {
    let now = Timestamp::from_second(Timestamp::now().as_second())?;
    let renewal = json!({
        "renewTime": now,
        "kubeletRenewTime": now - Duration::from_secs(35),
        "bootId": "boot",
        "kubeletUptimeMicros": 0,
        "uptimeMicros": 35_000_000,
    });
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "namespace": "kube-node-lease",
            "name": pool.node(),
            "annotations": { "holdfast/renewal": renewal.to_string() },
        },
        "spec": { "leaseDurationSeconds": 40, "renewTime": MicroTime(now) },
    });
    pool.lab.apply(&lease.to_string()).await?;
    says!(
        dry_run(pool, 0).await?,
        "warning: Holdfast covers for the kubelet"
    );

    let set_ready = async |status| {
        let ready = json!({ "status": { "conditions": [{ "type": "Ready", "status": status }] } });
        let nodes = Api::<Node>::all(pool.lab.client());
        nodes
            .patch_status(pool.node(), &Default::default(), &Patch::Merge(ready))
            .await
    };
    set_ready("Unknown").await?;
    says!(
        dry_run(pool, 1).await?,
        "stops the drain: the kubelet has stopped reporting"
    );
    set_ready("True").await?;
    Ok(())
}

async fn with_few_rights(pool: &Pool<'_>) -> Result<()> {
    let lab = pool.lab;
    for args in [
        "create clusterrole viewer --verb=get,list --resource=pods",
        "create clusterrole one-node --verb=get --resource=nodes",
        "create clusterrolebinding viewer --clusterrole=viewer --serviceaccount=pre:viewer",
        "create clusterrolebinding one-node --clusterrole=one-node --serviceaccount=pre:viewer",
    ] {
        lab.kubectl(args.split(' ')).await?;
    }
    let viewer = Identity::new("pre", "viewer");
    let kubeconfig = lab.kubeconfig(&viewer, lab.server(0).address()).await?;
    let nodes = Api::<Node>::all(kubeconfig.client().await?);
    let is_allowed = async || nodes.get(pool.node()).await.is_ok();
    wait_until("the rights", Duration::from_secs(30), is_allowed).await?;

    let flag = format!("--kubeconfig={}", kubeconfig.path.display());
    let output = pool.drain(&["--dry-run", &flag], 0).await?;
    for read in [
        "list disruption budgets",
        "look up a claim",
        "read a DaemonSet",
        "read the node's Lease",
        "list the other nodes",
    ] {
        says!(output, &format!("warning: not checked: cannot {read}: "));
    }
    Ok(())
}

async fn cleanup_lifts_only_holdfasts_cordons(pool: &Pool<'_>) -> Result<()> {
    let agents = pool.start_agents(DrainConfig::default()).await?;
    pool.drain(&["pre-1"], 0).await?;
    for agent in agents {
        agent.process.kill().await;
    }
    pool.lab.kubectl(["uncordon", "pre-1"]).await?;
    pool.lab.kubectl(["cordon", "pre-1"]).await?;
    let place_in_line = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "namespace": pool.holdfast_namespace(),
            "name": "holdfast-wait-40",
            "labels": { LEASE_LABEL: "wait" },
        },
    });
    pool.lab.apply(&place_in_line.to_string()).await?;

    let mut cleanup = Command::new(holdfast_binary()?);
    cleanup
        .arg("cleanup")
        .env("KUBECONFIG", pool.lab.admin_kubeconfig());
    says!(
        pool.expect_exit(&pool.lab.spawn("cleanup", cleanup)?, 0)
            .await?,
        "node pre-0: lift the cordon",
        "node pre-1: remove the annotations",
        "holdfast-wait-40: delete"
    );
    pool.wait_until_given_back().await?;
    pool.wait_until_no_leases().await?;
    assert!(pool.is_cordoned("pre-1").await?);
    let node = pool.read_node("pre-1").await?;
    assert!(!node.annotations().contains_key("holdfast/cordon"));
    Ok(())
}
