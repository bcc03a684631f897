//! What a drain reports is true: `Done`, each pod's fate, and whose cordon it is.

use std::time::Duration;

use anyhow::Result;
use holdfast_common::config::{DrainConfig, DrainTriggers};
use holdfast_common::drain::{DrainPhase, DrainStatus, PodStatus};
use holdfast_common::time::Span;
use holdfast_tests::agent::Agent;
use holdfast_tests::drain::{Pool, Storage, Workload, limited, side_by_side, start_lab};
use holdfast_tests::lab::{self, Lab, Metrics, wait_until};
use holdfast_tests::says;
use http::Method;
use http::header::CONTENT_TYPE;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn a_drain_reports_what_happened() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(a_not_found_names_the_missing_object(&lab)),
            Box::pin(a_stray_404_does_not_hide_a_pod(&lab)),
            Box::pin(an_old_done_is_checked_again(&lab)),
            Box::pin(required_replacements_wait_for_a_new_node(&lab)),
            Box::pin(each_pod_has_its_own_fate(&lab)),
            Box::pin(another_partys_cordon_stays(&lab)),
            Box::pin(an_uncordon_after_done_alarms_nobody(&lab)),
            Box::pin(a_malformed_request_is_refused(&lab)),
        ])
        .await
    })
}

async fn metrics(agent: &Agent) -> Result<Metrics> {
    Ok(Metrics::new(agent.get("/metrics").await?.1))
}

/// The agent takes an object for gone only if `details` has its resource and name.
async fn a_not_found_names_the_missing_object(lab: &Lab) -> Result<()> {
    let mut calls = Vec::new();
    for namespace in ["default", "missing"] {
        let path = |group, resource| format!("{group}/namespaces/{namespace}/{resource}");
        let leases = path("/apis/coordination.k8s.io/v1", "leases");
        calls.extend([
            (Method::GET, path("/api/v1", "pods")),
            (Method::GET, path("/api/v1", "persistentvolumeclaims")),
            (Method::GET, path("/apis/apps/v1", "daemonsets")),
            (Method::GET, leases.clone()),
            (Method::PATCH, leases.clone()),
            (Method::DELETE, leases),
        ]);
    }
    let cluster_wide = [
        "/api/v1/nodes",
        "/api/v1/persistentvolumes",
        "/apis/storage.k8s.io/v1/csidrivers",
        "/apis/storage.k8s.io/v1/volumeattachments",
        "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas",
    ];
    calls.extend(cluster_wide.map(|path| (Method::GET, path.into())));
    calls.push((Method::PATCH, "/api/v1/nodes".into()));
    for (method, collection) in calls {
        let body = if method == Method::PATCH { "{}" } else { "" };
        let request = http::Request::builder()
            .method(&method)
            .uri(format!("{collection}/absent"))
            .header(CONTENT_TYPE, "application/merge-patch+json")
            .body(body.into())?;
        let Err(kube::Error::Api(status)) = lab.client().request_text(request).await else {
            panic!("{method} {collection} is not refused");
        };
        let details = status.details.unwrap();
        let resource = collection.rsplit('/').next().unwrap();
        assert_eq!(
            [&status.reason, &details.kind, &details.name],
            ["NotFound", resource, "absent"],
            "{method} {collection}"
        );
    }
    Ok(())
}

async fn a_stray_404_does_not_hide_a_pod(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "stray", &[Workload::new("db", 1, Storage::None)]).await?;
    let refusal = |number| {
        let details = json!({ "kind": "poddisruptionbudgets", "name": "db" });
        (number <= 2).then(|| json!({ "code": 404, "reason": "NotFound", "details": details }))
    };
    let evictions = lab.review_evictions(&pool.name, refusal).await?;
    pool.start_agent(DrainConfig::default()).await?;
    says!(pool.drain(&[], 0).await?, "Done: 1 moved");
    assert!(pool.pods_on(pool.node()).await?.is_empty());
    assert_eq!(*evictions.borrow(), 3);
    Ok(())
}

async fn an_old_done_is_checked_again(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "stale", &[Workload::new("db", 1, Storage::None)]).await?;
    let triggers = DrainTriggers {
        taints: vec!["example.com/retire".into()],
        ..DrainTriggers::default()
    };
    let config = DrainConfig {
        triggers,
        ..DrainConfig::default()
    };
    let mut agent = pool.start_agent(config).await?;
    let set_spec = async |node, spec| pool.patch_node(node, json!({ "spec": spec })).await;
    let taints = json!([{ "key": "example.com/retire", "effect": "NoSchedule" }]);
    set_spec(pool.node(), json!({ "taints": taints })).await?;
    pool.expect_clean_drain(1).await?;
    pool.wait_until_replaced(1).await?;

    agent.process.kill().await;
    set_spec(
        pool.node(),
        json!({ "taints": null, "unschedulable": null }),
    )
    .await?;
    set_spec(&pool.spare, json!({ "unschedulable": true })).await?;
    pool.pods().delete("db-0", &Default::default()).await?;
    pool.wait_for("the pod to come back", |record| {
        record.running.get("db-0") == Some(&pool.nodes[0])
    })
    .await?;
    set_spec(&pool.spare, json!({ "unschedulable": null })).await?;
    set_spec(
        pool.node(),
        json!({ "taints": taints, "unschedulable": true }),
    )
    .await?;

    agent.restart(lab).await?;
    let is_done = |drain: &DrainStatus| drain.phase == DrainPhase::Done;
    pool.wait_for_drain(&agent, "Done", is_done).await?;
    assert!(pool.pods_on(pool.node()).await?.is_empty());
    Ok(())
}

async fn required_replacements_wait_for_a_new_node(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "required", &[Workload::new("db", 4, Storage::Disk)]).await?;
    pool.remove_spare().await?;
    // Waiting for a node does not count towards this.
    let config = DrainConfig {
        reattach_timeout: Span::from_secs(2),
        ..limited(2)
    };
    let agent = pool.start_agent(config).await?;
    let command = pool.begin_drain(&["--require-replacements"])?;
    let drain = pool.wait_for_drain(&agent, "the scheduler's reasons", |drain| {
        let has_reason = |pod: &&PodStatus| pod.waiting_for.contains("nodes are available");
        drain.blocked && drain.pods.iter().filter(has_reason).count() == 2
    });
    let drain = drain.await?;
    assert_eq!((drain.moved, drain.slots.held), (0, 2));
    let is_shown = async || command.log().contains("required/db-1: waits for a node");
    wait_until("the command to show it", PATIENCE, is_shown).await?;
    tokio::time::sleep(Duration::from_secs(6)).await;
    assert_eq!(pool.record().departures.len(), 2);
    assert!(!command.log().contains("Moved"), "{}", command.log());

    pool.add_spare().await?;
    let output = pool.expect_exit(&command, 0).await?;
    says!(
        output,
        "Moved       required/db-0",
        "Moved       required/db-3",
        "Done: 4 moved"
    );
    let ready = ListParams::default().fields("status.phase=Running");
    assert_eq!(pool.pods().list(&ready).await?.items.len(), 4);
    pool.expect_clean_drain(4).await?;
    Ok(())
}

async fn each_pod_has_its_own_fate(lab: &Lab) -> Result<()> {
    let only_here = json!({ "kubernetes.io/hostname": "fates-0" });
    let workloads = [
        Workload::new("db", 1, Storage::Disk).stopping_in(6),
        Workload::new("tied", 1, Storage::None).with("nodeSelector", only_here),
        Workload::new("bare", 1, Storage::None).of_kind("Pod"),
        Workload::new("upgraded", 1, Storage::None).of_kind("DaemonSet"),
    ];
    let pool = Pool::start(lab, "fates", &workloads).await?;
    let agent = pool.start_agent(DrainConfig::default()).await?;
    let pods = pool.pods_on(pool.node()).await?;
    let daemon = pods.iter().find(|pod| pod.starts_with("upgraded")).unwrap();
    let command = pool.begin_drain(&["--force"])?;
    pool.wait_for("an eviction", |record| !record.departures.is_empty())
        .await?;
    pool.pods().delete(daemon, &Default::default()).await?;

    let output = pool.expect_exit(&command, 0).await?;
    says!(
        output,
        "Moved       fates/db-0",
        "Removed     fates/bare",
        "Pending     fates/tied-0: 0/",
        "1 pending: fates/tied-0"
    );
    assert_eq!(output.matches("Moved").count(), 1, "{output}");
    assert!(!output.contains(daemon), "{output}");
    pool.wait_for_drain(&agent, "Done", |drain| drain.phase == DrainPhase::Done)
        .await?;
    assert_eq!(
        metrics(&agent)
            .await?
            .sum("holdfast_drain_pods_pending", &[]),
        1.0
    );
    Ok(())
}

async fn another_partys_cordon_stays(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "foreign", &[Workload::new("web", 1, Storage::None)]).await?;
    let mut agent = pool.start_agent(DrainConfig::default()).await?;
    pool.drain(&[], 0).await?;
    agent.process.kill().await;
    lab.kubectl(["uncordon", pool.node()]).await?;
    lab.kubectl(["cordon", pool.node()]).await?;
    agent.restart(lab).await?;
    says!(
        pool.drain(&["--cancel"], 0).await?,
        "the cordon is not Holdfast's"
    );
    assert!(pool.is_cordoned(pool.node()).await?);
    let node = pool.read_node(pool.node()).await?;
    assert!(!node.annotations().contains_key("holdfast/cordon"));
    Ok(())
}

async fn an_uncordon_after_done_alarms_nobody(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "reboot", &[Workload::new("web", 1, Storage::None)]).await?;
    let agent = pool.start_agent(DrainConfig::default()).await?;
    pool.drain(&[], 0).await?;
    lab.kubectl(["uncordon", pool.node()]).await?;
    pool.wait_until_given_back().await?;
    pool.wait_for_event("DrainCancelled").await?;
    let mut reasons = pool.event_reasons().await?;
    reasons.sort();
    assert_eq!(reasons, ["DrainCancelled", "DrainDone", "DrainStarted"]);
    agent
        .wait_for_status("no drain", |status| status.drain.is_none())
        .await?;
    let metrics = metrics(&agent).await?;
    assert_eq!(
        metrics.sum("holdfast_drain_requests_total", &[("outcome", "failed")]),
        0.0
    );
    assert_eq!(metrics.sum("holdfast_drain_blocked", &[]), 0.0);
    Ok(())
}

async fn a_malformed_request_is_refused(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "malformed", &[Workload::new("web", 1, Storage::None)]).await?;
    pool.start_agent(DrainConfig::default()).await?;
    let long = "x".repeat(129);
    for (id, options, reason) in [
        (
            "array",
            Some("[true,true]"),
            "holdfast/drain-options is not valid",
        ),
        (&long, None, "use at most 128"),
    ] {
        let annotations = json!({ "holdfast/drain": id, "holdfast/drain-options": options });
        let patch = json!({ "metadata": { "annotations": annotations } });
        pool.patch_node(pool.node(), patch).await?;
        let record = pool.wait_for("an answer", |record| {
            record
                .answers
                .last()
                .is_some_and(|it| it.status.request == id)
        });
        says!(
            record.await?.answers.last().unwrap().status.headline(),
            "Failed: ",
            reason
        );
    }
    assert!(!pool.is_cordoned(pool.node()).await?);
    Ok(())
}
